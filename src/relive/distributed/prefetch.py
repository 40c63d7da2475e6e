"""Keeps a request for batches in flight while the caller uses those that have come."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from relive.distributed.one import Batches, OneShard, Outcome, Wanted
from relive.distributed.shard import Outdated


class RemotePrefetcher:
    """One request brings `depth` batches, since a call through Ray costs more than a batch.

    An error waits in the place of the batch that it spoiled. All but `pop` runs on
    a courier's thread.
    """

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self._queue: tuple[Wanted, deque[Outcome]] = Wanted(0, None), deque()
        self._coming: Callable[[], Batches] | None = None
        self._lock = threading.Lock()

    @property
    def ready(self) -> deque[Outcome]:
        return self._queue[1]

    def discard(self) -> None:
        with self._lock:
            self.ready.clear()
            self._coming = None

    def pop(self, wanted: Wanted) -> Outcome | None:
        """The next one, if it has come."""
        queued, ready = self._queue
        try:
            return ready.popleft() if wanted == queued else None
        except IndexError:
            return None

    def take(self, shards: OneShard, wanted: Wanted, options: dict[str, Any]) -> Outcome:
        with self._lock:
            if wanted != self._queue[0]:
                self._want(shards, wanted)
            if (outcome := self.pop(wanted)) is not None:
                return outcome
            first, *rest = (
                self._arrivals() or shards.request_batches(1, wanted, True, options, ahead=False)()
            )
            self.ready.extend(rest)
            self._ask(shards, rest[-1] if rest else first)
            return first

    def flush(self) -> Exception | None:
        """Wait for what is in flight, and take out the first error."""
        with self._lock:
            self.ready.extend(self._arrivals())
            for outcome in list(self.ready):
                if isinstance(outcome, Exception):
                    self._queue = (
                        self._queue[0],
                        deque(other for other in _drained(self.ready) if other is not outcome),
                    )
                    return outcome
            return None

    def _want(self, shards: OneShard, wanted: Wanted) -> None:
        if shards.facts.has_epochs and (self.ready or self._coming):
            size = self._queue[0].size
            other = wanted.size if wanted.size != size else "other keys"
            raise ValueError(
                f"batches of {size} were prefetched; sampling {other} now "
                "would leave their records out of the epoch"
            )
        self._coming, self._queue = None, (wanted, deque())

    def _arrivals(self) -> Batches:
        coming, self._coming = self._coming, None
        try:
            return [] if coming is None else coming()
        except Outdated:  # nothing was drawn, and the next request meets it again
            return []
        except Exception as error:
            return [error]

    def _ask(self, shards: OneShard, last: Outcome) -> None:
        # The next epoch is not begun, as its length is not known yet; a failure may have ended one.
        if isinstance(last, Exception) or last[1]:
            return
        try:
            self._coming = shards.request_batches(self.depth, self._queue[0], True, {}, ahead=True)
        except Outdated:
            pass
        except Exception as error:
            self.ready.append(error)


def _drained(ready: deque[Outcome]) -> list[Outcome]:
    """Item by item, since other threads pop without the lock."""
    items = []
    try:
        while True:
            items.append(ready.popleft())
    except IndexError:
        return items
