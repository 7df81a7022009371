"""What a study measures on each run, in suites that are computed only if the plan needs them."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from mechgroup import analysis
from mechgroup.analysis.coset_structure import SCORE_LIMIT
from mechgroup.analysis.dynamics import first_step, lead_and_rise
from mechgroup.analysis.fourier import embedding_circle, random_gini, single_frequency_share
from mechgroup.analysis.representations import by_similarity
from mechgroup.analysis.rho_circuits import smallest_orbits
from mechgroup.analysis.roles import roles, weight
from mechgroup.groups import Subspace
from mechgroup.run import Run

Metric = Callable[[Run], float]
# Numbers go by the suite's names. Anything else that a suite returns is kept for the figures.
Values = dict[str, Any]
_CURVE_POINTS = 401


class Suite(NamedTuple):
    measure: Callable[[Run], Values]
    names: tuple[str, ...]


def _basic(run: Run) -> Values:
    history, found = run.history, analysis.phases(run)
    shown = history.iloc[np.unique(np.linspace(0, len(history) - 1, _CURVE_POINTS).round().astype(int))]
    curve = {"step": shown.step.tolist(), "test_loss": [plain_number(x, digits=4) for x in shown.test_loss]}
    return {
        **history.iloc[-1],
        **vars(found),
        "spikes": len(found.spikes),
        "spike_steps": found.spikes,
        "curve": curve,
    }


def _nanda(run: Run) -> Values:
    parts, key = roles(run), analysis.key_irreps(run, "norm")
    names, ratios = _names(key), analysis.ablation_ratios(run)
    values: Values = {
        "key_frequencies": len(names),
        "frequencies": names,
        "circle": {
            name: part if name == "irrep" else [plain_number(x, digits=3) for x in part]
            for name, part in embedding_circle(run).items()
        },
        "single_frequency_share": single_frequency_share(run),
        "cosine_fit": analysis.LogitSummary.of(run).cosine_fit(key),
        "key_ablation_min": ratios[names].min(),
        "other_ablation_max": max(ratios.drop(names), default=1.0),
        "keep_ratio": analysis.kept_loss(run, key) / run.evaluate().loss["all"],
    }
    values |= zip(
        ("patching", "patching_complement", "patching_random"),
        run.counterfactual(parts.embedding, key).recovered,
    )
    start = Run(run.config.build_model(run.group), run.task)
    for name, site in (("gini_embedding", parts.left), ("gini_readout", parts.readout)):
        first, last = (analysis.gini(run.group.irreps.basis, weight(then, site)) for then in (start, run))
        chance = random_gini(weight(run, site))
        values |= {
            name: last,
            f"{name}_start": first,
            f"{name}_gain": last - first,
            f"{name}_over_random": last - chance,
        }
    found = analysis.phases(run)
    if found.t1 is not None and found.t2 is not None and run.snapshots:
        # Both measures are settled by the time that test loss has fallen tenfold.
        test = run.history.set_index("step").test_loss
        end = (
            max(found.t2, first_step(test.loc[found.t1 :] <= 0.1 * test[found.t1]) or 0)
            + run.config.snapshot_every
        )
        early = Run(run.model, run.task, run.config, run.history, run.snapshots.only(range(end + 1)))
        values["restricted_lead"], values["excluded_rise"] = lead_and_rise(analysis.progress(early), found)
    return values


def _chughtai(run: Run) -> Values:
    summary = analysis.LogitSummary.of(run)
    names = _names(by_similarity(summary))
    chosen = torch.tensor([name in names for name in run.group.irreps.names])
    values = {
        "key_irreps": len(names),
        "irreps": names,
        "explained": summary.similarities()[chosen].square().sum(),
    }
    with suppress(analysis.NotApplicable):
        orbits = smallest_orbits(run.group)
        used, unused = (
            [size for name, size in orbits.items() if (name in names) == side] for side in (True, False)
        )
        values |= {
            "orbits": orbits,
            "orbit_gap": np.mean(unused) - np.mean(used) if used and unused else None,
        }
    return values


def _stander(run: Run) -> Values:
    table = analysis.cosets(run).table().query("live")
    return {
        "coset_share": (table.score < SCORE_LIMIT).mean(),
        "sign_neurons": (table.left_order * 2 == run.group.order).sum(),
    }


def _wu(run: Run) -> Values:
    found = analysis.rho_sets(run)
    irrep, brute = analysis.verify(run), analysis.verify(run, "brute")
    values = {
        "a_bad": found.a_bad,
        "rho_bad": found.rho_bad,
        "bi_equivariance": analysis.bi_equivariant_share(run),
        "bound_brute": brute.accuracy_bound,
        "bound_irrep": irrep.accuracy_bound,
        "irrep_cost": irrep.cost.multiply_adds / brute.cost.multiply_adds,
        "bound_irrep_no_rivals": analysis.verify(run, rivals=False).accuracy_bound,
        "bound_rho_set": analysis.verify(run, "rho_set", found).accuracy_bound,
    }
    with suppress(analysis.NotApplicable):
        values["bound_coset"] = analysis.verify(run, "coset").accuracy_bound
    return values


SUITES = {
    "basic": Suite(
        _basic, ("train_loss", "test_loss", "train_accuracy", "test_accuracy", "t1", "t2", "t3", "t_grok", "spikes")
    ),
    "nanda": Suite(
        _nanda,
        (
            "key_frequencies", "single_frequency_share", "cosine_fit", "key_ablation_min", "other_ablation_max",
            "keep_ratio", "patching", "patching_complement", "patching_random", "restricted_lead", "excluded_rise",
            *(f"gini_{site}{part}" for site in ("embedding", "readout") for part in ("", "_start", "_gain", "_over_random")),
        ),
    ),
    "chughtai": Suite(_chughtai, ("key_irreps", "explained", "orbit_gap")),
    "stander": Suite(_stander, ("coset_share", "sign_neurons")),
    "wu": Suite(
        _wu,
        (
            "a_bad", "rho_bad", "bi_equivariance", "bound_brute", "bound_irrep", "bound_irrep_no_rivals",
            "bound_rho_set", "bound_coset", "irrep_cost",
        ),
    ),
}  # fmt: skip


def measure(run: Run, suites: Iterable[str], functions: Mapping[str, Metric]) -> dict[str, Values]:
    """Plain data: "metrics" are numbers, or None where there is none to be had."""
    metrics: Values = {}
    details: Values = {}
    for suite in (SUITES[name] for name in suites):
        values: Values = {}
        with suppress(analysis.NotApplicable):
            values = suite.measure(run)
        metrics |= {name: plain_number(values.get(name)) for name in suite.names}
        details |= {name: value for name, value in values.items() if isinstance(value, list | tuple | dict)}
    for name, function in functions.items():
        value = function(run)
        try:
            metrics[name] = plain_number(value)
        except (TypeError, ValueError, RuntimeError):
            raise ValueError(
                f"The function {name!r} must return one number, not {type(value).__name__}."
            ) from None
    return {"metrics": metrics, "details": details}


def plain_number(value: Any, digits: int = 17) -> float | None:
    if value is None or math.isnan(value):
        return None
    return float(f"{float(np.nan_to_num(float(value))):.{digits}g}")


def _names(key: Subspace) -> list[str]:
    return [irrep.name for irrep in key.irreps or ()]
