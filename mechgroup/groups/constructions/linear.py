"""Groups of matrices over a finite field, over the integers modulo n, and over the integers."""

import math
from collections.abc import Callable, Sequence
from itertools import permutations
from typing import Any

import numpy as np
from jaxtyping import Int

from mechgroup.groups.constructions.generation import generate
from mechgroup.groups.limits import MAX_ORDER, GroupError, check_order
from mechgroup.groups.theory.finite_group import Group
from mechgroup.groups.theory.recognition import prime_factors

MAX_MATRIX_SIZE = 64
# Below this, a product of two matrices fits in 64 bits.
_MAX_ENTRY = 2**28
# GL(9,2) is far past the limit on the order, which spares computing the order in a huge dimension.
_LARGE_DIMENSION = 9

Matrix = Int[np.ndarray, "n n"]


class Field:
    """GF(q). The integer with base-p digits c0, c1, ... is c0 + c1 x + ..., where x is a primitive root."""

    def __init__(self, size: int) -> None:
        primes = prime_factors(size) if size <= MAX_ORDER + 1 else []
        if len(primes) != 1:
            raise GroupError(f"A field's size is a prime power up to {MAX_ORDER + 1:,}, not {size}.")
        self.size = size
        self.prime = primes[0]
        self.degree = round(math.log(size, self.prime))
        self._places = self.prime ** np.arange(self.degree)
        self._digits = np.arange(size)[:, None] // self._places % self.prime
        self.exp = next(powers for top in range(1, size) if len(powers := self._powers(top)) == size - 1)
        self._log = np.zeros(size, dtype=np.int64)
        self._log[self.exp] = np.arange(size - 1)

    def _powers(self, top: int) -> Int[np.ndarray, " count"]:
        """The powers of x, if x^degree is `top`."""
        shifted = self._digits[np.arange(self.size) * self.prime % self.size]
        overflow = self._digits[:, -1:] * self._digits[top]
        times_x = ((shifted + overflow) % self.prime @ self._places).tolist()
        powers = [1]
        while times_x[powers[-1]] != 1 and len(powers) < self.size:
            powers.append(times_x[powers[-1]])
        return np.array(powers)

    @property
    def primitive_root(self) -> int:
        return self.exp[1 % (self.size - 1)]

    def multiply(self, a: Any, b: Any) -> Int[np.ndarray, "..."]:
        return np.where((a != 0) & (b != 0), self.exp[(self._log[a] + self._log[b]) % (self.size - 1)], 0)

    def invert(self, a: int) -> int:
        return self.exp[-self._log[a]]

    def matmul(self, a: Matrix, b: Matrix) -> Matrix:
        if self.degree == 1:
            return a @ b % self.prime
        return self._digits[self.multiply(a[:, :, None], b)].sum(1) % self.prime @ self._places


def from_matrices(
    generators: Sequence[Any], field: int, projective: bool = False, name: str | None = None
) -> Group:
    """The group that some matrices generate over a finite field.

    Args:
        generators: Square matrices of one size, as nested lists, arrays or tensors. Over GF(p) the entries are any
            integers. Over GF(p^k), the entry with base-p digits c0, c1, ... is c0 + c1 x + ..., where x is a
            primitive root.
        field: The number of elements of the field, which is a prime power.
        projective: Whether matrices that differ by a scalar factor count as one element.
        name: What to call the group. By default it is named after a familiar group that it is isomorphic to.

    Returns:
        The group, with each element labelled by its matrix.

    Example:
        >>> mg.groups.from_matrices([[[1, 1], [0, 1]], [[0, -1], [1, 0]]], field=3)
        Group(SL(2,3), order 24)
    """
    scalars = Field(field)
    matrices = _checked(generators)
    if scalars.degree > 1 and not 0 <= matrices.min() <= matrices.max() < field:
        raise GroupError(f"Entries over GF({field}) are integers from 0 to {field - 1}.")

    def multiply(a: Matrix, b: Matrix) -> Matrix:
        product = scalars.matmul(a, b)
        if projective and product.any():  # Make the first entry that is not zero 1.
            return scalars.multiply(product, scalars.invert(product[product != 0][0]))
        return product

    return _generated(matrices % field, multiply, f"GF({field})", name)


