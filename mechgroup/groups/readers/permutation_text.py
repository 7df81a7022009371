"""Read permutation generators as GAP, Sage, Magma, sympy and textbooks print them."""

import re
from itertools import pairwise

lazy from sympy.combinatorics import Permutation

from mechgroup.groups.limits import GroupError
from mechgroup.messages import quoted

# Each generator is a product of cycles, and each cycle a list of points.
Generators = list[list[list[int]]]

_CYCLE = re.compile(r"\(\s*+(\d{1,9}+(?:[\s,]++\d{1,9}+)*+)?+[\s,]*+\)")
_MAGMA_HEADER = re.compile(r"\A.*acting on a set of cardinality \d+.*\n(\s*Order = .*\n)?", re.IGNORECASE)
_OPENING = re.compile(
    r"""(?: [\s\[(<{'",] | with\ generators | generated\ by | generators?:? | permutation\s?group | subgroup
          | group(?:(?:with|by)generators)? | permutation )*+""",
    re.IGNORECASE | re.VERBOSE,
)
_BETWEEN = re.compile(r"""(?:[\s,;'"\[\]*\u00b7]|and|Permutation)*+""", re.IGNORECASE)
_CLOSING = re.compile(r"""[\s\])>}'",;.]*+(of\s.*|(?:\u2264|\u2282|\u2286|<=)\s*\w+\.?)?""", re.DOTALL)

_LIST = r"\[\s*+\d{1,9}+(?:[\s,]++\d{1,9}+)*+\s*+\]"
_SIZE = r"(?:,\s*size=\d+)?"
_CYCLIC_FORM = re.compile(rf"Permutation\(\[((?:\s*+{_LIST},?)++)\]{_SIZE}\)")
_IMAGES = re.compile(rf"(?:Permutation|PermList)\(\s*+({_LIST}){_SIZE}\s*+\)|({_LIST})")
_IDENTITY = re.compile(r"(?<=[\s,<{\[])(?:e|id|Id\(\w+\))(?=\s*+[,>}\]])")
_NAME_OF_GENERATOR = re.compile(r"\b([^\W\d][\w{}']{0,30}+)\s*+:?=\s*+(?=\(|Permutation)")
# The last statement of `a := (1,2);; b := (1,2,3);; G := Group(a, b);`.
_GROUP_OF_NAMES = re.compile(r"(?<=[;\n])[ \t]*+(?:\w++\s*+:?=\s*+)?Group\(([\w\s,\[\]]++)\)[\s;]*+\Z")


def looks_like_permutations(text: str) -> bool:
    """Whether there is a cycle, other than the numbers in a name such as PSU(3,3)."""
    words_before = (match[1] for match in re.finditer(rf"(?<!\w)(\w*+){_CYCLE.pattern}", text))
    return any(map(_OPENING.fullmatch, words_before)) or bool(re.search(r"Perm\w{1,12}\(\s*+\[", text))


def parse_permutations(text: str) -> Generators:
    text, is_magma = _MAGMA_HEADER.subn("", text)
    text = _only_cycles(text)
    matches = list(_CYCLE.finditer(text))
    if not matches:
        raise GroupError(f"Found no cycle such as (1,2,3) in {quoted(text)}.")
    opening = text[: matches[0].start()]
    gaps = [text[before.end() : after.start()] for before, after in pairwise(matches)]
    closing = text[matches[-1].end() :]
    for pattern, piece in [(_OPENING, opening), (_CLOSING, closing), *((_BETWEEN, gap) for gap in gaps)]:
        if not pattern.fullmatch(piece):
            raise GroupError(
                f"Cannot read {quoted(piece.strip())} among permutations such as (1,2), (1,2,3)."
            )
    if text.count("(") != text.count(")") or text.count("[") != text.count("]"):
        raise GroupError("The brackets round these permutations do not match. Is the text cut short?")

    bodies = [match[1] or "" for match in matches]
    # In (12)(345), each digit is a point. sympy's Permutation(12) is a point that stays put.
    is_compact = all(body.isdigit() or not body for body in bodies) and "Permutation" not in text
    cycles = [[int(point) for point in (body if is_compact else re.findall(r"\d+", body))] for body in bodies]
    return _gather(cycles, opening, gaps, bool(is_magma))


def _only_cycles(text: str) -> str:
    """Write each other form of a permutation as cycles, and drop the names that it has been given."""
    if re.search(r"(?:\[\s*+){3}\d", text):
        raise GroupError(
            "These lists are nested too deeply for permutations. Write cycles in round brackets."
        )
    text = re.sub(r"(?<=\])\s++of\s+\(.*", "", text, flags=re.DOTALL)  # Sage names the parent group last.
    text = _CYCLIC_FORM.sub(lambda match: "".join(map(_as_cycle, re.findall(_LIST, match[1]))), text)
    text = _IMAGES.sub(_images_as_cycles, text)
    text = _IDENTITY.sub("()", text)
    last = _GROUP_OF_NAMES.search(text)
    if last and set(re.findall(r"\w+", last[1])) == set(_NAME_OF_GENERATOR.findall(text)):
        text = text[: last.start()]
    return _NAME_OF_GENERATOR.sub(",", text)


def _as_cycle(listed: str) -> str:
    return f"({listed[1:-1]},)"


def _images_as_cycles(match: re.Match[str]) -> str:
    """[2, 3, 1] sends 1 to 2, 2 to 3 and 3 to 1. Points are counted from 0 if there is a 0."""
    images = [int(point) for point in re.findall(r"\d+", match[1] or match[2])]
    first = 0 if 0 in images else 1
    last = first + len(images) - 1
    if sorted(images) != list(range(first, last + 1)):
        raise GroupError(
            f"{quoted(match[0])} is read as a list of images, but lacks some of {first} to {last}."
        )
    cycles = Permutation([image - first for image in images]).cyclic_form
    return "".join(str(tuple(point + first for point in cycle)) for cycle in cycles) or "()"


def _gather(cycles: list[list[int]], opening: str, gaps: list[str], is_magma: bool) -> Generators:
    """Tell from what stands between two cycles whether the second starts a new generator."""
    # In Sage's nested lists, commas also stand between the cycles of one generator.
    is_nested = re.search(r"\[\s*\[", opening) is not None
    separator = re.compile(r"\]" if is_nested else r"[,;]|and", re.IGNORECASE)
    lines_wrap = any(map(separator.search, gaps)) or re.search(r"[\[(<{]", opening) is not None
    generators = [[cycles[0]]]
    moved = set(cycles[0])
    for gap, cycle in zip(gaps, cycles[1:]):
        overlaps = not moved.isdisjoint(cycle)
        if separator.search(gap):
            starts = True
        elif "\n" in gap and is_magma:  # Magma indents the rest of a long generator further.
            starts = len(gap.rpartition("\n")[2]) == len(opening.rpartition("\n")[2])
        elif "\n" in gap and "*" not in gap and (overlaps or lines_wrap):
            starts = overlaps
        elif gap.isspace() and (overlaps or "\n" in gap):
            raise GroupError(
                f"Is ({' '.join(map(str, cycle))}) a new generator, or part of the one before? "
                "Put commas between generators, and nothing between the cycles of one."
            )
        else:
            starts = False
        if starts:
            generators.append([])
            moved = set()
        generators[-1].append(cycle)
        moved.update(cycle)
    return generators
