"""Open files and folder locks that neither an exception nor a fork leaves behind."""

from __future__ import annotations

import errno
import fcntl
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from relive.runtime.interrupts import always, contextmanager

# What network file systems answer if they cannot lock a folder.
_CANNOT_LOCK = {errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EBADF, errno.EINVAL}

_open: dict[int, list[int]] = {}  # lists of one descriptor or none, by their id
_locks: dict[object, tuple[tuple[int, int, int], int]] = {}  # (thread, device, inode), operation


@contextmanager
def opened(path: Path, flags: int) -> Iterator[int]:
    held: list[int] = []
    with always(_close, held):
        _open[id(held)] = held
        # Within one native call, so that no handler can run before the number is noted.
        held.extend(map(os.open, [path], [flags], [0o666]))
        yield held[0]


def _close(held: list[int]) -> None:
    list(map(os.close, map(list.pop, [held] * len(held))))  # likewise
    _open.pop(id(held), None)


@contextmanager
def locked(directory: Path, operation: int) -> Iterator[int]:
    token = object()
    with opened(directory, os.O_RDONLY | os.O_DIRECTORY) as fd, always(_locks.pop, token, None):
        status = os.fstat(fd)
        holder = threading.get_ident(), status.st_dev, status.st_ino
        for other, how in list(_locks.values()):
            if other == holder and fcntl.LOCK_EX in (how, operation):
                raise RuntimeError(
                    f"this thread is in the middle of saving or loading {directory}, and would "
                    "wait for itself; in a signal handler, set a flag instead"
                )
        _locks[token] = holder, operation
        try:
            fcntl.flock(fd, operation)
        except OSError as error:
            if error.errno not in _CANNOT_LOCK:
                raise
        yield fd


def _after_fork() -> None:
    # A child that kept such a descriptor would hold the lock after its parent was killed.
    for held in list(_open.values()):
        _close(held)
    _locks.clear()


os.register_at_fork(after_in_child=_after_fork)
