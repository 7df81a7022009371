"""Progress measures over a run's snapshots, and the phases of its training."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool
from torch import Tensor
from tqdm import tqdm

from mechgroup.analysis.fourier import gini
from mechgroup.analysis.logits import AnswerSums, loss_without, sample_of_pairs
from mechgroup.analysis.representations import key_irreps
from mechgroup.analysis.roles import NotApplicable, roles, weight
from mechgroup.groups import Subspace
from mechgroup.run import Run
from mechgroup.run.outcome import SOLVED
from mechgroup_hooks import check_unedited, device_of, faithful_copy

MEASURES = ["restricted_loss", "restricted_control", "excluded_loss", "gini_embedding", "gini_readout"]
SPIKE = 100


def replay(run: Run, most: int | None = None) -> Iterator[tuple[int, Run]]:
    """Each snapshot, or `most` evenly spaced ones, loaded in turn into one and the same copy of the run."""
    steps = list(run.snapshots)
    if not steps:
        raise NotApplicable("It needs snapshots of training, and this run has none.")
    if most is not None and most < len(steps):
        steps = [steps[k] for k in np.linspace(0, len(steps) - 1, most).round().astype(int)]
    sample = run.task.inputs[:2].to(device_of(run.model))
    then = Run(faithful_copy(run.model, sample, "Replaying snapshots"), run.task, run.config)
    for step in tqdm(steps, desc="snapshots", disable=None, leave=False, delay=2):
        then.model.load_state_dict(run.snapshots[step])
        yield step, then


def affordable_snapshots(run: Run) -> int:
    """How many a recipe or a report looks at: all of the study's 401 on C113, and 6 on S6."""
    return max(int(6e8 / run.group.order**3), 6)


def progress(
    run: Run, key: Subspace | None = None, most: int | None = None, pairs: int | None = None
) -> pd.DataFrame:
    """The history at each snapshot, with restricted and excluded loss and the Gini coefficients.

    Args:
        run: A run with snapshots.
        key: The irreps that count as key at every step. By default, the final step's under Nanda's rule.
        most: Measure no more than this many snapshots, evenly spaced.
        pairs: Measure excluded loss on a fixed random sample of no more training pairs than this. By default, on all.

    Returns:
        A row for each snapshot. `restricted_control` is the restricted loss of a lookup table with the same
        training logits. `.attrs["pairs"]` is the number of pairs behind excluded loss.

    Example:
        >>> table = mg.progress(mg.load("c113-transformer"))
        >>> bool(table.restricted_loss.iloc[-1] < 1e-6 < 1 < table.excluded_loss.iloc[-1])
        True
    """
    check_unedited(run.model, "progress")
    usual = key_irreps(run, "norm")
    key = usual if key is None else key
    chosen = sample_of_pairs(run, pairs, among=run.task.train_mask)
    if key.irreps == usual.irreps and _history_has_measures(run, key):
        table, chosen = run.history.dropna(subset=MEASURES).reset_index(drop=True), run.task.train_mask
    else:
        rows = [[step, *_measures(then, key, chosen)] for step, then in replay(run, most)]
        measured = pd.DataFrame(rows, columns=["step", *MEASURES])
        table = run.history.drop(columns=MEASURES, errors="ignore").merge(measured, on="step", how="right")
    table.attrs["pairs"] = int(chosen.sum())
    return table


def _measures(run: Run, key: Subspace, chosen: Bool[Tensor, " pair"]) -> list[float]:
    parts, summary = roles(run), AnswerSums.of(run)
    excluded = loss_without(run, summary.fitted(key, summary.by_answer), chosen)
    ginis = [gini(run.group.irreps.basis, weight(run, site)) for site in (parts.left, parts.readout)]
    return [summary.restricted_loss(key), summary.restricted_loss(key, True), excluded, *ginis]


def _history_has_measures(run: Run, key: Subspace) -> bool:
    """Stored measures are for the key irreps of the finished run. Its last row shows if they are this model's."""
    if not set(MEASURES) <= set(run.history) or run.history.step.max() != run.config.steps:
        return False
    now = _measures(run, key, run.task.train_mask)
    return bool(np.allclose(run.history[MEASURES].iloc[-1], now, rtol=0.02, atol=0))


