"""Install edits on a model for the length of a `with` block."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeVar

import torch
from jaxtyping import Int
from torch import Tensor, nn

from mechgroup_hooks.binding import BoundEdit, bind
from mechgroup_hooks.edits import Edit
from mechgroup_hooks.sites import Site

Model = TypeVar("Model", bound=nn.Module)


class StopForward(Exception):
    """Ends a forward pass once the wanted site has been seen."""


class Session:
    """A model's active edits.

    An edited weight is put in its module's `__dict__`, where attribute access finds it first. The
    parameter itself is never touched, so there is nothing to restore and gradients reach it.
    """

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.edits: list[BoundEdit] = []
        self.pairs: Any = None
        # Set while the table is visited in pieces: where `pairs` lies in it, and how long it is.
        self.rows: slice | None = None
        self.total = 0
        self.summaries: dict[BoundEdit, Tensor] = {}
        self.unfinished: dict[BoundEdit, Tensor] = {}
        self.lean_sources: dict[BoundEdit, Callable[[Tensor], Tensor]] = {}
        self._shadowed: list[tuple[nn.Module, str]] = []

    def forward(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.rows is None:
            self.pairs = args[0] if args else next(iter(kwargs.values()), None)
            self.refresh_weights()  # The parameters may have moved, and a graph serves one backward pass.
        return original(*args, **kwargs)

    def refresh_weights(self) -> None:
        for module, name in self._shadowed:
            vars(module).pop(name, None)
        self._shadowed.clear()
        edits = [edit for edit in self.edits if edit.site.is_weight]
        parameters = dict(self.model.named_parameters(remove_duplicate=False)) if edits else {}
        # Folded weights come last, because they are products of the others.
        for edit in sorted(edits, key=lambda edit: edit.site.name not in parameters):
            assert not isinstance(edit.source, nn.Module)
            value = edit.apply(edit.site.weight(self.model), edit.source)
            tied = [name for name, other in parameters.items() if other is parameters.get(edit.site.name)]
            for path in tied or [edit.site.name]:
                owner, _, name = path.rpartition(".")
                self._shadowed.append((self.model.get_submodule(owner), name))
                vars(self.model.get_submodule(owner))[name] = value

    def edit_activation(self, edit: BoundEdit, _module: nn.Module, _inputs: Any, x: Tensor) -> Tensor:
        axis = edit.site.axis("pos")
        last_only = self.rows is not None and axis is not None and x.shape[axis] == 1
        if last_only and edit.pos is not None and edit.pos < -1:
            return x
        source = edit.source
        if isinstance(source, nn.Module):
            forward = self.lean_sources.get(edit, source)
            source = capture(source, edit.site, partial(forward, self.pairs.to(device_of(source))))
        elif (
            source is not None
            and self.rows is not None
            and source.ndim == x.ndim
            and len(source) == self.total
        ):
            source = source[self.rows]
        if source is not None and axis is not None and last_only and source.ndim >= x.ndim - axis:
            source = source.narrow(axis - x.ndim, -1, 1)
        return edit.apply(x, source, partial(self._project_across_table, edit) if edit.across_table else None)

    def _project_across_table(self, edit: BoundEdit, x: Tensor) -> Tensor:
        if self.rows is None:
            self._check_whole_table(edit)
        pairs = self.pairs[:, :2].to(x.device)
        flat = x.reshape(len(x), -1).to(torch.promote_types(x.dtype, torch.float32))
        if self.rows is None or len(x) == self.total:
            summary = edit.space.summarise(flat, pairs) / len(x)
        elif edit in self.summaries:
            summary = self.summaries[edit]
        else:
            self.unfinished[edit] = (
                self.unfinished.get(edit, 0) + edit.space.summarise(flat, pairs) / self.total
            )
            raise StopForward
        inside = edit.space.expand(summary, pairs)
        return (flat - inside if edit.space.complement else inside).to(x.dtype).view(x.shape)

    def _check_whole_table(self, edit: BoundEdit) -> None:
        if not is_whole_table(self.pairs, edit.space.group.order):
            raise ValueError(
                f"{edit.edit!r} projects across the whole table, so it needs all {edit.space.group.order**2:,} "
                f"pairs of {edit.space.group!r} in order (run.task.inputs), and this batch of {len(self.pairs):,} "
                "is not that. For other batches, edit a weight or use run.directions(...)."
            )


def is_whole_table(pairs: Any, order: int) -> bool:
    return (
        isinstance(pairs, Tensor)
        and pairs.ndim == 2
        and len(pairs) == order**2
        and torch.equal(pairs[:, 0] * order + pairs[:, 1], torch.arange(order**2, device=pairs.device))
    )


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def active_session(model: nn.Module) -> Session | None:
    return vars(model).get("_edit_session")


def clean_copy(model: Model) -> Model | None:
    """A copy without edits or hooks, if the model's class knows how to make one."""
    return copy.deepcopy(model) if hasattr(type(model), "__deepcopy__") else None


