"""Which parts of a file some process has mapped, so that they are neither freed nor reused.

A pin is a read lock that belongs to an open file description. The mapping alone keeps that
description open, so the pin ends with the mapping: in a fork too, and however a process dies.
"""

from __future__ import annotations

import errno
import fcntl
import os
import struct
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from relive import _native
from relive.runtime.compat import F_OFD_GETLK, F_OFD_SETLK

_FLOCK = struct.Struct("hhqqi4x")  # kind, whence, start, length, process
# How file systems without such locks refuse, and those on which `flock` covers every byte.
_NO_PINS = (errno.EAGAIN, errno.EACCES, errno.EINVAL, errno.ENOLCK, errno.ENOSYS, errno.ENOENT)


class Pins:
    """Where pinning is not possible, the whole file counts as pinned."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._possible = True

    def map(self, offset: int, nbytes: int) -> NDArray[np.uint8]:
        pin = _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, offset, max(nbytes, 1), 0)
        try:
            with open(f"/proc/self/fd/{self._fd}", "r+b", buffering=0) as own:
                fcntl.fcntl(own, F_OFD_SETLK, pin)
                return _native.map_memory(own.fileno(), offset, nbytes)
        except OSError as error:
            if error.errno not in _NO_PINS:
                raise
        self._possible = False
        return _native.map_memory(self._fd, offset, nbytes)

    def unpinned(self, begin: int, end: int) -> Iterator[tuple[int, int]]:
        """The ranges between `begin` and `end` that nobody has mapped, in order."""
        pending = [(begin, end)] if self._possible else []
        while pending:
            begin, end = pending.pop()
            if begin >= end:
                continue
            wish = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, begin, end - begin, 0)
            kind, _, start, length, _ = _FLOCK.unpack(fcntl.fcntl(self._fd, F_OFD_GETLK, wish))
            if kind == fcntl.F_UNLCK:
                yield begin, end
            else:
                pending += [(start + length if length else end, end), (begin, start)]
