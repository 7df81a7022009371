"""Sites: a model's activations and weights, and what their axes run over."""

import difflib
import re
from dataclasses import dataclass
from operator import attrgetter

from jaxtyping import Float
from torch import Tensor, nn


@dataclass(frozen=True)
class Site:
    """An activation or a weight.

    The axes "pair", "element", "pos" and "head" have meanings; any other is a feature. An element axis
    may be longer than the group, with special tokens last. `inputs` says, for each position, whether
    the activation is a function of "a" alone, of "b" alone or of neither ("-").
    """

    name: str
    axes: tuple[str, ...]
    is_weight: bool
    inputs: tuple[str, ...] = ()

    def axis(self, name: str) -> int | None:
        return self.axes.index(name) if name in self.axes else None

    def weight(self, model: nn.Module) -> Float[Tensor, "..."]:
        return attrgetter(self.name)(model)

    def element_axis(self, shape: tuple[int, ...], order: int) -> int | None:
        """The declared element axis; for an undeclared weight, the one axis as long as the group."""
        if self.axes or not self.is_weight:
            return self.axis("element")
        fitting = [k for k, size in enumerate(shape) if size in (order, order + 1)]
        if len(fitting) > 1:
            raise ValueError(
                f"{self.name!r} has shape {tuple(shape)}, so either axis could run over the {order} elements. "
                f"Declare it on the model: site_axes = {{{self.name!r}: 'element feature'}}."
            )
        return fitting[0] if fitting else None

    def __repr__(self) -> str:
        depends = f" of {', '.join(self.inputs)}" if self.inputs else ""
        return f"{self.name} [{' '.join(self.axes) or '...'}]{depends}"


def sites(model: nn.Module) -> dict[str, Site]:
    """Every hook point and parameter, and any folded weight that `model.site_axes` declares."""
    hook_points = getattr(model, "hook_dict", None)
    if hook_points is None:
        raise ValueError(f"{type(model).__name__} must be a HookedRootModule that calls self.setup().")
    declared: dict[str, str] = getattr(model, "site_axes", {})
    parameters = dict(model.named_parameters(remove_duplicate=False))
    folded = [name for name in declared if isinstance(getattr(type(model), name, None), FoldedWeight)]
    found = {}
    for name in [*hook_points, *parameters, *folded]:
        text = declared.get(name, "pair" if name in hook_points else "")
        inputs = re.search(r"\((.*)\)", text)
        axes = tuple(re.sub(r"\(.*\)", "", text).split())
        found[name] = Site(
            name, axes, name not in hook_points, tuple(re.findall(r"[ab-]", inputs[1])) if inputs else ()
        )
    return found


def find_site(model: nn.Module, name: str) -> Site:
    """By its full name, or by an ending that only one site has: `W_E`, `mlp.hook_post`."""
    known = sites(model)
    if name in known:
        return known[name]
    matches = [site for full, site in known.items() if full.endswith(f".{name}")]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(f"The site {name!r} is ambiguous: {', '.join(site.name for site in matches)}.")
    endings = {full.rpartition(".")[2] for full in known}
    close = difflib.get_close_matches(str(name), sorted({*known, *endings}), n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise ValueError(f"No site {name!r}.{hint} The sites are: {', '.join(known)}.")


def select(site: Site, x: Tensor, pos: int | None, head: int | None) -> tuple[slice, ...]:
    """An index that picks a position and a head of `x`, and keeps every axis."""
    index = [slice(None)] * x.ndim
    for name, choice in (("pos", pos), ("head", head)):
        axis = site.axis(name)
        if choice is None:
            continue
        if axis is None:
            raise ValueError(f"{site!r} has no {name} axis, so {name}={choice} does not apply.")
        if not -x.shape[axis] <= choice < x.shape[axis]:
            raise ValueError(f"{name}={choice} is out of range: {site.name!r} has {x.shape[axis]}.")
        index[axis] = slice(choice, choice + 1 or None)
    return tuple(index)


class FoldedWeight:
    """Like `property`, for a product of weights, except that an edit can stand in front of it."""

    def __init__(self, compute: object) -> None:
        self._property = property(compute)  # type: ignore[arg-type]

    def __get__(self, model: nn.Module | None, owner: type) -> Tensor:
        return self if model is None else self._property.__get__(model)  # type: ignore[return-value]
