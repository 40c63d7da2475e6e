"""A shard's traffic statistics: totals and recent rates by caller, and the age of samples."""

from __future__ import annotations

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from time import monotonic
from typing import Any, NamedTuple

from torch import Tensor

from relive.distributed.monitoring.metrics import OTHERS, publish
from relive.distributed.monitoring.write_times import Ages, WriteTimes
from relive.engine.store import Store

Report = dict[str, Any]

_WINDOW_SECONDS = 10  # of rates and ages, plus the current second
MOST_CALLERS = 2048  # tracked writers, and as many readers
# Ages are measured for at most 8 batches each quarter of a second, and 32 rows of each.
_AGED_BATCHES, _AGED_ROWS = 8, 32
# The keys of a counter's report, and how each is merged across shards.
_MERGES: dict[str, Callable[[Iterable[float]], float]] = {
    **dict.fromkeys(("calls", "rows", "bytes", "rows_per_second", "bytes_per_second"), sum),
    "wait_seconds": max,
    "idle_seconds": min,
}


class _Counter:
    """Running totals, with a snapshot of them from the start of each recent active second."""

    __slots__ = ("bytes", "calls", "rows", "seen_at", "snapshots", "waited")

    def __init__(self, now: float) -> None:
        self.calls = self.rows = self.bytes = 0
        self.waited, self.seen_at = 0.0, now
        self.snapshots: list[tuple[int, int, int]] = []

    def add(self, now: float, rows: int, nbytes: int) -> None:
        if not self.snapshots or self.snapshots[-1][0] != int(now):
            self.snapshots = [*self.snapshots[-_WINDOW_SECONDS:], (int(now), self.rows, self.bytes)]
        self.calls += 1
        self.rows += rows
        self.bytes += nbytes
        self.seen_at = now

    def totals(self, now: float) -> tuple[float, ...]:
        """Calls, rows and bytes; the rows and bytes of the window; and the seconds waited."""
        rows, nbytes, start = 0, 0, int(now) - _WINDOW_SECONDS
        for second, rows_before, bytes_before in self.snapshots:
            if second >= start:
                rows, nbytes = self.rows - rows_before, self.bytes - bytes_before
                break
        return self.calls, self.rows, self.bytes, rows, nbytes, self.waited


class _Direction:
    """The counters of all writes, or of all reads. New callers evict the longest idle."""

    def __init__(self, now: float) -> None:
        self.total, self._began = _Counter(now), now
        self._callers: OrderedDict[str, _Counter] = OrderedDict()
        self._others_seen_at: float | None = None

    def of(self, caller: str, now: float) -> _Counter:
        if (counter := self._callers.get(caller)) is not None:
            self._callers.move_to_end(caller)
            return counter
        if len(self._callers) == MOST_CALLERS:
            self._others_seen_at = self._callers.popitem(last=False)[1].seen_at
        return self._callers.setdefault(caller, _Counter(now))

    def report(self, now: float) -> tuple[Report, dict[str, Report]]:
        span = max(now - max(int(now) - _WINDOW_SECONDS, self._began), 1.0)

        def entry(totals: Sequence[float], seen_at: float) -> Report:
            calls, rows, nbytes, recent_rows, recent_bytes, waited = totals
            rates, times = (
                (recent_rows / span, recent_bytes / span),
                (max(waited, 0), now - seen_at),
            )
            return dict(zip(_MERGES, (calls, rows, nbytes, *rates, *times), strict=True))

        total = self.total.totals(now)
        each = {caller: counter.totals(now) for caller, counter in self._callers.items()}
        callers = {caller: entry(each[caller], self._callers[caller].seen_at) for caller in each}
        if self._others_seen_at is not None:
            rest = [whole - sum(parts) for whole, *parts in zip(total, *each.values(), strict=True)]
            callers[OTHERS] = entry(rest, self._others_seen_at)
        return entry(total, self.total.seen_at), callers


class _AgeSample(NamedTuple):
    """The ages of one batch, measured on `inspected` of its `rows`."""

    time: float
    rows: int
    inspected: int
    ages: Ages


class TrafficStats:
    """Thread-safe counters of one shard. Given a `store`, it also finds the ages of slots.

    It reads the ring's counters without the store's lock: counting a request must neither wait nor
    fail, and a torn read can only make some ages unknown.
    """

    def __init__(self, name: str, shard: int, store: Store | None = None) -> None:
        self._shard, self._lock, now = shard, threading.Lock(), monotonic()
        self._writes, self._reads = _Direction(now), _Direction(now)
        self._age_samples: deque[_AgeSample] = deque(
            maxlen=_AGED_BATCHES * 4 * (_WINDOW_SECONDS + 1)
        )
        self._store = store
        self._times = None if store is None else WriteTimes(store.ring)
        publish(self.report, {"name": name, "shard": str(shard)})

    def wrote(self, caller: str, rows: int, nbytes: int) -> None:
        """Count a write. With a store, `rows` is per lane. `nbytes` is the size on the wire."""
        with self._lock:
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
        """Count a read. A buffer gives the sampled `slots`; a queue, `ages` in seconds."""
        with self._lock:
            now, samples = monotonic(), self._age_samples
            self._reads.total.add(now, rows, nbytes)
            self._reads.of(caller, now).add(now, rows, nbytes)
            if rows and (
                len(samples) < _AGED_BATCHES or now - samples[-_AGED_BATCHES].time >= 0.25
            ):
                samples.append(_AgeSample(now, rows, *self._ages(now, slots, ages)))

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
        with self._lock:
            direction, now = self._writes if to_write else self._reads, monotonic()
            for counter in (direction.total, direction.of(caller, now)):
                counter.waited += seconds
                counter.seen_at = now

    def report(self) -> Report:
        with self._lock:
            now = monotonic()
            (written, writers), (read, readers) = self._writes.report(now), self._reads.report(now)
            batches = [
                each for each in self._age_samples if each.time >= int(now) - _WINDOW_SECONDS
            ]
        return {
            "shard": self._shard,
            "written": written,
            "read": read,
            "sample_age": _age_of(batches),
            "writers": writers,
            "readers": readers,
        }


def combined(reports: Mapping[int, Report | None]) -> Report:
    """Merge the shards' reports, given by shard number. A lost shard's is None."""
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
        for caller, counter in callers.items():
            parts.setdefault(caller, []).append(counter)
    return {caller: _merged(each) for caller, each in parts.items()}


def _merged(parts: Sequence[Report]) -> Report:
    """Waits are not summed, since a caller waits in all shards at the same time."""
    return {key: join(part[key] for part in parts) for key, join in _MERGES.items()}


def _age_of(batches: Sequence[_AgeSample]) -> Report | None:
    """Estimate the ages, weighting each inspected row by the rows that it represents."""
    if not batches:
        return None
    weighted = [(each.rows / each.inspected, each.ages) for each in batches]
    unknown = sum(each.rows * (1 - len(each.ages.seconds) / each.inspected) for each in batches)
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
