"""What a study measures on each run: its outcome, the recipes' suites, and the user's own functions."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from mechgroup import analysis
from mechgroup.analysis.dynamics import SPIKE, first_step
from mechgroup.analysis.tasks import with_true_answers
from mechgroup.recipes import Suite
from mechgroup.recipes.papers import BUILT_IN, listed
from mechgroup.run import Run
from mechgroup.run.memory import remembering
from mechgroup.run.outcome import SOLVED
from mechgroup.study.circuit_metrics import CIRCUITS

Metric = Callable[[Run], float]
_CURVE_POINTS = 401
_MOSTLY_RIGHT = 0.9
# The recipes' metrics that mean something for any weights. All their others describe a learned mechanism.
_OF_ANY_WEIGHTS = ("gini_", "bound_", "irrep_cost")
MECHANISM_DETAILS = ("frequencies", "irreps", "orbits", "learned")


def _measure_outcome(run: Run) -> dict[str, Any]:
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


BASIC = Suite(
    _measure_outcome,
    {
        "train_loss": "the loss on training pairs at the last step",
        "test_loss": "the loss on test pairs at the last step",
        "train_accuracy": "the share of training pairs that are right at the last step",
        "test_accuracy": "the share of test pairs that are right at the last step",
        "t1": "the step at which memorisation ends",
        "t2": "the step at which circuit formation ends",
        "t3": "the step at which cleanup ends",
        "t_grok": "the first step with 99% test accuracy",
        "spikes": "how often test loss later rises past 100 times its lowest so far",
    },
)


def _measure_timing(run: Run) -> dict[str, Any]:
    history = run.history.set_index("step")
    t_fit = first_step(history.train_accuracy >= SOLVED)
    t_90 = first_step(history.test_accuracy >= _MOSTLY_RIGHT)
    high = history.train_loss > SPIKE * history.train_loss.cummin()
    return {
        "t_fit": t_fit,
        "t_90": t_90,
        "delay": t_90 / t_fit if t_fit and t_90 is not None else None,
        "train_spikes": (high & ~high.shift(fill_value=False)).sum(),
    }


TIMING = Suite(
    _measure_timing,
    {
        "t_fit": "the first step with 99% training accuracy",
        "t_90": "the first step with 90% test accuracy",
        "delay": "t_90 over t_fit, which is large in a run that groks",
        "train_spikes": "how often training loss rises past 100 times its lowest so far",
    },
)
_OWN_SUITES = {"basic": BASIC, "timing": TIMING, "circuits": CIRCUITS}


def suites() -> dict[str, Suite]:
    """All that a plan can name in `measure`."""
    recipes = listed()
    if taken := sorted(recipes.keys() & _OWN_SUITES.keys()):
        raise ValueError(f"{taken[0]!r} names a suite that studies measure. List the recipe by another name.")
    of_mechanism = {"circuits": CIRCUITS} | {name: recipe.suite for name, recipe in recipes.items()}
    return _OWN_SUITES | {name: _on_true_answers(suite) for name, suite in of_mechanism.items()}


def mechanism_metrics(measured: Iterable[str]) -> set[str]:
    """Those of some suites that count only on a run that generalised. In another, every frequency may pass for key."""
    built_in = {"circuits": CIRCUITS} | {name: recipe.suite for name, recipe in BUILT_IN.items()}
    names = {name for suite in measured if suite in built_in for name in built_in[suite].metrics}
    return {name for name in names if not name.startswith(_OF_ANY_WEIGHTS)}


def failed_to_generalise(test_accuracy: Any) -> Any:
    """For one run or a Series. A run with no test pairs is not known to have failed."""
    return test_accuracy is not None and test_accuracy < SOLVED


def _on_true_answers(suite: Suite) -> Suite:
    return suite._replace(measure=partial(_measure_true_answers, suite))


def _measure_true_answers(suite: Suite, run: Run) -> Mapping[str, Any]:
    return suite.measure(with_true_answers(run))


def function_suite(name: str, function: Metric) -> Suite:
    """A user's function, as a suite of one metric."""
    return Suite(partial(_measure_function, name, function), {name: "a function of your own"})


def _measure_function(name: str, function: Metric, run: Run) -> dict[str, Any]:
    try:
        return {name: function(run)}
    except analysis.NotApplicable:
        raise
    except Exception as error:
        raise ValueError(f"Your function {name!r} raised {type(error).__name__}: {error}") from error


def measure(run: Run, wanted: Iterable[Suite]) -> dict[str, dict[str, Any]]:
    """Plain data: "metrics" are numbers, or None where there is none to be had, and "details" are for figures."""
    metrics: dict[str, Any] = {}
    details: dict[str, Any] = {}
    with remembering(run):
        measured = [(suite, _if_applicable(suite, run)) for suite in wanted]
    for suite, values in measured:
        for name in suite.metrics:
            try:
                metrics[name] = plain_number(values.get(name))
            except TypeError, ValueError, RuntimeError:
                raise ValueError(
                    f"The metric {name!r} must return one number, not {type(values[name]).__name__}."
                ) from None
        details |= {name: value for name, value in values.items() if isinstance(value, list | tuple | dict)}
    return {"metrics": metrics, "details": details}


def _if_applicable(suite: Suite, run: Run) -> Mapping[str, Any]:
    with suppress(analysis.NotApplicable):
        return suite.measure(run)
    return {}


def plain_number(value: Any, digits: int = 17) -> float | None:
    if value is None or math.isnan(value):
        return None
    return float(f"{float(np.nan_to_num(float(value))):.{digits}g}")
