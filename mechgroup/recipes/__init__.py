"""Each paper's claims, tested on a run."""

from mechgroup.recipes.claims import Claim, Finding, Recipe, recipe
from mechgroup.recipes.comparison import RECIPES, compare
from mechgroup.recipes.coset_claims import stander
from mechgroup.recipes.fourier_claims import nanda
from mechgroup.recipes.representation_claims import chughtai
from mechgroup.recipes.rho_set_claims import wu

__all__ = ["RECIPES", "Claim", "Finding", "Recipe", "chughtai", "compare", "nanda", "recipe", "stander", "wu"]
