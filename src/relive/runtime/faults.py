"""Telling a fault of the stored records from an exception that a signal handler raised."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def unless_faulty(read: Callable[..., T], *arguments: Any) -> T | None:
    """`read(*arguments)`, or None if it fails every time. It must change nothing.

    Reading may run users' code, so a fault can be of any type. But it recurs, and a handler's
    exception does not; that one is raised.
    """
    errors: list[Exception] = []
    while len(errors) < 3:
        try:
            result = read(*arguments)
        except Exception as error:
            errors.append(error)
        else:
            if errors:
                raise errors[0]
            return result
        if len(errors) == 2 and type(errors[0]) is type(errors[1]):
            return None
    raise errors[1] if type(errors[0]) is type(errors[2]) else errors[0]
