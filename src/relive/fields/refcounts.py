"""Keeps the heaps' counts equal to the references that the table's columns hold.

Values are stored before a write commits, where no record refers to them. The references are then
journalled and written like any column, so a kill can at worst leave the counts wrong. A flag stays
set while they change, and whoever finds it counts again.
"""

from __future__ import annotations

from collections.abc import Callable, Sized
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from relive import _native
from relive.engine.arena import Arena
from relive.engine.ring import Ring

_WORDS = "frames/words"
_DIRTY, _REACH = range(2)  # the flag, and how many slots may hold references
_RECOUNT_STEP = 1 << 16


class Staged(NamedTuple):
    """A write whose references are counted already, which keeps their values until it is done."""

    rows: Sized
    slots: Tensor  # that it writes, each once
    references: list[Tensor | None]


class Refcounts:
    """Held. `columns` are those of `table` that hold references, as `[slots, n]`, with heaps."""

    def __init__(
        self,
        arena: Arena,
        ring: Ring,
        table: _native.Table,
        columns: list[tuple[Tensor, _native.Heap]],
    ) -> None:
        self._words = arena.at_least(_WORDS, np.int64, 2)[0].data
        self._table, self._ring, self._capacity = table, ring, ring.capacity
        self._columns, self._heaps = [c for c, _ in columns], [heap for _, heap in columns]
        nothing = _native.Pattern({}, None, "")
        self._raw = _native.Table(self._columns, [False] * len(columns), 0, False, False, nothing)
        self.staged: Staged | None = None

    @property
    def dirty(self) -> bool:
        return bool(self._words[_DIRTY])

    def begin(self, reach: int = 0) -> None:
        """The counts are about to change, and the slots below `reach` to get references."""
        self.repair()
        self.invalidate()
        self._words[_REACH] = max(self._words[_REACH], reach)

    def end(self) -> None:
        self._words[_DIRTY] = 0

    def repair(self) -> None:
        """Count again, if a change was cut short. Refuses a reference that leads nowhere."""
        if not self.dirty:
            return
        self.staged = None
        for heap in self._heaps:
            heap.reset()
        for slots in torch.split(torch.arange(self._reach(), device="cpu"), _RECOUNT_STEP):
            self._count(self._raw.read(slots, self._capacity), 1)
        self.end()

    def write(self, rows: Any, first: int) -> None:
        self._write(self._table.write, rows, first)

    def write_at(self, rows: Any, slots: Tensor) -> None:
        self._write(self._table.write_at, rows, slots)

    def clear(self) -> None:
        self.invalidate()
        for column in self._columns:  # through NumPy, since torch may refuse an inference tensor
            column.numpy()[: self._reach()] = 0
        for heap in self._heaps:
            heap.reset()
        self.end()

    def invalidate(self) -> None:
        self._words[_DIRTY] = 1

    def _reach(self) -> int:
        reach: int = max(self._words[_REACH], self._ring.touched_slots)
        self._words[_REACH] = reach
        return reach

    def _write(self, copy: Callable[[Any, Any], None], rows: Any, where: int | Tensor) -> None:
        staged, self.staged = self.staged, None
        self.invalidate()
        if staged is None or staged.rows is not rows:  # a recovery, which leaves the flag set
            return copy(rows, where)
        self._count(self._raw.read(staged.slots, self._capacity), -1)
        copy(rows, where)
        self._count(self._raw.read(staged.slots, self._capacity), 1)
        self._count(staged.references, -1)
        self.end()

    def _count(self, references: list[Tensor] | list[Tensor | None], change: int) -> None:
        for heap, values in zip(self._heaps, references, strict=True):
            if values is not None:
                heap.count(values, change)
