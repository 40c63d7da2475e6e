"""Checking the counts and sizes that users give."""

from __future__ import annotations

import operator
from typing import Any

UNBOUNDED = 2**63 - 1


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int. A float such as 1e6 is fine if it is whole."""
    try:
        number = (
            int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
        )
    except TypeError:
        raise TypeError(f"{name} must be an integer; got {value!r}") from None
    if isinstance(value, bool) or not least <= number <= UNBOUNDED:
        raise ValueError(f"{name} must be an integer of at least {least}; got {value!r}")
    return number
