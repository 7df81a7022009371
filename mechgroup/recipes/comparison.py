"""The explanations of one network, side by side."""

from collections.abc import Mapping
from functools import cache

import pandas as pd

from mechgroup.analysis.circuit_finding import Circuitry, check_run, circuitry_of
from mechgroup.recipes.claims import HOLDS
from mechgroup.recipes.definition import Recipe
from mechgroup.recipes.papers import BUILT_IN, listed
from mechgroup.run import Run, load
from mechgroup.run.memory import remembering

CONTROL = "c53-mlp"


def compare(run: Run, claims: Mapping[str, pd.DataFrame] | None = None) -> pd.DataFrame:
    """For each recipe in the list: how well its idealised network stands in for the run.

    Args:
        run: The network to explain.
        claims: Recipes' tables that were computed already, by their names in the list.

    Returns:
        A row per explanation: the variance of the logits that it explains, its loss and accuracy on all
        pairs, the accuracy that it proves for the run, the claims that hold, and which of those also hold
        for an MLP on C53, which has no cosets. An idealised network keeps only the neurons that it explains.

    Example:
        >>> mg.compare(mg.load("a5-mlp")).index.tolist()
        ['characters', 'frequencies', 'cosets', 'rho-sets', 'pizza']
    """
    check_run(run, "compare")
    holding, on_control = [], []
    with remembering(run):
        for name, recipe in listed().items():
            held = _holding(claims[name] if claims and name in claims else recipe(run))
            controls = _holding_on_control(recipe) if held else []
            holding.append(" ".join(held))
            on_control.append(" ".join(id for id in held if id in controls))
        return score_ideals(circuitry_of(run)).assign(claims_holding=holding, also_on_control=on_control)


def score_ideals(circuitry: Circuitry) -> pd.DataFrame:
    rows = {}
    for name, recipe in listed().items():
        explanation = recipe.paper.explanation or name
        ideal = recipe.ideal(circuitry.run, circuitry)
        rows[f"{explanation} ({name})" if explanation in rows else explanation] = ideal._asdict()
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("explanation")


def _holding(table: pd.DataFrame) -> list[str]:
    return table.index[table.verdict == HOLDS].tolist()


def _holding_on_control(recipe: Recipe) -> list[str]:
    if recipe in BUILT_IN.values():
        return _built_in_on_control(recipe)
    try:
        return _holding(recipe(load(CONTROL)))
    except ValueError, LookupError, AttributeError:
        return []  # A user's recipe may name an irrep or a site that the control lacks.


@cache
def _built_in_on_control(recipe: Recipe) -> list[str]:
    return _holding(recipe(load(CONTROL)))
