"""`mechgroup study`."""

import inspect
import os
import runpy
import sys
import traceback
from pathlib import Path
from typing import Annotated, Any

import typer

from mechgroup.cli.options import AsJson, Device
from mechgroup.cli.printing import records, show
lazy from mechgroup import report
lazy from mechgroup.study import run, size


def study(
    plan: Annotated[str, typer.Argument(help="A TOML file, or a bundled study's name.")],
    out: Annotated[
        Path | None, typer.Option(help="The study's folder. The same command resumes there.")
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Processes. The default is one per core.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="The address of a Dask scheduler.")] = None,
    functions: Annotated[
        Path | None, typer.Option(help="A Python file to run, whose functions become metrics.")
    ] = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Train every run that the folder lacks, even if it is measured.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only check the plan, and count its runs.")
    ] = False,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Train a plan's groups, settings and seeds, test its hypotheses, and write a report."""
    metrics = _read_functions(functions) if functions else {}
    if dry_run:
        counted = size(plan, metrics)
        return show(as_json, counted._asdict(), f"The plan has {counted}.")
    if out is None:
        raise ValueError(
            "Give --out, the study's folder; or --dry-run, to check the plan and count its runs."
        )
    how: dict[str, Any] = {"workers": workers, "scheduler": scheduler, "device": device, "fresh": fresh}
    if not as_json:
        how["on_start"] = typer.echo
    results = run(plan, out, metrics=metrics, **how)
    path = report.write_study(results)
    data = {
        "plan_hash": results.plan_hash,
        "exploratory": results.exploratory,
        "changes": results.changes,
        "failures": results.failures,
        "hypotheses": records(results.hypotheses.reset_index()),
        "parts": records(results.parts),
        "means": records(results.means.reset_index()),
        "report": str(path),
    }
    show(as_json, data, *report.study_report.verdict(results), f"Report: {path}")
    if results.failures:
        raise ValueError(
            f"{len(results.failures)} of {len(results.runs)} runs failed. The same command tries them again."
        )


def _read_functions(path: Path) -> dict[str, Any]:
    """Run a Python file, and take the functions that it defines, less those whose names start with _."""
    if not path.is_file() or path.suffix != ".py":
        raise ValueError(f"--functions takes a Python file, such as metrics.py, and {path} is not one.")
    script = str(path.resolve())
    sys.path.insert(0, os.path.dirname(script))  # As for any script, the modules beside it can be imported.
    try:
        defined = runpy.run_path(script, run_name="functions")
    except (Exception, SystemExit) as error:
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename == script]
        where = f" at line {lines[-1]}" if lines else ""
        raise ValueError(f"--functions {path} failed{where}. {type(error).__name__}: {error}") from None
    return {
        name: value
        for name, value in defined.items()
        if inspect.isfunction(value) and value.__module__ == "functions" and not name.startswith("_")
    }
