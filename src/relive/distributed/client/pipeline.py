"""The client's side of sampling: waiting, timeouts, prefetch, and moving batches to a device."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from operator import methodcaller
from typing import Any, TypeVar

from relive.distributed.client.prefetch import RemotePrefetcher
from relive.distributed.errors import ShardError, StaleConfig
from relive.distributed.routing.connection import wait_for_any
from relive.distributed.routing.router import BatchSpec, Router, SampleResult
from relive.distributed.server.waiters import Condition
from relive.distributed.transport.executor import Executor, Task, WaitLimit
from relive.pipeline.delivery import Delivery
from relive.runtime.deadlines import Cancelled, Event, deadline_after, patience, retried, time_left
from relive.runtime.interrupts import Expired

T = TypeVar("T")

_LONGEST_SLEEP = 10.0  # then the shard frees the thread, in case its caller has died
_POLL_SECONDS = 0.1  # how long an interrupted wait can keep the I/O thread busy


class RemotePipeline:
    """Stands in for a local `Pipeline`; the shards run the real ones."""

    def __init__(
        self, router: Router, executor: Executor, prefetch: int, delivery: Delivery | None
    ) -> None:
        self.open_router: Router | None = router  # None once closed
        self.executor, self.prefetch, self.delivery = executor, prefetch, delivery
        self.prefetcher = RemotePrefetcher(prefetch) if prefetch else None
        self.ran_out = self.next_is_none = False
        self._late_draws: dict[object, Task[SampleResult]] = {}  # draws that outlasted a timeout

    @property
    def router(self) -> Router:
        if self.open_router is None:
            raise RuntimeError("this buffer was closed")
        return self.open_router

    @property
    def batch_size(self) -> int | None:
        return self.router.config.batch_size

    @property
    def is_alive(self) -> bool:
        """Whether this handle is open and every shard answers."""
        try:
            return self.open_router is not None and self._wait_for_shards()
        except ShardError:
            return False

    def retry_if_stale(self, call: Callable[[], T]) -> T:
        """Run `call`, and again with a fresh config if a shard finds ours stale."""
        while True:
            try:
                return call()
            except StaleConfig:
                self.executor.run(self.refresh_config)

    def refresh_config(self) -> None:
        """On the I/O thread: fetch the config, and drop batches from the old one."""
        self.router.refresh()
        self.next_is_none = False
        self._late_draws.clear()
        if self.prefetcher is not None:
            self.prefetcher.discard()

    def sample(
        self,
        spec: BatchSpec,
        with_info: bool,
        include_info: bool | None,
        wait: bool,
        timeout: float | None,
        cancel_event: Event | None,
    ) -> Any:
        limited = timeout is not None or cancel_event is not None
        limit = WaitLimit(deadline_after(timeout), cancel_event) if limited else None
        attempts = itertools.count() if wait else None
        draw = partial(self._draw, spec, with_info, include_info, attempts, limit)
        if wait:
            condition = methodcaller("until_drawable", spec)
            sample, self.ran_out = self.when_ready(draw, condition, timeout, cancel_event)
        else:
            sample, self.ran_out = draw()
        return sample if self.delivery is None else self.delivery(sample)

    def can_sample(self, size: int | None) -> bool:
        return self.retry_if_stale(
            partial(self.executor.run, partial(self.router.can_sample, size))
        )

    def when_ready(
        self,
        attempt: Callable[[], T],
        condition: Callable[[Router], dict[int, Condition]],
        timeout: float | None,
        cancel_event: Event | None,
        *,
        to_write: bool = False,
    ) -> T:
        """Retry `attempt` while it raises `Expired`, waiting in the shards for `condition`."""

        def start(seconds: float) -> list[object]:
            awaited = condition(router := self.router)
            return [
                connection.start_sleep(awaited[connection.number], seconds, to_write=to_write)
                for connection in router.live
                if connection.number in awaited
            ]

        def sleep(awaited: str) -> None:
            seconds = min(time_left()[0], _LONGEST_SLEEP)
            end, refs = time.monotonic() + seconds, self.executor.run(partial(start, seconds))
            while (left := end - time.monotonic()) > 0 and self.open_router is not None:
                wait = partial(wait_for_any, refs, min(left, patience(awaited), _POLL_SECONDS))
                if self.executor.run(wait):
                    return

        return retried(attempt, timeout, cancel_event, sleep)

    def wait_for_records(
        self, size: int | None, timeout: float | None, cancel_event: Event | None
    ) -> bool:
        limit = WaitLimit(deadline_after(timeout), cancel_event)

        def attempt() -> bool:
            if not self.executor.run(partial(self.can_sample, size), limit):
                raise Expired
            return True

        try:
            condition = methodcaller("until_sampleable", size)
            return self.when_ready(attempt, condition, timeout, cancel_event)
        except (Expired, Cancelled):
            return False

    def synchronize(self) -> None:
        """Wait until the shards have served this handle's requests, prefetch included.

        Raises the first error of a prefetched batch, which `sample` then skips.
        """
        self._wait_for_shards()
        if (
            self.prefetcher is not None
            and (error := self.executor.run(self.prefetcher.flush)) is not None
        ):
            raise error

    def _wait_for_shards(self) -> bool:
        """A shard serves a caller's requests in order, so one ping is a barrier."""
        ping = partial(self.router.broadcast, "__len__")
        return bool(self.retry_if_stale(partial(self.executor.run, ping)))

    def _draw(
        self,
        spec: BatchSpec,
        with_info: bool,
        include_info: bool | None,
        attempts: Iterator[int] | None,
        limit: WaitLimit | None,
    ) -> tuple[Any, bool]:
        """A sample, and whether it ended an epoch.

        A call that waits passes `attempts`, a counter, and gets `Expired` while the buffer is not
        ready.
        """
        router, prefetcher = self.router, self.prefetcher if include_info is None else None
        options: dict[str, Any] = {} if attempts is None else {"wait": True, "timeout": 0}
        if include_info is not None:
            options["include_info"] = include_info

        def work() -> SampleResult:
            if prefetcher is not None:
                result = prefetcher.take(router, spec, options)
            else:
                result = router.request_batches(1, spec, with_info, options, ahead=False)()[0]
            if attempts is not None and isinstance(result, Expired) and not next(attempts):
                # The reply is not awaited, since the caller's time may be up.
                router.live[0].send("count_waits", 1)
            return result

        kind = spec, with_info or prefetcher is not None, include_info
        result = self._late_result(kind, limit) if self._late_draws else None
        if result is None and prefetcher is not None:
            result = prefetcher.pop(spec)
        if result is None:
            result = self._wait_for(Task(work), kind, limit)
        if isinstance(result, Exception):
            raise result
        return result if with_info or prefetcher is None else (result[0][0], result[1])

    def _wait_for(
        self, task: Task[SampleResult], kind: object, limit: WaitLimit | None
    ) -> SampleResult:
        if (error := self.executor.run_task(task, limit)) is not None:
            self._late_draws[kind] = task  # its records may be used up, so they must be served
            raise error
        return task.result()

    def _late_result(self, kind: object, limit: WaitLimit | None) -> SampleResult | None:
        """The result of a draw that outlasted its timeout, unless it found no records."""
        if (task := self._late_draws.pop(kind, None)) is None:
            return None
        try:
            result = self._wait_for(task, kind, limit)
        except Expired:
            if kind in self._late_draws:
                raise
            return None
        return None if isinstance(result, Expired) else result
