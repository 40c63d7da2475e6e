"""Errors that say which part of a dataset could not be read."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class DamageWarning(UserWarning):
    """A part of a dataset seems to be lost, and reading goes on without it."""


def reading(what: str, read: Callable[[], T], remedy: str = "") -> T:
    """`read()`, or a ValueError that names `what`. Libraries fail in many ways, and few say where.

    A fault of the dataset shows at every reading. Any other exception, such as a signal
    handler's, is raised as it is. The system's errors, such as FileNotFoundError, keep their
    kind. So does an ImportError, which ends with the `remedy`.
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
        # For bad content libraries give no errno, or that of a seek to a damaged offset.
        if isinstance(error, OSError) and error.errno and error.errno != errno.EINVAL:
            raise OSError(error.errno, f"cannot read {what}: {os.strerror(error.errno)}") from error
        cause = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise ValueError(f"cannot read {what}: {cause}") from error


def _fault_of(read: Callable[[], object]) -> Exception | None:
    try:
        read()
    except Exception as error:
        return error
    return None
