"""The options that several commands share."""

import tomllib
from typing import Annotated, Any

import typer

Spec = Annotated[
    str,
    typer.Argument(help="A name such as S5, permutations, a presentation, a file, or - for standard input."),
]
Model = Annotated[str | None, typer.Option(help="mlp or transformer.")]
Preset = Annotated[
    str | None, typer.Option(help="fast (the default), nanda, chughtai, stander, wu or gromov.")
]
Seed = Annotated[int | None, typer.Option(help="For the weights and the split. The default is 0.")]
Steps = Annotated[int | None, typer.Option(help="In place of the preset's.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", help="Any other setting, as KEY=VALUE. May be repeated.")
]
Device = Annotated[str | None, typer.Option(help="Such as cuda.")]
Format = Annotated[
    str | None,
    typer.Option(help="How the group is given: name, permutations, presentation, matrices or table."),
]
Convention = Annotated[
    str | None, typer.Option(help="gap, where D8 has order 8, or mechgroup, where it has 16.")
]
LeftFirst = Annotated[
    bool | None,
    typer.Option(
        "--left-first/--right-first", help="Which permutation a product applies first. Left by default."
    ),
]
Field = Annotated[int | None, typer.Option(help="The size of the field, for a group given as matrices.")]
Labels = Annotated[str | None, typer.Option(help="For a table without headers, such as e,r,s.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
# Arguments of mg.train that have an option of their own, or that only Python can give.
_NOT_SETTINGS = ("out", "device", "progress", "group", "callback", "edits", "train_pairs", "operation")


def given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    """Each value is read as TOML, or else is a word."""
    options = {}
    for pair in pairs or ():
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not (equals and key) or key in _NOT_SETTINGS:
            raise ValueError(f"--set takes a setting as KEY=VALUE, such as lr=0.01, not {pair!r}.")
        try:
            options[key] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError, RecursionError:
            options[key] = value
    return options
