"""The figure that goes with each claim, drawn from what the recipe measured."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from mechgroup import analysis, plots
from mechgroup.analysis.roles import roles
from mechgroup.plots.style import GUIDE, bars, figure, heatmap, text
from mechgroup.report.page import Drawn
from mechgroup.run import Run

Evidence = Mapping[str, Any]


def _histogram(columns: Mapping[str, Any], title: str, x: str, threshold: float | None = None) -> go.Figure:
    traces = [go.Histogram(x=list(values), name=text(name), nbinsx=40) for name, values in columns.items()]
    drawn = figure(traces, title, x, "neurons")
    return drawn if threshold is None else drawn.add_vline(threshold, line=GUIDE)


def chughtai(run: Run, evidence: Evidence) -> Iterator[Drawn]:
    if "C5" not in evidence:
        return
    table = evidence["C5"]
    yield Drawn(
        bars(table[["similarity"]], "Logit similarity by irrep", "cosine"),
        "The cosine between the logits and each character at a b c^-1. An irrep above 0.005 is key.",
        ["C1"],
    )
    yield Drawn(
        plots.spectrum(table[["left", "right", "readout"]]),
        "Where the weights lie. The same irreps should stand out here as in the logits.",
        ["C2", "C3"],
    )
    neurons = evidence["C4"].query("live")
    counts = pd.crosstab(
        neurons.irrep, (neurons.purity > 0.9).map({True: "in this irrep alone", False: "mixed"})
    )
    yield Drawn(
        bars(counts, "Live neurons by main irrep", "neurons"),
        "Clustered neurons each read a single irrep; a memorising network's are mixed.",
        ["C4"],
    )
    hidden = table[["hidden_a", "hidden_b", "hidden_ab"]].set_axis(["rho(a)", "rho(b)", "rho(ab)"], axis=1)
    yield Drawn(
        bars(hidden, "The hidden layer's variance", "share"),
        "rho(a) and rho(b) come free from the embeddings. rho(ab) is what the neurons computed.",
        ["C5"],
    )
    yield Drawn(
        bars(
            pd.DataFrame({"loss": evidence["C7"]}),
            "Loss with parts of the hidden layer removed",
            "loss",
            log=True,
        ),
        "Restricted loss should be low and excluded loss high. Restricting reads the answer, so compare it with "
        "the control, a lookup table of the training pairs.",
        ["C6", "C7"],
    )
    if "C8" in evidence:
        yield Drawn(
            plots.curves(evidence["C8"], analysis.phases(run)),
            "The claim is that restricted loss falls to the left of test loss. Its control shows how much of that "
            "fall memorising alone would give.",
            ["C8"],
        )


def nanda(run: Run, evidence: Evidence) -> Iterator[Drawn]:
    if "N6" not in evidence:
        return
    yield Drawn(
        plots.spectrum(run).update_layout(title_text="Spectra of the embedding and the readout"),
        "A sparse network has a few tall bars, in the same places for both weights.",
        ["N1", "N2"],
    )
    yield Drawn(
        plots.embedding_circle(run, most=min(12, 4000 // run.group.order + 2)),
        "A frequency that the network uses puts the elements on a circle; a larger irrep shows two of its directions.",
        ["N1"],
    )
    yield Drawn(
        _histogram(
            {"share": evidence["N3"].share}, "Each neuron's largest block", "share of its variance", 0.85
        ),
        "Neurons to the right of the line follow a single frequency.",
        ["N3"],
    )
    if roles(run).attention:
        yield Drawn(
            plots.attention(run), "A head that follows one frequency shows a regular lattice.", ["N3"]
        )
    explained = pd.DataFrame(
        {"share": analysis.LogitSummary.of(run).similarities().square().numpy()}, run.group.irreps.names
    )
    yield Drawn(
        bars(explained, "The logits' variance in each cosine", "share"),
        "The bars would add up to 1 if the centred logits were exactly a sum of cosines, or characters.",
        ["N4"],
    )
    yield Drawn(
        bars(
            evidence["N6"].to_frame(),
            "The cost of removing each frequency",
            "loss over the original",
            log=True,
        ),
        "Key frequencies should cost 100 times the loss or more, and the others should stay near 1.",
        ["N5", "N6"],
    )
    if "N7" in evidence:
        yield Drawn(
            plots.curves(evidence["N7"], analysis.phases(run)).update_layout(title_text="The three phases"),
            "Memorisation ends at t1, circuit formation at t2 and cleanup at t3.",
            ["N7"],
        )
    elif len(run.history):
        yield Drawn(
            plots.curves(run).update_layout(title_text="Training and test loss"),
            "Three phases would show as a long stretch of low training loss and high test loss, and then a fall.",
            ["N7"],
        )
    if "N8" in evidence:
        yield Drawn(
            plots.patching(evidence["N8"]),
            "1 means that swapping just these directions of the embedding is as good as swapping the input.",
            ["N8"],
        )


def stander(run: Run, evidence: Evidence) -> Iterator[Drawn]:
    if "S1" in evidence:
        found = evidence["S1"]
        yield Drawn(
            _histogram(
                {"score": found.score[found.network.live].tolist()}, "Coset concentration", "score", 1
            ),
            "0 means constant on the cosets of some subgroup. Random weights score above the line.",
            ["S1", "S4", "S7", "S9"],
        )
        table = found.table().assign(norm=found.network.left.norm(dim=0).numpy())
        alike = table.groupby("left_order").norm.transform("size") * (table.left_order > 0)
        strongest = int(table.assign(alike=alike).sort_values(["alike", "norm"]).index[-1])
        yield Drawn(
            plots.neuron(run, strongest, found),
            "The strongest neuron of the commonest kind. A coset neuron is flat on each block of cosets, and "
            "zero on the blocks whose product lies in its shared coset. A sign neuron has two blocks each way.",
            ["S3", "S5", "S6"],
        )
    if "S2" in evidence:
        trace = go.Scatter(x=evidence["S2"].index.tolist(), y=evidence["S2"].tolist(), mode="lines+markers")
        yield Drawn(
            figure(trace, "Median concentration during training", "step", "score"),
            "Compare the step of this fall with that of the test loss.",
            ["S2"],
        )
    if "S8" in evidence:
        yield Drawn(
            bars(evidence["S8"][["accuracy"]], "Accuracy under interventions", "accuracy on all pairs"),
            "Negating both sides and abs should change nothing, while negating one side should ruin the network.",
            ["S8"],
        )


def wu(run: Run, evidence: Evidence) -> Iterator[Drawn]:
    if "W9" in evidence:
        shares = pd.DataFrame(
            {"share": [evidence["W9"], 1 - evidence["W9"]]}, ["a function of x^-1 z y^-1", "the rest"]
        )
        yield Drawn(
            bars(shares, "The logits' variance", "share"),
            "An exact rho-set circuit, like a sum of characters, leaves no rest.",
            ["W9"],
        )
    found = evidence.get("W1")
    if found is None or not found.vectors:
        return
    live = found.neurons.query("live")
    measures = {
        "share in one irrep": live.share,
        "top singular share": live.top_singular,
        "R^2 of C on BA": live.r_squared,
    }
    yield Drawn(
        _histogram(measures, "The rank-one structure", "value"),
        "In a rho-set circuit all three are 1 for every neuron.",
        ["W1", "W2", "W3"],
    )
    yield Drawn(
        plots.rho_sets(found, flat=True),
        "Seen along two directions. With one projection vector, the dots and crosses gather in the same few rings, "
        "which the group permutes.",
        ["W4", "W5", "W6"],
    )
    if found.circuits:
        largest = max(found.circuits, key=lambda circuit: len(circuit.neurons))
        yield Drawn(
            heatmap(
                pd.DataFrame(largest.pair_sums[:200, :200].numpy()),
                f"Pair sums in {largest.irrep.name}",
                "b'",
                "b",
                zmin=0,
            ),
            "The largest circuit. An exact one is a single colour, and a cell at zero is a pair with no neuron.",
            ["W7", "W8"],
        )
    yield Drawn(
        plots.margins(run, analysis.verify(run), analysis.verify(run, "rho_set", found)),
        "Pairs above zero are proven right. Both proofs rest on the logits being nearly bi-equivariant.",
        ["W9"],
    )


FIGURES = {"chughtai": chughtai, "nanda": nanda, "stander": stander, "wu": wu}
