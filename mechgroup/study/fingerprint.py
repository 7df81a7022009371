"""Tell whether a user's function has changed since the plan was frozen."""

import dataclasses
import dis
import functools
import hashlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor, nn

from mechgroup.groups import Group, Subgroup, Subspace
from mechgroup.run import Run
from mechgroup.run.files import checksum

_ATTRIBUTE_READS = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")


def fingerprint(function: Any) -> str:
    """Changes with a function's code, and with the values and the user's own helpers that it refers to."""
    inner = function
    while isinstance(inner, functools.partial):
        inner = inner.func
    return checksum(_Describer(getattr(inner, "__module__", None)).describe(function))[:16]


class _Describer:
    """Reduces a value to JSON that is the same in every process: no address, line number or cache."""

    def __init__(self, home: str | None) -> None:
        self._home = home
        self._seen: dict[int, Any] = {}  # Holding the values keeps their ids from being reused.

    def describe(self, value: Any) -> Any:
        match value:
            case int() | float() | str() | None:
                return repr(value)
            case list() | tuple():
                return [self.describe(item) for item in value]
            case Mapping():
                return self.describe(sorted(value.items(), key=lambda item: str(item[0])))
            case set() | frozenset():
                return sorted(map(self.describe, value), key=str)
            case Tensor():
                return checksum(None, {"": value})
            case np.ndarray():
                plain = (
                    value.tolist() if value.dtype.hasobject else hashlib.sha256(value.tobytes()).hexdigest()
                )
                return self.describe([value.shape, plain])
            case pd.DataFrame() | pd.Series():
                return value.to_csv()
            case nn.Module():
                return self.describe([type(value), value.state_dict()])
            case Group():
                return value.digest
            case Subgroup():
                return self.describe([value.group, value.elements])
            case Subspace():
                return self.describe([value.group, value.basis if value.irreps is None else value.name])
            case Run():
                return self.describe([value.config, value.task, value.model])
            case CodeType():
                return [value.co_code.hex(), value.co_names, self.describe(value.co_consts)]
            case functools.partial():
                return self.describe([value.func, value.args, value.keywords])
            case MethodType():
                return self.describe([value.__func__, value.__self__])
            case staticmethod() | classmethod() | property() | functools.cached_property():
                return self.describe([getattr(value, name, None) for name in ("__func__", "fget", "func")])
        if id(value) not in self._seen and (parts := self._parts(value)) is not None:
            self._seen[id(value)] = value
            return self.describe(parts)
        return getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", repr(value))

    def _parts(self, value: Any) -> Any:
        """What a function, class or object is made of. A library's are known by name or repr instead."""
        if isinstance(value, FunctionType) and self._is_own(value.__module__):
            return self._function_parts(value)
        if isinstance(value, type):
            if not self._is_own(value.__module__):
                return None
            members = vars(value).items()
            return [value.__bases__, {k: v for k, v in members if inspect.isfunction(v) or k[:2] != "__"}]
        if hasattr(value, "__wrapped__"):
            return value.__wrapped__ if self._is_own(value.__module__) else None
        if dataclasses.is_dataclass(value):
            return [type(value), [getattr(value, field.name) for field in dataclasses.fields(value)]]
        if isinstance(value, SimpleNamespace) or self._is_own(type(value).__module__):
            return [type(value), object.__getstate__(value)]  # Its __dict__ and its slots.
        return None

    def _function_parts(self, function: FunctionType) -> list[Any]:
        steps = list(_instructions(function.__code__))
        named = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        attributes = {step.argval for step in steps if step.opname in _ATTRIBUTE_READS}

        def used(value: Any, *within: ModuleType) -> Any:
            if not isinstance(value, ModuleType) or value in within or not self._is_own(value.__name__):
                return value
            members = vars(value).items()
            return {name: used(item, value, *within) for name, item in members if name in attributes}

        scopes = [
            {name: function.__globals__[name] for name in named & function.__globals__.keys()},
            inspect.getclosurevars(function).nonlocals,
            *({"import": module} for module in self._own_imports(function, steps)),
        ]
        values = [{name: used(value) for name, value in scope.items()} for scope in scopes]
        return [function.__code__, function.__defaults__, function.__kwdefaults__, *values]

    def _own_imports(self, function: FunctionType, steps: list[dis.Instruction]) -> Iterator[ModuleType]:
        """The user's modules that a function imports as it runs. An import's level and names precede it."""
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and (level.argval or self._is_own(step.argval)):
                with suppress(ImportError):  # The function may do without it.
                    yield __import__(step.argval, function.__globals__, None, names.argval, level.argval)

    def _is_own(self, module: str | None) -> bool:
        """The function's module, and any other that is neither Python's, nor installed, nor ours."""
        if module == self._home:
            return True
        package = str(module).partition(".")[0]
        if package in ("mechgroup", "mechgroup_hooks") or package in sys.stdlib_module_names:
            return False
        if package in sys.modules:
            file = getattr(sys.modules[package], "__file__", None)
        else:
            file = getattr(importlib.util.find_spec(package), "origin", None)
        return not {"site-packages", "dist-packages"} & set(Path(file or "").parts)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of its comprehensions and inner functions too."""
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
