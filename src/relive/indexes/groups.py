"""An index of the records, sorted by a key that groups them, and read only by rank."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import is_non_tensor
from torch import Tensor

from relive.engine.boundaries import MissingKey
from relive.engine.index import Index
from relive.records.convert import to_scores
from relive.records.structure import Path, describe
from relive.runtime.devices import CPU
from relive.runtime.refusals import unless_faulty

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Packed = NDArray[np.bytes_]

_BLOCK = 1024
LOWEST = np.iinfo(np.int64).min
UNREADABLE = LOWEST  # the key of a record whose entries are missing or invalid


def pack(*columns: Integers | int) -> Packed:
    """Rows of integers as byte strings that sort as the rows do."""
    words = np.empty((np.size(columns[0]), len(columns)), ">i8")
    for place, column in enumerate(columns):
        words[:, place] = column ^ LOWEST
    return words.view(f"S{8 * len(columns)}")[:, 0]


def unpack(rows: Packed) -> Integers:
    """The columns that `pack` was given."""
    words: Integers = rows.view(">i8").reshape(-1, rows.itemsize // 8) ^ LOWEST
    return words.T


def to_sortable(numbers: Floats) -> Integers:
    """Integers that sort as the numbers do."""
    bits = np.abs(numbers).view(np.int64)
    return np.where(numbers < 0, -bits, bits)


def from_sortable(keys: Integers) -> Floats:
    numbers: Floats = np.copysign(np.abs(keys).view(np.float64), keys)
    return numbers


def one_number_each(
    values: object, count: int, path: Path, reduce: Callable[..., Floats]
) -> Floats:
    """`reduce` of each record's values along axis 1, or NaN where they are not numbers."""
    if isinstance(values, list):
        unwrapped = (value.data if is_non_tensor(value) else value for value in values)
        return np.concatenate([_numbers(value, 1, path, reduce) for value in unwrapped])
    return _numbers(values, count, path, reduce)


def _numbers(values: object, count: int, path: Path, reduce: Callable[..., Floats]) -> Floats:
    scores = None if values is None else unless_faulty(to_scores, values, path)
    if scores is None or scores.numel() % count:
        return np.full(count, math.nan)
    table = scores.numpy().reshape(count, -1).astype(np.float64)
    with np.errstate(all="ignore"):
        return reduce(table, axis=1) if table.size else np.full(count, math.nan)


