"""The Ray actor that holds a rollout queue, or one shard of it."""

from __future__ import annotations

import asyncio
import inspect
import math
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from relive.distributed.cluster import load_ray
from relive.distributed.meter import Meter
from relive.distributed.shard import ShardError
from relive.distributed.wire import Message, bytes_in, pack, unpack
from relive.indexes.ledger import Integers
from relive.rollouts.dealer import Dealer
from relive.rollouts.local import Delivery
from relive.rollouts.queue import RolloutQueue, local_queue_of
from relive.rollouts.settings import Request, Settings
from relive.rollouts.shard import QueueShard
from relive.runtime.deadlines import Cancelled
from relive.runtime.failures import pack_error, unpack_error
from relive.runtime.interrupts import Expired

T = TypeVar("T")

_LONGEST_SLEEP = 1.0  # since a lease's time runs out with no call
_PUTS = ("put", "put_whole", "stage_put", "put_staged")
_JOBS = ("take", "fetch", "acknowledge", "release")
_OWN_CALLS = frozenset((*_PUTS, *_JOBS, "start", "deal", "changed", "cancel", "stats"))
_READS = frozenset(("changed", "fetch", "shard.offer", "shard.hold"))  # which make no room


@dataclass
class _Call:
    label: str = ""  # of the caller, for the meter
    ticket: int = 0
    patience: float = math.inf
    nbytes: int = 0


def name_of_actor(number: int, count: int) -> str:
    return "the queue's actor" if count == 1 else f"shard {number} of the queue"


def gone(number: int, count: int, cause: object) -> str:
    return f"{name_of_actor(number, count)} is gone, as after shutdown: {cause}"


