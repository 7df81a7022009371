"""Real irreducible representations."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor
lazy import pandas as pd

from mechgroup.groups.limits import GroupError, unknown_name
from mechgroup.groups.theory.characters import COMMUTANT_DIM, real_characters
from mechgroup.groups.theory.irrep_names import name_irreps
from mechgroup.groups.theory.matrices import irrep_matrices

if TYPE_CHECKING:
    from mechgroup.groups.theory.finite_group import Group


@dataclass(frozen=True, eq=False, repr=False)
class Irrep:
    """A real irreducible representation: an orthogonal matrix rho(g) for each element, with rho(a) rho(b) = rho(ab).

    Attributes:
        group: Its group.
        name: Such as "sign", "standard", "freq_14" or "3d_a".
        kind: "real", "complex" or "quaternionic". Over the complex numbers, the last two split in two.
        character: The trace of its matrix at each element.
        aliases: Other names that find it.

    Example:
        >>> irrep = mg.group("S4").irreps["standard"]
        >>> irrep.dim, irrep.rank, irrep.matrices.shape
        (3, 9, torch.Size([24, 3, 3]))
    """

    group: "Group"
    name: str
    kind: str
    character: Float[Tensor, " order"]
    aliases: tuple[str, ...]

    @cached_property
    def dim(self) -> int:
        """The size of its real matrices."""
        return round(self.character[self.group.identity].item())

    @property
    def commutant_dim(self) -> int:
        """1, 2 or 4 for a real, complex or quaternionic irrep."""
        return COMMUTANT_DIM[self.kind]

    @property
    def rank(self) -> int:
        """The number of independent matrix entries."""
        return self.dim**2 // self.commutant_dim

    @cached_property
    @torch.inference_mode(False)
    def matrices(self) -> Float[Tensor, "order dim dim"]:
        """rho(g) for each element, in float64. The same table always gives the same matrices."""
        return irrep_matrices(self.group.cayley, self.character, self.commutant_dim)

    @cached_property
    @torch.inference_mode(False)
    def basis(self) -> Float[Tensor, "order rank"]:
        """The independent entries, as orthonormal functions. For a frequency: its cosine, then its sine."""
        entries = rearrange(self.matrices[:, :, :: self.commutant_dim], "g row column -> g (column row)")
        return entries * (self.dim / self.group.order) ** 0.5

    def __repr__(self) -> str:
        return f"Irrep({self.group.name}: {self.name}, dim {self.dim}, {self.kind})"


class Irreps(list[Irrep]):
    """A group's irreps: a list that can also be indexed by name. The trivial one is first, and the largest last.

    Example:
        >>> irreps = mg.group("S3").irreps
        >>> irreps[1] is irreps["sign"]
        True
    """

    @classmethod
    @torch.inference_mode(False)
    def of(cls, group: "Group") -> "Irreps":
        """Work them out. `Group.irreps` does so once, and keeps them."""
        kinds, characters = zip(*real_characters(group.cayley))
        names = name_irreps(group.cayley, group.labels, characters)
        return cls(
            Irrep(group, name, kind, torch.from_numpy(character), tuple(aliases))
            for kind, character, (name, *aliases) in zip(kinds, characters, names)
        )

    @property
    def names(self) -> list[str]:
        """Each one's name."""
        return [irrep.name for irrep in self]

    @cached_property
    def _by_name(self) -> dict[str, Irrep]:
        return {_plain(name): irrep for irrep in self for name in (irrep.name, *irrep.aliases)}

    def find(self, name: object) -> Irrep:
        """Look up an irrep.

        Args:
            name: Any of its names, in which case, spaces and brackets do not matter; a partition as a tuple; or an
                `Irrep`.

        Returns:
            The irrep.

        Example:
            >>> mg.group("S4").irreps.find((3, 1))
            Irrep(S4: standard, dim 3, real)
        """
        if isinstance(name, Irrep):
            if name.group != self[0].group:
                raise GroupError(f"{name!r} belongs to another group than {self[0].group!r}.")
            return self[name.group.irreps.index(name)]
        if _plain(name) not in self._by_name:
            raise unknown_name(f"irrep of {self[0].group.name} called", name, self.names)
        return self._by_name[_plain(name)]

    @cached_property
    @torch.inference_mode(False)
    def basis(self) -> Float[Tensor, "order order"]:
        """The Fourier basis: every irrep's own, side by side."""
        return torch.cat([irrep.basis for irrep in self], dim=1)

    def energy(self, functions: Float[Tensor, "order count"]) -> Float[Tensor, "irrep count"]:
        """Divide functions on the group among the irreps.

        Args:
            functions: A column for each function, and a row for each element.

        Returns:
            Each function's squared norm in each irrep. A column adds up to the whole squared norm.

        Example:
            >>> mg.group("C2").irreps.energy(torch.tensor([[3.0], [1.0]])).round().tolist()
            [[8.0], [2.0]]
        """
        basis = self.basis.to(functions.device, torch.promote_types(functions.dtype, torch.float32))
        squares = (basis.T @ functions.to(basis.dtype)).square_()
        return torch.stack([part.sum(0) for part in squares.split([irrep.rank for irrep in self])])

    def __getitem__(self, key: Any) -> Any:
        return self.find(key) if isinstance(key, str | tuple) else super().__getitem__(key)

    def _ipython_key_completions_(self) -> list[str]:
        return self.names

    def to_frame(self) -> pd.DataFrame:
        """The irreps as a table.

        Returns:
            A row for each: `irrep`, `dim`, `kind` and `rank`.

        Example:
            >>> mg.group("S3").irreps.to_frame().dim.tolist()
            [1, 1, 2]
        """
        rows = [(irrep.name, irrep.dim, irrep.kind, irrep.rank) for irrep in self]
        return pd.DataFrame(rows, columns=["irrep", "dim", "kind", "rank"])

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(index=False, max_rows=20)

    def __repr__(self) -> str:
        return f"Irreps({', '.join(self.names[:12])}{', ...' if len(self) > 12 else ''}; {len(self)} in all)"


def _plain(name: object) -> str:
    return re.sub(r"[\s_()\[\]-]", "", str(name).lower())
