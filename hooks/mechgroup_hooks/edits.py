"""Edits as values. `ablate`, `keep` and `patch` are all x + P(source - x)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from mechgroup_hooks.protocols import Space


@dataclass(frozen=True, eq=False)
class Edit:
    """A site, a space to project on (None for everything) and a source (None for zero)."""

    site: str
    space: Space | None
    source: Any = None
    pos: int | None = None
    head: int | None = None
    function: Callable[[Tensor], Tensor] | None = None
    verb: str = "edit"
    shown: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.site, str):
            raise ValueError(f"An edit starts with the name of a site, such as 'W_U', not {self.site!r}.")
        if self.space is not None:
            _checked(self.space)

    @property
    def reads_answer(self) -> bool:
        return getattr(self.space, "reads_answer", False) or getattr(self.source, "reads_answer", False)

    def __repr__(self) -> str:
        where = [
            f"{name}={value}" for name, value in (("pos", self.pos), ("head", self.head)) if value is not None
        ]
        return f"{self.verb}({', '.join(filter(None, [repr(self.site), self.shown, *where]))})"


def _checked(space: Space) -> Space:
    if not hasattr(space, "domain"):
        raise ValueError(
            f"An edit needs a subspace or directions, such as G.subspace('sign'), not {space!r}."
        )
    return space


def ablate(site: str, space: Space | None = None, *, pos: int | None = None, head: int | None = None) -> Edit:
    """Remove the part of a site that lies in the space; all of it if none is given.

    >>> mg.ablate("W_U", mg.group("S5").subspace("standard"))
    ablate('W_U', standard)
    """
    return Edit(site, space, None, pos, head, verb="ablate", shown=getattr(space, "name", ""))


def keep(site: str, space: Space, *, pos: int | None = None, head: int | None = None) -> Edit:
    """Remove everything but the part in the space. Other positions and heads stay as they are.

    >>> mg.keep("hook_post", mg.group("C7").subspace(freq=2).of("ab"))
    keep('hook_post', (freq_2).of('ab'))
    """
    return Edit(site, ~_checked(space), None, pos, head, verb="keep", shown=space.name)


def patch(
    site: str,
    space: Space | None = None,
    source: Any = None,
    *,
    pos: int | None = None,
    head: int | None = None,
) -> Edit:
    """Replace the part in the space by that of a source: a run, a model, a cache or a tensor.

    >>> run = mg.load("s5-mlp")
    >>> swapped = run.evaluate(mg.patch("W_L", source=run.model.W_R), mg.patch("W_R", source=run.model.W_L))
    >>> bool(swapped.accuracy["all"] < 0.1)  # it now computes ba
    True
    """
    if source is None:
        raise ValueError("patch needs source=: a run, a model, a cache or a tensor. For zero, use ablate.")
    return Edit(site, space, source, pos, head, verb="patch", shown=getattr(space, "name", ""))


def transform(
    site: str, function: Callable[[Tensor], Tensor], *, pos: int | None = None, head: int | None = None
) -> Edit:
    """Apply any function to a site. It may be given the table in pieces, so it must treat rows alone.

    >>> mg.transform("hook_pre", torch.abs)
    transform('hook_pre', abs)
    """
    return Edit(site, None, None, pos, head, function, "transform", getattr(function, "__name__", ""))
