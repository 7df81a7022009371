"""The `fast` preset, which sizes the network and the split from the group's structure."""

import math
from collections.abc import Sequence, Set
from typing import Any

import torch

from mechgroup.groups import Group, Irrep
from mechgroup.run.config import Config

TRANSFORMER_SHAPE = {"width": 128, "neurons": 512}
BATCH_SETTINGS = ("sampling", "batch_size")
# The rules are scaled from what works on S5, whose irreps `sign` and `standard` have this rank together.
_S5_ORDER, _S5_RANK = 120, 17
_NARROWEST = 64
_SMALL_ORDER, _SMALL_CIRCUIT = 64, 20
# Sweeps over many seeds use S4 and its like, so this order has settings of its own.
_SWEEP_ORDER = 24
_USUAL = {"layers": 1, "activation": "relu", "norm": None, "optimizer": "adam", "loss": "cross_entropy"}
_SMALLEST_BATCH, _MOST_BATCHES = 1000, 4


def faithful_irreps(group: Group) -> list[Irrep]:
    """A small set of irreps that together tell all the elements apart, chosen greedily."""
    kernels = torch.stack([irrep.character > irrep.dim - 1e-9 for irrep in group.irreps])
    ranks = torch.tensor([irrep.rank for irrep in group.irreps], device="cpu")
    confused, chosen = kernels[0], []
    while confused.sum() > 1:
        gain = (confused.sum() / (kernels & confused).sum(1)).log()
        chosen.append(int((gain / ranks).argmax()))
        confused = confused & kernels[chosen[-1]]
    return [group.irreps[k] for k in chosen]


