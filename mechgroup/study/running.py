"""Run a study, or carry on with it."""

import logging
import os
from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import loky
from tqdm import tqdm

import mechgroup_checkpoints
from mechgroup.messages import alternatives
from mechgroup.run.files import DamagedFile, locked, read_record, write_record
from mechgroup.run.loading import checked_device
from mechgroup.study.metrics import Metric
from mechgroup.study.plan import Plan, PlannedRun, read_plan, run_names
from mechgroup.study.results import RECORD, Study, measurement_path, read_measurement
from mechgroup.study.workers import DaskWorkers, LocalWorkers, Stack, Work, run_all

_LOG = logging.getLogger("mechgroup")
_GPU_STACK = 16


def run(
    plan: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str],
    *,
    metrics: Mapping[str, Metric] | None = None,
    hypotheses: Mapping[str, Metric] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str | None = None,
    stack: int | None = None,
    fresh: bool = False,
    progress: bool | None = None,
) -> Study:
    """Train and measure every run of a plan that is not finished in `out` yet. `mg.study(...)` calls this.

    `plan` is a TOML file, the same as a dict, or a bundled study's name. Measurements that lie beside the
    file are used in place of training unless `fresh`. `metrics` and `hypotheses` are functions of a run
    that return a number or a truth value. Runs go to `workers` processes (one per core), or to the Dask
    `scheduler` at an address. On a GPU, `stack` seeds train together.
    """
    source = plan if isinstance(plan, Mapping) else _find_plan(plan)
    checked = read_plan(source, metrics or {}, hypotheses or {})
    on_cpu = device in (None, "cpu")
    if (workers is not None and workers < 1) or (stack is not None and stack < 1):
        raise ValueError(f"workers and stack must be 1 or more; got {workers} and {stack}.")
    if not scheduler:
        checked_device(device)
    folder = Path(out).expanduser().absolute()
    beside = source.parent if isinstance(source, Path) else folder
    shipped = beside if (beside / RECORD).exists() and beside.resolve() != folder.resolve() else None
    with locked(folder):
        record = _freeze(checked, folder, None if fresh else shipped)
        missing = _missing(checked, folder, shipped, fresh)
        if missing:
            pool = (
                DaskWorkers(scheduler)
                if scheduler
                else LocalWorkers(workers or (loky.cpu_count() if on_cpu else 1))
            )
            work = Work(folder / "runs", checked.record["measure"], checked.functions, device)
            total = sum(1 for _ in run_names(checked.record))
            hidden = None if progress is None else not progress
            with tqdm(
                total=total,
                initial=total - len(missing),
                desc=checked.record["name"],
                unit="run",
                disable=hidden,
            ) as bar:

                def on_done(planned: PlannedRun, measured: dict[str, Any]) -> None:
                    how = {key: checked.record[key] for key in ("measure", "functions")}
                    write_record(
                        measurement_path(folder, planned.name), {"run": planned.name, **how, **measured}
                    )
                    bar.update()

                def on_failure(planned: PlannedRun, reason: str) -> None:
                    record["failures"][planned.name] = reason
                    _LOG.warning("The run %s failed. %s", planned.name, reason)
                    bar.update()

                stacks = _stacks(checked, missing, stack or (1 if on_cpu else _GPU_STACK))
                run_all(work, stacks, pool, on_done, on_failure)
            write_record(folder / RECORD, record)
    return Study(folder)


def load(source: str | os.PathLike[str]) -> Study:
    """The results in a study's folder, or a bundled study's.

    >>> mg.study.load("s5-seeds")
    Study(s5-seeds: 100 of 100 runs, 4 of 4 hypotheses supported)
    """
    folder = Path(source).expanduser()
    return Study(folder if folder.is_dir() else _find_plan(source).parent)


def _find_plan(source: str | os.PathLike[str]) -> Path:
    path, bundled = Path(source).expanduser(), mechgroup_checkpoints.studies()
    if not path.is_file() and str(source) not in bundled:
        raise ValueError(
            f"No study at {str(source)!r}, and none is bundled under that name. {alternatives(source, bundled)}"
        )
    return path if path.is_file() else bundled[str(source)]


def _freeze(plan: Plan, folder: Path, shipped: Path | None) -> dict[str, Any]:
    """The first plan that a folder sees, or that its borrowed measurements were made under, stays frozen."""
    if (folder / RECORD).exists():
        frozen = read_record(folder / RECORD)["frozen"]
        if frozen["name"] != plan.record["name"]:
            raise ValueError(f"{folder} already holds the study {frozen['name']!r}. Choose another folder.")
    elif taken := [
        name for name in ("run.json", "runs", "measurements", "report.html") if (folder / name).exists()
    ]:
        raise ValueError(
            f"{folder} already holds {taken[0]}, but no study's {RECORD}. Choose another folder."
        )
    else:
        borrows = shipped and any(
            measurement_path(shipped, name).exists() for name, _, _ in run_names(plan.record)
        )
        frozen = read_record(shipped / RECORD)["frozen"] if shipped and borrows else plan.record
    record = {"frozen": frozen, "current": plan.record, "failures": {}}
    write_record(folder / RECORD, record)
    (folder / "measurements").mkdir(exist_ok=True)
    return record


def _missing(plan: Plan, folder: Path, shipped: Path | None, fresh: bool) -> set[str]:
    """The runs still to measure, once shipped measurements are borrowed, or if `fresh` given back."""
    missing, borrowed = set(), 0
    for name, _, _ in run_names(plan.record):
        own, path = _sound_measurement(folder, name, plan), measurement_path(folder, name)
        stored = read_measurement(shipped, name, plan.record) if shipped and (fresh or not own) else None
        if stored and not fresh:
            write_record(path, stored)
            borrowed += 1
        elif not own:
            missing.add(name)
        elif own == stored and not (folder / "runs" / name).exists():
            path.unlink()
            missing.add(name)
    if borrowed:
        _LOG.warning("Using the stored measurements of %d runs. To train them anew, use --fresh.", borrowed)
    return missing


def _sound_measurement(folder: Path, name: str, plan: Plan) -> dict[str, Any] | None:
    try:
        return read_measurement(folder, name, plan.record)
    except DamagedFile as error:
        _LOG.warning("%s It will be measured again.", error)
        measurement_path(folder, name).unlink()
        return None


def _stacks(plan: Plan, missing: set[str], size: int) -> Iterator[Stack]:
    for _, runs in groupby((run for run in plan.runs() if run.name in missing), key=lambda run: run.arm):
        while stack := list(islice(runs, size)):
            yield stack