class SortedRows:
    """A set of packed rows in derived arrays: sorted blocks under one directory.

    It is read only by rank, so that no answer depends on how the blocks came to be split.
    """

    def __init__(self, index: Index, name: str, columns: int) -> None:
        # Two neighbours always hold at least half a block.
        blocks, dtype = 4 * index.ring.capacity // _BLOCK + 4, f"S{8 * columns}"
        rows = index.derived(f"{name}/rows", np.int64, blocks * _BLOCK * columns)
        self._rows = rows.view(dtype).reshape(blocks, _BLOCK)
        self._used = index.derived(f"{name}/used", np.int64, 1)
        # The directory, by place in the order. The blocks named past the used places are free.
        self._blocks = index.derived(f"{name}/blocks", np.int64, blocks)
        self._sizes = index.derived(f"{name}/sizes", np.int64, blocks)
        self._floors = index.derived(f"{name}/floors", np.int64, blocks * columns).view(dtype)

    def clear(self) -> None:
        self._blocks[:] = np.arange(len(self._blocks))
        self._used[0], self._sizes[0] = 1, 0

    def __len__(self) -> int:
        return int(self._sizes[: self._used[0]].sum())

    def at(self, ranks: Integers) -> Integers:
        """The columns of the rows at these ranks."""
        ends = self._sizes[: self._used[0]].cumsum()
        places = ends.searchsorted(ranks, "right")
        return unpack(self._rows[self._blocks[places], ranks - ends[places] + self._sizes[places]])

    def ranks(self, rows: Packed) -> Integers:
        """How many rows of the set come before each of these."""
        sizes, places = self._sizes[: self._used[0]], self._places(rows)
        ranks: Integers = sizes.cumsum()[places] - sizes[places]
        for place, part in _runs(places):
            ranks[part] += self._held(place).searchsorted(rows[part])
        return ranks

    def add(self, rows: Packed) -> None:
        """`rows` are sorted, and not in the set."""
        for place, part in _runs(self._places(rows)):
            held, new = self._held(place), rows[part]
            before = held.searchsorted(new)
            if before[0] == before[-1]:
                self._put(place, np.concatenate([held[: before[0]], new, held[before[0] :]]))
            else:
                self._put(place, np.insert(held, before, new))

    def remove(self, rows: Packed) -> None:
        """`rows` are sorted, and in the set."""
        for place, part in _runs(self._places(rows)):
            held = self._held(place)
            found = held.searchsorted(rows[part])
            if found[-1] - found[0] < len(found):
                self._put(place, np.concatenate([held[: found[0]], held[found[-1] + 1 :]]))
            else:
                self._put(place, np.delete(held, found))
        sizes = self._sizes[: self._used[0]]
        for place in np.flatnonzero(sizes[:-1] + sizes[1:] < _BLOCK // 2)[::-1].tolist():
            if sizes[place] + sizes[place + 1] < _BLOCK // 2:
                self._put(place, np.concatenate([self._held(place), self._held(place + 1)]))
                self._shift(place + 1, -1)

    def _places(self, rows: Packed) -> Integers:
        return self._floors[1 : self._used[0]].searchsorted(rows, "right")

    def _held(self, place: int) -> Packed:
        return self._rows[self._blocks[place], : self._sizes[place]]

    def _put(self, place: int, rows: Packed) -> None:
        if len(rows) <= _BLOCK:
            self._rows[self._blocks[place], : len(rows)] = rows
            self._sizes[place] = len(rows)
            return
        pieces = np.array_split(rows, -(-len(rows) // _BLOCK))
        self._shift(place + 1, len(pieces) - 1)
        self._floors[place + 1 : place + len(pieces)] = [piece[0] for piece in pieces[1:]]
        for offset, piece in enumerate(pieces):
            self._put(place + offset, piece)

    def _shift(self, place: int, count: int) -> None:
        """Open `count` places in the directory, or if it is negative, free them."""
        end = self._used[0] + max(count, 0)
        for array in (self._blocks, self._sizes, self._floors):
            array[place:end] = np.roll(array[place:end], count)
        self._used[0] += count


def _runs(places: Integers) -> Iterator[tuple[int, slice]]:
    """Each run of equal places, last first so that splitting a block moves none still to come."""
    end = len(places)
    for begin in [*(np.flatnonzero(places[1:] != places[:-1])[::-1] + 1).tolist(), 0]:
        if begin < end:
            yield int(places[begin]), slice(begin, end)
        end = begin


class Grouped(Index, ABC):
    """The stored records in order of (key, score, slot), and each key with its count."""

    def declare(self) -> None:
        self.records = SortedRows(self, "records", 3)
        self.groups = SortedRows(self, "groups", 2)
        self._row_of = self.derived("row_of", np.int64, 3 * self.ring.capacity).view("S24")
        self._is_indexed = self.derived("is_indexed", np.uint8, self.ring.capacity).view(bool)

    def replaced(self, slots: Tensor) -> None:
        self.patched(slots)

    def patched(self, slots: Tensor) -> None:
        if not slots.numel():
            return
        places = np.unique(slots.numpy())
        # A hook must not raise; `require_readable` does, at the next draw.
        found = unless_faulty(self._read, torch.from_numpy(places))
        keys, scores = found or (np.full(len(places), UNREADABLE), 0)
        rows, was_indexed = pack(keys, scores, places), self._is_indexed[places]
        old_rows = self._row_of[places]
        changed = ~was_indexed | (rows != old_rows)
        gone = np.sort(old_rows[changed & was_indexed], kind="stable")
        self.records.remove(gone)
        self.records.add(np.sort(rows[changed], kind="stable"))
        self._row_of[places], self._is_indexed[places] = rows, True
        self._recount(unpack(gone)[0], keys[changed])

    def rebuild(self, new_slots: Tensor | None = None) -> None:
        self.records.clear()
        self.groups.clear()
        self._is_indexed[: self.ring.touched_slots] = False
        if self.columns.readable:
            self.patched(torch.arange(self.ring.stored(), device=CPU))

    def require_readable(self) -> None:
        """Raise, naming the cause, if a stored record could not be indexed."""
        (key,), _, slot = self.records.at(np.zeros(1, np.int64))
        if key != UNREADABLE:
            return
        slots = torch.tensor(slot, device=CPU)
        if self._read(slots)[0][0] != UNREADABLE:  # a later write added the field, as zeros
            self.update(self.rebuild)
            self.require_readable()
            return
        for path, values in self.columns.entries(self.watched, slots).items():
            if values is None or values[0] is None:
                raise MissingKey(f"record {slot[0]} lacks {describe(path)}, which sampling needs")
        raise ValueError(
            f"{describe(path)} must hold finite numbers; record {slot[0]} has {values[0]!r}"
        )

    @abstractmethod
    def _read(self, slots: Tensor) -> tuple[Integers, Integers | int]:
        """The records' keys and scores. Only the last of `watched` may have to be numbers."""

    def _recount(self, gone: Integers, come: Integers) -> None:
        keys, which = np.unique(np.concatenate([gone, come]), return_inverse=True)
        growth = np.bincount(which[len(gone) :], minlength=len(keys))
        growth -= np.bincount(which[: len(gone)], minlength=len(keys))
        keys, growth = keys[growth != 0], growth[growth != 0]
        if not len(keys):
            return
        sizes = np.zeros_like(keys)
        if count := len(self.groups):
            nearest, size = self.groups.at(np.minimum(self.groups.ranks(pack(keys, 0)), count - 1))
            sizes = np.where(nearest == keys, size, 0)
        self.groups.remove(pack(keys, sizes)[sizes > 0])
        self.groups.add(pack(keys, sizes + growth)[sizes + growth > 0])
