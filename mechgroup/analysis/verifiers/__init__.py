"""Proven bounds on a run's accuracy and loss over all pairs."""

import math
import time

import torch
from torch import Tensor

from mechgroup.analysis.coset_structure import Cosets, cosets
from mechgroup.analysis.rho_circuits import exact_network
from mechgroup.analysis.rho_structure import RhoSets, rho_sets
from mechgroup.analysis.roles import Additive, NotApplicable
from mechgroup.analysis.verifiers.coordinates import assign_irreps, coordinate_bounds
from mechgroup.analysis.verifiers.nearby import interval_bounds, rho_set_bounds
from mechgroup.analysis.verifiers.proof import Bounds, Cost, Proof, magnitude
from mechgroup.run import Run
from mechgroup_hooks import is_modified, score

METHODS = ("irrep", "rho_set", "character", "coset", "brute")
# Irreps are accurate to about 1e-12, and sums of a few thousand terms to about 1e-13.
_FLOAT64_ALLOWANCE = 1e-9


def verify(
    run: Run, method: str = "irrep", explanation: RhoSets | Cosets | None = None, rivals: bool = True
) -> Proof:
    """Prove a lower bound on accuracy, and an upper bound on loss, over all pairs.

    "brute" computes every logit. "rho_set" and "coset" are Wu's verifiers. "irrep" is a tighter one, and
    "character" is that with Chughtai's characters as the ideal; `rivals=False` stops those two from computing
    any wrong answer's logit. A false `explanation` can weaken the bound, but cannot make it wrong.

    >>> mg.verify(mg.load("s5-mlp"), method="brute").accuracy_bound
    1.0
    """
    if method not in METHODS:
        raise ValueError(f"No method {method!r}. There are: {', '.join(METHODS)}.")
    if is_modified(run.model):
        raise ValueError("verify reads the model's own weights, so call it outside edited blocks and hooks.")
    started, order = time.perf_counter(), run.group.order
    precise = run.to("cpu", torch.float64)
    additive = getattr(getattr(run.model, "roles", None), "additive", False)
    if method == "brute":
        bounds, scale = _brute_force(precise)
    elif order == 1:
        raise NotApplicable("The trivial group has no wrong answers to rule out.")
    else:
        bounds, scale = _from_structure(precise, method, explanation, rivals)
        # Structure says something about the product alone.
        unrelated = run.task.labels != run.group.table.flatten()
        bounds.margin[unrelated], bounds.log_odds[unrelated] = -torch.inf, torch.inf
    own_scale = magnitude(Additive.of(precise)) if additive else scale
    allowance = (
        _FLOAT64_ALLOWANCE * scale + 32 * torch.finfo(next(run.model.parameters()).dtype).eps * own_scale
    )
    log_odds = (bounds.log_odds + allowance).nan_to_num(torch.inf, torch.inf, -torch.inf)
    loss = torch.logaddexp(log_odds, torch.zeros(())).mean().item()
    margin = (bounds.margin - allowance).nan_to_num(-torch.inf, torch.inf, -torch.inf)
    return Proof(method, margin, loss, Cost(int(bounds.multiply_adds), time.perf_counter() - started))


def _brute_force(run: Run) -> tuple[Bounds, float]:
    scores = score(run.model, run.task)
    log_odds = scores.loss + (-torch.expm1(-scores.loss)).log()
    # For a model of the user's own, every weight is taken to be used once per pair.
    weights = sum(weight.numel() for weight in run.model.parameters())
    per_pair = weights if run.config.model == "custom" else run.config.neurons * run.group.order
    scale = scores.margin.nan_to_num(posinf=0).abs().max().item() if run.group.order > 1 else 0
    return Bounds(scores.margin, log_odds, per_pair * run.group.order**2), scale


def _from_structure(
    run: Run, method: str, explanation: RhoSets | Cosets | None, rivals: bool
) -> tuple[Bounds, float]:
    network, group = Additive.of(run), run.group
    _check_additive(run, network)
    kind = Cosets if method == "coset" else RhoSets
    if explanation is not None:
        if not isinstance(explanation, kind):
            raise ValueError(
                f"The {method} verifier takes {kind.__name__}, not {type(explanation).__name__}."
            )
        if explanation.run.group != group or Additive.of(explanation.run).left.shape != network.left.shape:
            raise ValueError(f"The explanation is of {explanation.run!r}, which has another group or width.")
    if method == "coset":
        ideal = (explanation if isinstance(explanation, Cosets) else cosets(run)).averaged(network)
        return interval_bounds(group, network, ideal), magnitude(network)
    assert not isinstance(explanation, Cosets)
    if method == "rho_set":
        if network.activation != "relu":
            raise NotApplicable(
                f"Rho-set circuits are made of ReLUs, and this model uses {network.activation}."
            )
        ideal = exact_network(group, (explanation or rho_sets(run)).circuits, network.left.shape[1])
        return rho_set_bounds(group, network, ideal), magnitude(network) + magnitude(ideal)
    assignment: Tensor = assign_irreps(group, network)
    if explanation is not None:
        named = [group.irreps.index(group.irreps[name]) for name in explanation.neurons.irrep]
        assignment = torch.tensor(named) * torch.tensor(explanation.neurons.live.to_numpy())
    return coordinate_bounds(group, network, assignment, method == "character", rivals), magnitude(
        network
    ) * math.sqrt(group.order)


@torch.no_grad()
def _check_additive(run: Run, network: Additive) -> None:
    """The proofs are about `network`. A model's roles promise that it is the model, and one row tests that."""
    expected = network.hidden(slice(0, 1))[0] @ network.readout.T + network.bias
    if not torch.allclose(
        run.model(run.task.inputs[: run.group.order]), expected, atol=1e-9 * magnitude(network)
    ):
        raise NotApplicable("The model's logits are not the ones that its additive roles describe.")
