"""Errors that say which part of a dataset could not be read."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class DamageWarning(UserWarning):
    """A part of a dataset seems to be lost, and reading goes on without it."""


def checked_read(what: str, read: Callable[[], T], hint: str = "") -> T:
    """`read()`, or a ValueError that names `what`. Libraries fail in many ways, and few say where.

    Damage to the dataset shows at every read, so it is tried again. Any other exception, such as a
    signal handler's, is raised as it is. The system's errors, such as FileNotFoundError, keep their
    kind. So does an ImportError, which ends with the `hint`.
    """
    try:
        return read()
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        if type(again := _error_of(read)) is not type(error):
            if again is not None and type(_error_of(read)) is type(error):
                raise again from None  # it was the second reading that was interrupted
            raise
        if isinstance(error, ImportError):
            raise ImportError(f"cannot read {what}: {error}{hint}") from error
        # For bad content libraries give no errno, or that of a seek to a damaged offset.
        if isinstance(error, OSError) and error.errno and error.errno != errno.EINVAL:
            raise OSError(error.errno, f"cannot read {what}: {os.strerror(error.errno)}") from error
        cause = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise ValueError(f"cannot read {what}: {cause}") from error


def _error_of(read: Callable[[], object]) -> Exception | None:
    try:
        read()
    except Exception as error:
        return error
    return None
