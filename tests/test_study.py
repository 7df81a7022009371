import json
import os
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from functools import cache, partial
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from networks import quiet_train

import mechgroup as mg
import mechgroup_checkpoints
from mechgroup.run.files import locked
from mechgroup.study.conditions import Condition
from mechgroup.study.fingerprint import fingerprint
from mechgroup.study.plan import read_plan

TINY = Path(__file__).with_name("tiny.toml")
BIN = Path(sys.executable).parent


def tiny(**changes):
    plan = tomllib.loads(TINY.read_text())
    for path, value in changes.items():
        *parents, key = path.split("__")
        table = plan
        for parent in parents:
            table = table[parent]
        table[key] = value
    return plan


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return mg.study(TINY, tmp_path_factory.mktemp("tiny"))


def test_the_statistics_give_the_published_figures():
    p_values = [
        *(mg.study.sign_test(passed, 11) for passed in (11, 11, 11, 6)),
        mg.study.fisher_test(11, 11, 0, 5),
    ]
    assert [float(f"{p:.2g}") for p in mg.study.holm(p_values)] == [0.002, 0.002, 0.002, 0.5, 0.0011]
    counts = [5, 5, 5, 4, 3, 4, 4, 5, 6, 3, 4]
    assert mg.study.t_interval(counts) == pytest.approx((4.364, 3.743, 4.985), abs=5e-4)
    assert mg.study.bootstrap_interval(counts) == pytest.approx((4.364, 3.743, 4.985), abs=0.15)
    assert mg.study.power(10) == pytest.approx(0.95**10)


def test_a_hypothesis_needs_both_its_count_and_its_p_value(finished):
    row = finished.hypotheses.loc["fits"]
    assert (row.passed, row.p, row.verdict) == (2, 0.25, "not supported")
    study = mg.study.load("s5-seeds")
    study.plan["hypotheses"] = {
        name: {"claim": "", "arm": "wu", "passes": ["seed >= 1"], "need": need, "against": None}
        for name, need in (("met", 99), ("missed", 100))
    }
    assert study.hypotheses.verdict.tolist() == ["supported", "not supported"]


def test_a_changed_plan_is_exploratory_and_trains_nothing_again(finished, tmp_path):
    folder = shutil.copytree(finished.folder, tmp_path / "study")
    stamps = [path.stat().st_mtime_ns for path in folder.rglob("weights.safetensors")]
    changed = mg.study(tiny(hypotheses__fits__need=1), folder)
    assert (finished.exploratory, changed.exploratory, changed.plan_hash) == (False, True, finished.plan_hash)
    assert changed.changes == ["hypotheses.fits.need changed from 2 to 1"]
    assert "exploratory" in mg.report.write_study(changed).read_text(encoding="utf-8")
    assert stamps == [path.stat().st_mtime_ns for path in folder.rglob("weights.safetensors")]
    with pytest.raises(ValueError, match="already holds the study 'tiny'"):
        mg.study(tiny(name="other"), folder)
    with locked(folder), pytest.raises(ValueError, match="Another process"):
        mg.study(TINY, folder)


def test_own_functions_failures_and_a_dead_worker(finished, tmp_path):
    died = tmp_path / "died"

    def size(run):
        if run.config.seed == 0 and not died.exists():
            died.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return 1 / (run.config.seed - 7)

    study = mg.study(
        TINY,
        tmp_path / "study",
        metrics={"size": size},
        hypotheses={"first": lambda run: run.config.seed == 0},
        workers=1,
    )
    assert study.runs["size"].tolist() == pytest.approx([-1 / 7, -1 / 6, float("nan")], nan_ok=True)
    assert list(study.failures.values()) == ["ZeroDivisionError: division by zero"]
    assert (study.hypotheses.passed["first"], died.exists()) == (1, True)
    assert study.runs.test_loss.tolist()[:2] == finished.runs.test_loss.tolist()[:2]


class Limit:
    def __init__(self, value):
        self.value, self.itself = value, self

    def met(self, run):
        return run.config.seed > self.value


