"""Say how a run did, and what to change if it did not generalise."""

import pandas as pd

from mechgroup.run.config import Config
from mechgroup.run.task import Task

# Below this order, no train share or width that we tried generalises reliably.
SMALLEST_ORDER = 20


class DidNotGeneralise(UserWarning):
    """Training ended with under 99% test accuracy."""


def describe_outcome(accuracy: pd.Series, config: Config, task: Task) -> str:
    if "test" not in accuracy:
        return f"Fits {accuracy['train']:.1%} of the pairs. There are no test pairs, so it may only have memorised."
    result = f"{accuracy['train']:.1%} of training pairs and {accuracy['test']:.1%} of test pairs are right"
    if accuracy["test"] >= 0.99:
        return f"Generalised: {result}."
    if config.task == "random":
        advice = "Random answers have no rule to learn."
    elif task.group.order < SMALLEST_ORDER:
        advice = (
            f"A group of order {task.group.order} is too small to generalise reliably: its {len(task.labels)} pairs "
            f"are easier to memorise. Try a group of order {SMALLEST_ORDER} or more, such as a direct product."
        )
    elif config.weight_decay == 0:
        advice = "Without weight decay nothing favours the general rule. Raise weight_decay."
    elif accuracy["train"] < 0.99:
        advice = f"It does not fit yet. Raise steps (now {config.steps:,}) or neurons, or lower weight_decay."
    else:
        advice = f"Raise train_share (now {config.train_share:g}), steps (now {config.steps:,}) or neurons."
    return f"Did not generalise: {result}. {advice}"
