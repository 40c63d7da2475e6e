"""Keeps a write's rows until they are in place, so that anyone can finish an interrupted one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.engine.arena import Arena

_ROWS, _SLOTS = "journal/rows", "journal/slots"
_SMALLEST_WORDS = 512
_KEPT_WORDS = 8 << 20  # the memory of a journal over this 64 MB is freed after each write


class PrivateJournal:
    """Only an exception or a fork can interrupt a private write, and its input survives both."""

    room = math.inf
    oversized = False

    def __init__(self) -> None:
        self.entry: tuple[Any, Tensor | None] | None = None

    def fits(self, records: int, slots: Tensor | None) -> bool:
        return True

    def grow(self, records: int, slots: Tensor | None) -> None:
        pass

    def record(self, rows: Any, slots: Tensor | None) -> None:
        self.entry = rows, slots

    def give_back(self) -> None:
        pass

    def recall(self) -> tuple[Any, Tensor | None]:
        assert self.entry is not None
        return self.entry


class SharedJournal:
    """A copy of the rows and their slots in the arena, where it outlives a killed writer."""

    def __init__(self, arena: Arena, table: Any) -> None:
        self._arena, self._table = arena, table
        if _ROWS not in arena:
            arena.create(_ROWS, np.int64, _SMALLEST_WORDS)
            arena.create(_SLOTS, np.int64, _SMALLEST_WORDS)
        self._rows, self._slots = arena[_ROWS], arena[_SLOTS]
        self._head = self._slots.data  # whether there are rows, and the slot count or -1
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

    def record(self, rows: Any, slots: Tensor | None) -> None:
        self._head[0] = rows is not None
        self._head[1] = -1 if slots is None else slots.numel()
        if slots is not None:
            self._slots[2 : 2 + slots.numel()] = slots.numpy().ravel()
        if rows is not None:
            self._table.save(rows, self._rows)

    def give_back(self) -> None:
        self._arena.zero(_ROWS)

    def recall(self) -> tuple[Any, Tensor | None]:
        rows = self._table.saved(self._rows) if self._head[0] else None
        count = self._head[1]
        return rows, None if count < 0 else torch.from_numpy(self._slots[2 : 2 + count].copy())
