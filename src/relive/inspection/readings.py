"""The counters of a live buffer or queue, read again and again. No record is read."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import relive
from relive.checkpoint.saves import as_checkpoint_error
from relive.engine.files import FILE_NAME
from relive.engine.names import is_ray_name, is_shm_name, shm_folder
from relive.engine.store import Store
from relive.indexes.usage import CALLS, RETURNED, Usage
from relive.inspection.live import live_store
from relive.inspection.paths import dataset_in, find_checkpoint
from relive.rollouts.reports import stats_of
from relive.rollouts.table import RolloutTable, ledger_name
from relive.runtime.deadlines import within
from relive.runtime.interrupts import Expired

Stats = dict[str, Any]
LIVE, MISSING, BUSY, FAILED = "live", "missing", "busy", "failed"
_COUNTERS = ("write_count", "samples_returned", "put", "done")  # of buffers, and of queues
_LOCK_SECONDS = 2


class Unreadable(Exception):
    """For now. Its arguments are a status and the reason."""


def has_only_counters(path: Path) -> bool:
    """Whether its records cannot be inspected, as they are in other machines' actors."""
    return is_ray_name(path)


class Readings:
    """Each has a "time" and a "status"; then "stats" and "rates" if that is live, or a "reason"."""

    def __init__(self, path: Path) -> None:
        self._read: Callable[[], Stats] = (_OnRay if is_ray_name(path) else _InFile)(path).stats
        self._before: Stats = {}
        self._read_at = 0.0

    def next(self) -> dict[str, Any]:
        try:
            stats = self._read()
        except Unreadable as error:
            status, reason = error.args
            if status == MISSING:
                self._before = {}
            return {"time": time.time(), "status": status, "reason": reason}
        now = time.monotonic()
        rates = {key: self._rate(key, stats, now) for key in _COUNTERS if key in stats}
        self._before, self._read_at = stats, now
        return {"time": time.time(), "status": LIVE, "stats": stats, "rates": rates}

    def _rate(self, key: str, stats: Stats, now: float) -> float | None:
        """None if the counter went back, as `empty` or a load may make it."""
        if key not in self._before or (gain := stats[key] - self._before[key]) < 0:
            return None
        return float(gain / (now - self._read_at))


class _InFile:
    """Opens the file for each reading, so that it holds no memory of one that was removed."""

    def __init__(self, path: Path) -> None:
        self._name = str(path)
        if is_shm_name(self._name):
            self._folder = shm_folder(self._name)
            return
        self._folder = path.parent if path.name == FILE_NAME else path
        if not (self._folder / FILE_NAME).exists() and (
            path.is_file() or find_checkpoint(path) or dataset_in(path)
        ):
            raise ValueError(f"{path} is not a live buffer or queue, so there is nothing to watch")

    def stats(self) -> Stats:
        with as_checkpoint_error(self._folder / FILE_NAME, "open"):
            try:
                return within(_LOCK_SECONDS, None, self._counters)
            except FileNotFoundError:
                raise Unreadable(MISSING, f"there is no buffer or queue in {self._name}") from None
            except Expired:
                raise Unreadable(BUSY, "another process holds its lock") from None

    def _counters(self) -> Stats:
        store = live_store(self._folder)
        if ledger_name(store) is None:
            return store.atomically(_of_buffer, store)
        return store.atomically(_of_queue, RolloutTable(store))


class _OnRay:
    def __init__(self, path: Path) -> None:
        self._name = str(path)
        self._handle: Any = None

    def stats(self) -> Stats:
        if self._handle is not None:
            try:
                return dict(self._handle.stats())
            except relive.ShardError:  # the name tells whether it failed, went, or was replaced
                self._handle = None
        try:
            self._handle = relive.attach(self._name)
            return dict(self._handle.stats())
        except FileNotFoundError as error:
            raise Unreadable(MISSING, str(error).partition("; pass create=")[0]) from None
        except relive.ShardError as error:
            raise Unreadable(FAILED, str(error)) from None


def _of_buffer(store: Store) -> Stats:
    """Held. Samples are those of every buffer that uses the storage."""
    ring, counts = store.ring, [i.counts for i in store.indexes.values() if isinstance(i, Usage)]
    return {
        "storage_size": ring.stored(),
        "capacity": ring.period * ring.lanes,
        "write_count": store.write_count(),
        "sample_calls": sum(each[CALLS] for each in counts),
        "samples_returned": sum(each[RETURNED] for each in counts),
        "bytes_held": store.columns.held_bytes(),
    }


def _of_queue(table: RolloutTable) -> Stats:
    """Held. Unlike the queue's own `stats`, it takes back no lease."""
    return {"heap_bytes": table.columns.heap_bytes()} | stats_of(table.ledger, table.settings)
