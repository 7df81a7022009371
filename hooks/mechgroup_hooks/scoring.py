"""Loss and accuracy over the table."""

from dataclasses import dataclass

import pandas as pd
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from mechgroup_hooks.edits import Edit
from mechgroup_hooks.passes import visit
from mechgroup_hooks.protocols import Task
from mechgroup_hooks.session import active_session, edited


def cross_entropy(
    logits: Float[Tensor, "batch output"], labels: Int[Tensor, " batch"]
) -> Float[Tensor, " batch"]:
    """Each example's loss, with a right value and gradient even where float32's own rounds to zero.

    >>> mg.cross_entropy(torch.tensor([[18.0, 0.0, 0.0]]), torch.tensor([0]))
    tensor([3.0460e-08], dtype=torch.float64)
    """
    return loss_and_margin(logits, labels)[0]


def loss_and_margin(
    logits: Float[Tensor, "batch output"], labels: Int[Tensor, " batch"]
) -> tuple[Float[Tensor, " batch"], Float[Tensor, " batch"]]:
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    correct = logits.gather(1, labels[:, None])
    wrong = (logits - correct).scatter_(1, labels[:, None], torch.finfo(logits.dtype).min)
    best = wrong.detach().amax(1, keepdim=True)
    # exp is slow far below zero, where it adds nothing to a sum that is at least 1.
    log_odds = (wrong.sub_(best).clamp_(min=-80).exp_().sum(1).log() + best[:, 0]).cpu().double()
    return torch.logaddexp(log_odds, log_odds.new_zeros(())), -best[:, 0].cpu()


@dataclass(frozen=True)
class Scores:
    """Each pair's loss, its correct logit less the best wrong one, and whether its argmax is right."""

    loss: Float[Tensor, " pair"]
    margin: Float[Tensor, " pair"]
    correct: Bool[Tensor, " pair"]
    reads_answer: bool

    def by_split(self, train_mask: Bool[Tensor, " pair"]) -> dict[str, tuple[float, float]]:
        """Loss and accuracy. Empty splits are left out, and so is "test" if an edit read the answer."""
        masks = {"train": train_mask, "test": ~train_mask, "all": torch.ones_like(train_mask)}
        if self.reads_answer:
            del masks["test"]
        return {
            split: (self.loss.where(mask, 0).sum().item() / count, (self.correct & mask).sum().item() / count)
            for split, mask in masks.items()
            if (count := int(mask.sum()))
        }


def score(model: nn.Module, task: Task, *edits: Edit) -> Scores:
    count = len(task.labels)
    loss, margin = torch.empty(count, dtype=torch.float64), torch.empty(count, dtype=torch.float64)
    correct = torch.empty(count, dtype=torch.bool)

    def record(rows: slice, logits: Tensor) -> None:
        if logits.ndim != 2 or logits.shape[1] < task.group.order:
            raise ValueError(
                f"The model returned shape {tuple(logits.shape)}, not (batch, {task.group.order})."
            )
        labels = task.labels[rows].to(logits.device)
        loss[rows], margin[rows] = loss_and_margin(logits, labels)
        correct[rows] = margin[rows] > 0
        if (margin[rows] == 0).any():
            correct[rows] = (logits.argmax(1) == labels).cpu()

    with edited(model, *edits):
        visit(model, task.inputs, record)
        if not loss.isfinite().all():
            raise NotFinite(model)
        return Scores(loss, margin, correct, reads_answer(model))


def reads_answer(model: nn.Module) -> bool:
    session = active_session(model)
    return session is not None and any(edit.edit.reads_answer for edit in session.edits)


def evaluate(model: nn.Module, task: Task, *edits: Edit) -> pd.DataFrame:
    splits = score(model, task, *edits).by_split(task.train_mask)
    return pd.DataFrame(list(splits.values()), pd.Index(list(splits), name="split"), ["loss", "accuracy"])


class NotFinite(ValueError):
    def __init__(self, model: nn.Module | str) -> None:
        if isinstance(model, nn.Module):
            bad = [name for name, weight in model.named_parameters() if not weight.isfinite().all()]
            cause = (
                f"{', '.join(bad)} holds NaN or infinity"
                if bad
                else "an activation overflowed or an edit gave NaN"
            )
            model = f"The model's outputs are not finite: {cause}."
        super().__init__(model)