class SlottedLimit:
    __slots__ = ("limit",)

    def __init__(self, limit):
        self.limit = limit


USED_VALUES = {
    "number": lambda k: k,
    "numpy number": np.int64,
    "array": lambda k: np.where(np.arange(5000) == 2500, k, 0),
    "tensor": lambda k: torch.arange(5000).eq(2500) * k,
    "table": lambda k: pd.DataFrame({"limit": [k]}),
    "path": lambda k: Path(f"{k}.csv"),
    "group": lambda k: mg.group(f"C{k + 4}"),
    "irrep": lambda k: mg.group("C7").irreps[k],
    "subgroup": lambda k: mg.group("S3").subgroups()[k],
    "subspace": lambda k: mg.group("C7").subspace(freq=[k]),
    "custom subspace": lambda k: mg.Subspace(mg.group("C7"), torch.eye(7)[:, [k]]),
    "edit": lambda k: mg.ablate("hook_post", mg.group("C7").subspace(freq=[k]).of("ab")),
    "run": lambda k: mg.Run(mg.MLP(mg.group("C3"), seed=k), "C3"),
    "namespace": lambda k: SimpleNamespace(limit=k),
    "object": Limit,
    "object with slots": SlottedLimit,
    "method": lambda k: Limit(k).met,
    "partial": lambda k: partial(max, k),
    "cached helper": lambda k: cache(lambda: k),
}


@pytest.mark.parametrize("make", USED_VALUES.values(), ids=USED_VALUES)
def test_a_function_changes_with_any_value_that_it_uses(make):
    def using(value):
        return fingerprint(lambda run: value)

    assert using(make(1)) == using(make(1)) != using(make(2))


def test_a_function_changes_with_its_code_globals_and_helpers(monkeypatch):
    def written(limit=1, factor=1, comparison=">", seed=0):
        helpers = ModuleType("helpers")
        monkeypatch.setitem(sys.modules, "helpers", helpers)
        exec(f"def scaled(x): return x * {factor}", vars(helpers))
        names = {"__name__": "script", "limit": limit, "helpers": helpers, "seed": seed}
        exec(
            f"def f(run): return any(helpers.scaled(x) {comparison} limit for x in [run.config.seed])", names
        )
        return fingerprint(names["f"])

    assert len({written(), written(limit=2), written(factor=2), written(comparison="<")}) == 4
    assert written() == written(seed=1)  # An attribute's name is no use of a variable.


def test_a_function_changes_with_a_helper_inside_a_package():
    def written(factor):
        package, helpers = ModuleType("lab"), ModuleType("lab.helpers")
        package.helpers, helpers.helpers = helpers, helpers  # Modules may refer to each other in a ring.
        exec(f"def scaled(x): return x * {factor}", vars(helpers))
        return fingerprint(lambda run: package.helpers.scaled(run))

    assert written(1) == written(1) != written(2)


@pytest.mark.parametrize(
    "body",
    [
        "import lab.helpers; return lab.helpers.scaled(run)",
        "import lab.helpers as h; return h.scaled(run)",
        "from lab import helpers; return helpers.scaled(run)",
        "from lab.helpers import scaled; return scaled(run)",
        "from .helpers import scaled; return scaled(run)",
    ],
)
def test_a_function_changes_with_a_helper_that_it_imports(body, tmp_path_factory):
    def written(factor):
        package = tmp_path_factory.mktemp("project") / "lab"
        package.mkdir()
        (package / "helpers.py").write_text(f"def scaled(x): return x * {factor}")
        names = {"__name__": "lab.metrics", "__package__": "lab"}
        exec(f"def f(run): {body}", names)
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(package.parent)
            before_use = fingerprint(names["f"])
            assert names["f"](1) == factor
            assert fingerprint(names["f"]) == before_use
        del sys.modules["lab"], sys.modules["lab.helpers"]
        return before_use

    assert written(1) == written(1) != written(2)


