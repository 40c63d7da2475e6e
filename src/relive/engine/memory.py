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

PAGE = 4096
_HUGE_PAGE = 2 << 20
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

Bytes = NDArray[np.uint8]


def describe_size(nbytes: int) -> str:
    return f"{nbytes / 1e9:,.2f} GB ({nbytes:,} bytes)"


def _require_ram(nbytes: int) -> None:
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for path in map(Path, _CGROUP_LIMITS):
        if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
            limit = min(limit, int(text))
    if nbytes > limit:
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
            raise MemoryError(f"cannot allocate {describe_size(nbytes)} for the buffer") from error
        self._end += _round_up(max(nbytes, 1), PAGE)
        return offset

    def map(self, offset: int, nbytes: int) -> Bytes:
        return self._regions[offset][:nbytes]

    def keep_only(self, regions: Iterable[tuple[int, int]]) -> None:
        self._regions = {offset: self._regions[offset] for offset, _ in regions}


class FileMemory:
    """Regions of one sparse file, on disk or in shared memory. Owns the descriptor."""

    shared = True

    def __init__(self, fd: int, *, on_disk: bool, name: str) -> None:
        self.fd = fd
        self.on_disk = on_disk
        self.name = name
        weakref.finalize(self, os.close, fd).atexit = False

    @classmethod
    def in_ram(cls) -> FileMemory:
        if not hasattr(os, "memfd_create"):
            return cls.scratch(None)
        fd = os.memfd_create("relive")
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
        elif nbytes > shutil.disk_usage(self.fd).free:
            raise self._disk_full(nbytes)

    def allocate(self, nbytes: int) -> int:
        """Reserve zeroed bytes at an offset that was never used before."""
        offset = _round_up(os.fstat(self.fd).st_size, _HUGE_PAGE if nbytes >= _HUGE_PAGE else PAGE)
        try:
            os.ftruncate(self.fd, offset + max(nbytes, 1))
            if self.on_disk:  # or a full disk would be a bus error at some later write
                os.posix_fallocate(self.fd, offset, max(nbytes, 1))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise self._disk_full(nbytes) from error
            raise
        return offset

    def map(self, offset: int, nbytes: int) -> Bytes:
        if not 0 <= offset <= offset + nbytes <= os.fstat(self.fd).st_size:
            raise ValueError(f"{self.name} is truncated or damaged: an array lies past its end")
        return _native.map_memory(self.fd, offset, nbytes)

    def keep_only(self, regions: Iterable[tuple[int, int]]) -> None:
        free_from = 0
        end = _round_up(os.fstat(self.fd).st_size, PAGE)
        for offset, nbytes in [*sorted(regions), (end, 0)]:
            if offset > free_from:
                _native.punch_hole(self.fd, free_from, offset - free_from)
            free_from = _round_up(offset + nbytes, PAGE)

    def _disk_full(self, nbytes: int) -> OSError:
        free = describe_size(shutil.disk_usage(self.fd).free)
        message = f"no room for the buffer's {describe_size(nbytes)} at {self.name}; {free} free"
        return OSError(errno.ENOSPC, message)


Memory = PrivateMemory | FileMemory
