"""Trained runs and study results that load by name. docs/checkpoints.md gives the command for each."""

from pathlib import Path

_HERE = Path(__file__).parent


def runs() -> dict[str, Path]:
    return {record.parent.name: record.parent for record in sorted(_HERE.glob("runs/*/run.json"))}


def studies() -> dict[str, Path]:
    return {plan.parent.name: plan for plan in sorted(_HERE.glob("studies/*/plan.toml"))}
