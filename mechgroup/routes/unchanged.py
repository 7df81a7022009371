"""Tell whether a model is exactly what its settings would build, apart from the values of its weights."""

from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as torch_module
from transformer_lens.hook_points import HookPoint

from mechgroup.models import MLP, GroupModel, Transformer
from mechgroup.models.parts import Norm
from mechgroup.models.transformer_parts import Attention, Block, FeedForward
from mechgroup_hooks.session import attributes_of_edits

# Bookkeeping, which no forward pass reads. Submodules, parameters and hooks are compared apart.
_IGNORED = {*vars(HookPoint()), "is_caching", "context_level", "mod_dict", "hook_dict", "trained_on", "group"}
# By class, order and settings.
_BUILT: dict[tuple[Any, ...], list[Any]] = {}
_CLASSES = (GroupModel, MLP, Transformer, Block, Attention, FeedForward, Norm)
_PLAIN_VALUES = (bool, int, float, str, dict, type(None))
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def is_unchanged(model: nn.Module) -> bool:
    """False for a subclass, and after any attribute, submodule, parameter or method has been replaced."""
    if type(model) not in (MLP, Transformer):
        return False
    assert isinstance(model, GroupModel)
    try:
        expected = _as_built(model)
    except TypeError, ValueError:  # The settings themselves were tampered with.
        return False
    return (
        isinstance(model.activation, str) and _structure(model) == expected and all(map(_is_intact, _CLASSES))
    )


def torch_is_plain() -> bool:
    """False under autocast, or while a hook is on every module."""
    everywhere = torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks
    return not (everywhere or any(map(torch.is_autocast_enabled, ("cpu", "cuda", "mps"))))


def _as_built(model: GroupModel) -> list[Any]:
    key = (type(model), model.group.order, *model.settings.items())
    if key not in _BUILT:
        _BUILT[key] = _structure(type(model)(model.group, **model.settings))
    return _BUILT[key]


def _structure(model: nn.Module) -> list[Any]:
    found: list[Any] = []
    modules, of_edits = [model], attributes_of_edits(model)
    weights: set[int] = set()
    for module in modules:
        own = vars(module)
        attributes = {
            key: own[key] if isinstance(own[key], _PLAIN_VALUES) else type(own[key])
            for key in own.keys() - _IGNORED
            if id(own[key]) not in of_edits
        }
        shapes = {key: None if weight is None else weight.shape for key, weight in module._parameters.items()}
        hooked = not isinstance(module, HookPoint) and any(own[kind] for kind in _HOOKS)
        found.append((type(module), list(module._modules), attributes, shapes, hooked))
        modules += [child for child in module._modules.values() if child is not None]
        weights.update(map(id, module._parameters.values()))
    # Tying two weights, or two hook points, makes one of these counts smaller.
    return [*found, len(weights), len(set(map(id, modules)))]


def _is_intact(kind: type) -> bool:
    """Whether each of a class's methods is the one that its own file defines."""
    methods = [value for value in vars(kind).values() if isinstance(value, FunctionType)]
    return all(method.__globals__["__name__"].startswith((kind.__module__, "torch.")) for method in methods)
