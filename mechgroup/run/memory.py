"""Let a long piece of work, such as `explain`, take each measurement of a model only once.

The work runs inside `with remembering(run)`, and the measurements are marked `@once`. Nothing outlives the block.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from torch import nn

from mechgroup_hooks.session import bound_edits, user_hooks

if TYPE_CHECKING:
    from mechgroup.run.run import Run


class _Memory:
    """Results by function and arguments, for one model as it was when the block began."""

    def __init__(self, model: nn.Module) -> None:
        self.results: dict[tuple[object, ...], Any] = {}
        self._model = model
        self._weights = {name: value.clone() for name, value in model.state_dict().items()}
        self._attached = _count_attached(model)

    def is_of(self, model: nn.Module) -> bool:
        """A user's recipe may measure the run under edits or hooks, or with a weight changed for a while."""
        if model is not self._model or _count_attached(model) != self._attached:
            return False
        now = model.state_dict()
        return now.keys() == self._weights.keys() and all(torch.equal(now[k], self._weights[k]) for k in now)


def _count_attached(model: nn.Module) -> tuple[int, int]:
    return len(bound_edits(model)), user_hooks(model, model.modules())


_memory: ContextVar[_Memory | None] = ContextVar("memory", default=None)


@contextmanager
def remembering(run: "Run") -> Iterator[None]:
    """Inside this block, functions marked `once` keep what they find. A block inside another shares its memory."""
    outer = _memory.get()
    token = _memory.set(outer if outer and outer.is_of(run.model) else _Memory(run.model))
    try:
        yield
    finally:
        _memory.reset(token)


def once[**P, T](measure: Callable[P, T]) -> Callable[P, T]:
    """Mark a function of a run, and perhaps of names or tuples. A call with anything else is worked out afresh."""

    @wraps(measure)
    def remembered(*args: P.args, **kwargs: P.kwargs) -> T:
        memory = _memory.get()
        runs: list[Any] = [arg for arg in args if not isinstance(arg, type | str | tuple)]
        if memory is None or kwargs or len(runs) != 1 or not memory.is_of(runs[0].model):
            return measure(*args, **kwargs)
        key = (measure, *args)
        if key not in memory.results:
            memory.results[key] = measure(*args, **kwargs)
        result: Any = memory.results[key]
        return result.copy() if isinstance(result, pd.DataFrame | pd.Series) else result

    return remembered
