"""Ask a run's model for the parts that an analysis needs, and check what they promise."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from mechgroup.models import MLP, Roles
from mechgroup.models.parts import ACTIVATIONS
from mechgroup.models.roles import HasActivation, HasRoles
from mechgroup.run import Run
from mechgroup.run.memory import once
from mechgroup.run.readout import has_linear_readout, roles_are_certain
from mechgroup_hooks import by_element, find_site, moments
from mechgroup_hooks.attribution import chosen_logits
from mechgroup_hooks.spectra import Moments

# A neuron is dead below this share of the largest neuron's norm.
DEAD = 0.01
# Analyses check a model that is not known to be additive on this many values of a, with every b.
_CHECKED_ROWS = 8
# The rounding that a logit may gather, in units of the precision times its largest partial sum.
ROUNDINGS = 32


class NotApplicable(ValueError):
    """The analysis has no meaning for this model or group."""


def _needed(role: str) -> property:
    def site(self: "KnownRoles") -> str:
        name = getattr(self.declared, role)
        if name is None:
            raise NotApplicable(
                f"No site is known to play the role {role!r}. If one does, name it: run.with_roles({role}=...)."
            )
        return name

    return property(site)


class KnownRoles:
    """A model's `Roles`, where a missing site is not applicable, and a promise holds only once it is checked."""

    left, right, readout = _needed("left"), _needed("right"), _needed("readout")
    embedding, logits = _needed("embedding"), _needed("logits")
    pre, neurons = _needed("pre"), _needed("neurons")

    def __init__(self, run: Run, declared: Roles) -> None:
        self._run, self.declared = run, declared
        self.attention, self.heads, self.layers = declared.attention, declared.heads, declared.layers
        self.output_bias, self.hidden_bias = declared.output_bias, declared.hidden_bias

    @cached_property
    def linear_readout(self) -> bool:
        return has_linear_readout(self._run.model, self._run.task)

    @cached_property
    def additive(self) -> bool:
        try:
            return bool(Additive.of(self._run))
        except NotApplicable:
            return False


def roles(run: Run) -> KnownRoles:
    if not isinstance(run.model, HasRoles):
        raise NotApplicable(
            "The model does not say which sites play which part. mg.wrap(model, group) finds out, "
            "or give it a `roles = mg.Roles(...)`."
        )
    return KnownRoles(run, run.model.roles)


def weight(run: Run, site: str) -> Float[Tensor, "order feature"]:
    return by_element(run.model, run.group, find_site(run.model, site))


def last_position(run: Run, site: str) -> int | None:
    """The position from which the answer is read, if the site has positions."""
    return roles(run).declared.position if "pos" in find_site(run.model, site).axes else None


@once
def site_moments(run: Run, site: str) -> Moments:
    """An activation's means and mean square, at the position from which the answer is read."""
    return moments(run.model, run.task, site, last_position(run, site))


@dataclass(frozen=True)
class Additive:
    """logit(z | x, y) = sum_i readout[z, i] activation(left[x, i] + right[y, i]) + bias[z], in float64."""

    left: Float[Tensor, "order neuron"]
    right: Float[Tensor, "order neuron"]
    readout: Float[Tensor, "order neuron"]
    bias: Float[Tensor, " order"]
    activation: str = "relu"

    @classmethod
    def of(cls, run: Run) -> "Additive":
        """The run's network, if its forward pass really has this form. Each side takes half of a hidden bias."""
        parts = roles(run)
        activation = run.model.activation if isinstance(run.model, HasActivation) else "relu"
        if not parts.declared.additive:
            raise NotApplicable(
                "It needs one layer of neurons that add a function of a to a function of b, as the MLP's do."
            )
        if not isinstance(activation, str) or activation not in ACTIVATIONS:
            raise NotApplicable(f"It needs an activation function that is one of {', '.join(ACTIVATIONS)}.")
        left, right, readout = (weight(run, site) for site in (parts.left, parts.right, parts.readout))
        bias = weight(run, parts.output_bias)[:, 0] if parts.output_bias else readout.new_zeros(len(readout))
        if parts.hidden_bias:
            half = find_site(run.model, parts.hidden_bias).weight(run.model).detach().cpu().double() / 2
            left, right = left + half, right + half
        network = cls(left, right, readout, bias, activation)
        if not roles_are_certain(run.model):
            network._check_against(run)
        return network

    def _check_against(self, run: Run) -> None:
        a = run.task.variable("a")
        chosen = torch.isin(a, torch.linspace(0, run.group.order - 1, _CHECKED_ROWS, device="cpu").long())
        if self.left.shape == self.right.shape == self.readout.shape:
            found = torch.cat([logits for _, logits in chosen_logits(run.model, run.task, chosen)])
            hidden = ACTIVATIONS[self.activation](
                self.left[a[chosen]] + self.right[run.task.variable("b")[chosen]]
            )
            expected = hidden @ self.readout.T + self.bias
            tolerance = ROUNDINGS * torch.finfo(found.dtype).eps * self.magnitude
            if found.shape == expected.shape and (found - expected).abs().max() <= tolerance:
                return
        raise NotApplicable("The model's logits are not the ones that its additive roles describe.")

    @property
    def live(self) -> Bool[Tensor, " neuron"]:
        norms = self.left.norm(dim=0)
        return norms > DEAD * norms.max()

    @property
    def magnitude(self) -> float:
        """No partial sum of a logit is larger than this, which therefore sets the scale of rounding."""
        largest = self.left.abs().amax(0) + self.right.abs().amax(0)
        largest = largest.square() if self.activation == "square" else largest
        return (self.readout.abs() @ largest + self.bias.abs()).max().item()

    def hidden(self, x: slice) -> Float[Tensor, "x y neuron"]:
        return ACTIVATIONS[self.activation](self.left[x, None] + self.right)

    def pieces(self) -> list[slice]:
        """Ranges of left inputs, short enough that their hidden layers stay small."""
        order, neurons = self.left.shape
        step = max(2**19 // (order * neurons), 1)
        return [slice(start, min(start + step, order)) for start in range(0, order, step)]

    def minus(self, other: "Additive") -> "Additive":
        """A network whose logits are the difference, of two with one activation."""
        left, right = torch.cat([self.left, other.left], dim=1), torch.cat([self.right, other.right], dim=1)
        readout = torch.cat([self.readout, -other.readout], dim=1)
        return Additive(left, right, readout, self.bias - other.bias, self.activation)

    def trimmed(self) -> "Additive":
        """The same logits, without the neurons that nothing reads. One stays if that is all of them."""
        read = self.readout.any(0)
        read[0] |= not read.any()
        return replace(
            self, left=self.left[:, read], right=self.right[:, read], readout=self.readout[:, read]
        )

    def as_run(self, like: Run) -> Run:
        """An ordinary MLP with these weights, on the same task."""
        neurons = self.left.shape[1]
        model = MLP(like.group, width=neurons, neurons=neurons, activation=self.activation, bias=True)
        weights = (self.left, self.right, torch.eye(neurons, device="cpu"), self.readout.T, self.bias)
        model.load_state_dict(dict(zip(("W_left", "W_right", "W_in", "W_U", "b_U"), weights)))
        return Run(model, like.task, like.config)


def above_chance(share: Tensor, chance: Tensor) -> Tensor:
    """A share rescaled so that what random weights would give is 0, and everything is 1."""
    return (share - chance) / (1 - chance).clamp(min=1e-12)
