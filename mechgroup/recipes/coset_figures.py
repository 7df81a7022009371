"""The figures for Stander's claims, drawn from what the recipe measured."""

from collections.abc import Iterator

import pandas as pd
import plotly.graph_objects as go

from mechgroup import plots
from mechgroup.analysis.coset_structure import SCORE_LIMIT, Cosets
from mechgroup.plots.drawn import Drawn
from mechgroup.plots.style import bars, figure, histogram
from mechgroup.recipes.claims import Evidence
from mechgroup.run import Run


def of_run(run: Run, evidence: Evidence) -> Iterator[Drawn]:
    if "S1" in evidence and evidence["S1"].network.live.any():
        yield from _of_neurons(run, evidence["S1"])
    if "S2" in evidence:
        medians = evidence["S2"]
        trace = go.Scatter(x=medians.index.tolist(), y=medians.tolist(), mode="lines+markers", name="median")
        yield Drawn(
            figure(trace, "Median concentration during training", "step", "score"),
            "Compare the step of this fall with that of the test loss.",
            ["S2"],
            unit="",
        )
    if "S8" in evidence:
        accuracies = bars(evidence["S8"][["accuracy"]], "Accuracy under interventions", "accuracy")
        yield Drawn(
            accuracies.update_layout(height=420),
            "Negating both sides and abs should change nothing, while negating one side should ruin the network.",
            ["S8"],
        )


def _of_neurons(run: Run, found: Cosets) -> Iterator[Drawn]:
    live = found.network.live
    yield Drawn(
        histogram({"score": found.score[live].tolist()}, "Coset concentration", "score", SCORE_LIMIT),
        "0 means constant on the cosets of some subgroup. Random weights score above the line, and the neurons "
        "there are the ones that S7 removes.",
        ["S1", "S7"],
    )

    pairs = [(h, k) for h, k, alive in zip(found.left, found.right, live) if alive]
    kinds = [f"{h.structure}, index {h.index}" if h else "none" for h, _ in pairs]
    conjugate = [h and k and h.conjugacy_class == k.conjugacy_class for h, k in pairs]
    counts = pd.crosstab(
        pd.Series(kinds), pd.Series(["conjugate" if c else "not conjugate" for c in conjugate])
    )
    yield Drawn(
        bars(counts, "Live neurons by left subgroup", "neurons").update_layout(
            barmode="stack", showlegend=True
        ),
        "Sign neurons have index 2. The colour says whether the right subgroup is conjugate to the left.",
        ["S3", "S4"],
    )

    table = found.table().assign(norm=found.network.left.norm(dim=0).numpy())
    alike = table.groupby("left_order").norm.transform("size") * (table.left_order > 0)
    strongest = int(table.assign(alike=alike).sort_values(["live", "alike", "norm"]).index[-1])
    yield Drawn(
        plots.neuron(run, strongest, found).update_layout(title_text=f"A typical neuron: number {strongest}"),
        "The strongest neuron of the commonest kind. A coset neuron is flat on each block of cosets, and zero on "
        "the blocks whose product lies in its shared coset. To see any other, go to the table of neurons.",
        ["S5", "S6"],
    )
