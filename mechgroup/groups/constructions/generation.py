"""Build a table from generators, or from elements and an operation."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from mechgroup.groups.limits import GroupError, check_order
from mechgroup.groups.theory.finite_group import Group
from mechgroup.messages import quoted


def generate[Element: Hashable](
    identity: Element,
    generators: Sequence[Any],
    multiply: Callable[[Element, Any], Element],
    listed: Sequence[Element] = (),
) -> tuple[list[Element], Int[np.ndarray, "order order"]]:
    """The elements and table of a group. They are `listed` if their order is given, or else found."""
    elements = list(listed) or [identity]
    position = {element: k for k, element in enumerate(elements)}
    actions = []
    for element in elements:
        products = [multiply(element, generator) for generator in generators]
        for product in products:
            if position.setdefault(product, len(elements)) == len(elements):
                elements.append(product)
        check_order(len(elements), "The group that these generate")
        actions.append([position[product] for product in products])
    return elements, table_from_actions(np.array(actions, dtype=np.int64), position[identity])


def table_from_actions(
    actions: Int[np.ndarray, "order generator"], identity: int = 0
) -> Int[np.ndarray, "order order"]:
    """From each element times each generator: y(xg) = (yx)g gives a column."""
    order = len(actions)
    columns = np.empty((order, order), dtype=np.int16)
    columns[identity] = np.arange(order)
    reached, seen = [identity], {identity}
    for x in reached:
        for generator, product in enumerate(actions[x].tolist()):
            if product not in seen:
                seen.add(product)
                reached.append(product)
                columns[product] = actions[columns[x], generator]
    return columns.T


def from_operation(elements: Iterable[Any], operation: Callable[[Any, Any], Any]) -> Group:
    """The group of some elements under an operation. Every product is computed, and the axioms are checked.

    Args:
        elements: All the elements, which are hashable. Their order is kept, and `str` of each is its label.
        operation: Takes two elements and returns their product.

    Returns:
        The group.

    Example:
        >>> mg.groups.from_operation([1, 3, 5, 7], lambda a, b: a * b % 8)
        Group(C2xC2, order 4)
    """
    listed = []
    for element in elements:
        listed.append(element)
        check_order(len(listed), "This set")
    try:
        position = {element: k for k, element in enumerate(listed)}
    except TypeError:
        raise GroupError("Elements must be hashable: use tuples in place of lists or arrays.") from None
    table = np.empty((len(listed), len(listed)), dtype=np.int16)
    for row, a in zip(table, listed):
        row[:] = [position.get(operation(a, b), -1) for b in listed]
        if row.min() < 0:
            b = listed[row.argmin()]
            raise GroupError(f"Not a group: {a} * {b} = {quoted(operation(a, b))} is not among the elements.")
    return Group(table, listed)
