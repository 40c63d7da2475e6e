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
from relive.distributed.errors import ShardError
from relive.distributed.monitoring.traffic import TrafficStats
from relive.distributed.transport.wire import Message, bytes_in, pack, unpack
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

_LONGEST_SLEEP = 1.0  # a lease can expire with no request to wake the waiters
_PUTS = ("put", "put_whole", "stage_put", "put_staged")
_JOBS = ("take", "fetch", "acknowledge", "release")
_ACTOR_METHODS = frozenset((*_PUTS, *_JOBS, "start", "deal", "changed", "cancel", "stats"))
_READS = frozenset(("changed", "fetch", "shard.offer", "shard.hold"))  # these wake no waiter


@dataclass
class _CallInfo:
    label: str = ""  # of the caller, for statistics
    request_id: int = 0
    timeout: float = math.inf
    nbytes: int = 0


def name_of_actor(number: int, count: int) -> str:
    return "the queue's actor" if count == 1 else f"shard {number} of the queue"


def gone_message(number: int, count: int, cause: object) -> str:
    return f"{name_of_actor(number, count)} is gone, as after shutdown: {cause}"


class QueueActor:
    """Serves requests on one event loop. A blocked request retries after each other request.

    A request that waits or leaves state behind has a request id, which for a `take` is the job's
    token. A request names a method of this class or of the local queue, or, with the prefix
    "shard." or "dealer.", of those. Only the first of several shards has a dealer.
    """

    def __init__(self) -> None:
        self._changed_event = asyncio.Event()
        self._callers: dict[int, int] = {}  # by the request ids of open requests and jobs
        self._monitors: dict[object, asyncio.Task[None]] = {}  # of callers and of the other shards
        self._dead_callers: dict[int, asyncio.Event] = {}
        self._dealer: Dealer | None = None
        self._changes = 0  # counts the changes that the dealer did not make
        self._peer_loss: str | None = None  # once another shard is lost, this one stops serving

    async def call(self, message: Message, caller: int = 0) -> Message:
        try:
            name, label, request_id, timeout, arguments = unpack(message)
            if request_id:
                self._callers[request_id] = caller
            call = _CallInfo(label, request_id, timeout, bytes_in(message))
            reply = pack((value := await self._run(name, call, arguments), None))
            if name in ("take", "fetch") and callable(value):
                rows, ages = self._shard.rows_and_ages(request_id or arguments[0])
                self._traffic.served(label, rows, bytes_in(reply), ages=ages)
            return reply
        except Exception as error:
            return pack((None, pack_error(error)))

    async def _run(self, name: str, call: _CallInfo, arguments: Any) -> Any:
        self._check_no_peer_lost()
        if name in _ACTOR_METHODS:
            value = getattr(self, f"_{name}")(call, *arguments)
        else:
            holder, _, method = name.rpartition(".")
            value = getattr(getattr(self, f"_{holder or 'queue'}"), method)(*arguments)
        if inspect.iscoroutine(value):
            value = await value
        if name not in _READS:
            self._wake()
        return value

    async def withdraw(self, request_id: int) -> None:
        """Cancel a request whose caller has stopped waiting, or has dropped its job."""
        await self._cancel_request(request_id, failed=False)

    async def lifeline(self, caller: int) -> None:
        """Never returns while the caller lives.

        The caller owns the result, so Ray fails it when the caller dies. `watch` waits for that.
        """
        await self._dead_callers.setdefault(caller, asyncio.Event()).wait()
        del self._dead_callers[caller]

    async def watch(self, caller: int, lifelines: list[Any]) -> None:
        self._monitors[caller] = asyncio.create_task(self._await_death(caller, *lifelines))

    async def _await_death(self, caller: int, lifeline: Any) -> None:
        try:
            await lifeline
        except load_ray().exceptions.RayError:
            for request_id in [
                request_id for request_id, own in self._callers.items() if own == caller
            ]:
                await self._cancel_request(request_id, failed=True)
        self._dead_callers.setdefault(caller, asyncio.Event()).set()
        del self._monitors[caller]

    def _start(
        self,
        _: _CallInfo,
        make: Callable[[], RolloutQueue],
        name: str,
        number: int,
        peers: list[Any],
    ) -> Settings:
        """`peers` are all shards' actors, or none for a queue that is not sharded."""
        self._queue, self._number, self._peers = local_queue_of(make()), number, peers
        self._shard = QueueShard(self._queue, number, len(peers) or 1)
        self._traffic, self._node = (
            TrafficStats(name, number),
            load_ray().get_runtime_context().get_node_id(),
        )
        return self._queue.settings

    def _stats(self, _: _CallInfo) -> tuple[dict[str, Any], dict[str, Any]]:
        return self._queue.stats(), self._traffic.report() | {"node": self._node}

    # The other shards

    async def _deal(self, _: _CallInfo) -> None:
        """Watch the other shards and start the dealer, once all shards have started."""
        for number in set(range(len(self._peers))) - {self._number}:
            self._monitors["shard", number] = asyncio.create_task(self._watch_peer(number))
        if self._number == 0:
            self._dealer = Dealer(self._queue.settings, len(self._peers), self._call_shard)
            await self._dealer.start(secrets.randbits(62))

    async def _call_shard(self, number: int, name: str, *arguments: object) -> Any:
        if number == self._number:
            return await self._run(name, _CallInfo(), arguments)
        message = pack((name, "", 0, math.inf, arguments))
        value, error = unpack(
            await self._await_peer(number, self._peers[number].call.remote(message))
        )
        if error is not None:
            raise unpack_error(error, name_of_actor(number, len(self._peers)))
        return value

    async def _watch_peer(self, number: int) -> None:
        try:
            await self._await_peer(number, self._peers[number].lifeline.remote(0))
        except ShardError:  # `_await_peer` has recorded the loss
            pass

    async def _await_peer(self, number: int, reply: Awaitable[T]) -> T:
        try:
            return await reply
        except load_ray().exceptions.RayError as cause:
            self._peer_loss = self._peer_loss or gone_message(number, len(self._peers), cause)
        self._wake()
        if self._dealer is not None:
            self._dealer.wake()
        raise ShardError(self._peer_loss)

    def _check_no_peer_lost(self) -> None:
        if self._peer_loss is not None:
            raise ShardError(self._peer_loss)

    async def _changed(self, _: _CallInfo, seen: int) -> int:
        while self._changes == seen:
            await self._changed_event.wait()
        return self._changes

    # Putting

    async def _put(self, call: _CallInfo, rollouts: object) -> int:
        try:
            return await self._deliver(call, self._queue.delivery_of(rollouts), None)
        finally:
            self._callers.pop(call.request_id, None)

    async def _put_whole(self, call: _CallInfo, runs: list[Any], times: list[int]) -> int | None:
        """A put that concerns no other shard. None if it has keys that must first be admitted."""
        try:
            return (
                await self._put_staged(call, times) if self._stage_put(call, runs, False) else None
            )
        finally:
            await self._cancel_request(call.request_id, failed=False)

    def _stage_put(self, call: _CallInfo, runs: list[Any], may_widen: bool) -> bool:
        """Validate and stage a put. False if it has new keys that must first be admitted."""
        delivery = self._shard.delivery_of(runs)
        self._shard.staged[call.request_id] = delivery, call.nbytes
        return may_widen or all(each.encoded.checked.schema is None for each in delivery.left)

    async def _put_staged(self, call: _CallInfo, times: list[int]) -> int:
        try:
            delivery, nbytes = self._shard.unstage(call.request_id)
            return await self._deliver(replace(call, nbytes=nbytes), delivery, np.array(times))
        finally:
            self._callers.pop(call.request_id, None)

    async def _deliver(self, call: _CallInfo, delivery: Delivery, times: Integers | None) -> int:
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
            return await self._retry(attempt, awaited, call, to_write=True)
        finally:
            if delivery.accepted:
                self._traffic.wrote(call.label, delivery.accepted, call.nbytes)

    def _cancel(self, _: _CallInfo, group: Any) -> int:
        self._changes += 1
        return self._queue.cancel(group)

    # Jobs

    async def _take(self, call: _CallInfo, request: Request) -> object:
        """A function from which the client builds the batch; or, with shards, a `Grant`."""
        token = call.request_id
        try:
            if (dealer := self._dealer) is None:
                attempt = partial(self._queue.attempt_take, request, token)
                awaited = partial(self._queue.why_no_job, request)
                return await self._retry(attempt, awaited, call, to_write=False)
            waited = partial(self._traffic.waited, call.label, to_write=False)
            grant = await dealer.take(
                request, token, call.timeout, lambda: token in self._callers, waited
            )
            if token not in self._callers:  # it was cancelled while the dealer asked the shards
                await dealer.release(token, False)
            return grant
        except Exception:
            await self._cancel_request(token, failed=False)
            raise

    def _fetch(self, _: _CallInfo, key: int) -> object:
        return self._shard.fetch(key)

    async def _acknowledge(self, _: _CallInfo, token: int, *fills_and_dropped: Any) -> None:
        if self._dealer is None:
            self._queue.acknowledge(token, *fills_and_dropped)
        else:
            await self._dealer.acknowledge(token)
        self._callers.pop(token, None)

    async def _release(self, _: _CallInfo, token: int, failed: bool) -> None:
        self._callers.pop(token, None)
        if self._dealer is not None:
            await self._dealer.release(token, failed)
        elif not self._peers:
            self._queue.release(token, failed)

    async def _retry(
        self,
        attempt: Callable[[], T | None],
        awaited: Callable[[], str],
        call: _CallInfo,
        *,
        to_write: bool,
    ) -> T:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + call.timeout
        while call.request_id in self._callers:
            self._check_no_peer_lost()
            if (result := attempt()) is not None:
                return result
            if (left := deadline - loop.time()) <= 0:
                raise Expired(awaited())
            alarm = loop.call_later(min(left, _LONGEST_SLEEP), self._wake)
            asleep_at = loop.time()
            await self._changed_event.wait()
            alarm.cancel()
            self._traffic.waited(call.label, loop.time() - asleep_at, to_write=to_write)
        raise Cancelled("the wait was cancelled")

    async def _cancel_request(self, request_id: int, *, failed: bool) -> None:
        if request_id in self._callers and self._peer_loss is None:
            self._shard.unstage(request_id)
            self._wake()
            await self._release(_CallInfo(), request_id, failed)

    def _wake(self) -> None:
        self._changed_event.set()
        self._changed_event = asyncio.Event()
