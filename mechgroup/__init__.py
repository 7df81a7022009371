"""Find out how small networks learn group multiplication.

>>> import mechgroup as mg
>>> run = mg.load("s5-mlp")
>>> run.evaluate(mg.ablate("W_U", run.group.subspace("standard"))).columns.tolist()
['loss', 'accuracy']
"""

# Names load on first use, so that `mechgroup --help` and the groups do not wait for TransformerLens.
lazy from mechgroup import analysis, groups, plots, recipes, report, study
lazy from mechgroup.analysis import circuits, key_irreps, neuron_table, phases, progress, verify
lazy from mechgroup.groups import Group, GroupError, Irrep, Subgroup, Subspace, group
lazy from mechgroup.models import MLP, Roles, Transformer
lazy from mechgroup.recipes import compare, describe
lazy from mechgroup.report import explain
lazy from mechgroup.run import Config, DamagedFile, DidNotGeneralise, Run, Task, by_label, load, wrap
lazy from mechgroup.training import Diverged, train
lazy from mechgroup_hooks import (
    Directions,
    Edit,
    EditableModel,
    ablate,
    cross_entropy,
    edited,
    keep,
    metrics,
    patch,
    transform,
)

__all__ = [name for name in globals() if not name.startswith("_")]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    raise AttributeError(f"mechgroup has no {name!r}. Its names are: {', '.join(sorted(__all__))}")


def __dir__() -> list[str]:
    return sorted(__all__)
