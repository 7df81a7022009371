"""Self-contained reports on runs and studies."""

import os
from pathlib import Path

from mechgroup.report.run_report import Explanation, report_run
from mechgroup.report.study_report import report_study
from mechgroup.run import Run
from mechgroup.run.files import locked
from mechgroup.study import Study

__all__ = ["Explanation", "explain", "write_study"]


def explain(run: Run, out: str | os.PathLike[str]) -> Explanation:
    """Run every recipe that applies, and write report.html, claims.csv and neurons.csv in `out`.

    >>> mg.explain(mg.load("a5-mlp"), tmp_path).path.name
    'report.html'
    """
    if not isinstance(run, Run):
        raise ValueError(f"explain takes a Run, as mg.train and mg.load return, not {run!r}.")
    folder = Path(out).expanduser()
    with locked(folder):
        return report_run(run, folder)


def write_study(study: Study, out: str | os.PathLike[str] | None = None) -> Path:
    """Write a study's report.html, runs.csv and hypotheses.csv, by default in its own folder."""
    folder = study.folder if out is None else Path(out).expanduser()
    with locked(folder):
        return report_study(study, folder)
