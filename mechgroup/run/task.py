"""What a run learns: every pair's answer, and which pairs it trains on."""

import random
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from mechgroup.groups import Group
from mechgroup.run.config import Config


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    """Row a * order + b is the pair (a, b)."""

    group: Group
    labels: Int[Tensor, " pair"]
    train_mask: Bool[Tensor, " pair"]

    def __post_init__(self) -> None:
        pairs = self.group.order**2
        if self.train_mask.shape != (pairs,) or self.train_mask.dtype != torch.bool:
            raise ValueError(
                f"train_mask must be a tensor of {pairs:,} booleans, one for each pair of {self.group!r}."
            )
        object.__setattr__(self, "labels", _labels(self.group, self.labels))

    @cached_property
    def inputs(self) -> Int[Tensor, "pair 2"]:
        elements = torch.arange(self.group.order)
        return torch.cartesian_prod(elements, elements)

    @property
    def is_product(self) -> bool:
        return torch.equal(self.labels, self.group.table.flatten())

    def __repr__(self) -> str:
        answers = "products" if self.is_product else "given answers"
        return f"Task({self.group.name}: {len(self.labels):,} {answers}, {int(self.train_mask.sum()):,} for training)"


def make_task(group: Group, config: Config, answers: Any = None) -> Task:
    pairs = group.order**2
    if config.split == "python":
        order = list(range(pairs))
        random.Random(config.split_seed).shuffle(order)
        shuffled = torch.tensor(order)
    else:
        shuffled = torch.randperm(pairs, generator=torch.Generator().manual_seed(config.split_seed))
    train_mask = torch.zeros(pairs, dtype=torch.bool)
    train_mask[shuffled[: int(config.train_share * pairs)]] = True
    if not train_mask.any():
        raise ValueError(
            f"train_share={config.train_share} leaves none of the {pairs} pairs of {group!r} to train on. Raise it."
        )
    if config.task == "random":
        # Another generator than the split's, so that answers and split are independent.
        answers = np.random.RandomState(config.split_seed % 2**32).randint(group.order, size=pairs)
    return Task(group, group.table if config.task == "product" else answers, train_mask)


def _labels(group: Group, answers: Any) -> Int[Tensor, " pair"]:
    order = group.order
    if callable(answers):
        answers = [[int(answers(a, b)) for b in range(order)] for a in range(order)]
    table = np.asarray(answers)
    if table.shape not in ((order, order), (order**2,)):
        raise ValueError(f"The answers for {group!r} have shape ({order}, {order}), not {table.shape}.")
    if table.dtype.kind not in "iu" or table.min() < 0 or table.max() >= order:
        raise ValueError(f"The answers for {group!r} must be integers from 0 to {order - 1}.")
    return torch.from_numpy(table.astype(np.int64)).flatten()
