"""The rows of a run's history."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from mechgroup.routes.losses import LOSSES
from mechgroup.run.config import Config
from mechgroup.run.noise import NoisyTask, without_noise
from mechgroup.run.task import Task
from mechgroup_hooks import evaluate, score
from mechgroup_hooks.metrics import as_metrics

COLUMNS = ["step", "train_loss", "test_loss", "train_accuracy", "test_accuracy", "squared_weights"]
Row = dict[str, float]


def measure(model: nn.Module, task: Task, config: Config, step: int) -> Row:
    """`train_loss` is always the exact cross-entropy, as in `evaluate`. Another loss has columns of its own."""
    metrics = {}
    if config.loss in LOSSES.keys() - {"cross_entropy"}:

        def other_loss(logits: Tensor, pairs: Tensor) -> Tensor:
            return LOSSES[config.loss].per_example(logits, task.labels[task.rows(pairs)].to(logits.device))

        metrics[config.loss] = other_loss
    means = score(model, task, metrics=as_metrics(metrics, taken=())).by_split()
    row: Row = {"step": step}
    for k, name in enumerate(("loss", "accuracy", *metrics)):
        row |= {
            f"{split}_{name}": means[split][k] if split in means else math.nan for split in ("train", "test")
        }
    row["squared_weights"] = sum(
        weight.detach().cpu().double().square().sum().item() for weight in model.parameters()
    )
    if isinstance(task, NoisyTask):
        row["train_true_accuracy"] = evaluate(model, without_noise(task)).accuracy["train"]
    return {name: row[name] for name in COLUMNS} | row


def losses_in(row: Mapping[str, float]) -> Tensor:
    """On a scale where rounding is as small beside a loss of 1e-8 as beside one of 10."""
    losses = torch.tensor([row["train_loss"], row["test_loss"], 1e3], dtype=torch.float64, device="cpu")
    return losses.clamp(min=1e-30).log()


def numbers_from(callback: Callable[..., Any], returned: Any, row: Row) -> Row:
    """What a callback returned, as further columns. One number goes under the function's name."""
    if returned is None:
        return {}
    if not isinstance(returned, Mapping | pd.Series):
        name = getattr(callback, "__name__", "")
        returned = {name if name.isidentifier() else "callback": returned}
    numbers = {}
    for name, value in returned.items():
        if not isinstance(name, str) or name in row:
            raise ValueError(
                f"The callback's column {name!r} needs a name that is text, and none of {', '.join(row)}."
            )
        try:
            numbers[name] = float(value.detach() if isinstance(value, Tensor) else value)
        except TypeError, ValueError, RuntimeError:
            raise ValueError(
                f"The callback gave a {type(value).__name__} for {name!r}. Return None, a number, or a dict of numbers."
            ) from None
    return numbers


def as_frame(rows: Sequence[Row]) -> pd.DataFrame:
    return pd.DataFrame(rows, dtype="float64").astype({"step": "int64"})
