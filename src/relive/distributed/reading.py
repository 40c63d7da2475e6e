"""A batch's way from the shards to the caller."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from operator import methodcaller
from typing import Any, TypeVar

from relive.distributed.courier import Courier, Limit, Task
from relive.distributed.link import any_came
from relive.distributed.one import OneShard, Outcome, Wanted
from relive.distributed.prefetch import RemotePrefetcher
from relive.distributed.shard import Outdated, ShardError
from relive.distributed.sleepers import Until
from relive.pipeline.delivery import Delivery
from relive.runtime.deadlines import Cancelled, Event, deadline_after, patience, retried, time_left
from relive.runtime.interrupts import Expired

T = TypeVar("T")

_LONGEST_SLEEP = 10.0  # after which a shard frees the thread of a caller that may have died
_LOOK_SECONDS = 0.1  # for which the courier's thread is out of reach of an interrupted caller


class RemotePipeline:
    """Stands in for a local `Pipeline`; the shards run the real ones."""

    def __init__(
        self, shards: OneShard, courier: Courier, prefetch: int, delivery: Delivery | None
    ) -> None:
        self.connection: OneShard | None = shards  # None once closed
        self.courier, self.prefetch, self.delivery = courier, prefetch, delivery
        self.prefetcher = RemotePrefetcher(prefetch) if prefetch else None
        self.ran_out = self.next_is_none = False
        self._unclaimed: dict[object, Task[Outcome]] = {}  # draws that outlasted a timeout

    @property
    def shards(self) -> OneShard:
        if self.connection is None:
            raise RuntimeError("this buffer was closed")
        return self.connection

    @property
    def batch_size(self) -> int | None:
        return self.shards.facts.batch_size

    @property
    def is_alive(self) -> bool:
        """Whether this handle is open and every shard answers."""
        try:
            return self.connection is not None and self._wait_for_shards()
        except ShardError:
            return False

    def up_to_date(self, call: Callable[[], T]) -> T:
        """Repeat a call that was refused because another handle had changed a setting."""
        while True:
            try:
                return call()
            except Outdated:
                self.courier.run(self.refresh_settings)

    def refresh_settings(self) -> None:
        """On the courier's thread: learn the settings, and drop what was drawn under the former."""
        self.shards.refresh()
        self.next_is_none = False
        self._unclaimed.clear()
        if self.prefetcher is not None:
            self.prefetcher.discard()

    def sample(
        self,
        wanted: Wanted,
        with_info: bool,
        include_info: bool | None,
        wait: bool,
        timeout: float | None,
        cancel_event: Event | None,
    ) -> Any:
        limited = timeout is not None or cancel_event is not None
        limit = Limit(deadline_after(timeout), cancel_event) if limited else None
        refusals = itertools.count() if wait else None
        draw = partial(self._draw, wanted, with_info, include_info, refusals, limit)
        if wait:
            until = methodcaller("until_drawable", wanted)
            sample, self.ran_out = self.when_ready(draw, until, timeout, cancel_event)
        else:
            sample, self.ran_out = draw()
        return sample if self.delivery is None else self.delivery(sample)

    def can_sample(self, size: int | None) -> bool:
        return self.up_to_date(partial(self.courier.run, partial(self.shards.can_sample, size)))

    def when_ready(
        self,
        attempt: Callable[[], T],
        until: Callable[[OneShard], dict[int, Until]],
        timeout: float | None,
        cancel_event: Event | None,
        *,
        to_write: bool = False,
    ) -> T:
        """`attempt`. Whenever it raises `Expired`, sleep in the shards `until` it may succeed."""

        def start(seconds: float) -> list[object]:
            awaited = until(shards := self.shards)
            return [
                link.start_sleep(awaited[link.number], seconds, to_write=to_write)
                for link in shards.live
                if link.number in awaited
            ]

        def sleep(awaited: str) -> None:
            seconds = min(time_left()[0], _LONGEST_SLEEP)
            end, answers = time.monotonic() + seconds, self.courier.run(partial(start, seconds))
            while (left := end - time.monotonic()) > 0 and self.connection is not None:
                wait = partial(any_came, answers, min(left, patience(awaited), _LOOK_SECONDS))
                if self.courier.run(wait):
                    return

        return retried(attempt, timeout, cancel_event, sleep)

    def wait_for_records(
        self, size: int | None, timeout: float | None, cancel_event: Event | None
    ) -> bool:
        limit = Limit(deadline_after(timeout), cancel_event)

        def attempt() -> bool:
            if not self.courier.run(partial(self.can_sample, size), limit):
                raise Expired
            return True

        try:
            until = methodcaller("until_sampleable", size)
            return self.when_ready(attempt, until, timeout, cancel_event)
        except (Expired, Cancelled):
            return False

    def synchronize(self) -> None:
        """Wait until the shards have served this handle's requests, prefetch included.

        Raises the first error of a prefetched batch, which `sample` then skips.
        """
        self._wait_for_shards()
        if (
            self.prefetcher is not None
            and (error := self.courier.run(self.prefetcher.flush)) is not None
        ):
            raise error

    def _wait_for_shards(self) -> bool:
        """Each answers in the order asked."""
        ask = partial(self.shards.everywhere, "__len__")
        return bool(self.up_to_date(partial(self.courier.run, ask)))

    def _draw(
        self,
        wanted: Wanted,
        with_info: bool,
        include_info: bool | None,
        refusals: Iterator[int] | None,
        limit: Limit | None,
    ) -> tuple[Any, bool]:
        """A sample, and whether it ended an epoch.

        A call that waits counts its `refusals`, at each of which `Expired` says not yet.
        """
        shards, prefetcher = self.shards, self.prefetcher if include_info is None else None
        options: dict[str, Any] = {} if refusals is None else {"wait": True, "timeout": 0}
        if include_info is not None:
            options["include_info"] = include_info

        def work() -> Outcome:
            if prefetcher is not None:
                outcome = prefetcher.take(shards, wanted, options)
            else:
                outcome = shards.request_batches(1, wanted, with_info, options, ahead=False)()[0]
            if refusals is not None and isinstance(outcome, Expired) and not next(refusals):
                shards.live[0].send("count_waits", 1)  # a wait's time limit leaves none for a reply
            return outcome

        kind = wanted, with_info or prefetcher is not None, include_info
        outcome = self._claim(kind, limit) if self._unclaimed else None
        if outcome is None and prefetcher is not None:
            outcome = prefetcher.pop(wanted)
        if outcome is None:
            outcome = self._outcome_of(Task(work), kind, limit)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome if with_info or prefetcher is None else (outcome[0][0], outcome[1])

    def _outcome_of(self, task: Task[Outcome], kind: object, limit: Limit | None) -> Outcome:
        if (overdue := self.courier.run_task(task, limit)) is not None:
            self._unclaimed[kind] = task  # its records may be used up, so they must be served
            raise overdue
        return task.result()

    def _claim(self, kind: object, limit: Limit | None) -> Outcome | None:
        """What an earlier call stopped waiting for, unless that found the buffer not ready."""
        if (task := self._unclaimed.pop(kind, None)) is None:
            return None
        try:
            outcome = self._outcome_of(task, kind, limit)
        except Expired:
            if kind in self._unclaimed:
                raise
            return None
        return None if isinstance(outcome, Expired) else outcome
