"""Batches made ahead of time on background threads."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from relive.engine.store import Store


@dataclass(slots=True)
class Batch:
    data: Any
    info: dict[Any, Any]
    slots: Tensor
    ran_out: bool
    clears: int  # how often the storage had been emptied when it was drawn


Draw = Callable[[int], Batch]
Finish = Callable[[Batch], Batch]


class Prefetcher:
    """One thread draws, in order; several finish (collate, transform and pin) what it drew.

    Drawing stops at the end of an epoch and at an error, which the caller's own draw then meets.
    """

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self._start()

    def _start(self) -> None:
        self._process = os.getpid()
        self._guard = threading.Lock()
        self._drawer = ThreadPoolExecutor(1, "relive-draw")
        self._finishers = ThreadPoolExecutor(min(self.depth, os.cpu_count() or 1), "relive-finish")
        self._queue: deque[Future[Batch | None]] = deque()
        self._last_draw: Future[Batch | None] | None = None
        self.batch_size: int | None = None

    def __len__(self) -> int:
        return len(self._queue) if self._process == os.getpid() else 0

    def take(self, batch_size: int) -> Batch | None:
        """The next batch, or None if the caller must draw it."""
        with self._own_guard():
            ahead = self._queue.popleft() if self._queue and batch_size == self.batch_size else None
        batch = None if ahead is None else ahead.result()
        if batch is None or batch.ran_out:
            self.discard()
        return batch

    def refill(self, store: Store, batch_size: int, draw: Draw, finish: Finish) -> None:
        with self._own_guard():
            if batch_size != self.batch_size and self._queue:
                return
            self.batch_size = batch_size
            while len(self._queue) < self.depth:
                drawn = self._drawer.submit(_draw_after, self._last_draw, draw, batch_size)
                store.draws.add(drawn)
                drawn.add_done_callback(store.draws.discard)
                self._queue.append(self._finishers.submit(_finish, drawn, finish))
                self._last_draw = drawn

    def discard(self) -> None:
        with self._own_guard():
            self._queue.clear()
            last, self._last_draw = self._last_draw, None
        if last is not None:
            last.result()

    def ready(self) -> list[Batch]:
        """Wait for the queued batches, and return those that were made."""
        with self._own_guard():
            queued = list(self._queue)
        made = (future.result() for future in queued if future.exception() is None)
        return [batch for batch in made if batch is not None]

    def put(self, batch_size: int | None, batches: list[Batch]) -> None:
        self.discard()
        with self._own_guard():
            self.batch_size = batch_size
            for batch in batches:
                self._last_draw = Future()
                self._last_draw.set_result(batch)
                self._queue.append(self._last_draw)

    def _own_guard(self) -> threading.Lock:
        if self._process != os.getpid():  # forked: the threads stayed with the parent
            self._start()
        return self._guard

    def __getstate__(self) -> tuple[int, int | None, list[Batch]]:
        return self.depth, self.batch_size, self.ready()

    def __setstate__(self, saved: tuple[int, int | None, list[Batch]]) -> None:
        self.depth = saved[0]
        self._start()
        self.put(*saved[1:])


def _draw_after(previous: Future[Batch | None] | None, draw: Draw, batch_size: int) -> Batch | None:
    if previous is not None and ((last := previous.result()) is None or last.ran_out):
        return None
    try:
        return draw(batch_size)
    except Exception:
        return None


def _finish(drawn: Future[Batch | None], finish: Finish) -> Batch | None:
    batch = drawn.result()
    return None if batch is None else finish(batch)
