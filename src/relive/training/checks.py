"""Argument checks whose errors name the argument, what was expected and what was given."""

import difflib
import math
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import TypeVar

T = TypeVar("T")


def check_count(name: str, value: int, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}")
    return int(value)


def check_total_frames(total_frames: int) -> int:
    """Check a collector's ``total_frames``, where -1 means no limit."""
    return -1 if total_frames == -1 else check_count("total_frames", total_frames)


def check_fraction(name: str, value: float) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be between 0 and 1, got {value!r}")
    return float(value)


def check_positive(name: str, value: float) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number above 0, got {value!r}")
    return float(value)


def check_choice(kind: str, value: str, choices: Iterable[str]) -> str:
    """Refuse a name outside ``choices``, suggesting the nearest or else listing them all."""
    known = list(choices)
    if value in known:
        return value
    nearest = difflib.get_close_matches(str(value).lower(), known, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}"
    raise ValueError(f"unknown {kind} {value!r}; {hint}")


def check_finite(name: str, value: float) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, got {value!r}")
    return float(value)


def check_not_negative(name: str, value: float) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, got {value!r}")
    return float(value)


def explained(
    call: Callable[[], T], refusals: tuple[type[Exception], ...], explanation: Exception
) -> T:
    """Return ``call()``. If it raises one of ``refusals``, raise ``explanation`` with that cause.

    A signal handler may raise the same types, so the call, which must have no side effects, is
    repeated to tell the two apart.
    """
    try:
        return call()
    except refusals as error:
        first = error
    try:
        call()
    except refusals as error:
        if type(error) is type(first):
            raise type(explanation)(f"{explanation}: {error}") from error
    raise first
