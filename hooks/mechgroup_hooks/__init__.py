"""Sites, edits and caching for any HookedRootModule that maps pairs of elements to logits."""

from mechgroup_hooks.caching import Cache, cache
from mechgroup_hooks.editable import EditableModel
from mechgroup_hooks.edits import Edit, ablate, keep, patch, transform
from mechgroup_hooks.experiments import counterfactual, sweep
from mechgroup_hooks.feature_space import Directions, directions
from mechgroup_hooks.memory import check_fits
from mechgroup_hooks.passes import is_modified, visit
from mechgroup_hooks.scoring import NotFinite, Scores, cross_entropy, evaluate, score
from mechgroup_hooks.session import device_of, edited
from mechgroup_hooks.sites import FoldedWeight, Site, find_site, sites
from mechgroup_hooks.spectra import Moments, by_element, moments, spectrum

__all__ = [
    "Cache", "Directions", "Edit", "EditableModel", "FoldedWeight", "Moments", "NotFinite", "Scores", "Site",
    "ablate", "by_element", "cache", "check_fits", "counterfactual", "cross_entropy", "device_of", "directions",
    "edited", "evaluate", "find_site", "is_modified", "keep", "moments", "patch", "score", "sites", "spectrum", "sweep",
    "transform", "visit",
]  # fmt: skip
