"""Reference-counted bytes in the arena, for values that a record only refers to."""

from __future__ import annotations

from typing import Any, TypedDict

import numpy as np
import torch

from relive import _native
from relive.engine.arena import Arena
from relive.engine.columns import copy_fields
from relive.engine.memory import HUGE_PAGE

LENGTH_BITS = 24  # a reference is `offset << LENGTH_BITS | length`, and 0 stands for zeros
MAX_VALUE_BYTES = (1 << LENGTH_BITS) - 1

_END, _CURSOR = 0, 2  # of the heap's words: the lines that were ever used, and the next byte to try
_SMALLEST_CHUNK, _GROWTH = 1 << 20, 4  # a new chunk adds a quarter
_PARTS = 64  # under a small limit, a heap's first chunk is only this part of its share


class HeapSnapshot(TypedDict, total=False):
    tables: list[Any]  # for each chunk, a list of one tensor of lines, or a checkpoint's table
    dictionary: torch.Tensor  # of zstd, if the values are frames


class HeapFull(Exception):
    """Nothing was stored; `needed` more bytes would be enough."""

    def __init__(self, needed: int) -> None:
        self.needed = needed


class Heap:
    """A view of the arrays under `prefix`, remade whenever the manifest changes.

    Chunks are added, and never moved. They are cut into lines, each with a count of the references
    to it. `native` stores, counts and reads values.

    Args:
        line: the bytes of a line.
        value_bytes: the most that a value usually takes, so that a smaller chunk is useless.
        remembered: how many recent values a new one is looked for among, to be stored once.
    """

    def __init__(
        self, arena: Arena, prefix: str, *, line: int, value_bytes: int, remembered: int = 2
    ) -> None:
        self._arena, self._prefix, self._line, self._value_bytes = arena, prefix, line, value_bytes
        count = len(arena.names(f"{prefix}chunk/"))
        self._chunks = [arena[f"{prefix}chunk/{number}"] for number in range(count)]
        self._words = arena.at_least(f"{prefix}words", np.int64, 4)[0]
        self._counts = arena.at_least(f"{prefix}counts", np.uint32, self.capacity // line)[0]
        self._recent = arena.at_least(f"{prefix}recent", np.uint64, 2 * remembered)[0]
        self.native = _native.Heap(
            self._words, self._counts, (*self._chunks,), line, self._recent, arena.memory.on_disk
        )

    @property
    def capacity(self) -> int:
        return sum(map(len, self._chunks))

    @property
    def held_bytes(self) -> int:
        """All that was ever in use, since its pages stay resident."""
        lines = len(self._counts[: self._words[_END]])
        return lines * (self._line + self._counts.itemsize) + self._recent.nbytes

    @property
    def is_plausible(self) -> bool:
        """Whether its words lie within it. In a damaged file they may not, until it is reset."""
        end, cursor = self._words[_END], self._words[_CURSOR]
        return bool(0 <= end <= len(self._counts) and 0 <= cursor <= self.capacity)

    def next_chunk(self, needed: int, left: float, heaps: int) -> int:
        """The bytes to add for `needed` more, or 0 if not even one value fits.

        So many `heaps` share the bytes that are `left`, and none may take much more than it needs.
        """
        smallest = _SMALLEST_CHUNK if heaps == 1 else min(_SMALLEST_CHUNK, left / heaps / _PARTS)
        wanted = max(needed + self._value_bytes, self.capacity // _GROWTH, smallest) + self._line
        if wanted > HUGE_PAGE:  # its last huge page would be resident anyway
            wanted += -wanted % HUGE_PAGE
        share = max(left / heaps, needed + self._line - 1)
        nbytes = int(min(wanted, share, left)) // self._line * self._line
        return nbytes if nbytes >= min(needed, self._value_bytes) else 0

    def add_chunk(self, nbytes: int) -> None:
        """Draft it. On disk its room is reserved now; in memory, the whole must fit."""
        memory, name = self._arena.memory, f"{self._prefix}chunk/{len(self._chunks)}"
        memory.require(nbytes if memory.on_disk else self.capacity + nbytes)
        self._chunks.append(self._arena.create(name, np.uint8, nbytes))

    def snapshot(self, *, counted: bool) -> HeapSnapshot:
        """The chunks up to the last line in use, or else ever used, each a table of lines."""
        used = np.flatnonzero(self._counts[: self._words[_END]] | (not counted))
        left, tables = (int(used[-1]) + 1) * self._line if len(used) else 0, []
        for chunk in self._chunks:
            if left > 0:
                tables.append([torch.from_numpy(chunk[:left]).view(-1, self._line)])
            left -= len(chunk)
        return {"tables": tables}

    def restore(self, saved: HeapSnapshot) -> None:
        """Fill a heap that was just drafted. Its references are yet to be counted."""
        for table in saved["tables"]:
            (lines,) = table
            if lines.dtype != torch.uint8 or lines.shape[1:] != (self._line,):
                raise ValueError("the saved heap does not match its description")
            self.add_chunk(lines.numel())
            copy_fields(table, [torch.from_numpy(self._chunks[-1]).view(-1, self._line)])


def heap_of_one(value: bytes) -> tuple[_native.Heap, int]:
    """A heap outside any arena that holds only `value`, and the reference to it."""
    words, recent, length = np.zeros(4, np.int64), np.zeros(4, np.uint64), len(value)
    chunks = (np.frombuffer(value, np.uint8).copy(),) if value else ()
    return _native.Heap(words, np.zeros(length, np.uint32), chunks, 1, recent, False), length
