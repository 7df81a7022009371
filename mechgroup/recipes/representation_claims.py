"""Chughtai, Chan and Nanda (2023): the network computes characters of a few irreps at a b c^-1."""

import math
from collections.abc import Iterator
from contextlib import suppress
from statistics import fmean
from typing import Any

from mechgroup import analysis
from mechgroup.analysis.circuit_finding import Circuitry
from mechgroup.analysis.dynamics import affordable_snapshots, first_step
from mechgroup.analysis.logits import SAMPLE
from mechgroup.analysis.parts import embeddings
from mechgroup.analysis.representations import PURE, by_similarity, irrep_names
from mechgroup.analysis.rho_circuits import smallest_orbits
from mechgroup.analysis.roles import roles
from mechgroup.analysis.tasks import MIXES_IRREPS, keeps_irreps
from mechgroup.groups import Subspace
from mechgroup.recipes import ideals, representation_figures
from mechgroup.recipes.claims import (
    Check,
    Claim,
    Finding,
    if_applicable,
    judged,
    low_loss,
    mean,
    naming_layer,
    tally,
    untested,
)
from mechgroup.recipes.controls import beats_memoriser, carries_to_test, control_in_words, lead_over
from mechgroup.recipes.definition import Ideal, Paper, Suite, recipe
from mechgroup.run import Run

PAPER = Paper(
    "characters",
    "The network computes the characters of a few irreps at a b c^-1.",
    ("Chughtai", "Chan", "Nanda"),
    2023,
    "https://arxiv.org/abs/2302.03025",
)
_BEYOND_CHANCE = "their share closes 80% of the gap from chance (their rank over the order) to 1"
CLAIMS = {
    "C1": Claim(
        "Logits follow a few characters",
        "84.8% explained (39% to 60% for other seeds)",
        "the key characters explain 25% of the logits' variance, and are at least half as strong on test pairs",
        "share of the logits' variance",
        "S5",
    ),
    "C2": Claim(
        "Embeddings lie in the key irreps",
        "100%",
        _BEYOND_CHANCE,
        "share of the squared norm",
        "S5",
    ),
    "C3": Claim(
        "So does the readout",
        "94.0%",
        _BEYOND_CHANCE,
        "share of the squared norm",
        "S5",
    ),
    "C4": Claim(
        "Neurons cluster by irrep",
        "7 sign, 119 standard, 2 dead",
        "75% of live neurons lie in one key irrep (90% of the gap from chance)",
        "share of live neurons",
        "S5",
    ),
    "C5": Claim(
        "The hidden layer holds rho(a), rho(b) and rho(ab)",
        "88.9% together, 13.0% in rho(ab)",
        "75% together; 3% in the key rho(ab), and under a tenth of that in the others",
        "share of its variance",
        "S5",
    ),
    "C6": Claim(
        "The key rho(ab) is enough",
        "restricted loss 7.1e-7, against 2.4e-6",
        "restricted loss and the model's own loss are under a tenth of guessing's, and it is below a memoriser's",
        "nats",
        "S5",
    ),
    "C7": Claim(
        "It is needed, and other irreps are not",
        "excluded loss 7.59",
        "excluded loss is over half of guessing's; without the other irreps, all-pairs loss is under a tenth",
        "nats",
        "S5",
    ),
    "C8": Claim(
        "Restricted loss falls before test loss",
        "circuit formation from step 2,000 to 87,000",
        "it reaches a tenth of guessing's at an earlier snapshot than test loss, and than its memorising control",
        "steps sooner",
        "S5",
    ),
}
METRICS = {
    "key_irreps": "the number of irreps whose character has a similarity over 0.005 with the logits",
    "explained": "the share of the logits' variance that the key characters explain",
    "orbit_gap": "the mean size of the smallest rho-set over the unused irreps, less that over the key ones",
}


def _measure(run: Run) -> dict[str, Any]:
    summary = analysis.LogitSummary.of(run)
    key = by_similarity(summary)
    names = irrep_names(key)
    values = {"key_irreps": len(names), "irreps": names, "explained": summary.explained(key)}
    with suppress(analysis.NotApplicable):
        values["orbits"] = orbits = smallest_orbits(run.group)
        used = [size for name, size in orbits.items() if name in names]
        unused = [size for name, size in orbits.items() if name not in names]
        if used and unused:
            values["orbit_gap"] = fmean(unused) - fmean(used)
    return values


def _ideal(run: Run, circuitry: Circuitry) -> Ideal:
    ideal = ideals.of_characters(circuitry, by_similarity(circuitry.logits))
    with suppress(analysis.NotApplicable):
        # Logits that were simply worked out would be no credit to the characters.
        proof = analysis.verify(run, "character", rivals=False)
        return ideal._replace(accuracy_bound=proof.accuracy_bound)
    return ideal


