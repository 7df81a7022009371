"""Visit a model's outputs in pieces, so that memory does not grow with the table."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from mechgroup_hooks.binding import from_end
from mechgroup_hooks.memory import check_fits
from mechgroup_hooks.session import Session, StopForward, active_session, capture, device_of, diagonal, edited
from mechgroup_hooks.sites import Site, find_site, select

# The numbers in one piece of the widest activation.
PIECE_SIZE = 2**21

# glibc returns freed blocks to the system, and faulting them in again costs a third of a pass. Once it
# has seen a block of this size freed it keeps smaller ones for reuse: see M_MMAP_THRESHOLD in mallopt(3).
torch.empty(2**25 - 2**16, dtype=torch.uint8)

Visitor = Callable[[slice, Float[Tensor, "..."]], Any]


@torch.no_grad()
def visit(
    model: nn.Module,
    inputs: Int[Tensor, "pair 2"],
    visitor: Visitor,
    site: str | None = None,
    pos: int | None = None,
    head: int | None = None,
    observers: Mapping[str, Callable[[str, Tensor], None]] | None = None,
) -> None:
    """Call `visitor(rows, values)` on the logits, or on a site, for consecutive pieces of the whole table.

    Active edits apply. One that projects across the table costs an extra pass, up to its site, to
    add up what it needs. A user's own hooks see the whole table at once, since they may expect to.
    `observers` are shown further sites during each piece's forward pass.
    """
    watched = None if site is None else find_site(model, site)
    if watched is not None:
        pos = from_end(model, watched, pos)
    with edited(model), ExitStack() as undo:
        session = active_session(model)
        assert session is not None
        try:
            forward, step = _route(session, inputs, watched, pos, lean=not observers)
            for name, observe in (observers or {}).items():
                hook = partial(_show, partial(observe, name))
                undo.enter_context(model.get_submodule(name).register_forward_hook(hook))
            session.total = len(inputs)
            finished = False
            while not finished:
                for start in range(0, len(inputs), step):
                    session.rows = rows = slice(start, min(start + step, len(inputs)))
                    session.pairs = inputs[rows].to(device_of(model))
                    run = partial(forward, session.pairs)
                    try:
                        values = run() if watched is None else capture(model, watched, run)
                    except StopForward:
                        continue
                    visitor(rows, values if watched is None else values[select(watched, values, pos, head)])
                finished = not session.unfinished
                session.summaries |= session.unfinished
                session.unfinished = {}
        finally:
            session.rows, session.summaries, session.unfinished, session.lean_sources = None, {}, {}, {}


def _show(observe: Callable[[Tensor], None], _module: nn.Module, _inputs: Any, x: Tensor) -> None:
    observe(x)


def _route(
    session: Session, inputs: Int[Tensor, "pair 2"], watched: Site | None, pos: int | None, lean: bool
) -> tuple[Callable[..., Tensor], int]:
    """The forward pass to use, and how many pairs to give it at a time: always whole rows of the table."""
    model, order = session.model, int(inputs[-1, 0]) + 1
    width = max(order, getattr(model, "widest_activation", 512))
    if _has_foreign_hooks(model):
        instead = "Edits, mg.transform among them, work in pieces."
        check_fits(
            20 * width * len(inputs), device_of(model), "The whole table under your own hooks", instead
        )
        return model, len(inputs)
    step = max(PIECE_SIZE // (width * order), 1) * order
    return _cheapest_forward(session, order, watched, pos) if lean else model, step


def is_modified(model: nn.Module) -> bool:
    """Whether any edit or hook is active."""
    return active_session(model) is not None or _has_foreign_hooks(model)


def _has_foreign_hooks(model: nn.Module) -> bool:
    session = active_session(model)
    ours = sum(not edit.site.is_weight for edit in session.edits) if session else 0
    return ours < sum(
        len(module._forward_hooks) + len(module._forward_pre_hooks) for module in model.modules()
    )


def _cheapest_forward(
    session: Session, order: int, watched: Site | None, pos: int | None
) -> Callable[..., Tensor]:
    """A model may offer `lean_forward`: the same logits, by a route that passes only the sites named."""
    model: Any = session.model
    edits = [edit for edit in session.edits if not edit.site.is_weight]
    needs_all_positions = any(edit.edit.function and "pos" in edit.site.axes for edit in edits) or (
        watched is not None and "pos" in watched.axes and pos != -1
    )
    if needs_all_positions or not hasattr(model, "lean_forward"):
        return model
    per_pair = {edit.site.name for edit in edits if not edit.per_element} | (
        {watched.name} if watched else set()
    )
    per_element = {edit.site.name for edit in edits if edit.per_element}
    for edit in edits:
        source: Any = edit.source
        if hasattr(source, "lean_forward") and not (edit.per_element or is_modified(source)):
            session.lean_sources[edit] = source.lean_forward({edit.site.name}, set())
    # A folded route computes its tables now, and shows them to the hooks as this batch.
    session.pairs, session.rows, session.total = diagonal(order, device_of(model)), slice(0, order), order
    return model.lean_forward(per_pair, per_element)
