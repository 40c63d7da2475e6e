"""What passes through one shard: by caller, lately, and how old the sampled records are."""

from __future__ import annotations

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from time import monotonic
from typing import Any, NamedTuple

from torch import Tensor

from relive.distributed.ages import Ages, WriteTimes
from relive.distributed.metrics import OTHERS, publish
from relive.engine.store import Store

Report = dict[str, Any]

_WINDOW_SECONDS = 10  # of rates and ages, besides the second that is under way
MOST_CALLERS = 2048  # writers, and as many readers
_AGED_BATCHES, _AGED_ROWS = 8, 32  # in each quarter of a second, and of each of those batches
# A traffic's keys, and how the values of several shards make one.
_JOINS: dict[str, Callable[[Iterable[float]], float]] = {
    **dict.fromkeys(("calls", "rows", "bytes", "rows_per_second", "bytes_per_second"), sum),
    "wait_seconds": max,
    "idle_seconds": min,
}


class _Traffic:
    """Totals, and what they were at the start of each of the latest busy seconds."""

    __slots__ = ("bytes", "calls", "marks", "rows", "seen_at", "waited")

    def __init__(self, now: float) -> None:
        self.calls = self.rows = self.bytes = 0
        self.waited, self.seen_at = 0.0, now
        self.marks: list[tuple[int, int, int]] = []

    def add(self, now: float, rows: int, nbytes: int) -> None:
        if not self.marks or self.marks[-1][0] != int(now):
            self.marks = [*self.marks[-_WINDOW_SECONDS:], (int(now), self.rows, self.bytes)]
        self.calls += 1
        self.rows += rows
        self.bytes += nbytes
        self.seen_at = now

    def figures(self, now: float) -> tuple[float, ...]:
        """Calls, rows and bytes; the rows and bytes of the window; and the seconds waited."""
        rows, nbytes, start = 0, 0, int(now) - _WINDOW_SECONDS
        for second, rows_before, bytes_before in self.marks:
            if second >= start:
                rows, nbytes = self.rows - rows_before, self.bytes - bytes_before
                break
        return self.calls, self.rows, self.bytes, rows, nbytes, self.waited


class _Side:
    """All writes, or all reads. The callers that were longest idle give way to new ones."""

    def __init__(self, now: float) -> None:
        self.total, self._began = _Traffic(now), now
        self._callers: OrderedDict[str, _Traffic] = OrderedDict()
        self._others_seen_at: float | None = None

    def of(self, caller: str, now: float) -> _Traffic:
        if (traffic := self._callers.get(caller)) is not None:
            self._callers.move_to_end(caller)
            return traffic
        if len(self._callers) == MOST_CALLERS:
            self._others_seen_at = self._callers.popitem(last=False)[1].seen_at
        return self._callers.setdefault(caller, _Traffic(now))

    def report(self, now: float) -> tuple[Report, dict[str, Report]]:
        span = max(now - max(int(now) - _WINDOW_SECONDS, self._began), 1.0)

        def entry(figures: Sequence[float], seen_at: float) -> Report:
            calls, rows, nbytes, recent_rows, recent_bytes, waited = figures
            rates, times = (
                (recent_rows / span, recent_bytes / span),
                (max(waited, 0), now - seen_at),
            )
            return dict(zip(_JOINS, (calls, rows, nbytes, *rates, *times), strict=True))

        total = self.total.figures(now)
        each = {caller: traffic.figures(now) for caller, traffic in self._callers.items()}
        callers = {caller: entry(each[caller], self._callers[caller].seen_at) for caller in each}
        if self._others_seen_at is not None:
            rest = [whole - sum(parts) for whole, *parts in zip(total, *each.values(), strict=True)]
            callers[OTHERS] = entry(rest, self._others_seen_at)
        return entry(total, self.total.seen_at), callers


class _Aged(NamedTuple):
    """A batch, of whose `rows` some were `looked_at`."""

    time: float
    rows: int
    looked_at: int
    ages: Ages


