"""One table with everything that the three explanations say about each neuron."""

from contextlib import suppress

import pandas as pd
import torch
from jaxtyping import Bool
from torch import Tensor

from mechgroup.analysis.coset_structure import cosets
from mechgroup.analysis.logits import sample_of_pairs, scores_on
from mechgroup.analysis.readout import Readout
from mechgroup.analysis.representations import neuron_irreps
from mechgroup.analysis.rho_structure import rho_sets
from mechgroup.analysis.roles import NotApplicable, last_position, roles, weight
from mechgroup.run import Run
from mechgroup_hooks import ablate, check_unedited, find_site, score
from mechgroup_hooks.metrics import loss_and_margin
from mechgroup_hooks.neuron_effects import without_each_neuron
from mechgroup_hooks.selection import Selection
from mechgroup_hooks.session import bound_edits

# Ablating neurons one by one looks at no more logits than this in all.
_LOGITS = 2**28
# Where the model has to run again for each neuron, about this many multiply-adds are spent.
_MULTIPLY_ADDS = 2**38
_FEWEST_PAIRS = 256


def neuron_table(run: Run) -> pd.DataFrame:
    """A row per neuron: its irrep, rank, subgroups and rho-set, and how much the loss rises without it.

    Args:
        run: The run. With several hidden layers it is the last, or the one chosen by `run.with_roles`.

    Returns:
        A table indexed by neuron, any of whose rows can be given to an edit as `neurons=`. Columns that do not
        apply to the model or the group are left out. On large tables the rise is measured on a fixed sample of
        pairs, whose size is in `.attrs["pairs"]`.

    Example:
        >>> mg.neuron_table(mg.load("s5-mlp")).columns.tolist()
        ['live', 'irrep', 'share', 'rank', 'rho_set', 'rho_set_size', 'left_subgroup', 'right_subgroup',
         'shared_coset', 'loss_increase']
    """
    check_unedited(run.model, "neuron_table")
    table = neuron_irreps(run).drop(columns="purity")
    with suppress(NotApplicable):
        found = rho_sets(run)
        sizes = {k: len(circuit.points) for k, circuit in enumerate(found.circuits)}
        table["rank"], table["rho_set"] = found.neurons["rank"], found.neurons.circuit
        table["rho_set_size"] = found.neurons.circuit.map(sizes).astype("Int64")
    with suppress(NotApplicable):
        table = table.join(cosets(run).table()[["left_subgroup", "right_subgroup", "shared_coset"]])
    table["loss_increase"], table.attrs["pairs"] = _ablation_effects(run)
    return table


def _ablation_effects(run: Run) -> tuple[list[float], int]:
    parts = roles(run)
    site = find_site(run.model, parts.neurons)
    if not parts.linear_readout:
        return _by_running_again(run, site.name)
    readout = weight(run, parts.readout).T
    readout = readout.to(next(run.model.parameters()))
    chosen = sample_of_pairs(run, max(_LOGITS // readout.numel(), 1))
    if shortcut := Readout.of(run):
        return _from_neurons(shortcut, chosen), int(chosen.sum())
    neurons = Selection.of(site, last_position(run, site.name))
    without = without_each_neuron(run.model, run.task, neurons, readout, {"sample": chosen})
    before = score(run.model, run.task).loss[chosen].mean()
    return (without[:, 0, 0] - before).tolist(), int(chosen.sum())


def _from_neurons(readout: Readout, chosen: Bool[Tensor, " pair"]) -> list[float]:
    """Only the chosen pairs' logits are worked out."""

    def rises(rows: Tensor, neurons: Tensor) -> Tensor:
        logits, labels = readout.logits(neurons), readout.run.task.labels[rows]
        before = loss_and_margin(logits, labels)[0].sum()
        totals = before.new_zeros(len(readout.matrix))
        for k in neurons.any(0).nonzero().flatten().tolist():
            without = torch.addr(logits, neurons[:, k], readout.matrix[k], alpha=-1)
            totals[k] = loss_and_margin(without, labels)[0].sum() - before
        return totals

    return (torch.stack(readout.map_neurons(rises, chosen)).sum(0) / chosen.sum()).tolist()


def _by_running_again(run: Run, site: str) -> tuple[list[float], int]:
    count = len(neuron_irreps(run))
    per_pair = count * sum(weight.numel() for weight in run.model.parameters())
    chosen = sample_of_pairs(run, max(_MULTIPLY_ADDS // per_pair, _FEWEST_PAIRS))
    if chosen.all() or any(edit.pools_rows for edit in bound_edits(run.model)):
        losses = run.sweep(ablate, site, over="neuron").query("split == 'all'").loss
        return (losses - run.evaluate().loss["all"]).tolist(), len(chosen)
    before = scores_on(run, chosen).loss.mean()
    losses = [scores_on(run, chosen, ablate(site, neurons=neuron)).loss.mean() for neuron in range(count)]
    return [loss - before for loss in losses], int(chosen.sum())
