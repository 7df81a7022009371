"""What a verifier returns, and the arithmetic that they share."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from mechgroup.analysis.roles import Additive


class Cost(NamedTuple):
    """What a proof took.

    Attributes:
        multiply_adds: Its arithmetic, less the search for cosets and rho-sets.
        seconds: Its time, with that search.
    """

    multiply_adds: int
    seconds: float


class Bounds(NamedTuple):
    """For each pair: a lower bound on its margin, and an upper bound on log sum exp(wrong - correct)."""

    margin: Float[Tensor, " pair"]
    log_odds: Float[Tensor, " pair"]
    multiply_adds: int


@dataclass(frozen=True, eq=False, repr=False)
class Proof:
    """What `mg.verify` has proven of a run, over all pairs.

    Attributes:
        method: The verifier.
        margin_bound: For each pair, a lower bound on its right answer's logit less its best wrong one.
        loss_bound: An upper bound on the mean loss, in nats.
        cost: Its `multiply_adds` and `seconds`.

    Example:
        >>> proof = mg.verify(mg.load("a5-mlp"), "brute")
        >>> proof.certified.shape
        torch.Size([3600])
    """

    method: str
    margin_bound: Float[Tensor, " pair"]
    loss_bound: float
    cost: Cost

    @property
    def certified(self) -> Bool[Tensor, " pair"]:
        """Which pairs are proven right."""
        return self.margin_bound > 0

    @property
    def accuracy_bound(self) -> float:
        """The share of pairs that are proven right. The true accuracy is at least this."""
        return self.certified.sum().item() / len(self.certified)

    def __repr__(self) -> str:
        return (
            f"Proof({self.method}: accuracy >= {self.accuracy_bound:.2%}, loss <= {self.loss_bound:.3g}; "
            f"{self.cost.multiply_adds:.3g} multiply-adds, {self.cost.seconds:.2g} s)"
        )

    def _repr_html_(self) -> str:
        facts = {
            "accuracy is at least": f"{self.accuracy_bound:.2%}",
            "pairs proven right": f"{int(self.certified.sum()):,} of {len(self.certified):,}",
            "loss is at most": f"{self.loss_bound:.3g} nats",
            "cost": f"{self.cost.multiply_adds:.3g} multiply-adds, {self.cost.seconds:.2g} s",
        }
        return pd.DataFrame({f"{self.method} proof": facts}).to_html()


def centred(network: Additive) -> Additive:
    """The same predictions and losses, with smaller norms."""
    readout, bias = network.readout - network.readout.mean(0), network.bias - network.bias.mean()
    return Additive(network.left, network.right, readout, bias, network.activation)


def others(order: int, element: int) -> Bool[Tensor, " order"]:
    return torch.arange(order, device="cpu") != element


def row_ranges(order: int, width: int, start: int = 0) -> list[slice]:
    """Ranges of x, short enough that `width` numbers for each of their pairs stay in the processor's cache."""
    step = max(2**19 // (order * max(width, 32)), 1)
    return [slice(low, min(low + step, order)) for low in range(start, order, step)]
