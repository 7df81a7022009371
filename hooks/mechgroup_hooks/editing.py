"""Put edits in force: for a `with` block, or for good."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from mechgroup_hooks.binding import Binder
from mechgroup_hooks.bound import BoundEdit
from mechgroup_hooks.edits import Edit
from mechgroup_hooks.passes import current_weights
from mechgroup_hooks.protocols import Task
from mechgroup_hooks.session import Session, installed, session_of
from mechgroup_hooks.sites import hook_points


@contextmanager
def edited[Model: nn.Module](model: Model, *edits: Edit, task: Task | None = None) -> Iterator[Model]:
    """Apply edits to any HookedRootModule until the block ends. Blocks nest.

    Args:
        model: The model. Plain TransformerLens calls on it see the edits.
        *edits: The edits, which apply in order.
        task: What `to="mean"` and the like draw on. By default it is what the model was trained on.

    Returns:
        A context manager that gives the model.

    Example:
        >>> run = mg.load("s5-mlp")
        >>> with mg.edited(run.model, mg.ablate("W_U")):
        ...     run.model(run.task.inputs[:3]).abs().max().item()
        0.0
    """
    with installed(model, _bound(model, edits, task)):
        yield model


def _bound(model: nn.Module, edits: tuple[Edit, ...], task: Task | None) -> list[BoundEdit]:
    hook_points(model)  # Refuses a model that has none.
    binder = Binder(model, task)
    return [part for edit in edits for part in binder.bind(edit)]


def make_standing(model: nn.Module, *edits: Edit, task: Task | None = None) -> None:
    """Make edits a part of the model, which its copies keep."""
    if bound := _bound(model, edits, task):
        session = session_of(model) or Session(model)
        try:
            session.add(bound)
        except BaseException:
            session.remove(bound)
            raise
        session.standing += bound


def standing_edits(model: nn.Module) -> list[Edit]:
    session = session_of(model)
    return list(dict.fromkeys(part.edit for part in session.standing)) if session else []


def edited_weights(model: nn.Module) -> dict[str, Tensor]:
    """Every parameter under the edits, freshly computed and with a gradient, and each edited folded weight."""
    if session := session_of(model):
        session.refresh_weights()
    return current_weights(model)
