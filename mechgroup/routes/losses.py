"""The built-in training losses, each with its gradient with respect to the logits."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from mechgroup_hooks import cross_entropy

Logits = Float[Tensor, "example output"]
Labels = Int[Tensor, " example"]
# What each example's loss is divided by: the batch's size, over the times that the example was drawn.
Divisor = int | Float[Tensor, "example 1"]


class Loss(NamedTuple):
    per_example: Callable[[Logits, Labels], Float[Tensor, " example"]]
    gradient: Callable[[Logits, Labels, Divisor], Logits]

    def total(self, logits: Logits, labels: Labels, divisor: Divisor) -> Float[Tensor, ""]:
        """These examples' part of the batch's mean."""
        return (self.per_example(logits, labels).to(logits)[:, None] / divisor).sum()


def cross_entropy_slopes(logits: Logits, labels: Labels, negligible: float = 0) -> Logits:
    """Each example's gradient, without probabilities up to `negligible`. The correct class gets minus the others' sum.

    Its own probability less 1 would round to zero in float32, long before training is over.
    """
    correct = labels[:, None]
    gradient = logits.softmax(1).scatter_(1, correct, 0)
    if negligible:
        torch.threshold_(gradient, negligible, 0)
    return gradient.scatter_(1, correct, -gradient.sum(1, keepdim=True))


def _cross_entropy_gradient(logits: Logits, labels: Labels, divisor: Divisor) -> Logits:
    # Far below Adam's epsilon, and denormals are slow.
    return cross_entropy_slopes(logits, labels, negligible=1e-25).div_(divisor)


def _float32_cross_entropy(logits: Logits, labels: Labels) -> Float[Tensor, " example"]:
    return functional.cross_entropy(logits.float(), labels, reduction="none")


@torch.enable_grad()
def _float32_cross_entropy_gradient(logits: Logits, labels: Labels, divisor: Divisor) -> Logits:
    """By torch's own backward pass, since its rounding is the point."""
    logits = logits.detach().requires_grad_()
    total = (_float32_cross_entropy(logits, labels)[:, None] / divisor).sum()
    return torch.autograd.grad(total, logits)[0]


def _less_one_hot(logits: Logits, labels: Labels) -> Logits:
    return logits.scatter_add(1, labels[:, None], logits.new_full((len(labels), 1), -1))


def _mse(logits: Logits, labels: Labels) -> Float[Tensor, " example"]:
    return _less_one_hot(logits, labels).square().mean(1)


def _mse_gradient(logits: Logits, labels: Labels, divisor: Divisor) -> Logits:
    return _less_one_hot(logits, labels).div_(divisor * logits.shape[1] / 2)


LOSSES = {
    "cross_entropy": Loss(cross_entropy, _cross_entropy_gradient),
    "cross_entropy_float32": Loss(_float32_cross_entropy, _float32_cross_entropy_gradient),
    "mse": Loss(_mse, _mse_gradient),
}
