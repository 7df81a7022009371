"""Check the tensors that the package's functions take and return against their jaxtyping annotations.

jaxtyping's own import hook would check every argument of every call, which slows the suite, turns refusals into
type errors, and takes the built-in models off their fast routes. This one looks at tensors and arrays only, and
only in each function's first calls that return, in each test.
"""

import ast
import dataclasses
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache, update_wrapper
from importlib.machinery import PathFinder, SourceFileLoader
from types import FunctionType
from typing import Any, TypeAliasType, Union, get_args, get_origin

from jaxtyping import AbstractArray, jaxtyped
from numpy import ndarray
from torch import Tensor

PACKAGES = ("mechgroup.", "mechgroup_hooks.")
CALLS_PER_TEST = 2
calls = Counter()
# What was wrong, by the name of the function.
mismatches = {}
_signature = cache(inspect.signature)


class CheckingLoader(SourceFileLoader):
    """Imports a module as if each of its functions and classes had the decorator `checked`."""

    def get_code(self, name):
        tree = ast.parse(self.get_source(name), self.path)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                place = 0 if isinstance(node, ast.ClassDef) else len(node.decorator_list)
                node.decorator_list.insert(
                    place, ast.copy_location(ast.Name("__checked__", ast.Load()), node)
                )
        return compile(tree, self.path, "exec")

    def exec_module(self, module):
        module.__checked__ = checked
        super().exec_module(module)


class CheckingFinder:
    def find_spec(self, name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name.startswith(PACKAGES) else None
        if spec is not None:
            spec.loader = CheckingLoader(name, spec.origin)
        return spec


def install():
    sys.meta_path.insert(0, CheckingFinder())


def checked(definition):
    if isinstance(definition, type):
        if dataclasses.is_dataclass(definition) and "__init__" in vars(definition):
            definition.__init__ = checked(definition.__init__)
        return definition
    hints = {name: hint for name, hint in definition.__annotations__.items() if _has_shape(hint)}
    # torch.no_grad and contextmanager have to see a generator as one.
    if not hints or inspect.isgeneratorfunction(definition):
        return definition

    def call(*args, **kwargs):
        result = definition(*args, **kwargs)
        if count[definition] < most:
            count[definition] += 1
            check(definition, hints, args, kwargs, result)
        return result

    # The fast routes go by a method's globals to tell that nobody has replaced it, so `call` cannot use ours.
    count, most, check = calls, CALLS_PER_TEST, _check
    twin = FunctionType(call.__code__, definition.__globals__, closure=call.__closure__)
    return update_wrapper(twin, definition)


def _check(function, hints, args, kwargs, result):
    values = {**_signature(function).bind(*args, **kwargs).arguments, "return": result}
    if function.__name__ == "__init__" and dataclasses.is_dataclass(args[0]):
        values |= vars(args[0])  # A field's annotation is for what it holds, after any conversion.
    # Within this block, an axis's name stands for one length.
    with jaxtyped("context"):
        wrong = [name for name, hint in hints.items() if not _fits(values.get(name), hint)]
    if wrong:
        found = {name: _described(values.get(name)) for name in hints}
        name = f"{function.__module__}.{function.__qualname__}"
        mismatches[name] = f"{wrong[0]} is annotated {hints[wrong[0]]}, and the call had {found}"


def _is_shape(hint):
    return isinstance(hint, type) and issubclass(hint, AbstractArray)


def _unaliased(hint):
    return hint.__value__ if isinstance(hint, TypeAliasType) else hint


def _has_shape(hint):
    hint = _unaliased(hint)
    return _is_shape(hint) or (get_origin(hint) is not Callable and any(map(_has_shape, get_args(hint))))


def _fits(value, hint):
    hint = _unaliased(hint)
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Union:
        return any(_fits(value, part) for part in parts if _has_shape(part) or part in (Tensor, ndarray, Any))
    if isinstance(value, Tensor | ndarray):
        return not _is_shape(hint) or isinstance(value, hint)
    if not parts:
        return True
    if isinstance(value, Mapping):
        return all(_fits(item, parts[-1]) for item in value.values())
    if origin is tuple and ... not in parts and isinstance(value, tuple):
        return all(map(_fits, value, parts))
    return not isinstance(value, tuple | list) or all(_fits(item, parts[0]) for item in value)


def _described(value):
    if isinstance(value, Tensor | ndarray):
        return f"{value.dtype}{list(value.shape)}"
    items = list(value.values()) if isinstance(value, Mapping) else value
    return (
        [_described(item) for item in items[:3]] if isinstance(items, tuple | list) else type(value).__name__
    )
