"""A recipe is a function from a run to a table of claims."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial, update_wrapper
from typing import Any, NamedTuple

import pandas as pd

from mechgroup.analysis import NotApplicable
from mechgroup.run import Run

HOLDS, FAILS, NOT_APPLICABLE = "holds", "fails", "not applicable"


class Claim(NamedTuple):
    claim: str
    paper: str
    criterion: str


class Finding(NamedTuple):
    """`holds` is None where the claim cannot be tested, and `detail` then says why."""

    id: str
    measured: float
    holds: bool | None
    detail: str = ""
    evidence: Any = None  # What the report draws.


class Recipe:
    """Call it on a run for a table indexed by claim, with columns claim, measured, paper, criterion, verdict, detail."""

    def __init__(self, claims: Mapping[str, Claim], findings: Callable[[Run], Iterator[Finding]]) -> None:
        self.claims, self._findings = claims, findings
        update_wrapper(self, findings, assigned=("__module__", "__name__", "__qualname__", "__doc__"))

    def __call__(self, run: Run) -> pd.DataFrame:
        return self.table(self.findings(run))

    def findings(self, run: Run) -> dict[str, Finding]:
        if not isinstance(run, Run):
            raise ValueError(
                f"A recipe takes a Run, as mg.train and mg.load return, not {type(run).__name__}."
            )
        found, reason = {}, "The recipe gave no finding."
        try:
            if run.group.order == 1:
                raise NotApplicable("The trivial group has nothing to learn.")
            for finding in self._findings(run):
                found[finding.id] = finding
        except NotApplicable as error:
            reason = str(error)
        return {id: found.get(id, Finding(id, math.nan, None, reason)) for id in self.claims}

    def table(self, findings: Mapping[str, Finding]) -> pd.DataFrame:
        rows = []
        for id, claim in self.claims.items():
            found = findings[id]
            verdict = NOT_APPLICABLE if found.holds is None else HOLDS if found.holds else FAILS
            rows.append(
                (claim.claim, float(found.measured), claim.paper, claim.criterion, verdict, found.detail)
            )
        columns = ["claim", "measured", "paper", "criterion", "verdict", "detail"]
        return pd.DataFrame(rows, pd.Index(list(self.claims), name="id"), columns)

    def __repr__(self) -> str:
        return f"Recipe({self._findings.__name__}: {', '.join(self.claims)})"


def recipe(claims: Mapping[str, Claim]) -> Callable[[Callable[[Run], Iterator[Finding]]], Recipe]:
    """Turn a generator of findings into a recipe. If it raises NotApplicable, the claims left get that verdict."""
    return partial(Recipe, claims)


def low_loss(run: Run) -> float:
    """A loss that shows the task solved: a tenth of guessing's."""
    return 0.1 * math.log(run.group.order)


def tally(names: pd.Series) -> str:
    counts = names.value_counts()
    return ", ".join(f"{count} {name}" for name, count in counts.head(8).items()) + ", ..." * (
        len(counts) > 8
    )


def mean(values: object) -> float:
    """The mean of any flags or numbers, and 0 if there are none."""
    series = pd.Series(values, dtype=float)
    return float(series.mean()) if len(series) else 0.0
