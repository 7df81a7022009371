"""Fit an edit to one model: find its site, check its space and source, and do its arithmetic."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from mechgroup_hooks.edits import Edit
from mechgroup_hooks.sites import Site, find_site, select

Projector = Callable[[Float[Tensor, "..."]], Float[Tensor, "..."]]


@dataclass(frozen=True, eq=False)
class BoundEdit:
    """`source` is now a tensor, a model or None, and `pos` counts from the end if the model allows."""

    edit: Edit
    site: Site
    space: Any
    source: Tensor | nn.Module | None
    pos: int | None
    head: int | None

    @property
    def across_table(self) -> bool:
        return getattr(self.space, "domain", None) == "pair"

    @property
    def per_element(self) -> bool:
        """Whether editing the site's value at each single element has the same effect."""
        if not self.site.inputs or self.edit.function or isinstance(self.source, Tensor):
            return False
        inputs = self.site.inputs if self.pos is None else (self.site.inputs[self.pos],)
        return not self.across_table or (len(inputs) == 1 and self.space.arguments == inputs)

    def apply(self, x: Tensor, source: Tensor | None, project: Projector | None = None) -> Tensor:
        """A new tensor: x + P(source - x) at the chosen position and head."""
        index = select(self.site, x, self.pos, self.head)
        part = x[index]
        if self.edit.function is not None:
            changed = self.edit.function(part.clone())
            if not isinstance(changed, Tensor) or changed.shape != part.shape:
                raise ValueError(f"{self.edit!r} must return a tensor of shape {tuple(part.shape)}.")
        else:
            target = None if source is None else self._fitted(source, x)[index]
            if self.space is None:
                changed = torch.zeros_like(part) if target is None else target.clone()
            else:
                changed = part - (project or self._project)(part if target is None else part - target)
        if part.shape == x.shape:
            return changed
        result = x.clone()
        result[index] = changed
        return result

    def _fitted(self, source: Tensor, x: Tensor) -> Tensor:
        try:
            return source.to(x).expand_as(x)
        except RuntimeError:
            raise ValueError(
                f"{self.edit!r}: the source has shape {tuple(source.shape)}, but the site has {tuple(x.shape)}."
            ) from None

    def _project(self, x: Tensor) -> Tensor:
        if self.space.domain == "feature":
            return self.space.project_site(self.site, x)
        order = self.space.group.order
        axis = element_axis(self.site, x, self.space)
        if x.shape[axis] == order:
            return self.space.project(x, axis)
        elements, special = x.split([order, x.shape[axis] - order], axis)
        return torch.cat([self.space.project(elements, axis), torch.zeros_like(special)], axis)


def element_axis(site: Site, x: Tensor, space: Any) -> int:
    axis = site.element_axis(x.shape, space.group.order)
    if axis is None:
        raise ValueError(
            f"{site.name!r}, of shape {tuple(x.shape)}, has no axis over the {space.group.order} elements of "
            f"{space.group!r}. Edit such a weight with run.directions(...) of a site that it reads or writes."
        )
    if x.shape[axis] < space.group.order:
        raise ValueError(f"{space!r} belongs to another group: {site.name!r} has {x.shape[axis]} elements.")
    return axis


def bind(model: nn.Module, edit: Edit) -> list[BoundEdit]:
    if not isinstance(edit, Edit):
        raise ValueError(f"Expected an edit such as mg.ablate('W_U', subspace), not {edit!r}.")
    site = find_site(model, edit.site)
    check_group(model, edit.space)
    source = _source(model, site, edit.source)
    head = edit.head
    if head is None and "head" in site.axes:
        head = getattr(edit.space, "head", None)
    return [
        BoundEdit(edit, site, space, source, from_end(model, site, pos), head)
        for space, pos in with_arguments(site, edit.space, edit.pos)
    ]


def from_end(model: nn.Module, site: Site, pos: int | None) -> int | None:
    """A negative position also finds its place when a model computes only the last."""
    length = getattr(getattr(model, "cfg", None), "n_ctx", None)
    if pos is None or length is None or "pos" not in site.axes:
        return pos
    if not -length <= pos < length:
        raise ValueError(f"pos={pos} is out of range: {site.name!r} has {length} positions.")
    return pos % length - length


def with_arguments(site: Site, space: Any, pos: int | None) -> list[tuple[Any, int | None]]:
    """On an activation of one input, a subspace needs no `.of`: each position supplies its own."""
    domain = getattr(space, "domain", None)
    if domain == "pair" and site.is_weight:
        raise ValueError(f"{site.name!r} is a weight, so it is no function of pairs. Drop the .of(...).")
    if domain != "element" or site.is_weight or "element" in site.axes:
        return [(space, pos)]
    if "pos" not in site.axes and site.inputs:
        return [(space.of(site.inputs[0]), pos)]
    found: list[tuple[Any, int | None]] = [
        (space.of(argument), k)
        for k, argument in enumerate(site.inputs)
        if argument != "-" and pos in (None, k, k - len(site.inputs))
    ]
    if not found:
        raise ValueError(
            f"{site.name!r} is not a function of one input here, so say what the subspace is a function of: "
            "subspace.of('a'), .of('b') or .of('ab')."
        )
    return found


def check_group(model: nn.Module, holder: Any) -> None:
    ours, theirs = getattr(model, "group", None), getattr(holder, "group", None)
    if ours is not None and theirs is not None and ours != theirs:
        raise ValueError(
            f"This model is for {ours!r}, but the {type(holder).__name__} given belongs to another group, "
            f"{theirs!r}: their tables differ. Use run.group."
        )


def _source(model: nn.Module, site: Site, source: Any) -> Tensor | nn.Module | None:
    if source is None or isinstance(source, Tensor):
        return source
    if hasattr(source, "keys"):
        check_group(model, getattr(source, "model", None))
        if site.name not in source.keys():  # noqa: SIM118  (ActivationCache is no dict)
            raise ValueError(f"The source cache does not hold {site.name!r}. To patch a weight, give a run.")
        return source[site.name]
    other = source if isinstance(source, nn.Module) else getattr(source, "model", None)
    if not isinstance(other, nn.Module):
        raise ValueError(f"A source is a run, a model, a cache or a tensor, not {type(source).__name__}.")
    check_group(model, other)
    theirs = find_site(other, site.name)
    if site.is_weight:
        return theirs.weight(other).detach()
    # Patching a model from itself restores what it would do without the edits.
    return copy.deepcopy(other) if other is model else other