@recipe(
    CLAIMS,
    paper=PAPER,
    suite=Suite(_measure, METRICS),
    ideal=_ideal,
    figures=representation_figures.of_run,
    study_figures=representation_figures.of_study,
)
def chughtai(run: Run) -> Iterator[Finding]:
    """Test C1 to C8.

    Args:
        run: The run.

    Returns:
        A row for each claim, with its figure, its verdict, and what missed or why it is not applicable.

    Example:
        >>> mg.recipes.chughtai(mg.load("s5-memoriser")).verdict["C1"]
        'fails'
    """
    summary = analysis.LogitSummary.of(run)
    key = by_similarity(summary)
    similarity = dict(zip(run.group.irreps.names, summary.similarities().tolist()))
    names = irrep_names(key)
    explained = summary.explained(key)
    listed = ", ".join(
        f"{name} {similarity[name]:.3f}" for name in sorted(names, key=lambda name: -similarity[name])[:8]
    )
    # C2 to C5 are about the key irreps, which mean nothing if they come from memorised answers.
    real = carries_to_test(summary, key)
    follows = judged(
        "C1",
        Check("explained", explained, ">=", 0.25, CLAIMS["C1"].unit),
        *real,
        detail=f"similarities: {listed}" if names else "No irrep is key.",
    )
    yield follows

    findings = [
        if_applicable("C2", _lies_in_key, "C2", run, key, follows.holds),
        if_applicable("C3", _lies_in_key, "C3", run, key, follows.holds),
        naming_layer(run, if_applicable("C4", _clustered, run, names)),
        naming_layer(run, if_applicable("C5", _hidden_layer, run, summary)),
    ]
    mixed = () if keeps_irreps(run.task) else ("C2", "C4", "C5")
    for found in findings:
        if found.id in mixed:
            yield untested(found.id, MIXES_IRREPS, found.evidence)
        elif found.holds is None:
            yield found
        else:
            yield judged(found.id, *found.checks, *real, detail=found.detail, evidence=found.evidence)
    try:
        yield from (naming_layer(run, found) for found in _ablations(run, key, summary))
    except analysis.NotApplicable as error:
        yield from (untested(id, str(error)) for id in ("C6", "C7"))
    yield _restricted_falls_first(run, key)


def _ablations(run: Run, key: Subspace, summary: analysis.LogitSummary) -> Iterator[Finding]:
    loss, restricted = run.evaluate().loss["all"], analysis.restricted_loss(run, key)
    control = summary.restricted_loss(key, memorised=True)
    yield judged(
        "C6",
        Check("restricted loss", restricted, "<", low_loss(run), "nats"),
        Check("its own loss", loss, "<", low_loss(run), "nats"),
        *beats_memoriser(run, restricted, control),
        detail=f"own loss {loss:.3g}. This edit reads the answer{control_in_words(run, control)}",
    )

    excluded = analysis.excluded_loss(run, key)
    without_others = analysis.excluded_loss(run, ~(key | run.group.subspace("trivial")), "all")
    losses = {
        "own": loss,
        "restricted": restricted,
        "restricted, memorising control": control,
        "excluded": excluded,
        "without the other irreps": without_others,
    }
    yield judged(
        "C7",
        Check("excluded loss", excluded, ">", 0.5 * math.log(run.group.order), "nats"),
        Check("loss without the other irreps", without_others, "<", low_loss(run), "nats"),
        detail=f"without the other irreps: {without_others:.3g}",
        evidence=losses,
    )


def _lies_in_key(id: str, run: Run, key: Subspace, logits_follow: bool) -> Finding:
    sites = embeddings(run) if id == "C2" else [roles(run).readout]
    share = min(run.spectrum(site).set_index("irrep").share[irrep_names(key)].sum() for site in sites)
    chance = key.rank / key.group.order
    if chance > 0.9 and logits_follow:
        return untested(id, f"The key irreps span {chance:.0%} of all functions, so any weights lie in them.")
    return judged(
        id,
        Check("in the key irreps", share, ">=", chance + 0.8 * (1 - chance), CLAIMS[id].unit),
        Check("the key irreps' span", chance, "<=", 0.9, "share of all functions"),
        detail=f"chance is {chance:.1%}",
    )


def _clustered(run: Run, key: list[str]) -> Finding:
    neurons = analysis.neuron_irreps(run)
    live = neurons[neurons.live]
    clustered = (live.purity > PURE) & live.irrep.isin(key)
    counts = [tally(live.irrep[clustered]), f"{(~clustered).sum()} mixed", f"{(~neurons.live).sum()} dead"]
    check = Check("in one key irrep", mean(clustered), ">=", 0.75, CLAIMS["C4"].unit)
    return judged("C4", check, detail=", ".join(filter(None, counts)), evidence=neurons)


def _hidden_layer(run: Run, summary: analysis.LogitSummary) -> Finding:
    table = analysis.irrep_table(run, summary)
    inside, elsewhere = table[table.key].sum(), table.hidden_ab[~table.key].sum()
    unit = CLAIMS["C5"].unit
    return judged(
        "C5",
        Check("the three together", inside.hidden_a + inside.hidden_b + inside.hidden_ab, ">=", 0.75, unit),
        Check("the key rho(ab)", inside.hidden_ab, ">=", 0.03, unit),
        Check("the other rho(ab)", elsewhere, "<", 0.1 * inside.hidden_ab, unit),
        detail=f"rho(ab): {inside.hidden_ab:.1%} in key irreps, {elsewhere:.2%} in others",
        evidence=table,
    )


def _restricted_falls_first(run: Run, key: Subspace) -> Finding:
    table = analysis.progress(run, key, most=min(affordable_snapshots(run), 64), pairs=SAMPLE)
    if "test_loss" not in table or table.test_loss.isna().all():
        return untested("C8", "It needs test pairs.")
    restricted, control, test = (
        first_step(table.set_index("step")[loss] < low_loss(run))
        for loss in ("restricted_loss", "restricted_control", "test_loss")
    )
    if test is None:
        return untested("C8", "Test loss never fell to a tenth of guessing's.", table)
    steps = ["never" if step is None else f"at step {step:,}" for step in (restricted, control, test)]
    return judged(
        "C8",
        lead_over("test loss", restricted, test),
        lead_over("its memorising control", restricted, control),
        detail="restricted loss {} (its memorising control {}), test loss {}".format(*steps),
        evidence=table,
    )
