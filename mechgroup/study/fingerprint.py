"""Tell whether a user's function has changed since the plan was frozen."""

import functools
import inspect
from typing import Any

from mechgroup.run.files import checksum


def fingerprint(function: Any) -> str:
    """Changes with a function's code, and with the plain values and own helpers that it refers to."""
    seen = set()

    def describe(value: Any) -> Any:
        if inspect.iscode(value):
            return [value.co_code.hex(), value.co_names, describe(value.co_consts)]
        if inspect.isfunction(value) and value not in seen and value.__module__ == function.__module__:
            seen.add(value)
            used = inspect.getclosurevars(value)
            return describe(
                [
                    value.__code__,
                    value.__defaults__,
                    value.__kwdefaults__,
                    dict(used.globals),
                    dict(used.nonlocals),
                ]
            )
        if isinstance(value, functools.partial):
            return describe([value.func, value.args, value.keywords])
        if isinstance(value, dict):
            return describe(sorted(value.items(), key=lambda item: str(item[0])))
        if isinstance(value, list | tuple):
            return [describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        return (
            repr(value)
            if isinstance(value, int | float | str | None)
            else getattr(value, "__name__", type(value).__name__)
        )

    described = function
    while isinstance(function, functools.partial):
        function = function.func
    return checksum(describe(described))[:16]
