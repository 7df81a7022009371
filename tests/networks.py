"""Networks whose mechanism is known, built from the papers' formulas and not from the code under test."""

import itertools
import warnings
from functools import cache

import torch
from torch import nn
from transformer_lens import HookedRootModule
from transformer_lens.hook_points import HookPoint

import mechgroup as mg


def quiet_train(*args, **kwargs):
    with warnings.catch_warnings(action="ignore", category=mg.DidNotGeneralise):
        return mg.train(*args, **kwargs)


def from_weights(group, left, right, readout, bias=None):
    neurons = left.shape[1]
    model = mg.MLP(group, width=neurons, neurons=neurons, bias=True)
    bias = torch.zeros(group.order) if bias is None else bias
    model.load_state_dict(
        {"W_left": left, "W_right": right, "W_in": torch.eye(neurons), "W_U": readout.T, "b_U": bias}
    )
    return mg.Run(model, group)


def rho_set_weights(rho, a, points):
    pairs = list(itertools.product(points, repeat=2))
    return (
        torch.stack([b @ rho @ a for b, _ in pairs], dim=1),
        torch.stack([-a @ rho @ other for _, other in pairs], dim=1),
        torch.stack([-b @ rho @ other for b, other in pairs], dim=1),
    )


def simplex_circuit(gain=1.0):
    """Wu's known answer: S5's permutation matrices, the five unit simplex vectors, a = (-2, ..., 2)."""
    group = mg.group("S5")
    rho = torch.eye(5, dtype=torch.float64).repeat(120, 1, 1)
    for g, label in enumerate(group.labels):
        for cycle in label.strip("()").split(")("):
            points = [int(point) - 1 for point in cycle.split(",") if point]
            rho[g, points] = torch.eye(5, dtype=torch.float64)[points[1:] + points[:1]]
    points = nn.functional.normalize(torch.eye(5, dtype=torch.float64) - 0.2)
    left, right, readout = rho_set_weights(rho, torch.arange(-2.0, 3).double() / 10**0.5, points)
    return from_weights(group, left, right, gain * readout)


def regular_circuit(group, irrep, gain=1.0):
    """The rho-set circuit on the orbit of a generic vector."""
    rho = group.irreps[irrep].matrices
    a, b = nn.functional.normalize(
        torch.randn(2, rho.shape[1], generator=torch.Generator().manual_seed(1)).double()
    )
    left, right, readout = rho_set_weights(rho, a, rho @ b)
    return from_weights(group, left, right, gain * readout)


@cache
def random_labels():
    return quiet_train("A5", task="random", steps=300, neurons=256, weight_decay=1e-5, train_share=0.4)


def untrained(name="S5", model=mg.MLP):
    return mg.Run(model(mg.group(name)), name)


class Bilinear(HookedRootModule):
    """A model as a user would write it, which knows nothing of mechgroup."""

    def __init__(self, order, width=24):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.left, self.right = (
            nn.Parameter(torch.randn(order, width, generator=generator)) for _ in range(2)
        )
        self.unembed = nn.Parameter(torch.randn(width, order, generator=generator) / width)
        self.hook_product = HookPoint()
        self.setup()

    def forward(self, pairs):
        return self.hook_product(self.left[pairs[:, 0]] * self.right[pairs[:, 1]]) @ self.unembed
