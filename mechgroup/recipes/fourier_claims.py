"""Nanda, Chan, Lieberum, Smith and Steinhardt (2023): sums of cos(w(a + b - c)) over a few frequencies."""

import math
from collections.abc import Iterator

from mechgroup import analysis
from mechgroup.analysis.dynamics import affordable_snapshots, lead_and_rise
from mechgroup.analysis.fourier import SINGLE_FREQUENCY
from mechgroup.analysis.roles import roles, weight
from mechgroup.groups import Subspace
from mechgroup.recipes.claims import Claim, Finding, low_loss, recipe, tally
from mechgroup.run import Run

CLAIMS = {
    "N1": Claim(
        "The embedding and the readout are sparse in the Fourier basis",
        "Gini 0.736 and 0.801; frequencies 14, 35, 41, 42, 52",
        "both Gini coefficients are over 0.4",
    ),
    "N2": Claim(
        "The readout has the rank of the key frequencies",
        "squared residual 0.55%",
        "under 5% of it lies outside them, and they span at most half of all functions",
    ),
    "N3": Claim(
        "Most neurons, and attention scores, follow one frequency",
        "433 of 512 neurons",
        "over half of the live neurons have 85% of their variance in one block; heads are reported, not judged",
    ),
    "N4": Claim("Logits are a sum of cosines", "95% to 96%", "they explain 80% of the variance"),
    "N5": Claim(
        "The key frequencies are enough",
        "keeping them 7.24e-8, restricted 5.55e-8, against 2.41e-7",
        "keeping only them costs at most 1.5 times the loss, which is under a tenth of guessing's",
    ),
    "N6": Claim(
        "Each is needed, and no other is",
        "removing one multiplies the loss by 4,000 or more",
        "removing any key frequency costs at least 100 times the loss, and any other at most 2 times",
    ),
    "N7": Claim(
        "Three phases: restricted loss falls first, and excluded loss rises",
        "t1 1,567, t2 9,301, t3 14,001, grokking at 10,601",
        "all three end; restricted loss falls tenfold before test loss; excluded loss rises tenfold from t1 to t2",
    ),
    "N8": Claim(
        "The key subspace carries the input",
        "recovers 0.997; complement 0.002; random 0.06",
        "it recovers 0.9, its complement at most 0.1 and a random one at most 0.25; it spans at most half of all functions",
    ),
}


@recipe(CLAIMS)
def nanda(run: Run) -> Iterator[Finding]:
    """Test N1 to N8. On a group that is not cyclic, irreps take the place of frequencies.

    >>> mg.recipes.nanda(mg.load("c113-transformer")).verdict["N4"]
    'holds'
    """
    parts, group = roles(run), run.group
    key = analysis.key_irreps(run, "norm")
    names = [irrep.name for irrep in key.irreps or ()]
    few = 0 < key.rank <= group.order / 2
    ginis = [analysis.gini(group.irreps.basis, weight(run, site)) for site in (parts.left, parts.readout)]
    listed = ", ".join(names[:12]) + ", ..." * (len(names) > 12)
    yield Finding(
        "N1", min(ginis), min(ginis) > 0.4, f"Gini {ginis[0]:.3f} and {ginis[1]:.3f}; key: {listed}"
    )

    residual = 1 - run.spectrum(parts.readout, centre=True).set_index("irrep").share[names].sum()
    yield Finding("N2", residual, few and residual < 0.05, f"key rank {key.rank} of {group.order}")

    yield _single_frequency(run)

    summary = analysis.LogitSummary.of(run)
    yield Finding("N4", summary.cosine_fit(key), summary.cosine_fit(key) >= 0.8)

    loss, kept = run.evaluate().loss["all"], analysis.kept_loss(run, key)
    detail = (
        f"own loss {loss:.3g}, restricted {summary.restricted_loss(key):.3g}. These edits read the answer: "
        f"a memorising control's restricted loss is {summary.restricted_loss(key, memorised=True):.3g}"
    )
    yield Finding("N5", kept, kept <= 1.5 * loss and loss < low_loss(run), detail)

    ratios = analysis.ablation_ratios(run)
    least, most = ratios[names].min(), max(ratios.drop(names), default=1.0)
    yield Finding(
        "N6", least, least >= 100 and most <= 2, f"the costliest other frequency: {most:.3g} times", ratios
    )

    yield _carries_input(run, key, few)
    yield _three_phases(run)


def _single_frequency(run: Run) -> Finding:
    parts, group = roles(run), run.group
    neurons = analysis.block_shares(run, parts.neurons)
    live = neurons[analysis.neuron_irreps(run).live.to_numpy()]
    # An irrep that is most of the group holds most of any neuron.
    small = [irrep.name for irrep in group.irreps if irrep.rank <= group.order / 2]
    single = live[(live.share > SINGLE_FREQUENCY) & live.irrep.isin(small)]
    detail = f"{len(single)} of {len(live)} live neurons" + (
        f": {tally(single.irrep)}" if len(single) else ""
    )
    if parts.attention:
        to_left = analysis.block_shares(run, parts.attention).iloc[::3]
        detail += "; heads' scores for a: " + ", ".join(
            f"{row.share:.0%} {row.irrep}" for row in to_left.itertuples()
        )
    return Finding("N3", len(single) / max(len(live), 1), 2 * len(single) > len(live), detail, live)


def _carries_input(run: Run, key: Subspace, few: bool) -> Finding:
    site = roles(run).embedding
    directions = run.directions(site, key)
    try:
        table = run.counterfactual(site, directions)
    except ValueError as error:
        return Finding("N8", math.nan, False, str(error))
    subspace, complement, random = table.recovered
    holds = few and subspace >= 0.9 and complement <= 0.1 and random <= 0.25
    return Finding("N8", subspace, holds, f"complement {complement:.3f}; random {random:.3f}", table)


def _three_phases(run: Run) -> Finding:
    if run.history.empty:
        raise analysis.NotApplicable("It needs snapshots of training, and this run has none.")
    found = analysis.phases(run)
    if found.t3 is None:
        what = (
            "never generalised"
            if found.t_grok is None
            else f"generalised at step {found.t_grok:,} without three phases"
        )
        return Finding("N7", math.nan, False, f"The run {what}.")
    table = analysis.progress(run, most=affordable_snapshots(run))
    lead, rise = lead_and_rise(table, found)
    detail = (
        f"t1 {found.t1:,}, t2 {found.t2:,}, t3 {found.t3:,}, grokking at {found.t_grok:,}; "
        f"restricted loss leads by {lead:,.0f} steps; excluded loss rises {rise:.3g} times"
    )
    return Finding("N7", lead, lead > 0 and rise > 10, detail, table)
