"""Keeps a request for batches in flight while the caller uses those that have arrived."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from relive.distributed.errors import StaleConfig
from relive.distributed.routing.router import Batches, BatchSpec, Router, SampleResult

USES_UP_MESSAGE = "prefetch would use up records, or a budget, that nobody asked for"


class RemotePrefetcher:
    """One request brings `depth` batches, since a call through Ray costs more than a batch.

    An error is queued in the place of its batch. Everything but `pop` runs on an I/O thread.
    """

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self._queue: tuple[BatchSpec, deque[SampleResult]] = BatchSpec(0, None), deque()
        self._in_flight: Callable[[], Batches] | None = None
        self._lock = threading.Lock()

    @property
    def ready(self) -> deque[SampleResult]:
        return self._queue[1]

    def discard(self) -> None:
        with self._lock:
            self.ready.clear()
            self._in_flight = None

    def pop(self, spec: BatchSpec) -> SampleResult | None:
        """The next batch, if it has arrived."""
        queued, ready = self._queue
        try:
            return ready.popleft() if spec == queued else None
        except IndexError:
            return None

    def take(self, router: Router, spec: BatchSpec, options: dict[str, Any]) -> SampleResult:
        with self._lock:
            if spec != self._queue[0]:
                self._change_spec(router, spec)
            if (result := self.pop(spec)) is not None:
                return result
            first, *rest = (
                self._receive() or router.request_batches(1, spec, True, options, ahead=False)()
            )
            self.ready.extend(rest)
            self._request_next(router, rest[-1] if rest else first)
            return first

    def flush(self) -> Exception | None:
        """Wait for what is in flight, and take out the first error."""
        with self._lock:
            self.ready.extend(self._receive())
            for result in list(self.ready):
                if isinstance(result, Exception):
                    self._queue = (
                        self._queue[0],
                        deque(other for other in _drained(self.ready) if other is not result),
                    )
                    return result
            return None

    def _change_spec(self, router: Router, spec: BatchSpec) -> None:
        if router.config.has_epochs and (self.ready or self._in_flight):
            size = self._queue[0].size
            other = spec.size if spec.size != size else "other keys"
            raise ValueError(
                f"batches of {size} were prefetched; sampling {other} now "
                "would leave their records out of the epoch"
            )
        self._in_flight, self._queue = None, (spec, deque())

    def _receive(self) -> Batches:
        in_flight, self._in_flight = self._in_flight, None
        try:
            return [] if in_flight is None else in_flight()
        except StaleConfig:  # nothing was drawn, and the next request will raise it
            return []
        except Exception as error:
            return [error]

    def _request_next(self, router: Router, last: SampleResult) -> None:
        # Stop at the end of an epoch, as the next one's length is unknown. A failure may hide one.
        if isinstance(last, Exception) or last[1]:
            return
        try:
            self._in_flight = router.request_batches(
                self.depth, self._queue[0], True, {}, ahead=True
            )
        except StaleConfig:
            pass
        except Exception as error:
            self.ready.append(error)


def _drained(ready: deque[SampleResult]) -> list[SampleResult]:
    """Pop item by item, since other threads pop without the lock."""
    items = []
    try:
        while True:
            items.append(ready.popleft())
    except IndexError:
        return items
