"""Choose the points of a forward pass that become sites, and name them."""

from collections import Counter
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from mechgroup.wrapping.interception import ELEMENTWISE, IN, LOOKUP, MIX, OUT, SOFTMAX, Point, submodules
from mechgroup.wrapping.layout import agree
from mechgroup.wrapping.subject import Subject

# These also turn up inside normalisations, gates and handwritten GELUs, where they are no layer of neurons.
_AMBIGUOUS = ("tanh", "sigmoid", "abs", "square")
_READS_NEURONS = {"linear", "matmul", "mm", "addmm", "bmm", "einsum", "dropout", "layer_norm", "batch_norm"}


@dataclass
class Names:
    """The points that become sites.

    Attributes:
        of: Each one's name, in the order of the pass.
        layers: The points before and after each layer's activation function.
        scores: Attention scores, before a softmax.
        mixes: What `scaled_dot_product_attention` returns.
    """

    of: dict[Point, str] = field(default_factory=dict)
    layers: list[tuple[Point, Point]] = field(default_factory=list)
    scores: list[Point] = field(default_factory=list)
    mixes: list[Point] = field(default_factory=list)


def module_names(subject: Subject) -> dict[Point, str]:
    """A submodule's first tensor has its name, later ones add their index, and each of several calls its number."""
    points = [point for point in subject.events if not point.is_function]
    first_part = {(point.name, point.call): point.part for point in reversed(points)}
    repeated = {point.name for point in points if point.call}
    names = {}
    for point in points:
        is_first = point.part == first_part[point.name, point.call]
        index = "" if is_first else "".join(f"[{key}]" for key in point.part)
        names[point] = point.name + index + (f"#{point.call}" if point.name in repeated else "")
    return names


def choose_names(subject: Subject, of_modules: dict[Point, str], usable: set[Point]) -> Names:
    """Functions get sites of their own only where no `usable` submodule shows the same tensor."""
    found = Names()
    added: dict[Point, str] = {}
    order = {point: k for k, point in enumerate(subject.events)}

    def site_for(point: Point) -> Point:
        event = subject.events[point]
        same = [
            other
            for other in of_modules
            if other in usable
            and (order[other] < order[point]) == (point.part == IN)
            and subject.events[other].shows_same_as(event)
        ]
        same = same[::-1] if point.part == IN else same
        if not same:
            ending = "" if point.name == LOOKUP else f"_{point.part[0]}"
            added[point] = f"{event.owner}.{point.name}{ending}".lstrip(".")
        return min(same, key=lambda other: "hook_p" not in of_modules[other], default=point)

    outputs = [point for point in subject.layouts if point.is_function and point.part == OUT]
    for point in (point for point in outputs if subject.layouts[point].axis is not None):
        before = point._replace(part=IN)
        if point.name in ELEMENTWISE and before in subject.layouts and _is_neuron_layer(subject, point):
            found.layers.append((site_for(before), site_for(point)))
        elif point.name == SOFTMAX and before in subject.layouts and subject.value(point).ndim > 2:
            found.scores.append(site_for(before))
            site_for(point)
        elif point.name == MIX:
            found.mixes.append(site_for(point))
    found.layers += _activation_modules(subject, of_modules, usable, found)
    found.layers.sort(key=lambda layer: order[layer[1]])
    if not any(_separates_inputs(subject, point) for point in of_modules if point in usable):
        for point in outputs:
            if point.name == LOOKUP and _separates_inputs(subject, point):
                site_for(point)
    found.of = _told_apart(subject, of_modules, added)
    return found


def _told_apart(
    subject: Subject, of_modules: dict[Point, str], of_functions: dict[Point, str]
) -> dict[Point, str]:
    """All the names in the order of the pass, with a number on each function's name that stands twice."""
    counts = Counter([*of_functions.values(), *of_modules.values()])
    calls = Counter[str]()
    names = {}
    for point in subject.events:
        if point in of_functions:
            name = of_functions[point]
            names[point] = f"{name}#{calls[name]}" if counts[name] > 1 else name
            calls[name] += 1
        elif point in of_modules:
            names[point] = of_modules[point]
    return names


def _is_neuron_layer(subject: Subject, point: Point) -> bool:
    readers = subject.events[point].readers
    return point.name not in _AMBIGUOUS or not _READS_NEURONS.isdisjoint(readers)


def _separates_inputs(subject: Subject, point: Point) -> bool:
    """Whether some of it depends on a and not on b."""
    with_a, with_b = subject.moves_with(point)
    rows = [moves.reshape(-1, moves.shape[-1] if moves.ndim else 1).any(1) for moves in (with_a, with_b)]
    return bool((rows[0] != rows[1]).any())


@torch.no_grad()
def _activation_modules(
    subject: Subject, of_modules: dict[Point, str], usable: set[Point], found: Names
) -> list[tuple[Point, Point]]:
    """Handwritten activation functions: submodules without weights that bend each number by itself."""
    modules = submodules(subject.module)
    layers = []
    for point in (point for point in of_modules if point in usable):
        event = subject.events[point]
        module = modules[point.name]
        is_plain = not [*module.parameters(), *module.children()]
        if not is_plain or event.source is None or event.source.shape != event.value.shape:
            continue
        if event.source is event.tensor or any(point == post for _, post in found.layers):
            continue
        before = [other for other in usable if subject.events[other].tensor is event.source]
        if before and _bends_each_number(module, event.source):
            layers.append((max(before, key=list(subject.events).index), point))
    return layers


def _bends_each_number(module: nn.Module, like: Tensor) -> bool:
    numbers = torch.linspace(-2, 2, like.shape[-1], device="cpu").to(like).expand_as(like)
    try:
        whole = module(numbers.clone())
        in_reverse = module(numbers.flip(-1)).flip(-1)
        first_alone = module(numbers[..., :1].clone())
        of_half = module(numbers / 2)
    except TypeError, RuntimeError:  # It takes more arguments, or a fixed shape.
        return False
    by_itself = agree(in_reverse, whole) and agree(first_alone, whole[..., :1])
    # A normalisation ignores the scale, and a linear map keeps it.
    return by_itself and not agree(of_half, whole) and not agree(2 * of_half, whole)
