"""What the engine needs from subspaces and tasks. It knows nothing else about groups."""

from typing import Any, Protocol, Self

from jaxtyping import Bool, Float, Int
from torch import Tensor


class Space(Protocol):
    """Anything that an edit can project on. `domain` is "element", "pair" or "feature"."""

    @property
    def domain(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def group(self) -> Any: ...

    def project(self, x: Float[Tensor, "..."], dim: int = 0) -> Float[Tensor, "..."]: ...

    def __invert__(self) -> Self: ...


class Task(Protocol):
    """All pairs in order, with their answers and the split."""

    @property
    def group(self) -> Any: ...

    @property
    def inputs(self) -> Int[Tensor, "pair 2"]: ...

    @property
    def labels(self) -> Int[Tensor, " pair"]: ...

    @property
    def train_mask(self) -> Bool[Tensor, " pair"]: ...