def cautious_settings(group: Group, model: str, deep: bool) -> dict[str, Any]:
    """Full batches and a moderate rate, which suit most networks and optimisers.

    Runs and studies of format 1 began with these, and are known by them, so the values never change.
    """
    irreps, size = faithful_irreps(group), group.order / _S5_ORDER
    commutes = group.cayley.is_abelian
    settings = {
        "train_share": _train_share(group, model, irreps),
        "optimizer": "adam",
        # The weights' norm grows with the order, and the mean loss does not.
        "weight_decay": _rounded(2e-4 / max(size, 1)),
        "warmup": 30,
        "cooldown": 0.3,
        "log_every": 50,
        "snapshot_every": 50,
    }
    if model == "transformer":
        # With L2 and the shallow model's learning rate, a deep one collapses, or never lets go of what it memorised.
        optimiser = {"optimizer": "adamw", "lr": 3e-3, "weight_decay": 6.0} if deep else {"lr": 1e-2}
        return {**settings, **TRANSFORMER_SHAPE, **optimiser, "steps": 800 if commutes else 2500}
    if deep:  # More layers memorise with smaller weights.
        settings["weight_decay"] = _rounded(5e-4 / max(size, 1))
    return {**settings, "lr": 3e-2, "steps": 1000, "neurons": 128 * min(1 + _entries(irreps) // 27, 4)}


def _train_share(group: Group, model: str, irreps: Sequence[Irrep]) -> float:
    # A circuit has about order x rank unknowns, against order^2 pairs.
    share = 0.5 * math.sqrt((_rank(irreps) + 15) / (_S5_RANK + 15) / (group.order / _S5_ORDER))
    # The transformer embeds both inputs alike, which helps only if their order does not matter.
    if model == "transformer":
        share *= 0.8 if group.cayley.is_abelian else 1.4
    # With under 40%, a large group's network stalls part of the way to memorising.
    return min(max(round(share * 20) / 20, 0.4), 0.9)


def quicker_settings(group: Group, config: Config, stated: Set[str]) -> dict[str, Any]:
    """What takes the place of the cautious settings, where that does about as well.

    Args:
        group: The group to learn.
        config: The cautious settings, with the user's own.
        stated: The names of the user's own, which stay.
    """
    if any(config[key] != value for key, value in _USUAL.items()):
        return {}
    irreps = faithful_irreps(group)
    if config.model == "mlp" and not _stalls_when_hurried(group, irreps):
        settings = _quick_mlp(group, irreps, config.width if "width" in stated else None)
    elif config.model == "transformer" and group.cayley.is_abelian:
        decay = 5e-4 / max(group.order / _S5_ORDER, 1)
        settings = {"lr": 0.015, "weight_decay": _rounded(decay), "steps": 400}
    else:
        return {}
    if config.train_share < _train_share(group, config.model, irreps):
        del settings["steps"]  # Fewer pairs take longer.
    if stated.isdisjoint(BATCH_SETTINGS):
        settings |= batch_settings(group, config.train_share)
    return {key: value for key, value in settings.items() if key not in stated}


def batch_settings(group: Group, train_share: float) -> dict[str, Any]:
    """With more batches to an epoch than momentum averages over, their noise drowns what there is to learn."""
    pairs = int(train_share * group.order**2)
    batches = min(pairs // _SMALLEST_BATCH, _MOST_BATCHES)
    if batches < 2:
        return {"sampling": "full", "batch_size": None}
    return {"sampling": "shuffle", "batch_size": pairs // batches + 1}


def _stalls_when_hurried(group: Group, irreps: Sequence[Irrep]) -> bool:
    """With the quicker settings, one such run in 100 or more stalls at about 98%, as on SL(2,5), C31:C3 and D13."""
    if group.order < _SWEEP_ORDER or (
        _SWEEP_ORDER < group.order <= _SMALL_ORDER and not group.cayley.is_abelian
    ):
        return True
    return any(irrep.dim > 2 and irrep.kind != "real" for irrep in irreps)


def _quick_mlp(group: Group, irreps: Sequence[Irrep], width: int | None) -> dict[str, Any]:
    if width is None:  # More than those irreps' entries, so that the network can choose others.
        width = _NARROWEST * min(1 + _entries(irreps) // 40, 4)
    # Enough that memorising costs too much. With more, the weights collapse before they find a circuit.
    decay = min(8e-4 * (_S5_ORDER / group.order) ** 1.6, 1e-3)
    lr, betas = 0.09, (0.92, 0.99)
    steps = min(max(group.order // 5 * 50, 200), 300 if group.cayley.is_abelian else 600)
    large = [irrep for irrep in irreps if irrep.dim > 2]
    circuit_size = math.sqrt(_rank(irreps) * _entries(irreps))
    if not large:  # These beat memorising with less, and end with a lower loss.
        decay *= 0.6
    elif circuit_size > _SMALL_CIRCUIT:
        decay *= _SMALL_CIRCUIT / circuit_size
    elif group.order > _SMALL_ORDER:
        # As on S5, several circuits start at once. Strong L2 leaves the losers unfinished, and noise clears them.
        decay, lr, betas, steps = 0.56 * decay, 0.12, (0.9, 0.98), 750
    if group.order == _SWEEP_ORDER:
        # At the full rate, such a network can lose neurons that its last few pairs need.
        decay, lr, betas = 0.7 * decay, lr / 2, (0.85, 0.95)
    # Adam moves each weight by about lr, and a neuron's input adds up `width` of those moves.
    lr *= math.sqrt(_NARROWEST / max(width, _NARROWEST))
    return {
        "width": width,
        "lr": _rounded(lr),
        "weight_decay": _rounded(decay),
        "betas": betas,
        "warmup": 20,
        "steps": steps,
    }


def _rank(irreps: Sequence[Irrep]) -> int:
    return max(sum(irrep.rank for irrep in irreps), _S5_RANK)


def _entries(irreps: Sequence[Irrep]) -> int:
    return sum(irrep.dim**2 for irrep in irreps)


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def describe_choice(group: Group, settings: Config) -> str:
    return (
        f"fast picked {settings.neurons} neurons and a train share of {settings.train_share:g}: {group.name} has "
        f"order {group.order}, and it takes {group.subspace(faithful_irreps(group)).name} to tell its elements apart."
    )
