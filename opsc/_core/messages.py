"""How errors word a value or a range. Whatever was passed, a message stays a few lines."""

import reprlib
from typing import Any

LOWEST_INT64 = -(2**63)


class _Brief(reprlib.Repr):
    def repr1(self, x: Any, level: int) -> str:
        if not isinstance(x, type) and getattr(x, "ndim", None):
            return f"an array of shape {tuple(x.shape)}"
        if isinstance(x, int) and x.bit_length() > 128:  # Python refuses to print the largest
            return f"an integer of {x.bit_length()} bits"
        return " ".join(super().repr1(x, level).split())


_BRIEF = _Brief()
_BRIEF.maxlevel, _BRIEF.maxstring, _BRIEF.maxother = 2, 60, 60


def clipped(text: object) -> str:
    line = " ".join(str(text).split())
    return line if len(line) <= 160 else line[:157] + "..."


def shown(value: object) -> str:
    return clipped(_BRIEF.repr(value))


def bounded(what: str, low: int, high: int) -> str:
    """Such as "indices from 0 to 3". The range is not empty."""
    if low == high:
        return f"{what} equal to {low}"
    return f"{what} up to {high}" if low == LOWEST_INT64 else f"{what} from {low} to {high}"
