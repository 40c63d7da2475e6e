"""A table some of whose columns hold references to frames, and read as stacks of them.

Frames are stored before a write commits, where no record refers to them. The references are then
journalled and written like any field, so a kill can at worst leave the counts of references wrong.
A flag says so, and they are counted again.
"""

from __future__ import annotations

from collections.abc import Iterable, Sized
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive import _native
from relive.heap.frame_pool import FramePool

MISCOUNTED, REACH = range(2)  # words: the flag, and the slots that may hold references
_RECOUNT_STEP = 1 << 16


class FrameTable:
    def __init__(
        self,
        table: _native.Table,
        pools: list[tuple[FramePool, list[int]]],
        words: NDArray[Any],
        shape: tuple[int, int],
    ) -> None:
        """`pools` has each camera's pool, and its columns. `shape` is the slots and the columns."""
        self.pools, self._table, self._words = pools, table, words.data
        self._capacity, self._every_column = shape[0], list(range(shape[1]))
        self._staged: tuple[Sized, list[tuple[FramePool, Tensor]]] | None = None
        self.match_fields, self.save, self.saved = table.match_fields, table.save, table.saved
        self.journal_bytes, self.journal_room = table.journal_bytes, table.journal_room

    def match(self, data: Any, step_axis: int) -> None:
        return None

    def read(self, slots: Tensor, stored: int) -> list[Tensor]:
        return self.read_some(slots, stored, self._every_column)

    def read_some(self, slots: Tensor, stored: int, chosen: list[int]) -> list[Tensor]:
        values = self._table.read_some(slots, stored, chosen)
        for pool, columns in self.pools:
            if places := [chosen.index(column) for column in columns if column in chosen]:
                for place, stacks in zip(
                    places, pool.decode([values[p] for p in places]), strict=True
                ):
                    values[place] = stacks
        return values

    @property
    def miscounted(self) -> bool:
        return bool(self._words[MISCOUNTED])

    def settle_counts(self) -> None:
        """Count the references again, if a write was cut short."""
        if not self.miscounted:
            return
        self._staged = None
        for pool, _ in self.pools:
            pool.frames.reset()
        for slots in torch.split(torch.arange(self._words[REACH], device="cpu"), _RECOUNT_STEP):
            self._count(self._references(slots), 1)
        self._words[MISCOUNTED] = 0

    def doubt_counts(self, reach: int = 0) -> None:
        self._words[MISCOUNTED] = 1
        self._words[REACH] = max(self._words[REACH], reach)

    def expect(self, rows: Sized, held: list[tuple[FramePool, Tensor]]) -> None:
        """`held` are counted already, and keep the frames of `rows` until those are written."""
        self._staged = rows, held

    def write(self, rows: Any, first: int) -> None:
        slots = _native.consecutive(first, min(len(rows), self._capacity), self._capacity)
        self._write(rows, slots, lambda: self._table.write(rows, first))

    def write_at(self, rows: Any, slots: Tensor) -> None:
        distinct = np.unique(slots.numpy())
        self._write(
            rows,
            torch.from_numpy(distinct[distinct >= 0]),
            lambda: self._table.write_at(rows, slots),
        )

    def clear(self, tensors: list[Tensor]) -> None:
        self.doubt_counts()
        for _, columns in self.pools:
            for column in columns:  # through NumPy, since torch may refuse an inference tensor
                tensors[column].view(self._capacity, -1).numpy()[: self._words[REACH]] = 0
        self._words[REACH] = 0
        self.settle_counts()

    def _write(self, rows: Any, slots: Tensor, copy: Any) -> None:
        staged, self._staged = self._staged, None
        self.doubt_counts(int(slots.numpy().max(initial=-1)) + 1)
        evicted = self._references(slots)
        copy()
        if staged is not None and staged[0] is rows:  # and not a recovery, which leaves the doubt
            self._count(self._references(slots), 1)
            self._count(evicted + staged[1], -1)
            self._words[MISCOUNTED] = 0

    def _references(self, slots: Tensor) -> list[tuple[FramePool, Tensor]]:
        return [
            (pool, references)
            for pool, columns in self.pools
            for references in self._table.read_some(slots, self._capacity, columns)
        ]

    @staticmethod
    def _count(references: Iterable[tuple[FramePool, Tensor]], change: int) -> None:
        for pool, values in references:
            pool.frames.count(values, change)
