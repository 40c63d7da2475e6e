"""Which slots hold records, where the next one goes, and each row's generation.

A row is one step of every lane, and slot = row * lanes + lane. The stored rows are always
[0, length): writes are atomic, so the ring has no gaps.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive import _native
from relive.engine.arena import Arena

# Words of `Ring.counters`.
HEAD = 0  # rows appended since the ring was last empty
WRITTEN = 1  # the public write count
TOUCHED = 2  # no row from here on was ever written
EDITS = 3  # counts the changes that are not appends
CLEARS = 4  # counts the times that all records went, or moved, at once
VIEWED = 5  # whether users ever had a writable view of the records
WRITER = 6  # names the thread that appended last; with 0, whoever is next continues its steps
MANY_WRITERS = 7  # once that has changed, INTERLEAVED or TAKING_TURNS
APPENDED = 8  # the rows that the write under way appends; `plan` keeps its other effects after it
HAND_OVER = 12  # if that write changes the writer: TAKING_TURNS if it may go on with an episode
_WORDS = 13
NOBODY, SOMEBODY = -1, -2  # as WRITER: the next write is another's; after NOBODY it never goes on
INTERLEAVED, TAKING_TURNS = 1, 2  # whether a writer may have broken into another's episode, or not
NEW_WRITER = 1 << 62  # in a row's stamp: another writer appended the row before it

Moment = tuple[int, int, int]  # HEAD, EDITS and CLEARS

_COUNTERS, _STAMPS = "ring/counters", "ring/stamps"


class Ring(_native.Ring):
    """A view of the arena, remade whenever its manifest changes."""

    depends_on_next_row = False  # whether a write can change how the row before it is kept

    def __init__(self, arena: Arena) -> None:
        self.max_size: int = arena.meta["max_size"]
        self.ndim: int = arena.meta["ndim"]
        self.rows: int = arena.meta["rows"]  # allocated: none until the first write
        self.lane_shape: tuple[int, ...] = tuple(arena.meta["lane_shape"])
        self.lanes = math.prod(self.lane_shape)
        self.period = period_of(self.max_size, self.lane_shape)
        self.capacity = self.rows * self.lanes
        self.counter_array = arena.at_least(_COUNTERS, np.int64, _WORDS)[0]
        self.counters = self.counter_array.data
        self.stamps = arena.at_least(_STAMPS, np.int64, self.rows)[0]
        super().__init__(self.counter_array, self.stamps, self.lanes, self.period)

    @property
    def length(self) -> int:
        return self.stored() // self.lanes

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.length, *self.lane_shape)

    @property
    def cursor(self) -> int:
        head: int = self.counters[HEAD]
        return head % self.period

    @property
    def touched_slots(self) -> int:
        touched: int = self.counters[TOUCHED]
        return touched * self.lanes

    def cleared_since(self, moment: Moment) -> bool:
        return bool(self.counters[CLEARS] != moment[2])

    def changed_since(self, moment: Moment, slots: Tensor) -> bool:
        """Whether any of `slots` may have been written after `moment`."""
        first, written = self._appended_since(moment)
        if self.counters[EDITS] != moment[1]:
            return True
        return bool(
            written and ((slots.numpy() // self.lanes - first) % self.period < written).any()
        )

    def rows_changed_since(self, moment: Moment, begin: int, end: int) -> bool:
        # Appends that reach into a range of rows cover its first row, or start inside it.
        first = self._appended_since(moment)[0]
        row = first if begin <= first < end else begin
        return self.changed_since(moment, self.slots_from(row % self.period, 1))

    def _appended_since(self, moment: Moment) -> tuple[int, int]:
        """The first row that appends have changed, and how many."""
        appended = self.counters[HEAD] - moment[0]
        before = int(self.depends_on_next_row and appended > 0)
        return (moment[0] - before) % self.period, appended + before

    def slots_from(self, row: int, rows: int) -> Tensor:
        return _native.consecutive(row * self.lanes, rows * self.lanes, self.period * self.lanes)

    def coordinates(self, slots: Tensor) -> Tensor:
        """Slots as users see them: unchanged with one dimension, else `[..., ndim]`."""
        return slots if self.ndim == 1 else _native.unravel(slots, self.lane_shape)

    def snapshot(self) -> dict[str, Any]:
        return {
            "max_size": self.max_size,
            "ndim": self.ndim,
            "lane_shape": list(self.lane_shape) if self.rows else None,
            "head": self.counters[HEAD],
            "write_count": self.counters[WRITTEN],
            "many_writers": bool(self.counters[MANY_WRITERS] or self.counters[WRITER] == NOBODY),
            "taking_turns": self.counters[MANY_WRITERS] == TAKING_TURNS
            and self.counters[WRITER] != NOBODY,
            "stamps": torch.from_numpy(self.stamps[: self.counters[TOUCHED]]),
        }

    def keep(self, arena: Arena, rows: NDArray[np.int64]) -> None:
        """Draft a ring that holds these of its `rows`, from the first row on."""
        touched = self.counters[TOUCHED]
        stamps = arena.create(_STAMPS, np.int64, self.rows)
        stamps[:touched] = (self.stamps[:touched] & ~NEW_WRITER) + 1
        stamps[: len(rows)] |= self.stamps[rows] & NEW_WRITER
        counters = arena.create(_COUNTERS, np.int64, _WORDS)
        counters[:] = self.counter_array
        counters[HEAD] = len(rows)
        counters[[EDITS, CLEARS]] += 1

    def replace(self, arena: Arena, saved: dict[str, Any], *, grows: bool) -> Ring:
        """Draft a ring that is in the `saved` state."""
        for setting in ("max_size", "ndim"):
            if saved[setting] != getattr(self, setting):
                raise ValueError(
                    f"the saved storage has {setting}={saved[setting]}, "
                    f"but this one has {setting}={getattr(self, setting)}"
                )
        arena.drop("ring/")
        stamps, head, lane_shape = saved["stamps"], saved["head"], saved["lane_shape"]
        touched = stamps.shape[0]
        if lane_shape is None:
            arena.meta.update(rows=0, lane_shape=[])
        elif len(lane_shape) != self.ndim - 1 or min(lane_shape, default=1) < 1:
            raise ValueError(f"the saved lanes {lane_shape} do not fit ndim={self.ndim}")
        else:
            allocate_rows(arena, tuple(lane_shape), touched, grows=grows)
        ring = Ring(arena)
        counts_fit = all(0 <= count < 2**62 for count in (head, saved["write_count"]))
        if not (counts_fit and min(head, ring.period) <= touched <= ring.rows):
            raise ValueError("the saved cursor lies outside the saved rows")
        torch.from_numpy(ring.stamps[:touched]).copy_(stamps)
        for word, value in ((HEAD, head), (WRITTEN, saved["write_count"]), (TOUCHED, touched)):
            ring.counters[word] = value
        # A lone writer goes on after a load. Of several, there is no telling which was last.
        if saved.get("taking_turns"):
            ring.counters[MANY_WRITERS], ring.counters[WRITER] = TAKING_TURNS, SOMEBODY
        elif saved["many_writers"]:
            ring.counters[MANY_WRITERS], ring.counters[WRITER] = INTERLEAVED, NOBODY
        elif saved.get("one_of_many") and head:  # its writer may have moved on to another shard
            ring.counters[WRITER] = SOMEBODY
        ring.counters[VIEWED] = arena.meta.get("wraps", False)
        for word in (EDITS, CLEARS):
            ring.counters[word] = self.counters[word] + 1
        return ring


def period_of(max_size: int, lane_shape: tuple[int, ...]) -> int:
    """The rows of a full ring: `max_size` records, rounded up to whole rows."""
    return -(-max_size // math.prod(lane_shape))


def allocate_rows(arena: Arena, lane_shape: tuple[int, ...], needed: int, *, grows: bool) -> None:
    """Draft room for every row, or for a ring that `grows`, well over the `needed` ones."""
    period = period_of(arena.meta["max_size"], lane_shape)
    rows = min(period, max(4 * needed, 1024)) if grows else period
    arena.meta.update(rows=rows, lane_shape=list(lane_shape))
