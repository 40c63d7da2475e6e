"""What backs an arena: memory private to one process, or one file that processes share."""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from relive import _native
from relive.engine.pins import Pins
from relive.engine.ram import ram_limit
from relive.runtime.compat import memfd_create

PAGE = 4096
HUGE_PAGE = 2 << 20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

Bytes = NDArray[np.uint8]


def describe_size(nbytes: int) -> str:
    return f"{nbytes / 1e9:,.2f} GB ({nbytes:,} bytes)"


def _require_ram(nbytes: int) -> None:
    if nbytes > (limit := ram_limit()):
        raise MemoryError(
            f"the buffer needs {describe_size(nbytes)}, but this process can use only "
            f"{describe_size(limit)} of memory; lower max_size or use LazyMemmapStorage"
        )


def _round_up(nbytes: int, unit: int) -> int:
    return -(-nbytes // unit) * unit


class PrivateMemory:
    """Anonymous pages. They become resident when first written."""

    shared = False
    on_disk = False

    def __init__(self) -> None:
        self._regions: dict[int, Bytes] = {}
        self._end = 0

    def require(self, nbytes: int) -> None:
        _require_ram(nbytes)

    def allocate(self, nbytes: int) -> int:
        """Reserve zeroed bytes at an offset that was never used before."""
        offset = self._end
        try:
            self._regions[offset] = _native.map_memory(-1, 0, nbytes)
        except OSError as error:
            if error.errno != errno.ENOMEM:
                raise
            raise MemoryError(f"cannot allocate {describe_size(nbytes)} for the buffer") from error
        self._end += _round_up(max(nbytes, 1), PAGE)
        return offset

    def map(self, offset: int, nbytes: int) -> Bytes:
        return self._regions[offset][:nbytes]

    def keep(self, regions: Iterable[tuple[int, int]]) -> None:
        self._regions = {offset: self._regions[offset] for offset, _ in regions}

    def release(self) -> None:
        """Pages that are not kept go with the last array that is in them."""


class FileMemory:
    """Regions of one sparse file, on disk or in shared memory. Owns the descriptor.

    A region is free once it is not kept and no process has it mapped, so views stay as they are.
    """

    shared = True

    def __init__(self, fd: int, *, on_disk: bool, name: str) -> None:
        self.fd = fd
        self.on_disk = on_disk
        self.name = name
        self._pins = Pins(fd)
        self._taken: list[tuple[int, int]] = []  # as (offset, bytes)
        weakref.finalize(self, os.close, fd).atexit = False

    @classmethod
    def in_ram(cls) -> FileMemory:
        fd = memfd_create("relive")
        os.fchmod(fd, 0o600)
        return cls(fd, on_disk=False, name="shared memory")

    @classmethod
    def scratch(cls, directory: Path | None) -> FileMemory:
        """A file without a name, which vanishes with its last process however that ends."""
        with tempfile.TemporaryFile(prefix="relive-", dir=directory) as file:
            return cls(os.dup(file.fileno()), on_disk=True, name=str(directory or tempfile.tempdir))

    def require(self, nbytes: int) -> None:
        if not self.on_disk:
            _require_ram(nbytes)
        else:
            self._require_disk(nbytes)

    def allocate(self, nbytes: int) -> int:
        """Reserve zeroed bytes, in the first free region that is large enough."""
        nbytes, unit = max(nbytes, 1), HUGE_PAGE if nbytes >= HUGE_PAGE else PAGE
        size = os.fstat(self.fd).st_size
        end = _round_up(size, PAGE)
        starts = [
            _round_up(begin, unit)
            for begin, stop in self._free(end, at_least=nbytes)
            if stop == end or _round_up(begin, unit) + nbytes <= stop
        ]
        offset = starts[0] if starts else _round_up(size, unit)
        used_before = min(offset + nbytes, size) - offset
        is_zero = used_before <= 0 or _native.punch_hole(self.fd, offset, used_before)
        self._reserve(offset, nbytes)
        if not is_zero:
            self.map(offset, used_before)[:] = 0
        self._taken.append((offset, nbytes))
        return offset

    def map(self, offset: int, nbytes: int) -> Bytes:
        self._check_inside(offset, nbytes)
        return self._pins.map(offset, nbytes)

    def keep(self, regions: Iterable[tuple[int, int]]) -> None:
        self._taken = [(offset, max(nbytes, 1)) for offset, nbytes in regions]

    def release(self) -> None:
        """Give the free regions back to the file system, as far as it can take them."""
        end = _round_up(os.fstat(self.fd).st_size, PAGE)
        for begin, stop in self._free(end):
            if not _native.punch_hole(self.fd, begin, stop - begin) and stop == end:
                os.ftruncate(self.fd, begin)

    def reserve_kept(self) -> None:
        """Take the room that a sparse copy of the file lacks."""
        for offset, nbytes in self._taken:
            self._check_inside(offset, nbytes)
        self._require_disk(0)
        for offset, nbytes in self._taken:
            self._reserve(offset, nbytes)

    def _free(self, end: int, at_least: int = 1) -> list[tuple[int, int]]:
        """Whole pages, in order. It skips short gaps but for the last, which can grow."""
        gap = 0
        free: list[tuple[int, int]] = []
        for offset, nbytes in [*sorted(self._taken), (end, 0)]:
            if offset - gap >= at_least or offset == end:
                free += self._pins.unpinned(gap, offset)
            gap = _round_up(offset + nbytes, PAGE)
        pages = [(_round_up(begin, PAGE), stop) for begin, stop in free]
        return [(begin, stop) for begin, stop in pages if begin < stop]

    def _reserve(self, offset: int, nbytes: int) -> None:
        size = os.fstat(self.fd).st_size
        try:
            if self.on_disk:  # or a full disk would be a bus error at some later write
                os.posix_fallocate(self.fd, offset, nbytes)
            elif offset + nbytes > size:
                os.ftruncate(self.fd, offset + nbytes)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            os.ftruncate(self.fd, size)
            raise self._disk_full(nbytes) from error

    def _require_disk(self, more: int) -> None:
        needed = more + sum(nbytes for _, nbytes in self._taken)
        disk = shutil.disk_usage(self.fd)  # some file systems state no size
        if disk.total and needed > disk.free + os.fstat(self.fd).st_blocks * 512:
            raise self._disk_full(more or needed)

    def _check_inside(self, offset: int, nbytes: int) -> None:
        if not 0 <= offset <= offset + nbytes <= os.fstat(self.fd).st_size:
            raise ValueError(f"{self.name} is truncated or damaged: an array lies past its end")

    def _disk_full(self, nbytes: int) -> OSError:
        free = describe_size(shutil.disk_usage(self.fd).free)
        message = f"no room for the buffer's {describe_size(nbytes)} at {self.name}; {free} free"
        return OSError(errno.ENOSPC, message)


Memory = PrivateMemory | FileMemory
