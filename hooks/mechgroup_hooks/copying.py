"""Real deep copies of a model, with or without its hooks."""

import copy
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint

from mechgroup_hooks.passes import evaluating
from mechgroup_hooks.protocols import HasHookPoints, Inputs
from mechgroup_hooks.session import has_hooks, session_of
from mechgroup_hooks.torch_hooks import forward_hooks, remove_output_hooks
from mechgroup_hooks.tracing import Uses, tensors_in

# In a deep copy's memo: models nested in the one being copied keep their permanent hooks too.
_KEEP_HOOKS = "keep permanent hooks"


def copy_model[Model: nn.Module](model: Model, memo: dict[Any, Any]) -> Model:
    """A deep copy, less the edits of `with` blocks and the hooks on its hook points."""
    session = session_of(model)
    temporary = session.temporary if session else []
    memo.update({id(edit): edit for edit in temporary})
    memo.update(_detached(model))
    twin = type(model).__new__(type(model))
    memo[id(model)] = twin
    try:
        if session:
            session.being_copied = True
        twin.__setstate__(copy.deepcopy(vars(model), memo))
    finally:
        if session:
            session.being_copied = False
    if copied := session_of(twin):
        copied.remove(temporary)
    _drop_hooks(twin, keep_permanent=_KEEP_HOOKS in memo)
    return twin


def copy_with_hooks[Model: nn.Module](module: Model) -> Model:
    """A deep copy of any module. Its hooks are a part of what it computes, and stay."""
    if in_a_block(module):
        raise _under_edits("A copy")
    try:
        return copy.deepcopy(module, {_KEEP_HOOKS: True, **_detached(module)})  # type: ignore[dict-item]
    except (TypeError, RuntimeError) as error:
        raise ValueError(
            f"mechgroup works on a copy of the module, and copy.deepcopy fails on it: {error}"
        ) from error


def _detached(model: nn.Module) -> dict[int, Tensor]:
    """torch copies no tensor that has a gradient function, such as an activation that a module has kept."""
    return {id(x): x.detach() for x in _loose_tensors(model) if not x.is_leaf}


def _loose_tensors(model: nn.Module) -> Iterator[Tensor]:
    for module in model.modules():
        yield from tensors_in(vars(module))
    if session := session_of(model):
        yield from (change.before for change in session.shadows.folded.values())


def _drop_hooks(model: nn.Module, keep_permanent: bool) -> None:
    session = session_of(model)
    for point in model.modules():
        if isinstance(point, HookPoint):
            point.remove_hooks("both", including_permanent=not keep_permanent)
            if not keep_permanent:
                remove_output_hooks(point, unless=lambda hook: session is not None and session.owns(hook))
    if isinstance(model, HasHookPoints):
        model.context_level = 0


def unedited_twin[Model: nn.Module](model: Model, share_weights: bool = True) -> Model:
    """What the model does outside any `edited` or `hooks` block."""
    memo: dict[Any, Any] = {_KEEP_HOOKS: True}
    if share_weights:
        memo.update({id(x): x for x in (*model.parameters(), *model.buffers())})
    return copy_model(model, memo)


def faithful_copy[Model: nn.Module](model: Model, sample_inputs: Inputs, purpose: str) -> Model:
    """A deep copy that computes what the model does now, or a refusal that says why there is none."""
    if in_a_block(model):
        raise _under_edits(purpose)
    twin = unedited_twin(model, share_weights=False)
    check_independent(twin, model, sample_inputs, purpose)
    return twin


def in_a_block(model: nn.Module) -> bool:
    """Whether the model has edits or TransformerLens hooks that are meant to come off again."""
    session = session_of(model)
    points = [module for module in model.modules() if isinstance(module, HookPoint)]
    hooks = [hook for point in points for hook in (*point.fwd_hooks, *point.bwd_hooks)]
    return bool(session and session.temporary) or not all(hook.is_permanent for hook in hooks)


def check_independent(twin: nn.Module, model: nn.Module, sample_inputs: Any, purpose: str) -> None:
    """Functions are not copied, so one that a model holds may go on calling the original."""
    if not holds_functions(twin):
        return
    with (
        torch.no_grad(),
        torch.random.fork_rng(devices=[]),
        evaluating(twin),
        Uses(model.parameters()) as uses,
    ):
        twin(sample_inputs)
    if uses:
        raise calls_original(purpose)


def holds_functions(model: nn.Module) -> bool:
    return any(
        isinstance(value, FunctionType)
        for module in model.modules()
        for value in (*vars(module).values(), *forward_hooks(module))
    )


def calls_original(purpose: str) -> ValueError:
    return ValueError(
        f"{purpose} needs a copy of the model, but the model holds a function (a replaced forward, a lambda or a "
        "hook) that would go on using the original's weights. Write it as a method of a subclass."
    )


def check_unedited(model: nn.Module, purpose: str) -> None:
    """For work that reads the weights, and so cannot see what edits and hooks do to the activations."""
    session = session_of(model)
    if (session and session.temporary) or has_hooks(model):
        raise _under_edits(purpose)


def _under_edits(purpose: str) -> ValueError:
    return ValueError(
        f"{purpose} would not see the edits or hooks that are on the model now, so call it outside edited blocks "
        "and hooks. To study edited weights, make them a run of their own with run.apply(edit)."
    )
