"""Stander, Yu, Fan and Biderman (2023): the network finds which cosets the product lies in."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from mechgroup import analysis
from mechgroup.analysis.circuit_finding import Circuitry
from mechgroup.analysis.coset_structure import SCORE_LIMIT, Cosets
from mechgroup.analysis.dynamics import first_step, replay
from mechgroup.analysis.logits import SAMPLE
from mechgroup.analysis.roles import Additive
from mechgroup.analysis.stander_edits import intervention_edits
from mechgroup.analysis.tasks import require_product
from mechgroup.recipes import coset_figures, ideals
from mechgroup.recipes.claims import Check, Claim, Finding, judged, low_loss, mean, percent, tally, untested
from mechgroup.recipes.definition import Ideal, Paper, Suite, recipe
from mechgroup.run import Run
from mechgroup.run.outcome import SOLVED

PAPER = Paper(
    "cosets",
    "The network finds which cosets the product lies in.",
    ("Stander", "Yu", "Fan", "Biderman"),
    2023,
    "https://arxiv.org/abs/2312.06581",
)
_LIVE = "share of live neurons"
CLAIMS = {
    "S1": Claim(
        "Nearly every neuron is constant on the cosets of a subgroup",
        "over 99.2% score below 1",
        "90% of live neurons score below 1 on both sides",
        _LIVE,
        "S5",
    ),
    "S2": Claim(
        "Concentration arrives as test loss falls",
        "the median goes from about 1 to near 0",
        "the median score ends below 0.5, and gets there only once test loss is below its start",
        "median score",
        "S5",
    ),
    "S3": Claim(
        "The model has sign neurons",
        "2 or more",
        "2 neurons have subgroups of index 2",
        "neurons",
        "S5",
    ),
    "S4": Claim(
        "A neuron's left and right subgroups are conjugate",
        "all",
        "true of 75% of live neurons",
        _LIVE,
        "S5",
    ),
    "S5": Claim(
        "l(x) + r(y) = 0 exactly when xy is in the neuron's shared coset",
        "all",
        "for 75% of live neurons, the mean square is under 5% of its average there, and over that elsewhere",
        _LIVE,
        "S5",
    ),
    "S6": Claim(
        "Those cosets identify the product, and the readout decodes them",
        "readout correlation 0.814 for the same coset, about 0 otherwise",
        "they tell 99% of elements apart; correlation is over 0.5 for the same coset, and within 0.2 of 0 otherwise",
        "correlation",
        "S5",
    ),
    "S7": Claim(
        "Neurons that are not concentrated can go",
        "126 of 128 models unchanged",
        "without those scoring 1 or more, accuracy on all pairs is 99% and within 0.1 points of what it was",
        "share of pairs right",
        "S5",
    ),
    "S8": Claim(
        "Interventions behave as predicted",
        "negating both sides 100%, one side 0%, abs 100%",
        "negating both sides and abs keep 99% accuracy; negating one leaves under 10%; swapping gives ba; "
        "more noise, and positive noise, cost more",
        "share of the predictions",
        "S5",
    ),
    "S9": Claim(
        "Coset neurons lie in irreps with a vector that their subgroup fixes",
        "a theorem for exact coset functions",
        "75% of live neurons have a subgroup, and 99% of their variance in such irreps",
        _LIVE,
        "S5",
    ),
}
METRICS = {
    "coset_share": "the share of live neurons whose coset concentration is below 1 on both sides",
    "sign_neurons": "the number of live neurons that are constant on the cosets of a subgroup of index 2",
}


def _measure(run: Run) -> dict[str, Any]:
    require_product(run.task)
    found = analysis.cosets(run)
    return {"coset_share": found.scoring_share, "sign_neurons": found.sign_neurons}


def _ideal(run: Run, circuitry: Circuitry) -> Ideal:
    require_product(run.task)
    found = analysis.cosets(run)
    # A coset neuron may span several irreps, and so be in no circuit; but a memoriser's explain nothing.
    working = replace(found, left=[None] * len(found.left)) if circuitry.memorises else found
    return ideals.of_network(run, working.idealised(), analysis.verify(run, "coset", found).accuracy_bound)


@recipe(CLAIMS, paper=PAPER, suite=Suite(_measure, METRICS), ideal=_ideal, figures=coset_figures.of_run)
def stander(run: Run) -> Iterator[Finding]:
    """Test S1 to S9.

    Args:
        run: The run.

    Returns:
        A row for each claim, with its figure, its verdict, and what missed or why it is not applicable.

    Example:
        >>> mg.recipes.stander(mg.load("c53-mlp")).verdict["S1"]
        'not applicable'
    """
    require_product(run.task)
    yield _interventions(run)
    found = analysis.cosets(run)
    live = found.network.live
    structures = pd.Series(
        [h.structure if h else "none" for h, alive in zip(found.left, live) if alive], dtype=object
    )
    scoring = Check("scoring below 1", found.scoring_share, ">=", 0.9, _LIVE)
    yield judged("S1", scoring, detail=f"left subgroups: {tally(structures)}", evidence=found)

    if any(irrep.dim == 1 for irrep in run.group.irreps[1:]):
        yield judged("S3", Check("sign neurons", found.sign_neurons, ">=", 2))
    else:
        yield untested("S3", "The group has no subgroup of index 2.")

    pairs = [(h, k) for h, k, alive in zip(found.left, found.right, live) if alive]
    conjugate = mean([bool(h and k and h.conjugacy_class == k.conjugacy_class) for h, k in pairs])
    yield judged("S4", Check("with conjugate subgroups", conjugate, ">=", 0.75, _LIVE))

    cancels = found.shared.any(0) & ((found.mean_square_by_product < 0.05) == found.shared).all(0)
    cancelling = Check("zero on just their coset", mean(cancels[live]), ">=", 0.75, _LIVE)
    yield judged("S5", cancelling, detail=f"{len(found.circuits())} circuits")

    yield _decodes(found)

    before, after = (run.evaluate(*edits).accuracy["all"] for edits in ([], [found.ablation()]))
    removed = int((found.score[live] >= SCORE_LIMIT).sum())
    accuracy = Check("accuracy without them", after, ">=", max(SOLVED, before - 0.001), "share")
    yield judged("S7", accuracy, detail=f"{removed} live neurons removed; {percent(before)} before")

    yield _fixed_vectors(found)
    yield _arrives_with_generalisation(run)


def _interventions(run: Run) -> Finding:
    table = analysis.interventions(run, pairs=SAMPLE)
    detail = "A model of C53, which has no cosets, can pass this too."
    if "errors" in table.attrs:
        detail += f" Measured on {SAMPLE:,} random pairs, and on all wherever a prediction was close."
        for name, edits in intervention_edits(run).items():
            if _is_close(run, table, name):
                table.loc[name] = run.evaluate(*edits).loc["all"]
    predictions = _predictions(run, table)
    met = Check("met", mean([check.met for check in predictions]), ">=", 1, CLAIMS["S8"].unit)
    return judged("S8", met, *predictions, detail=detail, evidence=table)


def _is_close(run: Run, table: pd.DataFrame, name: str) -> bool:
    """Whether some prediction would fare otherwise if this row were off by five standard errors."""
    shift = 5 * pd.DataFrame(table.attrs["errors"]).mul(table.index == name, axis=0)
    outcomes = {tuple(check.met for check in _predictions(run, table + side * shift)) for side in (-1, 0, 1)}
    return len(outcomes) > 1


def _predictions(run: Run, table: pd.DataFrame) -> list[Check]:
    accuracy, loss = table.accuracy, table.loss
    commuting = (run.group.table == run.group.table.T).double().mean().item()
    from_commuting = abs(accuracy["swap l and r"] - commuting)
    return [
        Check("accuracy with both sides negated", accuracy["negate both"], ">=", SOLVED, "share"),
        Check("accuracy with abs", accuracy["abs for ReLU"], ">=", SOLVED, "share"),
        Check("accuracy with one side negated", accuracy["negate one side"], "<", 0.1, "share"),
        Check("the gap between swapped accuracy and that of ba", from_commuting, "<", 0.02, "share"),
        Check("loss under more noise", loss["noise (0, 1)"], ">", loss["noise (0, 0.1)"], "nats"),
        Check("loss under positive noise", loss["noise (1, 1)"], ">", loss["noise (-1, 1)"], "nats"),
    ]


def _decodes(found: Cosets) -> Finding:
    used = found.shared.any(0)
    if used.sum() < 2:
        too_few = Check("correlation for the same coset", math.nan, ">", 0.5)
        return judged("S6", too_few, detail="Fewer than two neurons have a shared coset.")
    members = found.shared[:, used]
    _, counts = members.unique(dim=0, return_counts=True)
    identified = (counts == 1).sum().item() / len(members)
    correlation = torch.corrcoef(found.network.readout[:, used].T).nan_to_num()
    same = (members[:, :, None] == members[:, None]).all(0)
    alike = correlation[same & ~torch.eye(len(same), dtype=torch.bool, device="cpu")]
    within, between = mean(alike) if len(alike) else 1.0, mean(correlation[~same])
    return judged(
        "S6",
        Check("correlation for the same coset", within, ">", 0.5),
        Check("the size of that for different cosets", abs(between), "<", 0.2),
        Check("told apart", identified, ">=", 0.99, "share of the elements"),
        detail=f"{between:.3f} for different cosets; {identified:.0%} of elements identified",
    )


def _fixed_vectors(found: Cosets) -> Finding:
    irreps, network = found.run.group.irreps, found.network
    characters = torch.stack([irrep.character for irrep in irreps])[1:]
    energy = irreps.energy(network.left)[1:]
    inside = [
        h is not None
        and bool(energy[characters[:, h.elements].mean(1) > 0.5, i].sum() >= 0.99 * energy[:, i].sum())
        for i, h in enumerate(found.left)
        if network.live[i]
    ]
    return judged("S9", Check("in such irreps", mean(inside), ">=", 0.75, _LIVE))


def _arrives_with_generalisation(run: Run) -> Finding:
    scores = {}
    for step, then in replay(run, most=16):
        network = Additive.of(then)
        least = analysis.concentration(run.group, network.left[:, network.live], "right", "stander").amin(0)
        scores[step] = least.median().item()
    medians, test_loss = pd.Series(scores), run.history.set_index("step").get("test_loss")
    if test_loss is None or test_loss.isna().all():
        return untested("S2", "It needs test pairs.")
    if not (test_loss < low_loss(run)).any():
        return untested("S2", "Test loss never fell to a tenth of guessing's.", medians)
    checks = [Check("the final median score", medians.iloc[-1], "<", 0.5)]
    detail = f"{medians.iloc[0]:.2f} at the start"
    if (arrived := first_step(medians < 0.5)) is not None:
        checks.append(
            Check("test loss when it got there", test_loss[arrived], "<", test_loss.iloc[0], "nats")
        )
        detail += f"; below 0.5 by step {arrived:,}, with test loss {test_loss[arrived]:.3g}"
    return judged("S2", *checks, detail=detail, evidence=medians)
