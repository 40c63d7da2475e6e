"""Keeps a write's rows until they are in place, so that anyone can finish an interrupted one."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from relive import _native
from relive.engine.arena import Arena
from relive.engine.header import PRIORITIZED

_ROWS, _SLOTS, _PRIORITIES = "journal/rows", "journal/slots", "journal/priorities"
_SMALLEST_WORDS = 512
_KEPT_WORDS = 8 << 20  # the memory of a journal over this 64 MB is freed after each write


class NewPriorities(NamedTuple):
    """Those that records start with, which are committed with them."""

    name: str  # of the index that keeps them
    values: Tensor  # one for each record, in float32 or float64


Entry = tuple[Any, Tensor | None, NewPriorities | None]  # the rows, their slots, their priorities


class PrivateJournal:
    """Only an exception or a fork can interrupt a private write, and its input survives both."""

    room = priority_room = math.inf
    oversized = False

    def __init__(self) -> None:
        self.entry: Entry | None = None

    def fits(self, records: int, slots: Tensor | None) -> bool:
        return True

    def grow(self, records: int, slots: Tensor | None) -> None:
        pass

    def record(self, rows: Any, slots: Tensor | None, priorities: NewPriorities | None) -> None:
        self.entry = rows, slots, priorities

    def grow_priorities(self, count: int) -> None:
        pass

    def give_back(self) -> None:
        pass

    def recall(self) -> Entry:
        return self.entry or (None, None, None)  # a native append leaves its rows in place

    def serve(self, appender: _native.Appender) -> None:
        pass


class SharedJournal:
    """A copy of the rows and their slots in the arena, where it outlives a killed writer."""

    def __init__(self, arena: Arena, table: Any) -> None:
        self._arena, self._table = arena, table
        if _ROWS not in arena:
            arena.create(_ROWS, np.int64, _SMALLEST_WORDS)
            arena.create(_SLOTS, np.int64, _SMALLEST_WORDS)
        self._rows, self._slots = arena[_ROWS], arena[_SLOTS]
        self._head = self._slots.data  # whether there are rows, and the slot count or -1
        self._header = arena.words
        self._priorities = arena[_PRIORITIES] if _PRIORITIES in arena else np.zeros(1)
        self.priority_room = len(self._priorities) - 1  # their count comes first
        self.entry = None  # nothing is kept in this process
        self.room = 0 if table is None else table.journal_room(self._rows.nbytes)  # in records
        # On disk its room stays reserved, or a full disk would be a bus error.
        self.oversized = len(self._rows) > _KEPT_WORDS and not arena.memory.on_disk

    def fits(self, records: int, slots: Tensor | None) -> bool:
        return records <= self.room and (slots is None or 2 + slots.numel() <= len(self._slots))

    def grow(self, records: int, slots: Tensor | None) -> None:
        """Draft a journal that fits, with room to spare so that this is rare."""
        row_words = self._table.journal_bytes(records) // 8 + 1
        for name, words in ((_ROWS, row_words), (_SLOTS, 0 if slots is None else slots.numel())):
            if words + 2 > len(self._arena[name]):
                self._arena.create(name, np.int64, words + 2 + min(words, _KEPT_WORDS // 8))

    def record(self, rows: Any, slots: Tensor | None, priorities: NewPriorities | None) -> None:
        self._head[0] = rows is not None
        self._head[1] = -1 if slots is None else slots.numel()
        if slots is not None:
            self._slots[2 : 2 + slots.numel()] = slots.numpy().ravel()
        if rows is not None:
            self._table.save(rows, self._rows)
        self._header[PRIORITIZED] = 0
        if priorities is not None:
            self._priorities[0] = count = priorities.values.numel()
            self._priorities[1 : 1 + count] = priorities.values.numpy().ravel()
            self._header[PRIORITIZED] = _serial(priorities.name)

    def serve(self, appender: _native.Appender) -> None:
        appender.use_journal(self._rows, self._slots)

    def grow_priorities(self, count: int) -> None:
        self._arena.create(_PRIORITIES, np.float64, max(2 * count, _SMALLEST_WORDS))

    def give_back(self) -> None:
        self._arena.zero(_ROWS)

    def recall(self) -> Entry:
        rows = self._table.saved(self._rows) if self._head[0] else None
        count = self._head[1]
        slots = None if count < 0 else torch.from_numpy(self._slots[2 : 2 + count].copy())
        for name in self._arena.meta["states"]:
            if _serial(name) == self._header[PRIORITIZED]:
                values = self._priorities[1 : 1 + int(self._priorities[0])].copy()
                return rows, slots, NewPriorities(name, torch.from_numpy(values))
        return rows, slots, None


Journal = PrivateJournal | SharedJournal


def _serial(index_name: str) -> int:
    return int(index_name.rpartition("-")[2])
