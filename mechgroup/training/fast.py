"""The `fast` preset, which sizes the network and the split from the group's structure."""

import math
from typing import Any

import torch

from mechgroup.groups import Group


def circuit_rank(group: Group) -> int:
    """The rank of a small set of irreps that together tell all the elements apart, chosen greedily."""
    kernels = torch.stack([irrep.character > irrep.dim - 1e-9 for irrep in group.irreps])
    ranks = torch.tensor([irrep.rank for irrep in group.irreps])
    confused, chosen = kernels[0], []
    while confused.sum() > 1:
        gain = (confused.sum() / (kernels & confused).sum(1)).log()
        chosen.append(int((gain / ranks).argmax()))
        confused = confused & kernels[chosen[-1]]
    return int(ranks[chosen].sum())


def fast_settings(group: Group, model: str) -> dict[str, Any]:
    rank = circuit_rank(group)
    share = 0.4 * math.sqrt(120 / group.order * (rank + 32) / 49)
    settings = {
        "optimizer": "adam",
        "lr": 3e-2,
        "weight_decay": 2e-4,
        "steps": 1500,
        "cooldown": 0.3,
        "log_every": 50,
        "snapshot_every": 50,
        "train_share": min(round(share * 20) / 20, 0.9),
    }
    return {**settings, "neurons": 128} if model == "mlp" else {**settings, "lr": 1e-2}
