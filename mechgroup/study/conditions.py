"""The conditions that a run must meet to pass a hypothesis."""

import operator
import re
from decimal import Decimal
from typing import Any, NamedTuple

_COMPARISONS = {
    ">=": operator.ge, "≥": operator.ge, "<=": operator.le, "≤": operator.le,
    "==": operator.eq, ">": operator.gt, "<": operator.lt,
}  # fmt: skip
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?"
_CONDITION = re.compile(rf"\s*(\w+)\s*(?:({'|'.join(_COMPARISONS)})\s*({_NUMBER})\s*(%\s*)?)?")


class Condition(NamedTuple):
    """`metric >= 3`. A metric alone must be true, and one that could not be measured never passes."""

    metric: str
    comparison: str
    threshold: float

    @classmethod
    def parse(cls, text: object, where: str = "") -> "Condition":
        match = _CONDITION.fullmatch(text) if isinstance(text, str) else None
        if match is None:
            raise ValueError(f"{where}: cannot read {text!r} as a condition such as 'test_accuracy >= 0.99'.")
        return cls(match[1], match[2] or ">", float(Decimal(match[3] or 0) / (100 if match[4] else 1)))

    def met_by(self, values: Any) -> Any:
        return _COMPARISONS[self.comparison](values, self.threshold)
