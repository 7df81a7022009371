"""Figures of training."""

from typing import Any

import pandas as pd
import plotly.graph_objects as go

from mechgroup import analysis
from mechgroup.analysis import dynamics
from mechgroup.analysis.fourier import embedding_circle as circle_points
from mechgroup.plots.style import COLOURS, CYCLIC, DASHES, GUIDE, SEQUENTIAL, figure, text, texts
from mechgroup.run import Run

_LOSSES = ["train_loss", "test_loss", "restricted_loss", "excluded_loss", "restricted_control"]


def curves(data: Run | pd.DataFrame, phases: analysis.Phases | None = None) -> go.Figure:
    """Every loss in a run's history or a progress table, with the ends of the phases marked.

    >>> mg.plots.curves(mg.load("s5-mlp")).layout.yaxis.type
    'log'
    """
    table = data.history if isinstance(data, Run) else data
    if table.empty:
        raise ValueError("This run has no history: it was not trained here.")
    traces = [
        go.Scatter(
            x=table.step.tolist(), y=table[loss].to_numpy("float32"), name=loss.replace("_", " "), mode="lines",
            connectgaps=True, line={"color": COLOURS[k], "dash": DASHES[max(k - 1, 0)]},
        )
        for k, loss in enumerate(_LOSSES)
        if loss in table
    ]  # fmt: skip
    drawn = figure(traces, "Loss during training", "step", "loss", yaxis_type="log", yaxis_dtick=1)
    # Five entries stack up on a narrow window, where they would run into the title.
    drawn.update_layout(legend={"yref": "container", "y": 0}, margin_t=40)
    found = phases or analysis.phases(table)
    for name, step in (("t1", found.t1), ("t2", found.t2), ("t3", found.t3)):
        if step is not None:
            drawn.add_vline(step, line=GUIDE, annotation_text=name, annotation_position="bottom right")
    return drawn


def spectra_over_time(data: Run | pd.DataFrame, site: str | None = None) -> go.Figure:
    """Each irrep's share of a site (the readout by default) at each snapshot.

    >>> len(mg.plots.spectra_over_time(mg.load("c113-transformer")).data[0].y)
    57
    """
    table = analysis.spectra_over_time(data, site) if isinstance(data, Run) else data
    shares = table.pivot_table(values="share", index="irrep", columns="step", sort=False)
    trace = go.Heatmap(
        z=shares.to_numpy("float32"), x=shares.columns.tolist(), y=texts(shares.index), colorscale=SEQUENTIAL
    )
    return figure(trace, f"Share of {site or 'the readout'} by irrep", "step", yaxis_type="category")


def embedding_circle(run: Run, irrep: str | int | None = None, most: int = 30) -> go.Figure:
    """The left embedding in one irrep's or frequency's plane, with a slider over up to `most` snapshots.

    >>> len(mg.plots.embedding_circle(mg.load("c113-transformer"), 14).frames) > 1
    True
    """
    final = circle_points(run, f"freq_{irrep}" if isinstance(irrep, int) else irrep)
    replayed = dynamics.replay(run, most) if run.snapshots else ()
    moments = {str(step): circle_points(then, final["irrep"]) for step, then in replayed}

    def points(circle: dict) -> go.Scatter:
        marker = {
            "color": list(range(run.group.order)),
            "colorscale": CYCLIC,
            "size": 8,
            "line": {"width": 0.5},
        }
        x, y = ([round(value, 4) for value in circle[axis]] for axis in "xy")
        return go.Scatter(
            x=x, y=y, text=texts(run.group.labels), mode="markers", marker=marker, hoverinfo="text"
        )

    reach = 1.1 * max(
        abs(value) for circle in (final, *moments.values()) for value in circle["x"] + circle["y"]
    )
    axes: dict[str, Any] = {
        "xaxis_range": [-reach, reach],
        "yaxis_range": [-reach, reach],
        "yaxis_scaleanchor": "x",
        "xaxis_constrain": "domain",
    }
    drawn = figure(points(final), f"The embedding in {final['irrep']}", **axes)
    if moments:
        drawn.frames = [go.Frame(data=[points(circle)], name=step) for step, circle in moments.items()]
        jump = {"mode": "immediate", "frame": {"duration": 0}, "transition": {"duration": 0}}
        steps = [{"label": text(step), "method": "animate", "args": [[step], jump]} for step in moments]
        drawn.update_layout(
            sliders=[
                {
                    "steps": steps,
                    "active": len(steps) - 1,
                    "currentvalue": {"prefix": "step "},
                    "pad": {"t": 20},
                }
            ]
        )
    return drawn
