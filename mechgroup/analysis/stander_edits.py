"""Stander's table of interventions, each an ordinary edit."""

import pandas as pd
import torch
from torch import Tensor

from mechgroup.analysis.logits import sample_of_pairs, scores_on
from mechgroup.analysis.roles import Additive, roles
from mechgroup.run import Run
from mechgroup_hooks import Edit, ablate, find_site, patch, sites, transform

NOISES = ((0, 0.1), (0, 1), (1, 1), (-1, 1))


def interventions(run: Run, seed: int = 0, pairs: int | None = None) -> pd.DataFrame:
    """Stander's interventions: swap or negate the two sides, take abs for ReLU, or add noise before the activation.

    Args:
        run: A run of an MLP with one hidden layer.
        seed: For the noise.
        pairs: Measure on a fixed random sample of no more pairs than this. By default, on all.

    Returns:
        Accuracy and loss, with a row for each intervention. Noise is named by its mean and standard deviation.
        `.attrs["pairs"]` is the number of pairs. With a sample, `.attrs["errors"]` has each figure's standard error.

    Example:
        >>> table = mg.analysis.interventions(mg.load("a5-mlp"))
        >>> table.accuracy[["none", "negate one side"]].round(1).tolist()
        [1.0, 0.0]
    """
    edits, chosen = intervention_edits(run, seed), sample_of_pairs(run, pairs)
    if chosen.all():
        table = pd.DataFrame({name: run.evaluate(*each).loc["all"] for name, each in edits.items()}).T
    else:
        by_pair = pd.concat({name: scores_on(run, chosen, *each) for name, each in edits.items()})
        by_name = by_pair.groupby(level=0, sort=False)
        table = by_name.mean()
        table.attrs["errors"] = by_name.sem().to_dict()
    table.attrs["pairs"] = int(chosen.sum())
    return table.rename_axis(index="intervention")[["accuracy", "loss"]]


def intervention_edits(run: Run, seed: int = 0) -> dict[str, list[Edit]]:
    Additive.of(run)
    parts = roles(run)

    def swap(first: str, second: str) -> list[Edit]:
        weights = [find_site(run.model, site).weight(run.model).detach() for site in (second, first)]
        return [patch(site, source=source) for site, source in zip((first, second), weights)]

    def noise(mean: float, deviation: float) -> list[Edit]:
        generator = torch.Generator().manual_seed(seed)

        def add_noise(x: Tensor) -> Tensor:
            return x + torch.normal(mean, deviation, x.shape, generator=generator).to(x)

        return [transform(parts.pre, add_noise, rowwise=True)]

    raw = (
        {"swap the raw embeddings": swap("W_left", "W_right")}
        if {"W_left", "W_right"} <= set(sites(run.model))
        else {}
    )
    # Each side holds half of a hidden bias.
    negated_bias = [transform(parts.hidden_bias, torch.neg)] if parts.hidden_bias else []
    cancelled_bias = [ablate(parts.hidden_bias)] if parts.hidden_bias else []
    return {
        "none": [],
        **raw,
        "swap l and r": swap(parts.left, parts.right),
        "negate both": [transform(parts.left, torch.neg), transform(parts.right, torch.neg), *negated_bias],
        "negate one side": [transform(parts.left, torch.neg), *cancelled_bias],
        "abs for ReLU": [transform(parts.pre, torch.abs)],
        **{f"noise ({mean}, {deviation})": noise(mean, deviation) for mean, deviation in NOISES},
    }