def test_freezing_a_function_imports_no_library_and_needs_no_missing_module(tmp_path, monkeypatch):
    def metric(run):
        import absent_module
        import installed_library

        return absent_module, installed_library

    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "installed_library.py").touch()
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    fingerprint(metric)
    assert "installed_library" not in sys.modules


def test_using_a_subspace_does_not_change_the_function():
    key = mg.group("S4").subspace("standard")
    before = fingerprint(lambda run: key)
    key.project(torch.eye(24)), key.group.subgroups()
    assert fingerprint(lambda run: key) == before


def test_a_metric_is_measured_again_when_its_subspace_changes(finished, tmp_path):
    def loss_without(frequency):
        key = mg.group("C5").subspace(freq=[frequency])
        return {"ablated": lambda run: run.evaluate(mg.ablate("W_U", key)).loss["all"]}

    folder = shutil.copytree(finished.folder, tmp_path / "study")
    mg.study(TINY, folder, metrics=loss_without(1), workers=1)
    study = mg.study(TINY, folder, metrics=loss_without(2), workers=1)
    assert study.runs.ablated.iloc[0] == pytest.approx(loss_without(2)["ablated"](study.run("decay", 0)))


def test_fresh_trains_the_runs_whose_measurements_were_borrowed(finished, tmp_path):
    source = shutil.copytree(finished.folder, tmp_path / "source", ignore=shutil.ignore_patterns("runs"))
    plan, out = shutil.copy(TINY, source), tmp_path / "out"
    with pytest.raises(ValueError, match=r"Only the measurements.*fresh"):
        mg.study(plan, out).run("decay", 1)
    trained = mg.study(plan, out, fresh=True, workers=1).run("decay", 1)
    assert torch.equal(trained.model.W_U, finished.run("decay", 1).model.W_U)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"arms__decay__seed": 3}, "'arms.decay.seed'. Did you mean 'seeds'"),
        ({"arms__decay__seeds": [1, 1]}, "arms.decay.seeds"),
        ({"arms__decay__seeds": 10**12}, "arms.decay.seeds"),
        ({"arms__none__group": "S99"}, "arms.none.group"),
        ({"arms__none__preset": "quick"}, "arms.none.preset"),
        ({"arms__none__overrides__lr": -1}, "arms.none.overrides: lr = -1"),
        ({"arms__../up": {"group": "C2", "seeds": 1}}, "an arm's name"),
        ({"hypotheses__fits__arm": "decai"}, "hypotheses.fits.arm.*Did you mean 'decay'"),
        ({"hypotheses__fits__passes": "test_acuracy > 1"}, "hypotheses.fits.passes.*'test_accuracy'"),
        ({"hypotheses__fits__passes": "exit()"}, "cannot read"),
        ({"hypotheses__fits__need": 3}, "hypotheses.fits.need"),
        ({"alpha": 5}, "alpha = 5"),
        ({"arms__decay__lr": 0.1}, "arms.decay.lr is a training setting"),
        ({"arms__decay__Seeds": 3}, "'arms.decay.Seeds'"),
        ({"arms__decay__seeds": "4"}, "give a count"),
    ],
)
def test_a_bad_plan_is_refused_before_anything_is_written(changes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        mg.study(tiny(**changes), tmp_path / "study")
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("[arms.", "[Arms."),
        ("group =", "Group ="),
        ("width =", "WIDTH ="),
        ("seeds = 2", 'seeds = "0-1"'),
        ("seeds = 2", 'seeds = "0, 1"'),
        ("seeds = 2", 'seeds = 2\nmodel = "MLP"\npreset = "Fast"'),
        ("width = 8", 'width = 8, activation = "ReLU"'),
        ('arm = "decay"', 'arm = "Decay"'),
        ("train_accuracy", "Train_Accuracy"),
        ("\n", "\r\n\r\n"),
    ],
)
def test_a_plan_as_people_type_it(clean, typed, tmp_path):
    assert clean in TINY.read_text()
    (tmp_path / "plan.toml").write_text(TINY.read_text().replace(clean, typed), encoding="utf-8-sig")
    assert read_plan(tmp_path / "plan.toml", {}, {}).record == read_plan(TINY, {}, {}).record


