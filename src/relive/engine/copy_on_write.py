"""A disk-backed buffer's file, read without a lock and without ever writing to it."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from relive.engine.memory import Bytes, PrivateMemory

_MAP_NORESERVE = 0x4000  # or a file that is larger than memory could not be mapped


class CopyOnWriteMemory(PrivateMemory):
    """What this process writes stays private. The other pages go on showing the file."""

    shared = True  # so that a write which a kill left unfinished is completed from its journal

    def __init__(self, path: Path) -> None:
        super().__init__()
        with path.open("rb") as file:
            self._end = os.fstat(file.fileno()).st_size
            pages = mmap.mmap(file.fileno(), self._end, mmap.MAP_PRIVATE | _MAP_NORESERVE)
        self._file = np.frombuffer(pages, np.uint8)

    def map(self, offset: int, nbytes: int) -> Bytes:
        if offset in self._regions:
            return super().map(offset, nbytes)
        if not 0 <= offset <= offset + nbytes <= len(self._file):
            raise ValueError("it is truncated or damaged: an array lies past its end")
        return self._file[offset : offset + nbytes]

    def keep(self, regions: Iterable[tuple[int, int]]) -> None:
        super().keep(region for region in regions if region[0] in self._regions)

    def reserve_kept(self) -> None:
        """It takes no room on the disk."""