class QueueActor:
    """Its calls run on one event loop, where a waiting one sleeps until another has been answered.

    One that waits or leaves something behind has a ticket, which for a `take` is the job's token.
    A call's name is that of a method here, of the local queue, or after "shard." or "dealer." of
    those. Only the first of several shards has a dealer.
    """

    def __init__(self) -> None:
        self._news = asyncio.Event()
        self._callers: dict[int, int] = {}  # by the tickets of their calls and their jobs
        self._watches: dict[object, asyncio.Task[None]] = {}  # of callers and of the other shards
        self._gone: dict[int, asyncio.Event] = {}
        self._dealer: Dealer | None = None
        self._changes = 0  # that the dealer did not make
        self._loss: str | None = None  # of another shard, without which this one must not serve

    async def call(self, message: Message, caller: int = 0) -> Message:
        try:
            name, label, ticket, patience, arguments = unpack(message)
            if ticket:
                self._callers[ticket] = caller
            call = _Call(label, ticket, patience, bytes_in(message))
            answer = pack((value := await self._run(name, call, arguments), None))
            if name in ("take", "fetch") and callable(value):
                rows, ages = self._shard.rows_and_ages(ticket or arguments[0])
                self._meter.served(label, rows, bytes_in(answer), ages=ages)
            return answer
        except Exception as error:
            return pack((None, pack_error(error)))

    async def _run(self, name: str, call: _Call, arguments: Any) -> Any:
        self._check_whole()
        if name in _OWN_CALLS:
            value = getattr(self, f"_{name}")(call, *arguments)
        else:
            holder, _, method = name.rpartition(".")
            value = getattr(getattr(self, f"_{holder or 'queue'}"), method)(*arguments)
        if inspect.iscoroutine(value):
            value = await value
        if name not in _READS:
            self._wake()
        return value

    async def withdraw(self, ticket: int) -> None:
        """The caller has stopped waiting for that call, or has dropped its job."""
        await self._give_up(ticket, failed=False)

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
                await self._give_up(ticket, failed=True)
        self._gone.setdefault(caller, asyncio.Event()).set()
        del self._watches[caller]

    def _start(
        self, _: _Call, make: Callable[[], RolloutQueue], name: str, number: int, peers: list[Any]
    ) -> Settings:
        """`peers` are all shards' actors, or none for a queue that is not sharded."""
        self._queue, self._number, self._peers = local_queue_of(make()), number, peers
        self._shard = QueueShard(self._queue, number, len(peers) or 1)
        self._meter, self._node = (
            Meter(name, number),
            load_ray().get_runtime_context().get_node_id(),
        )
        return self._queue.settings

    def _stats(self, _: _Call) -> tuple[dict[str, Any], dict[str, Any]]:
        return self._queue.stats(), self._meter.report() | {"node": self._node}

    # The other shards

    async def _deal(self, _: _Call) -> None:
        """Once all have started."""
        for number in set(range(len(self._peers))) - {self._number}:
            self._watches["shard", number] = asyncio.create_task(self._watch_peer(number))
        if self._number == 0:
            self._dealer = Dealer(self._queue.settings, len(self._peers), self._ask)
            await self._dealer.start(secrets.randbits(62))

    async def _ask(self, number: int, name: str, *arguments: object) -> Any:
        if number == self._number:
            return await self._run(name, _Call(), arguments)
        message = pack((name, "", 0, math.inf, arguments))
        value, error = unpack(await self._answer(number, self._peers[number].call.remote(message)))
        if error is not None:
            raise unpack_error(error, name_of_actor(number, len(self._peers)))
        return value

    async def _watch_peer(self, number: int) -> None:
        try:
            await self._answer(number, self._peers[number].lifeline.remote(0))
        except ShardError:  # which is noted
            pass

    async def _answer(self, number: int, answer: Awaitable[T]) -> T:
        try:
            return await answer
        except load_ray().exceptions.RayError as cause:
            self._loss = self._loss or gone(number, len(self._peers), cause)
        self._wake()
        if self._dealer is not None:
            self._dealer.wake()
        raise ShardError(self._loss)

    def _check_whole(self) -> None:
        if self._loss is not None:
            raise ShardError(self._loss)

    async def _changed(self, _: _Call, seen: int) -> int:
        while self._changes == seen:
            await self._news.wait()
        return self._changes

    # Putting

    async def _put(self, call: _Call, rollouts: object) -> int:
        try:
            return await self._deliver(call, self._queue.delivery_of(rollouts), None)
        finally:
            self._callers.pop(call.ticket, None)

    async def _put_whole(self, call: _Call, runs: list[Any], times: list[int]) -> int | None:
        """A put that concerns no other shard. None if it has keys that must first be admitted."""
        try:
            return (
                await self._put_staged(call, times) if self._stage_put(call, runs, False) else None
            )
        finally:
            await self._give_up(call.ticket, failed=False)

    def _stage_put(self, call: _Call, runs: list[Any], may_widen: bool) -> bool:
        """False if they have keys that must first be admitted."""
        delivery = self._shard.delivery_of(runs)
        self._shard.staged[call.ticket] = delivery, call.nbytes
        return may_widen or all(each.encoded.checked.schema is None for each in delivery.left)

    async def _put_staged(self, call: _Call, times: list[int]) -> int:
        try:
            delivery, nbytes = self._shard.unstage(call.ticket)
            return await self._deliver(replace(call, nbytes=nbytes), delivery, np.array(times))
        finally:
            self._callers.pop(call.ticket, None)

    async def _deliver(self, call: _Call, delivery: Delivery, times: Integers | None) -> int:
        ids = np.concatenate(
            [each.given[:, 0] for each in delivery.left] or [np.zeros(0, np.int64)]
        )

        def attempt() -> int | None:
            try:
                return self._queue.attempt_put(delivery)
            finally:
                now = np.full(len(ids), time.time_ns()) if times is None else times
                if self._shard.stamp(ids, now):  # the rest may be waiting for these to be taken
                    self._changes += 1
                    self._wake()

        def awaited() -> str:
            reason = self._queue.why_no_room()
            return reason.replace("the queue", f"shard {self._number}") if self._peers else reason

        try:
            return await self._until(attempt, awaited, call, to_write=True)
        finally:
            if delivery.accepted:
                self._meter.wrote(call.label, delivery.accepted, call.nbytes)

    def _cancel(self, _: _Call, group: Any) -> int:
        self._changes += 1
        return self._queue.cancel(group)

    # Jobs

    async def _take(self, call: _Call, request: Request) -> object:
        """What makes the batch, which the caller does; or a dealer's `Grant`."""
        token = call.ticket
        try:
            if (dealer := self._dealer) is None:
                attempt = partial(self._queue.attempt_take, request, token)
                awaited = partial(self._queue.why_no_job, request)
                return await self._until(attempt, awaited, call, to_write=False)
            waited = partial(self._meter.waited, call.label, to_write=False)
            grant = await dealer.take(
                request, token, call.patience, lambda: token in self._callers, waited
            )
            if token not in self._callers:  # it was given up while the shards were being asked
                await dealer.release(token, False)
            return grant
        except Exception:
            await self._give_up(token, failed=False)
            raise

    def _fetch(self, _: _Call, key: int) -> object:
        return self._shard.fetch(key)

    async def _acknowledge(self, _: _Call, token: int, *fills_and_dropped: Any) -> None:
        if self._dealer is None:
            self._queue.acknowledge(token, *fills_and_dropped)
        else:
            await self._dealer.acknowledge(token)
        self._callers.pop(token, None)

    async def _release(self, _: _Call, token: int, failed: bool) -> None:
        self._callers.pop(token, None)
        if self._dealer is not None:
            await self._dealer.release(token, failed)
        elif not self._peers:
            self._queue.release(token, failed)

    async def _until(
        self,
        attempt: Callable[[], T | None],
        awaited: Callable[[], str],
        call: _Call,
        *,
        to_write: bool,
    ) -> T:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + call.patience
        while call.ticket in self._callers:
            self._check_whole()
            if (result := attempt()) is not None:
                return result
            if (left := deadline - loop.time()) <= 0:
                raise Expired(awaited())
            alarm = loop.call_later(min(left, _LONGEST_SLEEP), self._wake)
            asleep_at = loop.time()
            await self._news.wait()
            alarm.cancel()
            self._meter.waited(call.label, loop.time() - asleep_at, to_write=to_write)
        raise Cancelled("the wait was cancelled")

    async def _give_up(self, ticket: int, *, failed: bool) -> None:
        if ticket in self._callers and self._loss is None:
            self._shard.unstage(ticket)
            self._wake()
            await self._release(_Call(), ticket, failed)

    def _wake(self) -> None:
        self._news.set()
        self._news = asyncio.Event()
