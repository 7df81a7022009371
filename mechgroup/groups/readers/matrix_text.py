"""Read generating matrices: Magma's, GAP's, and nested lists with the field given apart."""

import json
import re
from typing import Any

import numpy as np

from mechgroup.groups.constructions.linear import Field, from_integer_matrices, from_matrices
from mechgroup.groups.limits import GroupError
from mechgroup.groups.readers import magma
from mechgroup.groups.theory.finite_group import Group
from mechgroup.messages import quoted

# Three brackets, two matrices in a row, or one in angle brackets, and then a number or GAP's Z(p).
MATRICES_START = re.compile(
    r"""(?: (?:Group\()? (?:\[\s*+){3} | (?:<|Group\() \s*+ (?:\[\s*+){2} ) (?:-?\d|Z\()
      | \[\s*+\[ [-\d\s,\[\]]*? \]\s*+\] [\s,;]*+ \[\s*+\[""",
    re.VERBOSE,
)
# GAP writes the elements of GF(p) as powers of Z(p), the smallest primitive root.
_GAP_ELEMENT = re.compile(r"(0\*)?Z\((\d{1,9})\)(?:\^(\d{1,9}))?")
_FIELD = re.compile(r"(?:(?:GF|FiniteField|GaloisField)\()?(\d{1,9})(?:[,^](\d{1,2}))?\)?")
_INTEGERS = re.compile(
    r"(?:Integers|IntegerRing|ResidueClassRing|Rationals|RationalField)\(([1-9]\d{0,8})?\)"
)


def from_matrix_text(text: str, field: int | None) -> Group:
    if constructor := magma.matrices(text):
        if field is not None:
            raise GroupError(f"{quoted(text)} names its own ring. Leave field= out.")
        return _from_magma(constructor)
    listed = re.sub(r"\A(?:Group\(|<)|[)>]?[;.]*+\Z", "", text.rstrip("; "))
    if sizes := {int(size) for _, size, _ in _GAP_ELEMENT.findall(listed)}:
        scalars = Field(max(sizes))
        if len(sizes) > 1 or scalars.degree > 1 or field not in (None, scalars.size):
            raise GroupError(
                "GAP's matrices are read over one field of prime order. Give IdGroup(G) instead."
            )
        listed = _GAP_ELEMENT.sub(lambda element: _as_number(element, scalars), listed)
        field = scalars.size
    if field is None:
        raise GroupError(
            f"{quoted(text)} is read as matrices, which need a field. Give its size as field=, "
            "or write MatrixGroup< n, GF(q) | ... >."
        )
    entries = _entries(listed)
    if entries.ndim < 3:
        raise GroupError(f"Each matrix is a list of rows, such as [[1, 1], [0, 1]]; got {quoted(text)}.")
    return from_matrices(list(entries.reshape(-1, *entries.shape[-2:])), field)


def _as_number(element: re.Match[str], scalars: Field) -> str:
    is_zero, _, exponent = element.groups()
    return "0" if is_zero else str(scalars.exp[int(exponent or 1) % (scalars.size - 1)])


def _from_magma(constructor: magma.Constructor) -> Group:
    size_text, _, ring = constructor.where.partition(",")
    field, integers = _FIELD.fullmatch(ring), _INTEGERS.fullmatch(ring)
    if not re.fullmatch(r"[1-9]\d{0,8}", size_text) or not (field or integers):
        raise GroupError(
            f"Cannot read {quoted(constructor.where)} as a size and a ring, such as 2, GF(3). "
            "The rings are GF(q), Integers(n) and Integers()."
        )
    size = int(size_text)
    entries = _entries(constructor.generators.replace("\\[", "["))
    if entries.shape[-2:] != (size, size) and (entries.ndim < 2 or entries.shape[-1] != size * size):
        raise GroupError(
            f"Each matrix has {size} rows of {size} entries, or {size * size} entries in one list."
        )
    generators = list(entries.reshape(-1, size, size))
    if field:
        # Magma takes an integer as a multiple of 1, so the matrices lie over the prime field.
        return from_matrices(generators, Field(int(field[1]) ** int(field[2] or 1)).prime)
    assert integers is not None
    return from_integer_matrices(generators, modulus=int(integers[1]) if integers[1] else None)


def _entries(listed: str) -> Any:
    """Lists of integers, one after the other, as one array."""
    if stray := re.search(r"[^-\d\s,\[\]][^\s,\[\]]*", listed):
        raise GroupError(f"A matrix's entries are read as integers, and {quoted(stray[0])} is not one.")
    try:
        entries = np.array(json.loads(f"[{listed}]"), dtype=np.int64)
    except ValueError, OverflowError, RecursionError:
        entries = np.zeros(0, dtype=np.int64)
    if not entries.size:
        raise GroupError(
            f"Cannot read {quoted(listed.strip())} as matrices of one size, with commas between."
        )
    return entries
