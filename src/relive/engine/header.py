"""An arena's first page: its signature, its lock, and a few words that are set one at a time."""

from __future__ import annotations

import os
import struct
from pathlib import Path

import numpy as np

from relive.engine.memory import Bytes

NEWEST_FORMAT = 2  # a file has the oldest that can describe it
_SIGNATURE = struct.Struct("<16sq")
_MAGIC = b"relive arena\n\0\0\0"
_LOCK_OFFSET = 64
_PLACE, _PLACE_OFFSET = struct.Struct("<36sq"), 2048

# Of `Header.words`, the native lock reads the first two and owns the rest of the first 32.
MANIFEST, UNFINISHED = 0, 1
APPEND, REPLACE, PATCH, CLEAR, UPDATE_STATE = range(1, 6)  # what may be unfinished
REPLACED = 32  # whether another file has taken this one's name
UNWRITTEN = 33  # whether it has never had room for records
ON_TRIAL = 34  # the process whose buffer is still being made, or failed to make that room
PRIORITIZED = 35  # the serial number of the index that the journal has priorities for, or 0


class Header:
    def __init__(self, page: Bytes) -> None:
        self._page = page.data
        self.lock_memory = page[_LOCK_OFFSET:]
        self.words = self.lock_memory.view(np.int64).data

    def sign(self) -> None:
        _SIGNATURE.pack_into(self._page, 0, _MAGIC, 1)

    @property
    def is_signed(self) -> bool:
        return bool(_SIGNATURE.unpack_from(self._page)[0] == _MAGIC)

    def check_signature(self) -> None:
        if not self.is_signed:
            raise ValueError("it is not the file of a Relive buffer")
        if not 1 <= (version := _SIGNATURE.unpack_from(self._page)[1]) <= NEWEST_FORMAT:
            raise ValueError(
                f"it has format version {version}, and this Relive reads 1 to {NEWEST_FORMAT}"
            )

    def raise_version(self, version: int) -> None:
        """In one store, since others may be reading the signature."""
        words = self._page[: _SIGNATURE.size].cast("q")
        words[-1] = max(words[-1], version)

    def claim_place(self) -> None:
        """Record where the lock is valid. Only for a header that nobody else is using."""
        _PLACE.pack_into(self._page, _PLACE_OFFSET, *_this_place())

    def why_elsewhere(self) -> str | None:
        """Why this process cannot use the lock, which knows its holder by thread id."""
        boot, namespace = _PLACE.unpack_from(self._page, _PLACE_OFFSET)
        here = _this_place()
        if not namespace or (boot, namespace) == here:  # release 1 records no place
            return None
        there = "in another container" if boot == here[0] else "on another host"
        return (
            f"the buffer is in use {there}, and only processes in one PID namespace can share "
            "it; run them in one, or use a RayReplayBuffer"
        )


def _this_place() -> tuple[bytes, int]:
    """What names this run of this machine's kernel, and this PID namespace within it."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_bytes().strip()
    return boot, os.stat("/proc/self/ns/pid").st_ino
