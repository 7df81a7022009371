"""How a site's squared norm divides among the irreps."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor, nn

from mechgroup_hooks.binding import element_axis
from mechgroup_hooks.passes import visit
from mechgroup_hooks.protocols import Task
from mechgroup_hooks.scoring import NotFinite
from mechgroup_hooks.sites import Site, find_site, select

ARGUMENTS = ("a", "b", "ab")


@dataclass(frozen=True)
class Moments:
    """An activation's mean for each value of a, of b and of ab, and its mean square over the table."""

    given: dict[str, Float[Tensor, "order feature"]]
    square: Float[Tensor, " feature"]

    @property
    def mean(self) -> Float[Tensor, " feature"]:
        return self.given["a"].mean(0)

    @property
    def variance(self) -> Float[Tensor, " feature"]:
        return self.square - self.mean.square()


def moments(
    model: nn.Module, task: Task, site: str, pos: int | None = None, head: int | None = None
) -> Moments:
    constant = task.group.subspace("trivial")
    every = constant.of("a") | constant.of("b") | constant.of("ab")
    totals: list[Any] = [0, 0]

    def add(rows: slice, x: Tensor) -> None:
        # The causal mask's -inf is a constant, not a signal.
        flat = (
            x.flatten(1).to(torch.promote_types(x.dtype, torch.float32)).nan_to_num(torch.nan, torch.inf, 0)
        )
        totals[0] += every.summarise(flat, task.inputs[rows].to(x.device)).cpu().double()
        totals[1] += flat.square_().sum(0).cpu().double()

    visit(model, task.inputs, add, site, pos, head)
    means, square = (total / len(task.inputs) for total in totals)
    if not square.isfinite().all():
        raise NotFinite(model)
    return Moments(dict(zip(ARGUMENTS, means)), square)


def by_element(
    model: nn.Module, group: Any, site: Site, pos: int | None = None, head: int | None = None
) -> Float[Tensor, "order feature"]:
    """A weight with its element axis first, and without special tokens."""
    weight = site.weight(model).detach()
    weight = weight[select(site, weight, pos, head)]
    axis = element_axis(site, weight, group.subspace("trivial"))
    if not weight.isfinite().all():
        raise NotFinite(model)
    return weight.movedim(axis, 0)[: group.order].reshape(group.order, -1).cpu().double()


def spectrum(
    model: nn.Module,
    task: Task,
    site: str,
    of: str | None,
    centre: bool,
    pos: int | None,
    head: int | None,
) -> pd.DataFrame:
    found, irreps = find_site(model, site), task.group.irreps
    if of not in (None, *ARGUMENTS) or (of and found.is_weight):
        raise ValueError(f"of= is 'a', 'b' or 'ab', and is for activations; got {of!r} for {found.name!r}.")
    if found.is_weight:
        energy = {"share": irreps.energy(by_element(model, task.group, found, pos, head)).sum(1)}
        total = energy["share"].sum()
    elif of is None and "element" in found.axes:
        energy = {"share": torch.zeros(len(irreps), dtype=torch.float64)}

        def add(_rows: slice, x: Tensor) -> None:
            outputs = x.movedim(found.axes.index("element"), 0)[: task.group.order]
            energy["share"] += irreps.energy(outputs.flatten(1)).sum(1).cpu()

        visit(model, task.inputs, add, site, pos, head)
        total = energy["share"].sum()
    else:
        measured = moments(model, task, site, pos, head)
        energy = {
            key: irreps.energy(means).sum(1) / task.group.order for key, means in measured.given.items()
        }
        energy["share"] = energy[of].clone() if of else torch.stack(list(energy.values())).sum(0)
        energy["share"][0] = energy["a"][0]  # The constant is a function of each, and counts once.
        total = measured.square.sum()
    if not total.isfinite():
        raise NotFinite(model)
    if centre:
        total = total - energy["share"][0]
        for values in energy.values():
            values[0] = 0
    shares = {
        key: (energy[key] / total.clamp(min=1e-300)).numpy() for key in ("share", *ARGUMENTS) if key in energy
    }
    return pd.DataFrame({"irrep": irreps.names, **shares})
