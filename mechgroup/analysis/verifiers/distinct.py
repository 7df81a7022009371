"""Rewrite a network with fewer and smaller neurons, and bound the difference.

ReLU(p) is p/2 + |p|/2. The first half adds a function of x to a function of y, and trained networks cancel it
between neurons. So it is taken out of the neurons, and added up exactly in two tables. In the second half, two
neurons whose p are multiples of each other, of either sign, are one neuron.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import normalize

from mechgroup.analysis.roles import Additive
from mechgroup.models.parts import ACTIVATIONS

# The smallest neurons are left out, while together they can do less than this share of what the largest can.
_LEFT_OUT = 0.01
# Two neurons are merged if the cosine between their weights is within this of 1 or -1.
_PARALLEL = 1e-4
# They are compared along this many random directions. A wrong match would only widen the error.
_DIRECTIONS = 16


@dataclass(frozen=True)
class Distinct:
    """logit(z | x, y) is about sum_i readout[z, i] activate(left[x, i] + right[y, i]) + by_x[x, z] + by_y[y, z].

    Attributes:
        neurons: The original network's number for each of its own.
        error: No difference of two logits is further than this from the original's.
        multiply_adds: What it took to find.
    """

    left: Float[Tensor, "order neuron"]
    right: Float[Tensor, "order neuron"]
    readout: Float[Tensor, "order neuron"]
    activate: Callable[[Tensor], Tensor]
    by_x: Float[Tensor, "order order"]
    by_y: Float[Tensor, "order order"]
    neurons: Int[Tensor, " neuron"]
    error: float
    multiply_adds: int

    @classmethod
    def of(cls, network: Additive) -> "Distinct":
        """Only a ReLU network gets any smaller."""
        order, count = network.left.shape
        if network.activation != "relu":
            same = network.left, network.right, network.readout
            tables = network.bias.expand(order, -1), network.bias.new_zeros(order, order)
            return cls(
                *same, ACTIVATIONS[network.activation], *tables, torch.arange(count, device="cpu"), 0.0, 0
            )

        # The most that a unit of a neuron's output moves a difference of two logits.
        swing = network.readout.amax(0) - network.readout.amin(0)
        size = swing * (network.left.amax(0) + network.right.amax(0)).clamp(min=0)
        ascending = size.argsort()
        is_live = torch.empty(count, dtype=torch.bool, device="cpu")
        is_live[ascending] = size[ascending].cumsum(0) >= _LEFT_OUT * size.max()
        live = is_live.nonzero().flatten()
        # Either side may hold a constant. Sharing it out equally makes equal neurons look equal.
        shift = (network.left.mean(0) - network.right.mean(0)) / 2
        weights = torch.cat([network.left - shift, network.right + shift])[:, live]

        leader = _leaders(weights)
        multiple = (weights * weights[:, leader]).sum(0) / weights[:, leader].square().sum(0).clamp(
            min=1e-300
        )
        # The largest gap between a neuron's p and that multiple of its leader's, over all pairs.
        gap = (weights - multiple * weights[:, leader]).abs().view(2, order, -1).amax(1).sum(0)
        error = size[~is_live].sum() + swing[live] @ gap / 2

        kept, place = leader.unique(return_inverse=True)
        halves = network.readout[:, live] / 2
        readout = halves.new_zeros(order, len(kept)).index_add_(1, place, halves * multiple.abs())
        by_x, by_y = (weights @ halves.T).split(order)
        left, right = weights[:, kept].split(order)
        cost = len(live) * (2 * order**2 + (2 * order + len(live)) * _DIRECTIONS + 8 * order)
        return cls(left, right, readout, torch.abs, by_x + network.bias, by_y, live[kept], error.item(), cost)

    def reordered(self, places: Int[Tensor, " neuron"]) -> "Distinct":
        left, right, readout = (weight[:, places] for weight in (self.left, self.right, self.readout))
        return replace(self, left=left, right=right, readout=readout, neurons=self.neurons[places])

    def hidden(self, x: Tensor | slice, y: Tensor | slice) -> Float[Tensor, "... neuron"]:
        """For pairs (x, y), or with slices for every x with every y."""
        left = self.left[x, None] if isinstance(x, slice) else self.left[x]
        return self.activate(left + self.right[y])


def _leaders(weights: Float[Tensor, "input neuron"]) -> Int[Tensor, " neuron"]:
    """For each neuron, the largest that is parallel to it."""
    generator = torch.Generator().manual_seed(0)
    sketch = (
        torch.randn(_DIRECTIONS, len(weights), generator=generator, dtype=weights.dtype, device="cpu")
        @ weights
    )
    units = normalize(sketch, dim=0, eps=1e-300)
    is_parallel = (units.T @ units).abs() > 1 - _PARALLEL
    return (is_parallel * weights.norm(dim=0)).argmax(1)
