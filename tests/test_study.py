import json
import os
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from networks import quiet_train

import mechgroup as mg
import mechgroup_checkpoints
from mechgroup.run.files import locked
from mechgroup.study.conditions import Condition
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
    assert list(study.failures.values()) == [
        "ValueError: Your function 'size' raised ZeroDivisionError: division by zero"
    ]
    assert (study.hypotheses.passed["first"], died.exists()) == (1, True)
    assert study.runs.test_loss.tolist()[:2] == finished.runs.test_loss.tolist()[:2]


def test_fresh_trains_the_runs_whose_measurements_were_borrowed(finished, tmp_path, in_process):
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
        ({"arms__decay__seeds": "four"}, "give a count"),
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
        ("seeds = 2", 'seeds = "2"'),
        ("need = 2", 'need = "2"'),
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


def test_a_plan_that_is_not_toml_is_refused_with_its_line(tmp_path):
    (tmp_path / "plan.toml").write_text("name =\u00a0'x'", encoding="utf-8")
    with pytest.raises(ValueError, match=r"not valid TOML.*line 1.*name =\\xa0"):
        mg.study.size(tmp_path / "plan.toml")


def test_conditions_as_people_type_them():
    plan = read_plan(tiny(hypotheses__fits__passes="test_accuracy ≥ 99.9% and t1 < 5"), {}, {})
    accuracy, t1 = map(Condition.parse, plan.record["hypotheses"]["fits"]["passes"])
    assert [accuracy.met_by(0.999), accuracy.met_by(0.998), t1.met_by(4), t1.met_by(5)] == [True, False] * 2


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_study_leaves_no_worker_and_carries_on(how, tmp_path):
    plan, out = tmp_path / "plan.toml", tmp_path / "out"
    plan.write_text(TINY.read_text().replace("steps = 100", "steps = 800"))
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
        alone = quiet_train("C5", seed=1, steps=800, width=8, neurons=16)
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(study.run("decay", 1).model.W_U, alone.model.W_U)


def test_a_functions_file_imports_the_modules_beside_it_and_may_list_a_recipe(finished, tmp_path):
    folder = shutil.copytree(finished.folder, tmp_path / "study")
    (tmp_path / "helpers.py").write_text("def doubled(x): return 2 * x")
    (tmp_path / "mine.py").write_text(
        "from helpers import doubled\n"
        "from mechgroup.recipes import RECIPES, Claim, Finding, recipe\n"
        "def twice_seed(run): return doubled(run.config.seed)\n"
        "@recipe({'X1': Claim('The seed is odd', 'none', 'it is')})\n"
        "def odd(run): yield Finding('X1', doubled(run.config.seed), run.config.seed % 2 == 1)\n"
        "RECIPES['mine'] = odd"
    )
    (tmp_path / "plan.toml").write_text(f'measure = ["mine"]\n{TINY.read_text()}')
    options = ["--out", folder, "--functions", tmp_path / "mine.py", "--workers", "1"]
    subprocess.run([BIN / "mechgroup", "study", tmp_path / "plan.toml", *options], check=True)
    runs = mg.study.load(folder).runs
    assert runs.twice_seed.tolist() == runs.X1_measured.tolist() == [0, 2, 14]
    assert runs.X1.tolist() == [0, 1, 1]


def test_stacks_give_the_same_results(finished, tmp_path, in_process):
    stacked = mg.study(TINY, tmp_path, stack=2, workers=1)
    assert stacked.runs.train_loss.tolist() == pytest.approx(finished.runs.train_loss.tolist(), rel=0.05)


def test_a_dask_cluster_gives_the_same_results_until_its_scheduler_dies(finished, tmp_path):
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
        grid = tiny(arms__none__group=["C5", "S3"], arms__none__grid={"task": ["product", lambda a, b: a]})
        study = mg.study(grid, tmp_path / "out", scheduler=scheduler)

        plan, out = tmp_path / "long.toml", tmp_path / "long"
        plan.write_text(TINY.read_text().replace("steps = 100", "steps = 1000000"))
        command = [BIN / "mechgroup", "study", plan, "--out", out, "--scheduler", scheduler]
        processes.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        wait_for(lambda: any(out.glob("runs/*/run.json")))
        processes[0].kill()
        message = processes[-1].communicate(timeout=60)[1]
        assert message.count("\n") == 1, message
        assert "stopped answering" in message and processes[-1].returncode == 1
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert study.runs.finished.sum() == 6
    pd.testing.assert_frame_equal(study.measured.loc[finished.runs.index], finished.measured)
    same = study.run("none", 7, group="C5", task="product")
    assert torch.equal(same.model.W_U, finished.run("none", 7).model.W_U)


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
