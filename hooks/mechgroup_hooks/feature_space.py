"""Directions in a site's own feature space, which edit each example alone."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from mechgroup_hooks.binding import check_group, with_arguments
from mechgroup_hooks.passes import visit
from mechgroup_hooks.protocols import Task
from mechgroup_hooks.scoring import NotFinite
from mechgroup_hooks.sites import Site, find_site
from mechgroup_hooks.spectra import by_element


@dataclass(frozen=True, eq=False, repr=False)
class Directions:
    """An orthonormal basis in feature space. `axis` names the feature axis, and `head` is where it was fitted."""

    basis: Float[Tensor, "feature rank"]
    name: str = "directions"
    axis: str | None = None
    head: int | None = None
    domain = "feature"
    group = None

    def __post_init__(self) -> None:
        if self.basis.ndim != 2 or not torch.allclose(
            self.basis.T @ self.basis, torch.eye(self.rank).to(self.basis), atol=1e-4
        ):
            raise ValueError(
                "Directions needs orthonormal columns. For any vectors, use Directions.spanning."
            )

    @classmethod
    def spanning(
        cls, vectors: Float[Tensor, "count feature"], name: str = "directions", **where: Any
    ) -> "Directions":
        """The span of these rows, less what is no more than float32's rounding."""
        _, values, rows = torch.linalg.svd(vectors.detach().cpu().double(), full_matrices=False)
        return cls(rows[values > 1e-6 * values[:1]].T, name, **where)

    @property
    def rank(self) -> int:
        return self.basis.shape[1]

    def project(self, x: Float[Tensor, "..."], dim: int = -1) -> Float[Tensor, "..."]:
        basis = self.basis.to(x.device, torch.promote_types(x.dtype, torch.float32))
        return (x.movedim(dim, -1).to(basis.dtype) @ basis @ basis.T).movedim(-1, dim).to(x.dtype)

    def project_site(self, site: Site, x: Tensor) -> Tensor:
        size = len(self.basis)
        if site.is_weight:
            axes = [
                k
                for k, length in enumerate(x.shape)
                if length % size == 0 and site.axes[k : k + 1] == (self.axis,)
            ]
            axes = axes or [k for k, length in enumerate(x.shape) if length == size]
            if len(axes) == 1:
                # A concatenated layer holds one copy of the feature space for each input.
                return self.project(x.unflatten(axes[0], (-1, size)), axes[0] + 1).reshape(x.shape)
        else:
            pos = site.axis("pos")
            moved = x[:, None] if pos is None else x.movedim(pos, 1)
            if size in (moved[0, 0].numel(), moved.shape[-1]):
                projected = self.project(moved.reshape(-1, size)).view(moved.shape)
                return projected[:, 0] if pos is None else projected.movedim(1, pos)
        raise ValueError(
            f"{self!r} does not fit exactly one axis of {site.name!r}, of shape {tuple(x.shape)}."
        )

    def random(self, seed: int = 0) -> "Directions":
        """A control of the same rank."""
        noise = torch.randn(
            self.basis.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)
        )
        return replace(self, basis=torch.linalg.qr(noise).Q, name=f"random {self.rank} (seed {seed})")

    def __invert__(self) -> "Directions":
        rest = torch.linalg.qr(self.basis, mode="complete").Q[:, self.rank :]
        return replace(self, basis=rest, name=f"~({self.name})")

    def __or__(self, other: "Directions") -> "Directions":
        if len(other.basis) != len(self.basis) or other.head != self.head:
            raise ValueError(f"Cannot join {self!r} with {other!r}: they lie in different feature spaces.")
        vectors = torch.cat([self.basis, other.basis], dim=1).T
        return self.spanning(vectors, f"{self.name} | {other.name}", axis=self.axis, head=self.head)

    def __repr__(self) -> str:
        return f"Directions({self.name}, rank {self.rank} of {len(self.basis)})"


def directions(
    model: nn.Module, task: Task, site: str, space: Any, pos: int | None = None, head: int | None = None
) -> Directions:
    found = find_site(model, site)
    if getattr(space, "domain", None) not in ("element", "pair"):
        raise ValueError(f"directions needs a subspace, such as G.subspace('sign'), not {space!r}.")
    check_group(model, space)
    spanning = partial(Directions.spanning, name=f"{space.name} in {found.name}", head=head)
    features = [axis for axis in found.axes if axis not in ("pair", "pos", "element")]
    space, pos = with_arguments(found, space, pos)[0]
    if found.is_weight:
        return spanning(
            space.basis.T @ by_element(model, task.group, found, pos, head),
            axis=features[-1] if features else None,
        )
    if space.domain == "element":
        return spanning(space.basis.T, axis="element")
    if pos is None and "pos" in found.axes:
        pos = found.inputs.index(space.arguments[0]) if space.arguments[0] in found.inputs else -1
    # A function of one input is fixed by the weights. Anything else is fitted on training pairs alone.
    of_one_input = bool(found.inputs) and space.arguments == (found.inputs[pos or 0],)
    used = torch.ones_like(task.train_mask) if of_one_input else task.train_mask
    totals: list[Any] = [0, 0]

    def add(rows: slice, x: Tensor) -> None:
        design = torch.nn.functional.pad(space.functions(task.inputs[rows][used[rows]]), (0, 1), value=0.01)
        totals[0] += design.T @ design
        totals[1] += design.T @ x.flatten(1).cpu()[used[rows]].double()

    visit(model, task.inputs, add, site, pos, head)
    if not totals[1].isfinite().all():
        raise NotFinite(model)
    coefficients = torch.linalg.pinv(totals[0], rtol=1e-12, hermitian=True) @ totals[1]
    return spanning(coefficients[:-1], axis=features[-1] if features else None)