def from_integer_matrices(generators: Sequence[Any], modulus: int | None) -> Group:
    """The group that matrices generate over the integers, or modulo a number."""
    if modulus is not None and not 1 < modulus < _MAX_ENTRY:
        raise GroupError(f"The modulus is from 2 to {_MAX_ENTRY - 1:,}, not {modulus}.")

    def reduced(matrices: Int[np.ndarray, "..."]) -> Int[np.ndarray, "..."]:
        if modulus is not None:
            return matrices % modulus
        if np.abs(matrices).max() >= _MAX_ENTRY:
            raise GroupError(f"These matrices' entries grow past {_MAX_ENTRY:,}. The group may be infinite.")
        return matrices

    ring = "the integers" if modulus is None else f"the integers modulo {modulus}"
    return _generated(reduced(_checked(generators)), lambda a, b: reduced(a @ b), ring)


def _generated(
    generators: Int[np.ndarray, "count n n"],
    multiply: Callable[[Matrix, Matrix], Matrix],
    ring: str,
    name: str | None = None,
) -> Group:
    size = generators.shape[1]

    # An element is held as bytes, which can be hashed.
    def packed(matrix: Matrix) -> bytes:
        return matrix.astype(np.int64).tobytes()

    def unpacked(element: bytes) -> Matrix:
        return np.frombuffer(element, dtype=np.int64).reshape(size, size)

    identity = packed(np.eye(size, dtype=np.int64))
    elements, table = generate(identity, list(generators), lambda x, g: packed(multiply(unpacked(x), g)))
    labels = [str(unpacked(element).tolist()).replace(" ", "") for element in elements]
    for label, row in zip(labels, table):
        if row.min() != 0:
            raise GroupError(f"Not a group: the matrix {label} has no inverse over {ring}.")
    return Group(table, labels, name)


def _checked(generators: Sequence[Any]) -> Int[np.ndarray, "count n n"]:
    try:
        matrices = np.array([np.asarray(matrix).tolist() for matrix in generators], dtype=np.float64)
    except ValueError, TypeError, OverflowError:
        matrices = np.zeros(0)
    if matrices.ndim != 3 or not 0 < matrices.shape[1] == matrices.shape[2] <= MAX_MATRIX_SIZE:
        raise GroupError(f"Give a list of square integer matrices of one size, up to {MAX_MATRIX_SIZE}.")
    if (matrices != matrices.round()).any() or np.abs(matrices).max() >= 2**53:
        raise GroupError("The entries of the matrices are integers, of up to 15 digits.")
    return matrices.astype(np.int64)


def _elementary(size: int, row: int, column: int, value: int) -> Int[np.ndarray, "size size"]:
    matrix = np.eye(size, dtype=np.int64)
    matrix[row, column] = value
    return matrix


def _shears(size: int, places: Sequence[tuple[int, ...]], field: Field) -> list[Int[np.ndarray, "size size"]]:
    return [_elementary(size, i, j, field.prime**k) for i, j in places for k in range(field.degree)]


def linear(family: str, n: int, q: int) -> Group:
    """GL, SL, PGL or PSL."""
    name = f"{family}({n},{q})"
    field = Field(q)
    dimension = min(n, _LARGE_DIMENSION)
    order = math.prod(q**dimension - q**k for k in range(dimension))
    order //= {"GL": 1, "SL": q - 1, "PGL": q - 1, "PSL": (q - 1) * math.gcd(n, q - 1)}[family]
    check_order(order, name)
    scaling = _elementary(n, 0, 0, field.primitive_root if family.endswith("GL") else 1)
    generators = [*_shears(n, list(permutations(range(n), 2)), field), scaling]
    return from_matrices(generators, q, projective=family.startswith("P"), name=name)


def field_units(q: int) -> Group:
    """The elements of GF(q) other than 0, under multiplication."""
    field = Field(q)
    elements = np.arange(1, q)
    table = np.stack([field.multiply(element, elements).astype(np.int16) - 1 for element in elements])
    return Group(table, elements.tolist(), f"U({q})" if field.degree == 1 else f"GF({q})*")


def affine(q: int) -> Group:
    """The maps x -> ax + b of GF(q)."""
    check_order(q * (q - 1), f"Aff({q})")
    scaling = _elementary(2, 0, 0, Field(q).primitive_root)
    return from_matrices([_elementary(2, 0, 1, 1), scaling], q, name=f"Aff({q})")


def heisenberg(n: int) -> Group:
    """Upper unitriangular 3 x 3 matrices over the integers modulo n."""
    check_order(n**3, f"Heis({n})")

    def multiply(x: tuple[int, int, int], y: tuple[int, int, int]) -> tuple[int, int, int]:
        return (x[0] + y[0]) % n, (x[1] + y[1]) % n, (x[2] + y[2] + x[0] * y[1]) % n

    elements, table = generate((0, 0, 0), [(1, 0, 0), (0, 1, 0)], multiply)
    return Group(table, [f"[{a},{b},{c}]" for a, b, c in elements], f"Heis({n})")
