"""The Group: a table with labels, which hands out irreps, subgroups and subspaces."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from html import escape
from typing import Any

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor
lazy import pandas as pd

from mechgroup.arrays import as_array
from mechgroup.groups.limits import GroupError, check_order, unknown_name
from mechgroup.groups.theory.cayley import Cayley
from mechgroup.groups.theory.characters import complex_characters
from mechgroup.groups.theory.irreps import Irrep, Irreps
from mechgroup.groups.theory.recognition import structure_name
from mechgroup.groups.theory.subgroups import Lattice, Subgroup
from mechgroup.groups.theory.subspace import Subspace, random_subspace
from mechgroup.messages import quoted


class Group:
    """A finite group, held as its multiplication table. Groups are equal when their tables are.

    An element is a number from 0 to `order - 1`, its index. `mg.group` makes a group from a name or from text.

    Args:
        table: Square, of integers: `table[a, b]` is the index of ab. It is checked to be a group's.
        labels: A name for each element. By default it is its index.
        name: What to call the group. By default it is recognised from the table, if it is a familiar one.

    Attributes:
        order: How many elements it has.
        table: The table, as a tensor.
        labels: Each element's name.
        identity: The index of the identity.

    Example:
        >>> G = mg.Group([[0, 1], [1, 0]], labels=["even", "odd"])
        >>> G, G.irreps.names
        (Group(C2, order 2), ['trivial', 'sign'])
    """

    @torch.inference_mode(False)
    def __init__(self, table: Any, labels: Sequence[object] | None = None, name: str | None = None) -> None:
        array = _square_of_indices(table)
        self.order = len(array)
        self.labels = [str(label) for label in (range(self.order) if labels is None else labels)]
        if len(self.labels) != self.order:
            raise GroupError(f"The table has {self.order} rows, but {len(self.labels)} labels were given.")
        label, count = Counter(self.labels).most_common(1)[0]
        if count > 1:
            raise GroupError(f"The label {quoted(label)} is used for {count} elements.")
        self.cayley = Cayley(array)
        self.cayley.check_axioms(self.labels)
        self.table: Int[Tensor, "order order"] = torch.from_numpy(array)
        self.identity = self.cayley.identity
        if name is not None:
            self.name = name

    @cached_property
    def name(self) -> str:
        """The name that it was given, or that of a familiar group that it is isomorphic to, or "unnamed"."""
        return structure_name(self.cayley) or "unnamed"

    @cached_property
    def digest(self) -> str:
        """A checksum of the table."""
        return hashlib.sha256(self.cayley.table.astype("<i2").data).hexdigest()

    @property
    def inverses(self) -> Int[Tensor, " order"]:
        """The index of each element's inverse."""
        return torch.from_numpy(self.cayley.inverse)

    @property
    def element_orders(self) -> Int[Tensor, " order"]:
        """For each element x, the least k > 0 for which x^k is the identity."""
        return torch.from_numpy(self.cayley.element_orders)

    @cached_property
    def conjugacy_classes(self) -> list[Int[Tensor, " _size"]]:
        """The elements, gathered into the sets {g^-1 x g}, in the order of their first members."""
        index = torch.from_numpy(self.cayley.class_index)
        return list(index.argsort(stable=True).split(index.bincount().tolist()))

    def index(self, element: str | int) -> int:
        """Look up an element.

        Args:
            element: Its label, as in `labels`. An integer is an index already.

        Returns:
            Its index.

        Example:
            >>> G = mg.group("S3")
            >>> G.labels[G.index("(1,2)")]
            '(1,2)'
        """
        if isinstance(element, str) and element in self.labels:
            return self.labels.index(element)
        if not isinstance(element, str) and 0 <= element < self.order and element == int(element):
            return int(element)
        raise unknown_name("element", element, self.labels)

    @cached_property
    def irreps(self) -> Irreps:
        """All real irreps: a list that can also be indexed by name."""
        return Irreps.of(self)

    def character_table(self, complex: bool = False) -> pd.DataFrame:
        """Each irrep's character, which is the trace of its matrices, on each conjugacy class.

        Args:
            complex: Whether to give the complex irreps, as textbooks and GAP do, in place of the real ones. A real
                irrep of the kind "complex" splits into a conjugate pair, `name` and `name*`. A "quaternionic" one
                is two copies of a complex irrep.

        Returns:
            A row for each irrep, and a column for each class, named after its first element.

        Example:
            >>> mg.group("C4").character_table().loc["freq_1"].tolist()
            [2.0, 0.0, -2.0, 0.0]
            >>> mg.group("C4").character_table(complex=True).loc["freq_1"].tolist()
            [(1+0j), 1j, (-1+0j), -1j]
        """
        first = [int(members[0]) for members in self.conjugacy_classes]
        if complex:
            rows = complex_characters(self.cayley, self.irreps)
        else:
            rows = {irrep.name: irrep.character[first].numpy() for irrep in self.irreps}
        return pd.DataFrame(
            np.stack(list(rows.values())),
            index=pd.Index(list(rows), name="irrep"),
            columns=pd.Index([self.labels[x] for x in first], name="class"),
        )

    @cached_property
    def _lattice(self) -> Lattice:
        return Lattice(self)

    def subgroups(self) -> list[Subgroup]:
        """Every subgroup, the trivial and the whole group included. A group with over 30,000 is refused.

        Returns:
            The subgroups, by increasing order.

        Example:
            >>> len(mg.group("S4").subgroups())
            30
        """
        return list(self._lattice.subgroups)

    def subgroup_classes(self) -> list[list[Subgroup]]:
        """The subgroups, gathered by conjugacy: H and g^-1 H g are in one class.

        Returns:
            A list of subgroups for each class, by increasing order.

        Example:
            >>> [len(conjugates) for conjugates in mg.group("S3").subgroup_classes()]
            [1, 3, 1, 1]
        """
        return [list(conjugates) for conjugates in self._lattice.classes]

    def subgroup(self, spec: str | Iterable[str | int]) -> Subgroup:
        """One subgroup.

        Args:
            spec: Its name, such as "A4" or "S3.2"; or elements that generate it, by label or index.

        Returns:
            The subgroup. The name of a class stands for its first member.

        Example:
            >>> mg.group("S4").subgroup(["(1,2,3)", "(2,3,4)"])
            Subgroup(S4: A4, order 12)
        """
        if isinstance(spec, str):
            return self._lattice.named(spec)
        return self._lattice.with_elements(self.cayley.closure([self.index(x) for x in spec]).nonzero()[0])

    def subspace(
        self,
        *irreps: str | Irrep | Iterable[str | Irrep],
        freq: int | Iterable[int] | None = None,
        random: int | None = None,
        seed: int = 0,
    ) -> Subspace:
        """A space of functions on the group: the span of some irreps' matrix entries, or a random one.

        Args:
            *irreps: Irreps or their names, singly or in lists. "a | b" names two, and "~a" all but one.
            freq: On a cyclic or dihedral group, a frequency or a list of them.
            random: The rank of a random subspace, in place of irreps.
            seed: For that.

        Returns:
            The subspace, for use in edits.

        Example:
            >>> mg.group("S5").subspace("standard", "sign")
            Subspace(S5: sign | standard, rank 17 of 120)
            >>> mg.group("C113").subspace(freq=[14, 35])
            Subspace(C113: freq_14 | freq_35, rank 4 of 113)
        """
        if random is not None:
            if irreps or freq is not None:
                raise GroupError("Give irreps or a random rank, not both; join subspaces with `|`.")
            return random_subspace(self, random, seed)
        if len(irreps) == 1 and isinstance(irreps[0], str) and irreps[0].startswith("~"):
            return ~self.subspace(irreps[0][1:])
        wanted: list[Any] = []
        for item in irreps:
            if isinstance(item, str):
                wanted += item.split("|")
            else:
                is_partition = isinstance(item, tuple) and all(isinstance(part, int) for part in item)
                wanted.extend([item] if isinstance(item, Irrep) or (is_partition and item) else item)
        if freq is not None:
            wanted += [f"freq_{k}" for k in np.atleast_1d(list(freq) if isinstance(freq, Iterable) else freq)]
        return Subspace(self, irreps=[self.irreps.find(name) for name in wanted])

    def __reduce__(self) -> tuple[Any, ...]:
        return Group, (self.cayley.table.astype(np.int16), self.labels, self.name)

    def __deepcopy__(self, memo: object) -> "Group":
        return self

    def __len__(self) -> int:
        return self.order

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Group) and self.digest == other.digest)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Group({self.name}, order {self.order})"

    def _repr_html_(self) -> str:
        return f"<p><code>{escape(repr(self))}</code></p>{self.irreps._repr_html_()}"


def _square_of_indices(table: Any) -> Int[np.ndarray, "order order"]:
    check_order(len(table), "This table")
    try:
        array = as_array(table)
    except ValueError:
        raise GroupError("The rows of the table have different lengths.") from None
    if array.ndim != 2 or array.shape[0] != array.shape[1] or not array.size:
        raise GroupError(f"A multiplication table is square and not empty; this has shape {array.shape}.")
    if array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= len(array):
        raise GroupError(
            f"Group() takes integers from 0 to {len(array) - 1}. For labelled or 1-based tables use mg.group()."
        )
    return np.array(array, dtype=np.int64, order="C")
