"""Wording that refusals share."""

import difflib
from collections.abc import Iterable


def quoted(text: object, width: int = 60) -> str:
    """The user's input for an error message, on one line and cut short."""
    text = str(text)
    return repr(text if len(text) <= width else text[:width] + "...")


def alternatives(given: object, known: Iterable[str], most: int | None = None) -> str:
    """The known name that is closest to a mistyped one, and then the known names, or the first `most`."""
    names = list(known)
    close = difflib.get_close_matches(str(given), names, n=1)
    listed = ", ".join(names[:most]) + (", ..." if most and len(names) > most else "")
    return (f"Did you mean {close[0]!r}? " if close else "") + f"There are: {listed}."
