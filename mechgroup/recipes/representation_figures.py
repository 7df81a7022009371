"""The figures for Chughtai's claims, drawn from what the recipe measured."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from mechgroup import analysis, plots
from mechgroup.analysis.representations import KEY_SIMILARITY, PURE
from mechgroup.plots.drawn import Drawn
from mechgroup.plots.style import RHO, bars, mark
from mechgroup.recipes.claims import Evidence, low_loss
from mechgroup.run import Run

if TYPE_CHECKING:
    from mechgroup.study import Study


def of_run(run: Run, evidence: Evidence) -> Iterator[Drawn]:
    if "C5" in evidence:
        yield from _of_irreps(evidence["C5"])
    if "C4" in evidence and evidence["C4"].live.any():
        neurons = evidence["C4"].query("live")
        kinds = (neurons.purity > PURE).map({True: "in this irrep alone", False: "mixed"})
        used = [name for name in run.group.irreps.names if name in set(neurons.irrep)]
        counts = bars(pd.crosstab(neurons.irrep, kinds).loc[used], "Live neurons by main irrep", "neurons")
        yield Drawn(
            counts.update_layout(barmode="stack", showlegend=True),
            "Clustered neurons each read a single irrep; a memorising network's are mixed.",
            ["C4"],
        )
    if "C7" in evidence:
        losses = pd.DataFrame({"loss": evidence["C7"]}).dropna()
        yield Drawn(
            bars(losses, "Loss with parts of the hidden layer removed", "loss (nats)", log=True),
            "Restricted loss should be low and excluded loss high. Restricting reads the answer, so compare it with "
            "the memorising control.",
            ["C6", "C7"],
            unit="nats",
        )
    if "C8" in evidence:
        curves = plots.curves(evidence["C8"], analysis.phases(run))
        count = evidence["C8"].attrs["pairs"]
        sampled = f" Excluded loss is on {count:,} random training pairs." * bool(
            count < run.task.train_mask.sum()
        )
        yield Drawn(
            mark(curves, "a tenth of guessing's", y=low_loss(run)),
            "The claim is that restricted loss crosses the line to the left of test loss. Its control shows how much "
            f"of that fall memorising alone would give.{sampled}",
            ["C8"],
        )


def _of_irreps(table: pd.DataFrame) -> Iterator[Drawn]:
    key = table.sort_values("similarity", ascending=False).query("key").index.tolist()
    similarity = bars(table[["similarity"]], "Logit similarity by irrep", "cosine", key=key)
    yield Drawn(
        mark(similarity, f"key: over {KEY_SIMILARITY}", y=KEY_SIMILARITY),
        "The cosine between the logits and each character at a b c^-1.",
        ["C1"],
    )
    yield Drawn(
        bars(table[["left", "right", "readout"]], "Share of squared norm by irrep", "share", key=key),
        "Where the weights lie. The same irreps should stand out here as in the logits.",
        ["C2", "C3"],
    )
    parts = {f"hidden_{name}": f"{RHO}({name})" for name in ("a", "b", "ab")}
    yield Drawn(
        bars(table[list(parts)].rename(columns=parts), "The hidden layer's variance", "share", key=key),
        "rho(a) and rho(b) come free from the embeddings. rho(ab) is what the neurons computed.",
        ["C5"],
    )


def of_study(study: "Study") -> Iterator[Drawn]:
    if any(names for _, _, names in study.details("irreps")):
        yield Drawn(
            plots.studies.chosen_irreps(study, "irreps"),
            "A row per run, with its key irreps. A run with no sparse circuit has nearly all of them.",
        )
