"""Reference-counted bytes in the arena, for values that a record only refers to."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor

from relive import _native
from relive.engine.arena import Arena
from relive.engine.columns import copy_fields
from relive.engine.memory import HUGE_PAGE

LENGTH_BITS = 24  # a reference is `offset << LENGTH_BITS | length`, and 0 stands for zeros
MAX_VALUE_BYTES = (1 << LENGTH_BITS) - 1

# Its words: the lines ever used, those in use, the next byte to try, and a block that is set aside.
_END, _USED, _CURSOR, _BLOCK = 0, 1, 2, 4
_SMALLEST_CHUNK, _GROWTH = 1 << 20, 4  # a new chunk adds a quarter
_PARTS = 64  # under a small limit, a heap's first chunk is only this part of its share


class HeapSnapshot(TypedDict, total=False):
    tables: list[Any]  # for each chunk, a list of one tensor of lines, or a checkpoint's table
    dictionary: torch.Tensor  # of zstd, if the values are frames


class HeapFull(Exception):
    """Nothing was stored; `needed` more bytes would be enough.

    So would an empty heap of `alone` bytes, if that is known.
    """

    def __init__(self, needed: int, alone: int | None = None) -> None:
        self.needed, self.alone = needed, alone


class Heap:
    """A view of the arrays under `prefix`, remade whenever the manifest changes.

    Chunks are added, and never moved. They are cut into lines, each with a count of the references
    to it. `native` stores, counts and reads values.

    Args:
        line: the bytes of a line.
        value_bytes: the most that a value usually takes, so that a smaller chunk is useless. With
            None, values are of all sorts and sizes, so under a limit the heap is one chunk.
        remembered: how many recent values a new one is looked for among, to be stored once.
        of_chains: whether each value refers to the one before it, and keeps it stored.
    """

    def __init__(
        self,
        arena: Arena,
        prefix: str,
        *,
        line: int,
        value_bytes: int | None,
        remembered: int = 2,
        of_chains: bool = False,
    ) -> None:
        self._arena, self._prefix, self._line, self._value_bytes = arena, prefix, line, value_bytes
        count = len(arena.names(f"{prefix}chunk/"))
        self._chunks = [arena[f"{prefix}chunk/{number}"] for number in range(count)]
        self._words = arena.at_least(f"{prefix}words", np.int64, _BLOCK + (value_bytes is None))[0]
        self._counts = arena.at_least(f"{prefix}counts", np.uint32, self.capacity // line)[0]
        self._recent = arena.at_least(f"{prefix}recent", np.uint64, 2 * remembered)[0]
        arrays = self._words, self._counts, (*self._chunks,), line, self._recent
        self.native = _native.Heap(*arrays, arena.memory.on_disk, of_chains)

    @property
    def capacity(self) -> int:
        return sum(map(len, self._chunks))

    @property
    def held_bytes(self) -> int:
        """All that was ever in use, since its pages stay resident."""
        lines = len(self._counts[: self._words[_END]])
        return lines * (self._line + self._counts.itemsize) + self._recent.nbytes

    @property
    def used_bytes(self) -> int:
        """Of the lines that are in use, as they were last counted."""
        lines = int(self._words[_USED])
        set_aside = int(self._words[_BLOCK]) & MAX_VALUE_BYTES if self._value_bytes is None else 0
        return lines * self._line - set_aside

    def bytes_of(self, references: Tensor) -> Tensor:
        """What each row of a column's references, or of its links, refers to."""
        is_links = references.dtype is torch.int32
        return ((references > 0) * self._line if is_links else references & MAX_VALUE_BYTES).sum(1)

    def store(self, blobs: _native.Blobs, *, cannot_grow: bool) -> Tensor:
        """The reference for each of the blobs' choices, counted once; or else raises `HeapFull`."""
        if isinstance(references := self.native.store(blobs, cannot_grow), int):
            raise self.full(references, *blobs.sizes())
        return references

    def full(self, needed: int, total: int, largest: int) -> HeapFull:
        """For values of `total` bytes, of which `needed` are new. None lies across two chunks."""
        return HeapFull(needed, total + max(len(self._chunks) - 1, 0) * largest)

    @property
    def is_plausible(self) -> bool:
        """Whether its words lie within it. In a damaged file they may not, until it is reset."""
        end, cursor = self._words[_END], self._words[_CURSOR]
        return bool(0 <= end <= len(self._counts) and 0 <= cursor <= self.capacity)

    def next_chunk(self, needed: int, left: float, heaps: int) -> int:
        """The bytes to add for `needed` more, or 0 if not even one value fits.

        So many `heaps` share the bytes that are `left`, and none may take much more than it needs.
        """
        value_bytes = self._value_bytes or needed
        smallest = _SMALLEST_CHUNK if heaps == 1 else min(_SMALLEST_CHUNK, left / heaps / _PARTS)
        if self._value_bytes is None and heaps == 1 and left < math.inf:
            smallest = left
        wanted = max(needed + value_bytes, self.capacity // _GROWTH, smallest) + self._line
        if wanted > HUGE_PAGE:  # its last huge page would be resident anyway
            wanted += -wanted % HUGE_PAGE
        share = max(left / heaps, needed + self._line - 1)
        nbytes = int(min(wanted, share, left)) // self._line * self._line
        return nbytes if nbytes >= min(needed, value_bytes) else 0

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

    def restore(self, saved: HeapSnapshot, room: int) -> None:
        """Fill a heap that was just drafted. Its references are yet to be counted.

        If it is to be one chunk, that has at least `room` bytes.
        """
        tables = [(table, next(iter(table))) for table in saved["tables"] if len(table) == 1]
        fits = (torch.uint8, (self._line,))
        if [(lines.dtype, lines.shape[1:]) for _, lines in tables] != [fits] * len(saved["tables"]):
            raise ValueError("the saved heap does not match its description")
        sizes = [len(lines) for _, lines in tables]
        if count := max(sum(sizes), room // self._line if self._value_bytes is None else 0):
            self.add_chunk(count * self._line)
            whole = torch.from_numpy(self._chunks[-1]).view(-1, self._line)
            for (table, _), part in zip(
                tables, whole[: sum(sizes)].split_with_sizes(sizes), strict=True
            ):
                copy_fields(table, [part])


def heap_of_copies(read: Callable[[int], bytes], references: Tensor) -> tuple[_native.Heap, Tensor]:
    """A heap outside any arena that holds only these values, and the references to them there."""
    distinct, places = np.unique(references.numpy().ravel(), return_inverse=True)
    values = [read(each) if each else b"" for each in distinct.tolist()]
    lengths = distinct & MAX_VALUE_BYTES
    own = ((lengths.cumsum() - lengths) << LENGTH_BITS | lengths) * (lengths > 0)
    return heap_of(bytearray().join(values)), torch.from_numpy(own[places]).view(references.shape)


def heap_of(content: bytearray) -> _native.Heap:
    """One outside any arena, which is only read."""
    chunks = (np.frombuffer(content, np.uint8),) if content else ()
    words, counts, recent = (
        np.zeros(4, np.int64),
        np.zeros(len(chunks), np.uint32),
        np.zeros(4, np.uint64),
    )
    return _native.Heap(words, counts, chunks, len(content) or 1, recent, False, False)