def diagonal(order: int, device: torch.device) -> Int[Tensor, "order 2"]:
    """The pairs (x, x), which show an activation of one input at every element."""
    return torch.arange(order, device=device)[:, None].repeat(1, 2)


@torch.no_grad()
def capture(model: nn.Module, site: Site, forward: Callable[[], Any]) -> Tensor:
    """One activation, without computing anything after it."""
    seen = []

    def stop(_module: nn.Module, _inputs: Any, x: Tensor) -> None:
        seen.append(x)
        raise StopForward

    with model.get_submodule(site.name).register_forward_hook(stop):
        try:
            forward()
        except StopForward:
            if not seen:
                raise
    if not seen:
        raise ValueError(f"The model's forward pass never reaches {site.name!r}.")
    return seen[0]


@contextmanager
def edited(model: Model, *edits: Edit) -> Iterator[Model]:
    """Apply edits, in order, to any HookedRootModule until the block ends. Blocks nest.

    >>> run = mg.load("s5-mlp")
    >>> with mg.edited(run.model, mg.ablate("W_U")):
    ...     run.model(run.task.inputs[:3]).abs().max().item()
    0.0
    """
    bound = [part for edit in edits for part in bind(model, edit)]
    with ExitStack() as undo:
        session = active_session(model) or _open_session(model, undo)
        _check_bypassed(model, session.edits + bound)
        undo.callback(session.refresh_weights)
        undo.callback(setattr, session, "edits", session.edits)
        session.edits = session.edits + bound
        session.refresh_weights()
        for edit in bound:
            if not edit.site.is_weight:
                # Plain torch hooks, which reset_hooks() inside the block cannot silently drop.
                hook = partial(session.edit_activation, edit)
                undo.enter_context(model.get_submodule(edit.site.name).register_forward_hook(hook))
        yield model


def _open_session(model: nn.Module, undo: ExitStack) -> Session:
    def refuse_copy(_memo: Any) -> None:
        raise ValueError(
            "A copy made inside an edited block would keep its hooks. Copy the model outside it."
        )

    session = Session(model)
    # run_with_hooks calls forward directly, so a forward pre-hook would not see its batch.
    attributes = {"_edit_session": session, "forward": partial(session.forward, model.forward)}
    if not hasattr(model, "__deepcopy__"):
        attributes["__deepcopy__"] = refuse_copy
    own = vars(model)
    for name, value in attributes.items():
        undo.callback(partial(own.__setitem__, name, own[name]) if name in own else partial(own.pop, name))
        own[name] = value
    return session


def _check_bypassed(model: nn.Module, edits: list[BoundEdit]) -> None:
    names = {edit.site.name for edit in edits}
    for folded, inside in getattr(model, "inside_folded", {}).items():
        if folded in names and (clash := names.intersection(inside)):
            raise ValueError(
                f"{folded!r} is a product of weights with {clash.pop()!r} between them, so the two cannot be "
                "edited together. Edit one of its factors instead."
            )
