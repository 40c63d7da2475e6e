"""The Ray actor that holds a rollout queue."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from relive.distributed.cluster import load_ray
from relive.distributed.wire import Message, pack, unpack
from relive.rollouts.local import Delivery
from relive.rollouts.queue import RolloutQueue, local_queue_of
from relive.rollouts.settings import Request
from relive.runtime.deadlines import Cancelled
from relive.runtime.failures import pack_error
from relive.runtime.interrupts import Expired

T = TypeVar("T")

_LONGEST_SLEEP = 1.0  # since a lease's time runs out with no call


class QueueActor:
    """Its calls run on one event loop, where a waiting one sleeps until another has been answered.

    Each has a ticket, which for a `take` is the job's token.
    """

    def __init__(self) -> None:
        self._changed = asyncio.Event()
        self._callers: dict[int, int] = {}  # by the tickets of their calls and their jobs
        self._watches: dict[int, asyncio.Task[None]] = {}  # by caller
        self._gone: dict[int, asyncio.Event] = {}

    async def call(self, message: Message) -> Message:
        try:
            name, caller, ticket, patience, arguments = unpack(message)
            if name in ("put", "take"):
                self._callers[ticket] = caller
                value = await getattr(self, f"_{name}")(ticket, patience, *arguments)
            else:
                value = (self._start if name == "start" else getattr(self._queue, name))(*arguments)
                if name in ("acknowledge", "release"):
                    self._callers.pop(arguments[0], None)
                self._wake()
            return pack((value, None))
        except Exception as error:
            return pack((None, pack_error(error)))

    async def withdraw(self, ticket: int) -> None:
        """The caller has stopped waiting for that call, or has dropped its job."""
        self._give_up(ticket, failed=False)

    async def lifeline(self, caller: int) -> None:
        """Does not return while the caller lives. Ray fails its result when the caller dies."""
        await self._gone.setdefault(caller, asyncio.Event()).wait()
        del self._gone[caller]

    async def watch(self, caller: int, lifelines: list[Any]) -> None:
        self._watches[caller] = asyncio.create_task(self._outlive(caller, *lifelines))

    async def _outlive(self, caller: int, lifeline: Any) -> None:
        try:
            await lifeline
        except load_ray().exceptions.RayError:
            for ticket in [ticket for ticket, own in self._callers.items() if own == caller]:
                self._give_up(ticket, failed=True)
        self._gone.setdefault(caller, asyncio.Event()).set()
        del self._watches[caller]

    def _start(self, make: Callable[[], RolloutQueue]) -> object:
        self._queue = local_queue_of(make())
        return self._queue.settings

    async def _put(self, ticket: int, patience: float, rollouts: object) -> int:
        try:
            attempt = partial(self._attempt_put, self._queue.delivery_of(rollouts))
            return await self._until(attempt, self._queue.why_no_room, ticket, patience)
        finally:
            self._callers.pop(ticket, None)

    def _attempt_put(self, delivery: Delivery) -> int | None:
        before = delivery.accepted
        result = self._queue.attempt_put(delivery)
        if delivery.accepted > before:  # the rest may be waiting for these to be taken
            self._wake()
        return result

    async def _take(self, token: int, patience: float, request: Request) -> object:
        """What makes the batch, which the caller does."""
        attempt = partial(self._queue.attempt_take, request, token)
        try:
            awaited = partial(self._queue.why_no_job, request)
            return await self._until(attempt, awaited, token, patience)
        except Exception:
            self._give_up(token, failed=False)
            raise

    async def _until(
        self,
        attempt: Callable[[], T | None],
        awaited: Callable[[], str],
        ticket: int,
        patience: float,
    ) -> T:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + patience
        while ticket in self._callers:
            if (result := attempt()) is not None:
                self._wake()
                return result
            if (left := deadline - loop.time()) <= 0:
                raise Expired(awaited())
            alarm = loop.call_later(min(left, _LONGEST_SLEEP), self._wake)
            await self._changed.wait()
            alarm.cancel()
        raise Cancelled("the wait was cancelled")

    def _give_up(self, ticket: int, *, failed: bool) -> None:
        if self._callers.pop(ticket, None) is not None:
            self._queue.release(ticket, failed)
            self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
