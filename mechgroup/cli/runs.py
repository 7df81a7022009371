"""`mechgroup explain` and `mechgroup train`."""

import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from mechgroup.cli.groups import announce, read_group
from mechgroup.cli.options import (
    AsJson,
    Convention,
    Device,
    Field,
    Format,
    Labels,
    LeftFirst,
    Model,
    Preset,
    Seed,
    Settings,
    Spec,
    Steps,
    given,
    parse_settings,
)
from mechgroup.cli.printing import records, show, wrapped
lazy from mechgroup import DidNotGeneralise, groups, report, training
lazy from mechgroup.groups import Group
lazy from mechgroup.groups.readers.compound_names import is_name
lazy from mechgroup.run import Run
lazy from mechgroup.run.folder import RECORD
lazy from mechgroup.run.loading import find_run, load

_LONGEST_FOLDER_NAME = 100


def explain(
    subject: Annotated[
        str,
        typer.Argument(
            help="A group to train on, or a run: a bundled name, a folder or a paper's checkpoint."
        ),
    ],
    out: Annotated[
        Path | None, typer.Option(help="The folder for the run and report.html. The default is under out/.")
    ] = None,
    model: Model = None,
    preset: Preset = None,
    seed: Seed = None,
    steps: Steps = None,
    settings: Settings = None,
    format: Format = None,
    convention: Convention = None,
    left_first: LeftFirst = None,
    field: Field = None,
    labels: Labels = None,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Train if needed, say what the network does, test every paper's claims, and write a report."""
    reading = given(format=format, convention=convention, left_first=left_first, field=field, labels=labels)
    options = reading | given(model=model, preset=preset, seed=seed, steps=steps) | parse_settings(settings)
    found = find_run(subject)
    if found is None or (options and is_name(subject)):
        if os.path.isdir(subject) and not is_name(subject):
            load(subject)  # Says why the folder is no run.
        group = read_group(subject, options)
        if not as_json:
            announce(group)
        out = out or _default_folder(group.name, options)
        if not (out / RECORD).exists():  # Any report there is about another run.
            report.page.check_free(out, None, report.run_report.TABLES)
        run = _train(group, out, device, options)
    elif options:
        raise ValueError(
            f"{subject} is trained already, so {next(iter(options))} does not apply. Give a group to train anew."
        )
    else:
        out = out or _default_folder(found.stem, {})
        run = load(subject, device=device)
        if (out / RECORD).exists() and out.resolve() != found.resolve():
            raise ValueError(f"{out} already holds another run. Choose another folder.")
    explained = report.explain(run, out)
    answer = explained.answer
    data = {
        "group": {"name": run.group.name, "order": run.group.order},
        "answer": answer.sentences,
        "circuits": records(answer.circuits),
        "verdict": explained.verdict,
        "claims": records(explained.claims.reset_index()),
        "comparison": records(explained.comparison.reset_index()),
        "report": str(explained.path),
    }
    paragraphs = [*map(wrapped, answer.sentences), "", run, "", *_claim_lines(explained.claims)]
    show(as_json, data, *paragraphs, "", f"Report: {explained.path}")


def train(
    group: Spec,
    out: Annotated[
        Path | None, typer.Option(help="The run's folder. The same command resumes there.")
    ] = None,
    model: Model = None,
    preset: Preset = None,
    seed: Seed = None,
    steps: Steps = None,
    settings: Settings = None,
    format: Format = None,
    convention: Convention = None,
    left_first: LeftFirst = None,
    field: Field = None,
    labels: Labels = None,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Train a model and save it."""
    reading = given(format=format, convention=convention, left_first=left_first, field=field, labels=labels)
    options = reading | given(model=model, preset=preset, seed=seed, steps=steps) | parse_settings(settings)
    learned = read_group(group, options)
    if not as_json:
        announce(learned)
    out = out or _default_folder(learned.name, options)
    run = _train(learned, out, device, options)
    data = {
        "group": {"name": learned.name, "order": learned.order},
        "folder": str(out),
        "generalised": run.generalised,
        "outcome": run.outcome,
        "results": records(run.evaluate().reset_index()),
        "config": run.config.model_dump(),
    }
    show(as_json, data, run, data["outcome"], f"Saved in {out}")


def _train(group: Group, out: Path, device: str | None, options: dict[str, Any]) -> Run:
    settings = {key: value for key, value in options.items() if key not in groups.OPTIONS}
    with warnings.catch_warnings(action="ignore", category=DidNotGeneralise):  # The outcome is printed.
        return training.train(group, out=out, device=device, **settings)


def _default_folder(name: str, options: dict[str, Any]) -> Path:
    """Named after the group and each option that its name does not reflect."""
    parts = [name]
    for key, value in options.items():
        if key in ("model", "preset"):
            parts.append(str(value))
        elif key == "left_first" and not value:
            parts.append("right-first")
        elif key not in ("left_first", "format", "convention", "field"):
            parts.append(f"{key}{value}")
    return Path("out") / re.sub(r"[^\w.-]+", "_", "-".join(parts)).strip("_.")[:_LONGEST_FOLDER_NAME]


def _claim_lines(claims: Any) -> Iterator[str]:
    """A line for each claim that was tested, with why it fails; the rest go together, by their reason."""
    is_untested = claims.verdict == "not applicable"
    for row in claims[~is_untested].itertuples():
        start = f"{row.Index}  {row.verdict}  "
        yield wrapped(f"{row.claim}: {row.shown}" if row.shown else row.claim, start, " " * len(start))
        if row.missed:
            yield wrapped(f"missed: {row.missed}", " " * len(start), " " * len(start))
    for reason, rows in claims[is_untested].groupby("detail", sort=False):
        yield wrapped(f"Not applicable: {', '.join(rows.index)}. {reason}")
