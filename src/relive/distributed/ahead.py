"""Keeps a request for batches in flight while the caller uses those that have come."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from relive.distributed.backends import Batches, OneShard


class Ahead:
    """One request brings `depth` batches, since a call through Ray costs more than a batch."""

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self.ready: deque[tuple[Any, bool]] = deque()
        self._coming: Callable[[], Batches] | None = None
        self._size = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Ahead, (self.depth,)

    def discard(self) -> None:
        with self._lock:
            self.ready.clear()
            self._coming = None

    def take(self, backend: OneShard, size: int, options: dict[str, Any]) -> tuple[Any, bool]:
        """A sample with its info, and whether it ended an epoch."""
        with self._lock:
            if size != self._size:
                if backend.facts.has_epochs and (self.ready or self._coming):
                    raise ValueError(
                        f"batches of {self._size} were prefetched; sampling {size} now "
                        "would leave their records out of the epoch"
                    )
                self.ready.clear()
                self._coming, self._size = None, size
            if not self.ready:
                self._refill(backend, options)
            return self.ready.popleft()

    def _refill(self, backend: OneShard, options: dict[str, Any]) -> None:
        coming, self._coming = self._coming, None
        if coming is not None:
            with suppress(RuntimeError):  # what stood in the way then may be gone by now
                self.ready.extend(coming())
        if not self.ready:
            self.ready.extend(backend.request_batches(1, self._size, True, options, ahead=False)())
        if not self.ready[-1][1]:  # the next epoch is not begun, as its length is not known yet
            with suppress(RuntimeError):
                self._coming = backend.request_batches(self.depth, self._size, True, {}, ahead=True)
