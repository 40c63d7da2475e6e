"""Finds when a ring's rows were written, without storing a time for each.

Rows are numbered by the write count, and the stored ones lie in that order behind the cursor. So a
slot gives a row's number, and a short log of times against the write count gives its time.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from relive.engine.ring import APPENDED, CLEARS, HEAD, WRITTEN, Ring

_FINEST_SECONDS = 0.01
_WIDEST = 0.05  # an entry spans at most this share of its age: under 1,000 entries a year
_MOST_ENTRIES = 2048


class Ages(NamedTuple):
    """The ages of those rows whose age is known."""

    seconds: Sequence[float]
    rows: Sequence[int] = ()  # the same ages, as the number of records written since


class WriteTimes:
    """Covers the rows appended since it was made, or since the ring's order last changed."""

    def __init__(self, ring: Ring) -> None:
        self._head, self._written, self._clears = (
            ring.counters[word] for word in (HEAD, WRITTEN, CLEARS)
        )
        self._known_from: int = self._written
        # For each entry: the write count at its end, and the times of its first and last write.
        self._ends: list[int] = []
        self._spans: list[list[float]] = []

    def follow(self, ring: Ring, now: float, *, after_write: bool) -> None:
        """Log the rows written since the last call."""
        counters = ring.counters
        head, written, clears = counters[HEAD], counters[WRITTEN], counters[CLEARS]
        gain, moved = written - self._written, head - self._head
        appended = counters[APPENDED] if after_write else 0
        # An eviction keeps the rows' order. After a load or a write in place, it is unknown.
        if not (gain == moved if clears == self._clears else max(moved, 0) < gain == appended):
            self._known_from, self._ends, self._spans = written - appended, [], []
            gain = appended
        self._head, self._written, self._clears = head, written, clears
        if gain <= 0:
            return
        if self._spans and now - self._spans[-1][0] < _FINEST_SECONDS:
            self._ends[-1], self._spans[-1][1] = written, now
            return
        self._ends.append(written)
        self._spans.append([now, now])
        if len(self._ends) > _MOST_ENTRIES:
            self._thin(now)

    def ages(self, ring: Ring, slots: Sequence[int], now: float) -> Ages:
        self.follow(ring, now, after_write=False)
        newest, lanes, period = self._head - 1, ring.lanes, ring.period
        known = self._written - self._known_from
        rows = [since for slot in slots if (since := (newest - slot // lanes) % period) < known]
        spans = (self._spans[bisect_right(self._ends, self._written - 1 - since)] for since in rows)
        seconds = [now - (first + last) / 2 for first, last in spans]
        return Ages(seconds, [since * lanes for since in rows])

    def _thin(self, now: float) -> None:
        ends, spans = self._ends[:1], self._spans[:1]
        for end, span in zip(self._ends[1:], self._spans[1:], strict=True):
            if span[1] - spans[-1][0] <= _WIDEST * (now - span[1]):
                ends[-1], spans[-1][1] = end, span[1]
            else:
                ends.append(end)
                spans.append(span)
        self._ends, self._spans = ends, spans
