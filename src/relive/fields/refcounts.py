"""Keeps the heaps' counts equal to the references that the table's columns hold.

Values are stored before a write commits, where no record refers to them. The references are then
journalled and written like any column, so a kill can at worst leave the counts wrong. A flag stays
set while they change, and whoever finds it counts again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence, Sized
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from relive import _native
from relive.engine.arena import Arena
from relive.engine.ring import Ring
from relive.fields.base import Field, Values
from relive.records.structure import Path

T = TypeVar("T")

_WORDS = "frames/words"
_DIRTY, _REACH = range(2)  # the flag, and how many slots may hold references
_RECOUNT_STEP = 1 << 16


class _Staged(NamedTuple):
    """A write whose references are counted already, which keeps their values until it is done."""

    rows: Sized
    slots: Tensor | None  # that it writes, each once; None if it leaves all references as they are
    references: Values


class Refcounts:
    """Held. Writes to `table`, and counts the references that its `fields` keep in `columns`."""

    def __init__(
        self,
        arena: Arena,
        ring: Ring,
        table: _native.Table,
        fields: list[Field],
        columns: dict[Path, Tensor],
    ) -> None:
        self._words = arena.at_least(_WORDS, np.int64, 2)[0].data
        self._table, self._ring, self._capacity = table, ring, ring.capacity
        heaps = {path: field.heap for field in fields if field.heap for path in field.referring}
        self._numbers = [[*columns].index(path) for path in heaps]
        self._columns = [columns[path].view(ring.capacity, -1) for path in heaps]
        self._heaps = [heap.native for heap in heaps.values()]
        nothing = _native.Pattern({}, None, "")
        self._raw = _native.Table(self._columns, [False] * len(heaps), 0, False, False, nothing)
        self._staged: _Staged | None = None
        if not all(heap.is_plausible for heap in heaps.values()):
            self.invalidate()

    @property
    def dirty(self) -> bool:
        return bool(self._words[_DIRTY])

    def begin(self, reach: int = 0) -> None:
        """The counts are about to change, and the slots below `reach` to get references."""
        self._repair()
        self.invalidate()
        self._words[_REACH] = max(self._words[_REACH], reach)

    def end(self) -> None:
        self._words[_DIRTY] = 0

    def stage(self, rows: Sized, slots: Tensor | None, values: Values) -> None:
        """`rows`, made of these `values` for each column, are about to be written to `slots`."""
        self._staged = _Staged(rows, slots, [values[number] for number in self._numbers])

    def recount(self) -> None:
        self.invalidate()
        self._repair()

    def write(self, rows: _native.Rows, first: int) -> None:
        self._write(self._table.write, rows, first)

    def write_at(self, rows: _native.Rows, slots: Tensor) -> None:
        self._write(self._table.write_at, rows, slots)

    def release(self, slots: Tensor) -> None:
        """Take the references out of `slots`. Not for links, which others depend on."""
        self.begin()
        for heap, column in zip(self._heaps, self._columns, strict=True):
            heap.release(column, slots)
        self.end()

    def clear(self) -> None:
        self.invalidate()
        for column in self._columns:  # through NumPy, since torch may refuse an inference tensor
            column.numpy()[: self._reach()] = 0
        for heap in self._heaps:
            heap.reset()
        self.end()

    def _repair(self) -> None:
        """Count again, if a change was cut short. Refuses a reference that leads nowhere."""
        if not self.dirty:
            return
        self._staged = None
        for heap in self._heaps:
            heap.reset()
        for slots in torch.split(torch.arange(self._reach(), device="cpu"), _RECOUNT_STEP):
            self._count(self._raw.read(slots, self._capacity), 1)
        self.end()

    def invalidate(self) -> None:
        """The next change counts again first."""
        self._words[_DIRTY] = 1

    def _reach(self) -> int:
        reach: int = min(max(self._words[_REACH], self._ring.touched_slots), self._capacity)
        self._words[_REACH] = reach
        return reach

    def _write(self, copy: Callable[[_native.Rows, T], None], rows: _native.Rows, where: T) -> None:
        staged, self._staged = self._staged, None
        if staged is None or staged.rows is not rows:  # a recovery, which leaves the flag set
            self.invalidate()
            return copy(rows, where)
        if staged.slots is None:
            return copy(rows, where)
        self.invalidate()
        self._count(self._raw.read(staged.slots, self._capacity), -1)
        copy(rows, where)
        if staged.slots.numel() != len(rows) or any(each is None for each in staged.references):
            # Some references were not written, or some columns keep theirs.
            self._count(self._raw.read(staged.slots, self._capacity), 1)
            self._count(staged.references, -1)
        self.end()

    def _count(self, references: Sequence[Tensor | None], change: int) -> None:
        for heap, values in zip(self._heaps, references, strict=True):
            if values is not None:
                heap.count(values, change)
