"""Finite groups as tables, with their irreps, subgroups and subspaces."""

from mechgroup.groups.finite_group import Group
from mechgroup.groups.generation import from_operation
from mechgroup.groups.irreps import Irrep
from mechgroup.groups.limits import GroupError
from mechgroup.groups.linear import from_matrices
from mechgroup.groups.pair_subspace import PairSubspace
from mechgroup.groups.products import direct_product, quotient, semidirect_product
from mechgroup.groups.spec import group
from mechgroup.groups.subgroups import Subgroup
from mechgroup.groups.subspace import Subspace

__all__ = [
    "Group",
    "GroupError",
    "Irrep",
    "PairSubspace",
    "Subgroup",
    "Subspace",
    "direct_product",
    "from_matrices",
    "from_operation",
    "group",
    "quotient",
    "semidirect_product",
]
