"""Errors that say which part of a dataset could not be read."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def reading(what: str, read: Callable[[], T], remedy: str = "") -> T:
    """`read()`, or a ValueError that names `what`. Libraries fail in many ways, and few say where.

    A fault of the dataset shows at every reading. Any other exception, such as a signal
    handler's, is raised as it is. An ImportError stays one, and ends with the `remedy`.
    """
    try:
        return read()
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        if type(again := _fault_of(read)) is not type(error):
            if again is not None and type(_fault_of(read)) is type(error):
                raise again from None  # it was the second reading that was interrupted
            raise
        if isinstance(error, ImportError):
            raise ImportError(f"cannot read {what}: {error}{remedy}") from error
        cause = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise ValueError(f"cannot read {what}: {cause}") from error


def _fault_of(read: Callable[[], object]) -> Exception | None:
    try:
        read()
    except Exception as error:
        return error
    return None