class Meter:
    """Any thread may call it. With a `store`, it finds the ages of slots.

    It reads the ring's counters without the store's lock: counting a call must neither wait nor
    fail, and a torn read can only make some ages unknown.
    """

    def __init__(self, name: str, shard: int, store: Store | None = None) -> None:
        self._shard, self._guard, now = shard, threading.Lock(), monotonic()
        self._writes, self._reads = _Side(now), _Side(now)
        self._aged: deque[_Aged] = deque(maxlen=_AGED_BATCHES * 4 * (_WINDOW_SECONDS + 1))
        self._store = store
        self._times = None if store is None else WriteTimes(store.ring)
        publish(self.report, {"name": name, "shard": str(shard)})

    def wrote(self, caller: str, rows: int, nbytes: int) -> None:
        """A store's `rows` are given in steps, of all its lanes. `nbytes` is what travelled."""
        with self._guard:
            now = monotonic()
            rows *= 1 if self._store is None else self._store.ring.lanes
            self._writes.total.add(now, rows, nbytes)
            self._writes.of(caller, now).add(now, rows, nbytes)
            if self._store is not None and self._times is not None:
                self._times.follow(self._store.ring, now, after_write=True)

    def served(
        self,
        caller: str,
        rows: int,
        nbytes: int,
        slots: Tensor | None = None,
        ages: Sequence[float] | None = None,
    ) -> None:
        """A buffer gives the sampled `slots`, and a queue the `ages` in seconds."""
        with self._guard:
            now, aged = monotonic(), self._aged
            self._reads.total.add(now, rows, nbytes)
            self._reads.of(caller, now).add(now, rows, nbytes)
            if rows and (len(aged) < _AGED_BATCHES or now - aged[-_AGED_BATCHES].time >= 0.25):
                aged.append(_Aged(now, rows, *self._ages(now, slots, ages)))

    def _ages(
        self, now: float, slots: Tensor | None, ages: Sequence[float] | None
    ) -> tuple[int, Ages]:
        if ages is not None and len(ages):
            some = [float(age) for age in ages[:: -(-len(ages) // _AGED_ROWS)]]
            return len(some), Ages(some)
        if slots is None or not slots.numel() or self._store is None or self._times is None:
            return 1, Ages(())
        chosen = slots.reshape(-1)[:: -(-slots.numel() // _AGED_ROWS)].tolist()
        chosen = [slot for slot in chosen if slot >= 0]
        return len(chosen) or 1, self._times.ages(self._store.ring, chosen, now)

    def waited(self, caller: str, seconds: float, *, to_write: bool) -> None:
        with self._guard:
            side, now = self._writes if to_write else self._reads, monotonic()
            for traffic in (side.total, side.of(caller, now)):
                traffic.waited += seconds
                traffic.seen_at = now

    def report(self) -> Report:
        with self._guard:
            now = monotonic()
            (written, writers), (read, readers) = self._writes.report(now), self._reads.report(now)
            batches = [each for each in self._aged if each.time >= int(now) - _WINDOW_SECONDS]
        return {
            "shard": self._shard,
            "written": written,
            "read": read,
            "sample_age": _age_of(batches),
            "writers": writers,
            "readers": readers,
        }


def combined(reports: Mapping[int, Report | None]) -> Report:
    """The `reports` of all shards as one, by their numbers. That of a lost shard is None."""
    live = [report for report in reports.values() if report is not None]
    return {
        "shards": [_of_shard(number, reports[number]) for number in sorted(reports)],
        "writers": _by_caller(report["writers"] for report in live),
        "readers": _by_caller(report["readers"] for report in live),
    }


def _of_shard(number: int, report: Report | None) -> Report:
    own = {key: value for key, value in (report or {}).items() if key not in ("writers", "readers")}
    return own | {"shard": number, "lost": report is None}


def _by_caller(shards: Iterable[dict[str, Report]]) -> dict[str, Report]:
    parts: dict[str, list[Report]] = {}
    for callers in shards:
        for caller, traffic in callers.items():
            parts.setdefault(caller, []).append(traffic)
    return {caller: _joined(each) for caller, each in parts.items()}


def _joined(parts: Sequence[Report]) -> Report:
    """A caller that waits for several shards sleeps in each of them at once."""
    return {key: join(part[key] for part in parts) for key, join in _JOINS.items()}


def _age_of(batches: Sequence[_Aged]) -> Report | None:
    """Each row that was looked at stands for its share of a batch."""
    if not batches:
        return None
    weighted = [(each.rows / each.looked_at, each.ages) for each in batches]
    unknown = sum(each.rows * (1 - len(each.ages.seconds) / each.looked_at) for each in batches)
    return {
        "mean_seconds": _mean([(weight, ages.seconds) for weight, ages in weighted]),
        "max_seconds": max(
            (max(ages.seconds) for _, ages in weighted if ages.seconds), default=None
        ),
        "mean_rows": _mean([(weight, ages.rows) for weight, ages in weighted]),
        "unknown": unknown / sum(each.rows for each in batches),
    }


def _mean(weighted: Sequence[tuple[float, Sequence[float]]]) -> float | None:
    count = sum(weight * len(values) for weight, values in weighted)
    return sum(weight * sum(values) for weight, values in weighted) / count if count else None