def test_conditions_as_people_type_them():
    plan = read_plan(tiny(hypotheses__fits__passes="test_accuracy ≥ 99.9% and t1 < 5"), {}, {})
    accuracy, t1 = map(Condition.parse, plan.record["hypotheses"]["fits"]["passes"])
    assert [accuracy.met_by(0.999), accuracy.met_by(0.998), t1.met_by(4), t1.met_by(5)] == [True, False] * 2


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_study_leaves_no_worker_and_carries_on(how, tmp_path):
    plan, out = tmp_path / "plan.toml", tmp_path / "out"
    plan.write_text(TINY.read_text().replace("steps = 100", "steps = 1500"))
    with subprocess.Popen(
        [BIN / "mechgroup", "study", plan, "--out", out, "--workers", "1"], stderr=subprocess.PIPE
    ) as process:
        wait_for(lambda: any(out.glob("measurements/*.json")))
        workers = psutil.Process(process.pid).children()
        process.send_signal(how)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    wait_for(lambda: not any(worker.is_running() and worker.status() != "zombie" for worker in workers))
    assert not mg.study.load(out).runs.finished.all()
    study = mg.study(plan, out, workers=1)
    assert study.runs.finished.all()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # As in a worker.
    try:
        alone = quiet_train("C5", seed=1, steps=1500, width=8, neurons=16)
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(study.run("decay", 1).model.W_U, alone.model.W_U)


def test_a_functions_file_imports_the_modules_beside_it(finished, tmp_path):
    folder = shutil.copytree(finished.folder, tmp_path / "study")
    (tmp_path / "helpers.py").write_text("def doubled(x): return 2 * x")
    (tmp_path / "mine.py").write_text(
        "from helpers import doubled\ndef twice_seed(run): return doubled(run.config.seed)"
    )
    options = ["--out", folder, "--functions", tmp_path / "mine.py", "--workers", "1"]
    subprocess.run([BIN / "mechgroup", "study", TINY, *options], check=True)
    assert mg.study.load(folder).runs.twice_seed.tolist() == [0, 2, 14]


def test_stacks_give_the_same_results(finished, tmp_path):
    stacked = mg.study(TINY, tmp_path, stack=2, workers=1)
    assert stacked.runs.train_loss.tolist() == pytest.approx(finished.runs.train_loss.tolist(), rel=0.05)


def test_a_dask_cluster_gives_the_same_results(finished, tmp_path):
    address = tmp_path / "scheduler.json"
    common = [
        "--scheduler-file",
        address,
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    commands = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * 2]
    processes = [
        subprocess.Popen([BIN / "dask", *command, *common], stderr=subprocess.DEVNULL) for command in commands
    ]
    try:
        wait_for(lambda: address.exists() and address.read_text().endswith("}"))
        scheduler = json.loads(address.read_text())["address"]
        subprocess.run(
            [BIN / "mechgroup", "study", TINY, "--out", tmp_path / "out", "--scheduler", scheduler],
            check=True,
        )
    finally:
        for process in processes:
            process.kill()
            process.wait()
    study = mg.study.load(tmp_path / "out")
    pd.testing.assert_frame_equal(study.runs, finished.runs)
    assert torch.equal(study.run("none", 7).model.W_U, finished.run("none", 7).model.W_U)


@pytest.mark.parametrize("name", mechgroup_checkpoints.studies())
def test_bundled_studies_rebuild_from_their_measurements(name, tmp_path):
    study = mg.study(name, tmp_path)
    assert study.runs.finished.all()
    assert not study.exploratory
    assert not (tmp_path / "runs").exists()


def test_the_replications_measurements_belong_to_its_plan():
    study = mg.study.load("replication")
    assert read_plan(study.folder / "plan.toml", {}, {}).record == study.frozen_plan
    assert study.runs.finished.sum() == len(list(study.folder.glob("measurements/*.json"))) == 22
    assert next(study.details("frequencies")) == ("wd1", 0, [f"freq_{k}" for k in (14, 35, 41, 42, 52)])
