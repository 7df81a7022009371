"""`mechgroup group`, and how any command reads its group."""

import csv
import sys
from typing import Any

import typer

from mechgroup.cli.options import AsJson, Convention, Field, Format, Labels, LeftFirst, Spec, given
from mechgroup.cli.printing import show
lazy from mechgroup import groups
lazy from mechgroup.groups import Group
lazy from mechgroup.groups.limits import MAX_FILE_BYTES
lazy from mechgroup.groups.theory.recognition import structure_name
lazy from mechgroup.groups.theory.summary import describe, summarise


def describe_group(
    spec: Spec,
    format: Format = None,
    convention: Convention = None,
    left_first: LeftFirst = None,
    field: Field = None,
    labels: Labels = None,
    as_json: AsJson = False,
) -> None:
    """Print a group's irreps and subgroups."""
    reading = given(format=format, convention=convention, left_first=left_first, field=field, labels=labels)
    summary = summarise(read_group(spec, reading))
    show(as_json, summary, describe(summary))


def read_group(spec: str, options: dict[str, Any]) -> Group:
    """Those of the options that are for `mg.group` apply."""
    reading = {key: value for key, value in options.items() if key in groups.OPTIONS}
    if isinstance(reading.get("labels"), str):
        reading["labels"] = [label.strip() for label in next(csv.reader([reading["labels"]]))]
    return groups.group(sys.stdin.read(MAX_FILE_BYTES + 1) if spec == "-" else spec, **reading)


def announce(group: Group) -> None:
    """Say which group was understood, before any time is spent on it."""
    familiar = structure_name(group.cayley)
    likeness = f", isomorphic to {familiar}" if familiar not in (None, group.name) else ""
    kind = "abelian" if group.cayley.is_abelian else "not abelian"
    typer.echo(f"Group: {group.name}, order {group.order}, {kind}{likeness}")
