"""The three explanations of one network, side by side."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

import pandas as pd
import torch

from mechgroup import analysis
from mechgroup.analysis.logits import variance_explained
from mechgroup.analysis.representations import KEY_SIMILARITY
from mechgroup.recipes.claims import HOLDS
from mechgroup.recipes.coset_claims import stander
from mechgroup.recipes.fourier_claims import nanda
from mechgroup.recipes.representation_claims import chughtai
from mechgroup.recipes.rho_set_claims import wu
from mechgroup.run import Run, load

RECIPES = {"chughtai": chughtai, "nanda": nanda, "stander": stander, "wu": wu}
CONTROL = "c53-mlp"


def compare(run: Run, claims: Mapping[str, pd.DataFrame] | None = None) -> pd.DataFrame:
    """For characters, cosets and rho-sets: how well each one's idealised network stands in for the run.

    The columns are the variance of the logits that it explains, its loss and accuracy on all pairs, the
    accuracy that it proves for the run, the claims that hold, and which of those also hold for an MLP on
    C53, which has no cosets. `claims` can hand over recipe tables that were computed already.

    >>> mg.compare(mg.load("s5-mlp")).index.tolist()
    ['characters', 'cosets', 'rho-sets']
    """
    rows = {}
    for name, paper, method in (
        ("characters", "chughtai", "character"),
        ("cosets", "stander", "coset"),
        ("rho-sets", "wu", "rho_set"),
    ):
        row = dict.fromkeys(["variance_explained", "loss", "accuracy", "accuracy_bound"], math.nan)
        with suppress(analysis.NotApplicable):
            found = None
            if name == "characters":
                row |= _characters(run)
            else:
                found = analysis.cosets(run) if name == "cosets" else analysis.rho_sets(run)
                ideal = found.idealised()
                row |= {"variance_explained": variance_explained(run, ideal), **ideal.evaluate().loc["all"]}
            row["accuracy_bound"] = analysis.verify(run, method, found).accuracy_bound
        held = _holding(claims[paper] if claims else RECIPES[paper](run))
        on_control = [id for id in held if id in _holding_on_control(paper)]
        rows[name] = {**row, "claims_holding": " ".join(held), "also_on_control": " ".join(on_control)}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("explanation")


def _holding(table: pd.DataFrame) -> list[str]:
    return table.index[table.verdict == HOLDS].tolist()


@cache
def _holding_on_control(paper: str) -> list[str]:
    return _holding(RECIPES[paper](load(CONTROL)))


def _characters(run: Run) -> dict[str, float]:
    """The best sum of key characters, which depends on a b c^-1 alone."""
    group, summary = run.group, analysis.LogitSummary.of(run)
    key = summary.similarities() > KEY_SIMILARITY
    characters = torch.stack(
        [irrep.character / irrep.character.square().mean().sqrt() for irrep in group.irreps]
    )
    logits = (summary.character_coefficients() * key) @ characters
    quotients = group.table[group.table.flatten(), group.inverses[run.task.labels]]
    return {
        "variance_explained": summary.similarities()[key].square().sum().item(),
        "loss": -logits.log_softmax(0)[quotients].mean().item(),
        "accuracy": (quotients == logits.argmax()).double().mean().item()
        / int((logits > logits.max() - 1e-9).sum()),
    }
