"""What the group readers refuse, and the error that they raise."""

import difflib
from collections.abc import Iterable

MAX_ORDER = 8192
MAX_SUBGROUPS = 30_000
MAX_FILE_BYTES = 200_000_000
MAX_NESTING = 50
MAX_POINTS = 10_000


class GroupError(ValueError):
    """The input does not describe a group that mechgroup can work with."""


def check_order(order: int, what: str) -> None:
    if order > MAX_ORDER:
        raise GroupError(
            f"{what} has more than {MAX_ORDER:,} elements, which is the limit: a group is held as its "
            "whole table. Try a subgroup or a quotient."
        )


def quoted(text: object, width: int = 60) -> str:
    """The user's input for an error message, on one line and cut short."""
    text = str(text)
    return repr(text if len(text) <= width else text[:width] + "...")


def unknown_name(what: str, given: object, known: Iterable[str]) -> GroupError:
    names = list(known)
    close = difflib.get_close_matches(str(given), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    return GroupError(f"No {what} {quoted(given)}.{hint} There are: {listed}.")
