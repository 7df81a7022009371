"""A study's results, read from its folder."""

import html
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from mechgroup.run import Run, load
from mechgroup.run.files import checksum, read_record
from mechgroup.study.conditions import Condition
from mechgroup.study.plan import run_names
from mechgroup.study.statistics import bootstrap_interval, fisher_test, holm, sign_test, t_interval

RECORD = "plan.json"


def measurement_path(folder: Path, name: str) -> Path:
    return folder / "measurements" / f"{name}.json"


def read_measurement(folder: Path, name: str, plan: Mapping[str, Any]) -> dict[str, Any] | None:
    """A run's measurements, if there are any that cover what the plan asks for."""
    path = measurement_path(folder, name)
    if not path.exists():
        return None
    record = read_record(path)
    covers = (
        set(plan["measure"]) <= set(record["measure"])
        and plan["functions"].items() <= record["functions"].items()
    )
    return record if covers and record["run"] == name else None


class Study:
    """The results in a study's folder. A run that failed or is not finished counts against its arm's hypotheses.

    >>> mg.study.load("replication").hypotheses.index.tolist()
    ['H1', 'H2', 'H3', 'H4', 'H5']
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().absolute()
        record = read_record(self.folder / RECORD)
        self.plan, self.frozen_plan = record["current"], record["frozen"]
        self.name: str = self.plan["name"]
        self.failures: dict[str, str] = record["failures"]

    @property
    def plan_hash(self) -> str:
        """Of the plan as it stood before any training."""
        return checksum(self.frozen_plan)

    @property
    def changes(self) -> list[str]:
        return list(_differences(self.frozen_plan, self.plan))

    @property
    def exploratory(self) -> bool:
        return bool(self.changes)

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row per planned run: its arm, its seed, whether it is finished, and its metrics."""
        rows = {}
        for name, arm, seed in run_names(self.plan):
            record = read_measurement(self.folder, name, self.plan)
            rows[name] = {
                "arm": arm,
                "seed": seed,
                "finished": record is not None,
                **(record or {}).get("metrics", {}),
            }
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("run")
        return table.astype(dict.fromkeys(table.columns[3:], float))

    def details(self, key: str) -> Iterator[tuple[str, int, Any]]:
        """Each finished run's arm, seed and one of its lists or curves, read one at a time."""
        for name, arm, seed in run_names(self.plan):
            record = read_measurement(self.folder, name, self.plan)
            if record and key in record["details"]:
                yield arm, seed, record["details"][key]

    def run(self, arm: str, seed: int) -> Run:
        """One of the trained runs."""
        name = next((name for name, *which in run_names(self.plan) if which == [arm, seed]), None)
        if name is None:
            raise ValueError(f"The study has no run with arm {arm!r} and seed {seed}.")
        path = self.folder / "runs" / name
        if path.exists():
            return load(path)
        if measurement_path(self.folder, name).exists():
            raise ValueError(
                f"Only the measurements of {arm} {seed} are in {self.folder}, and not its weights. "
                "To train a study that ships its measurements, pass fresh=True or --fresh."
            )
        raise ValueError(f"The run {arm} {seed} has not been trained. Repeat the study, and it carries on.")

    def passing(self, arm: str, conditions: list[str]) -> pd.Series:
        """Whether each of an arm's runs meets all the conditions."""
        parsed = [Condition.parse(text) for text in conditions]
        runs = self.runs[self.runs.arm == arm].reindex(
            columns=list({condition.metric for condition in parsed})
        )
        return pd.concat([condition.met_by(runs[condition.metric]) for condition in parsed], axis=1).all(
            axis=1
        )

    @cached_property
    def hypotheses(self) -> pd.DataFrame:
        """Supported means that the counts meet the plan's thresholds and that Holm's adjusted p meets alpha."""
        rows = {}
        for name, test in self.plan["hypotheses"].items():
            passing = self.passing(test["arm"], test["passes"])
            passed, total = int(passing.sum()), len(passing)
            enough, p, control = passed >= (test["need"] or 0), sign_test(passed, total), ""
            if test["against"]:
                others = self.passing(test["against"], test["passes"])
                others |= ~self.runs.finished[others.index]
                p = fisher_test(passed, total, int(others.sum()), len(others))
                enough &= test["allow"] is None or others.sum() <= test["allow"]
                control = f"{others.sum()}/{len(others)}"
            rows[name] = (test["claim"], passed, total, test["need"], control, p, enough)
        columns = ["claim", "passed", "of", "need", "control", "p", "verdict"]
        table = pd.DataFrame.from_dict(rows, orient="index", columns=columns).astype({"need": "Int64"})
        table.insert(6, "adjusted_p", holm(table.p.tolist()))
        supported = table.verdict.astype(bool) & (table.adjusted_p <= self.plan["alpha"])
        table["verdict"] = supported.map({True: "supported", False: "not supported"})
        return table.assign(exploratory=self.exploratory).rename_axis("hypothesis")

    @property
    def parts(self) -> pd.DataFrame:
        """How many runs meet each single condition of each hypothesis."""
        rows = [
            (name, text, int(passing.sum()), len(passing))
            for name, test in self.plan["hypotheses"].items()
            for text in test["passes"]
            for passing in [self.passing(test["arm"], [text])]
        ]
        return pd.DataFrame(rows, columns=["hypothesis", "condition", "passed", "of"])

    @cached_property
    def means(self) -> pd.DataFrame:
        """By arm and metric: the mean over the runs that have it, with 95% t and bootstrap intervals."""
        rows = [
            (arm, metric, len(values), *t_interval(values), *bootstrap_interval(values)[1:])
            for arm, runs in self.runs.groupby("arm", sort=False)
            for metric in runs.columns[3:]
            if (values := runs[metric].dropna().tolist())
        ]
        columns = ["arm", "metric", "runs", "mean", "low", "high", "bootstrap_low", "bootstrap_high"]
        return pd.DataFrame(rows, columns=columns).set_index(["arm", "metric"])

    @property
    def irreps(self) -> pd.DataFrame:
        """By arm and irrep: its smallest rho-set, and the number of runs in which it is key."""
        counts = Counter((arm, name) for arm, _, names in self.details("irreps") for name in names)
        orbits = {
            (arm, name): size for arm, _, sizes in self.details("orbits") for name, size in sizes.items()
        }
        rows = [(*key, orbits.get(key), counts[key]) for key in {**orbits, **counts}]
        return pd.DataFrame(rows, columns=["arm", "irrep", "smallest_rho_set", "runs"])

    def __repr__(self) -> str:
        supported = (self.hypotheses.verdict == "supported").sum()
        return (
            f"Study({self.name}: {self.runs.finished.sum()} of {len(self.runs)} runs, {supported} of "
            f"{len(self.hypotheses)} hypotheses supported{', exploratory' * self.exploratory})"
        )

    def _repr_html_(self) -> str:
        return f"<p><code>{html.escape(repr(self))}</code></p>{self.hypotheses.to_html()}"


def _differences(before: Mapping[str, Any], after: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key in {**before, **after}:
        old, new = before.get(key), after.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new, f"{prefix}{key}.")
        elif isinstance(old, dict) or isinstance(new, dict):
            yield f"{prefix}{key} was {'added' if old is None else 'removed'}"
        elif old != new:
            old, new = ("the default" if value is None else repr(value)[:80] for value in (old, new))
            yield f"{prefix}{key} changed from {old} to {new}"
