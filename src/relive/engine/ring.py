"""Which slots hold records, where the next one goes, and each row's generation.

A row is one step of every lane, and slot = row * lanes + lane. The stored rows are always
[0, length): writes are atomic, so the ring has no gaps.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive import _native
from relive.engine.arena import Arena

# Words of `Ring.counters`.
HEAD = 0  # rows appended since the ring was last empty
WRITTEN = 1  # the public write count
TOUCHED = 2  # no row from here on was ever written
EDITS = 3  # counts the changes that are not appends
CLEARS = 4  # counts the times that all records went at once
# What the write under way makes of the first two, and the rows that it appends.
NEXT_HEAD, NEXT_WRITTEN, APPENDED = 5, 6, 7

_COUNTERS, _STAMPS = "ring/counters", "ring/stamps"


class Ring:
    """A view of the arena, remade whenever its manifest changes."""

    def __init__(self, arena: Arena) -> None:
        self.max_size: int = arena.meta["max_size"]
        self.ndim: int = arena.meta["ndim"]
        self.rows: int = arena.meta["rows"]  # allocated: none until the first write
        self.lane_shape: tuple[int, ...] = tuple(arena.meta["lane_shape"])
        self.lanes = math.prod(self.lane_shape)
        self.period = period_of(self.max_size, self.lane_shape)
        self.capacity = self.rows * self.lanes
        self.counters = arena.at_least(_COUNTERS, np.int64, 8)[0].data
        self.stamp_array = arena.at_least(_STAMPS, np.int64, self.rows)[0]
        self.stamps = _native.Stamps(self.stamp_array, self.lanes)

    @property
    def length(self) -> int:
        head: int = self.counters[HEAD]
        return head if head < self.period else self.period

    @property
    def stored(self) -> int:
        head: int = self.counters[HEAD]
        return (head if head < self.period else self.period) * self.lanes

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
            "stamps": torch.from_numpy(self.stamp_array[: self.counters[TOUCHED]]),
        }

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
        if not 0 <= min(head, ring.period) <= touched <= ring.rows:
            raise ValueError("the saved cursor lies outside the saved rows")
        torch.from_numpy(ring.stamp_array[:touched]).copy_(stamps)
        for word, value in ((HEAD, head), (WRITTEN, saved["write_count"]), (TOUCHED, touched)):
            ring.counters[word] = value
        ring.counters[CLEARS] = self.counters[CLEARS] + 1
        return ring


def period_of(max_size: int, lane_shape: tuple[int, ...]) -> int:
    """The rows of a full ring: `max_size` records, rounded up to whole rows."""
    return -(-max_size // math.prod(lane_shape))


def allocate_rows(arena: Arena, lane_shape: tuple[int, ...], needed: int, *, grows: bool) -> None:
    """Draft room for every row, or for a ring that `grows`, well over the `needed` ones."""
    period = period_of(arena.meta["max_size"], lane_shape)
    rows = min(period, max(4 * needed, 1024)) if grows else period
    arena.meta.update(rows=rows, lane_shape=list(lane_shape))
