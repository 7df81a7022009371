"""Score the idealised networks that `compare` sets side by side. Each keeps only what it can explain."""

import torch

from mechgroup.analysis.circuit_finding import Circuitry
from mechgroup.analysis.logits import AnswerSums, variance_explained
from mechgroup.analysis.parts import scores_with_only
from mechgroup.analysis.roles import Additive
from mechgroup.groups import Subspace
from mechgroup.recipes.definition import Ideal
from mechgroup.run import Run


def of_network(run: Run, ideal: Run, accuracy_bound: float) -> Ideal:
    scores = Additive.of(ideal).trimmed().as_run(ideal).evaluate().loc["all"]
    return Ideal(variance_explained(run, ideal), scores.loss, scores.accuracy, accuracy_bound)


def of_characters(circuitry: Circuitry, key: Subspace) -> Ideal:
    """The network's circuits in key irreps, and the sum of those irreps' characters that they give.

    Any sum of characters has the right answer built in, so loss and accuracy are those of the circuits themselves.
    """
    run, read = circuitry.run, [irrep for irrep in circuitry.irreps if irrep in (key.irreps or ())]
    edits, whole = circuitry.parts.only(read), circuitry.logits
    kept = AnswerSums.of(run, *edits).character_coefficients()
    kept *= torch.tensor([irrep in read for irrep in run.group.irreps], device="cpu")
    scores = scores_with_only(run, tuple(read)).loc["all"]
    explained = whole.spread.share_explained(whole.character_coefficients(), kept)
    return Ideal(explained, scores.loss, scores.accuracy)
