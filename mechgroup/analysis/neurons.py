"""One table with everything that the three explanations say about each neuron."""

from contextlib import suppress

import pandas as pd
import torch

from mechgroup.analysis.coset_structure import cosets
from mechgroup.analysis.representations import neuron_irreps
from mechgroup.analysis.rho_structure import rho_sets
from mechgroup.analysis.roles import NotApplicable, last_position, roles, weight
from mechgroup.run import Run
from mechgroup_hooks import cross_entropy, visit

# Ablating neurons one by one looks at no more logits than this in all.
_LOGITS = 2**28


def neuron_table(run: Run) -> pd.DataFrame:
    """A row per neuron: its irrep, rank, subgroups and rho-set, and how much the loss rises without it.

    Columns that do not apply to the model or the group are left out. On large tables the rise is measured
    on a fixed sample of pairs, whose size is in `.attrs["pairs"]`.

    >>> mg.neuron_table(mg.load("s5-mlp")).columns.tolist()
    ['live', 'irrep', 'share', 'rank', 'rho_set', 'rho_set_size', 'left_subgroup', 'right_subgroup',
     'shared_coset', 'loss_increase']
    """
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
    site, inputs = roles(run).neurons, run.task.inputs
    readout = weight(run, roles(run).readout).T.float()
    chosen = (
        torch.randperm(len(inputs), generator=torch.Generator().manual_seed(0)) < _LOGITS // readout.numel()
    )
    hidden, logits = [], []
    visit(
        run.model,
        inputs,
        lambda rows, x: hidden.append(x.flatten(1).cpu()[chosen[rows]]),
        site,
        last_position(run, site),
    )
    visit(run.model, inputs, lambda rows, x: logits.append(x.cpu()[chosen[rows]]))
    before, labels = torch.cat(logits).float()[:, : run.group.order], run.task.labels[chosen]
    base = cross_entropy(before, labels).mean()
    rises = [
        (cross_entropy(torch.addr(before, values, outputs, alpha=-1), labels).mean() - base).item()
        for values, outputs in zip(torch.cat(hidden).float().T, readout)
    ]
    return rises, len(labels)
