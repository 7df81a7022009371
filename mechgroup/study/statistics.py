"""Exact tests, corrections, intervals and power."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # It loads scipy.stats, which takes a second, only when that is used.


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def sign_test(passed: int, total: int) -> float:
    """The one-sided exact p-value against runs passing half of the time.

    Args:
        passed: How many runs passed.
        total: How many there are.

    Returns:
        The p-value.

    Example:
        >>> round(mg.study.sign_test(10, 11), 4)
        0.0059
    """
    return float(scipy.stats.binomtest(passed, total, alternative="greater").pvalue)


def fisher_test(passed: int, total: int, control_passed: int, control_total: int) -> float:
    """The one-sided exact p-value against both arms passing equally often.

    Args:
        passed: How many of the arm's runs passed.
        total: How many it has.
        control_passed: How many of the control's passed.
        control_total: How many that has.

    Returns:
        The p-value.

    Example:
        >>> round(mg.study.fisher_test(11, 11, 0, 5), 5)
        0.00023
    """
    counts = [[passed, total - passed], [control_passed, control_total - control_passed]]
    return float(scipy.stats.fisher_exact(counts, alternative="greater").pvalue)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted p-values, in the order given.

    Args:
        p_values: One for each hypothesis.

    Returns:
        The p-values after Holm's correction.

    Example:
        >>> mg.study.holm([0.04, 0.01])
        [0.04, 0.02]
    """
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


def t_interval(values: Sequence[float], level: float = 0.95) -> Interval:
    """The mean, with Student's interval. One value has none.

    Args:
        values: One for each run.
        level: The confidence level.

    Returns:
        `mean`, `low` and `high`.

    Example:
        >>> [round(x, 3) for x in mg.study.t_interval([1, 2, 3])]
        [2.0, -0.484, 4.484]
    """
    mean = float(np.mean(values))
    half = float(t_half_width(np.std(values, ddof=1), len(values), level)) if len(values) > 1 else np.nan
    return Interval(mean, mean - half, mean + half)


def t_half_width(deviation: Any, count: Any, level: float = 0.95) -> Any:
    """From samples' standard deviations and sizes: numbers, or arrays of them."""
    return scipy.special.stdtrit(count - 1, (1 + level) / 2) * deviation / count**0.5


def bootstrap_interval(values: Sequence[float], level: float = 0.95, seed: int = 0) -> Interval:
    """The mean, with the percentile interval from 2,000 resamples.

    Args:
        values: One for each run.
        level: The confidence level.
        seed: For the resamples.

    Returns:
        `mean`, `low` and `high`.

    Example:
        >>> mg.study.bootstrap_interval([1, 2, 3])
        Interval(mean=2.0, low=1.0, high=3.0)
    """
    if len(set(values)) < 2:
        return t_interval(values, level)
    low, high = scipy.stats.bootstrap(
        (values,), np.mean, n_resamples=2000, batch=500, confidence_level=level, method="percentile",
        random_state=np.random.default_rng(seed),
    ).confidence_interval  # fmt: skip
    return Interval(float(np.mean(values)), float(low), float(high))


def power(seeds: int, effect: float = 0.95, alpha: float = 0.01) -> float:
    """The chance that the sign test passes, if each seed shows the effect with probability `effect`.

    Args:
        seeds: How many runs there are.
        effect: The share of all seeds that show the effect.
        alpha: The largest p-value that passes.

    Returns:
        The chance.

    Example:
        >>> round(mg.study.power(11), 2)
        0.9
    """
    if not (0 <= effect <= 1 and 0 < alpha < 1 and seeds >= 1):
        raise ValueError(
            f"Give seeds >= 1, and effect and alpha between 0 and 1; got {seeds}, {effect} and {alpha}."
        )
    return float(scipy.stats.binom.sf(scipy.stats.binom.isf(alpha, seeds, 0.5), seeds, effect))


def seeds_needed(effect: float = 0.95, alpha: float = 0.01, wanted_power: float = 0.8) -> int:
    """The fewest seeds that give the sign test this power.

    Args:
        effect: The share of all seeds that show the effect.
        alpha: The largest p-value that passes.
        wanted_power: The chance with which the test should pass.

    Returns:
        The number of seeds.

    Example:
        >>> mg.study.seeds_needed()
        11
    """
    if effect > 0.5:
        for seeds in range(1, 10_001):
            if power(seeds, effect, alpha) >= wanted_power:
                return seeds
    raise ValueError(
        f"No study of up to 10,000 seeds has power {wanted_power} for an effect that {effect:.0%} of seeds show."
    )