def spectra_over_time(run: Run, site: str | None = None, most: int | None = 100) -> pd.DataFrame:
    """A site's spectrum at each snapshot (the readout's by default): columns step, irrep and share.

    Args:
        run: A run with snapshots.
        site: A weight or an activation.
        most: Measure no more than this many snapshots, evenly spaced. None takes all.

    Returns:
        A row for each snapshot and irrep.

    Example:
        >>> mg.analysis.spectra_over_time(mg.load("s5-mlp-chughtai"), most=2).step.unique().tolist()
        [0, 130000]
    """
    site = site or roles(run).readout
    return pd.concat(
        [then.spectrum(site).assign(step=step) for step, then in replay(run, most)], ignore_index=True
    )


@dataclass(frozen=True)
class Phases:
    """The steps at which a run's phases of training ended, as `mg.phases` finds them. What did not happen is None.

    Attributes:
        t1: The end of memorisation: the training pairs are fitted, and their loss has stopped falling.
        t2: The end of circuit formation: test loss is down to a fifth of its plateau.
        t3: The end of cleanup: the weights have shed what they memorised.
        t_grok: Test accuracy reaches 99%.
        spikes: Later steps at which test loss rises past 100 times its lowest so far.

    Example:
        >>> mg.phases(mg.load("c113-transformer")).t1
        1600
    """

    t1: int | None = None
    t2: int | None = None
    t3: int | None = None
    t_grok: int | None = None
    spikes: tuple[int, ...] = ()


def phases(run: Run | pd.DataFrame) -> Phases:
    """From a run's history, to the nearest logged step. What did not happen is None.

    Args:
        run: A run, or its history.

    Returns:
        The steps `t1`, `t2`, `t3` and `t_grok`, and the `spikes`.

    Example:
        >>> mg.phases(mg.load("s5-memoriser"))
        Phases(t1=None, t2=None, t3=None, t_grok=None, spikes=())
    """
    history = (run if isinstance(run, pd.DataFrame) else run.history).set_index("step")
    t_grok = first_step(history.test_accuracy >= SOLVED) if "test_accuracy" in history else None
    if t_grok is None:
        return Phases()
    late = history.test_loss.loc[t_grok:]
    high = late > SPIKE * late.cummin()
    spikes = tuple(late.index[high & ~high.shift(fill_value=False)].tolist())

    steps = history.index.to_series()
    kept_per_100_steps = (history.train_loss.shift(-1) / history.train_loss) ** (
        100 / (steps.shift(-1) - steps)
    )
    t1 = first_step((kept_per_100_steps > 0.99) & (history.train_accuracy >= SOLVED))
    if t1 is None or t1 >= t_grok:
        return Phases(t_grok=t_grok, spikes=spikes)
    plateau = history.test_loss.loc[t1 : t1 + 2000].median()
    t2 = first_step((history.test_loss <= 0.2 * plateau) & (steps > t1))
    if t2 is None:
        return Phases(t_grok=t_grok, spikes=spikes)
    squares = history.squared_weights
    way = squares.loc[steps.iloc[-1] - 5000 :].median() - squares[t2]
    t3 = first_step(((squares - squares[t2]) / way >= 0.95) & (steps > t2))
    return Phases(t1, t2, t3, t_grok, spikes)


def first_step(happened: pd.Series) -> int | None:
    return int(happened.idxmax()) if happened.any() else None


def lead_and_rise(table: pd.DataFrame, found: Phases) -> tuple[float, float]:
    """How many steps before test loss restricted loss falls to a tenth of its value at t1; and the
    excluded loss at t2 over that at t1. Both are NaN without phases."""
    if found.t1 is None or found.t2 is None:
        return np.nan, np.nan
    test, restricted = (tenfold_fall(table, loss, found.t1) for loss in ("test_loss", "restricted_loss"))
    lead = np.nan if test is None or restricted is None else test - restricted
    at_t1, at_t2 = (_nearest(table, step).excluded_loss for step in (found.t1, found.t2))
    return lead, float(at_t2 / at_t1)


def tenfold_fall(table: pd.DataFrame, loss: str, since: int) -> int | None:
    """The first step at which a loss in a progress table is down to a tenth of what it was at step `since`."""
    return first_step(table.set_index("step")[loss].loc[since:] <= 0.1 * _nearest(table, since)[loss])


def _nearest(table: pd.DataFrame, step: int) -> pd.Series:
    return table.iloc[(table.step - step).abs().argmin()]
