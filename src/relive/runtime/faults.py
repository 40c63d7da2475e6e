"""Telling a fault of the stored records from an exception that a signal handler raised."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from relive.runtime.refusals import is_from_handler

T = TypeVar("T")


def unless_faulty(read: Callable[..., T], *arguments: object) -> T | None:
    """`read(*arguments)`, which must change nothing, or None if the records make it fail.

    Reading may run users' code, so a fault can be of any type.
    """
    for _ in range(2):  # a lack of memory, for one, may pass
        try:
            return read(*arguments)
        except Exception as error:
            if is_from_handler(error):
                raise
    return None
