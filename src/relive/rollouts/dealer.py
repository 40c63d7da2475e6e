"""Chooses each job of a queue on shards, and sees it through. It never has a rollout's data.

There is one dealer, beside the first shard. Whatever must happen in several shards or in none goes
through it, so no kill of a caller can leave that half done. A stage's calls take turns, so between
a shard's offer and its lease no other consumer of that stage can come.
"""

from __future__ import annotations

import asyncio
import itertools
import math
import operator
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from relive.indexes.ledger import MOST_LEASES, Integers
from relive.rollouts import reports
from relive.rollouts.settings import LEASE_LOST, LeaseLost, Request, Settings
from relive.rollouts.shard import ON_LAST_TRY, SLOT, TOKENS, Offer
from relive.rollouts.shares import Units, deal, initial_count, is_enough, most_that_may_fit
from relive.runtime.deadlines import Cancelled
from relive.runtime.interrupts import Expired

Ask = Callable[..., Awaitable[Any]]  # a shard's number, the name of a call, and its arguments
_OWNER = -1  # the column that is added to those of `Offer.rollouts`


class Grant(NamedTuple):
    """A job: what the shards know it by, and the shard of each of its rows."""

    key: int
    owners: Integers

    @property
    def shards(self) -> list[int]:
        return np.unique(self.owners).tolist() or [0]  # an empty batch has keys too


@dataclass(eq=False)
class _Step:
    """It lasts while a share is held. Once one is acknowledged, each rank is owed its own."""

    stage: int
    ranks: int
    is_begun: bool = False


@dataclass(eq=False)
class _Share:
    step: _Step
    rank: int
    key: int = 0
    shards: list[int] = field(default_factory=list)  # that have a lease for it
    is_empty: bool = False
    token: int = 0  # of the job that holds it
    timer: asyncio.TimerHandle | None = None


@dataclass(frozen=True)
class _Candidates:
    """The oldest units of several offers. Their slots are rows of `rollouts`."""

    rollouts: Integers
    units: Units

    @classmethod
    def among(cls, offers: dict[int, Offer], most: int | None = None) -> _Candidates:
        rollouts = np.concatenate(
            [np.c_[o.rollouts, np.full(len(o.rollouts), n)] for n, o in offers.items()]
        )
        rows = np.concatenate([offer.rows for offer in offers.values()])
        stamps = np.concatenate([offer.stamps for offer in offers.values()])
        oldest = stamps.argsort(kind="stable")[:most]
        rollouts = rollouts[Units.of(np.arange(len(rollouts)), rows, None).slots_of(oldest)]
        return cls(rollouts, Units.of(np.arange(len(rollouts)), rows[oldest], rollouts[:, TOKENS]))

    def most_that_may_fit(self, request: Request) -> int:
        return most_that_may_fit(self.units, self.rollouts[:, ON_LAST_TRY] != 0, request)


class Dealer:
    """Its methods run on one event loop. Steps follow the rules of `leases.py`."""

    def __init__(self, settings: Settings, count: int, ask: Ask) -> None:
        self._settings, self._shards, self._ask = settings, range(count), ask
        self._stage_locks = [asyncio.Lock() for _ in settings.stages]
        self._shares: list[_Share] = []  # oldest first
        self._held: dict[int, _Share] = {}  # by token
        self._keys = itertools.count(1)
        self._ended = 0  # a bit for each stage
        self._changed, self._is_awaited = asyncio.Event(), asyncio.Event()
        self._sleepers = 0
        self._unmet: set[Request] = set()  # since the latest change
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self, identity: int) -> None:
        """Shards that were opened from files must be all of one queue, in their old places."""
        places = await self._ask_all("shard.place")
        if any(places):
            known, _, count = next(filter(None, places))
            if count != len(places):
                raise ValueError(other_count(count, len(places)))
            for number, place in enumerate(places):
                if place != [known, number, len(places)]:
                    raise ValueError(
                        f"the scratch_dir on the node of shard {number} lacks that shard's part of "
                        "the queue, which the others have; place the shards where they were"
                    )
        else:
            await self._ask_all("shard.mark_place", identity)
        # A shard may have died while all were being changed.
        await self._ask_all("set_policy_version", await self._ask(0, "policy_version"))
        if await self._ask(0, "is_closed"):
            await self._ask_all("close")
        await self._sync_state()
        for number in self._shards:
            self._spawn(self._listen(number))

    async def admit_keys(self, runs: list[Any] | None, fills: dict[Any, Any] | None) -> None:
        await self._ask(0, "shard.admit_keys", runs, fills)
        await self._ask_all("shard.widen", await self._ask(0, "shard.schema"))

    async def _sync_state(self) -> None:
        """Of shards that were opened or loaded, which then share their keys."""
        self._ended = reduce(operator.or_, await self._ask_all("shard.ended_stages"))
        for schema in await self._ask_all("shard.schema"):
            await self._ask(0, "shard.widen", schema)
        await self._ask_all("shard.widen", await self._ask(0, "shard.schema"))

    # Waiting

    def wake(self) -> None:
        self._unmet.clear()
        self._changed.set()
        self._changed = asyncio.Event()

    async def _listen(self, number: int) -> None:
        """While anybody sleeps here, a call sleeps in that shard until it has a put or a cancel."""
        seen = 0
        while await self._is_awaited.wait():
            seen = await self._ask(number, "changed", seen)
            self.wake()

    async def _sleep(self, changed: asyncio.Event, seconds: float) -> None:
        self._is_awaited.set()
        loop = asyncio.get_running_loop()
        alarm = None if seconds == math.inf else loop.call_later(seconds, self.wake)
        self._sleepers += 1
        await changed.wait()
        self._sleepers -= 1
        if not self._sleepers:
            self._is_awaited.clear()
        if alarm is not None:
            alarm.cancel()

    # Taking

    async def take(
        self,
        request: Request,
        token: int,
        timeout: float,
        is_wanted: Callable[[], bool],
        waited: Callable[[float], None],
    ) -> Grant:
        clock = asyncio.get_running_loop().time
        deadline, has_slept = clock() + timeout, False
        while is_wanted():
            async with self._stage_locks[request.stage]:
                changed = self._changed
                # Of many who wake with one request, only the first need find that it is not met.
                if not (has_slept and request in self._unmet):
                    if (grant := await self._attempt(request, token)) is not None:
                        return grant
                    if not changed.is_set():
                        self._unmet.add(request)
            if (left := deadline - clock()) <= 0:
                parts, sizes = zip(*await self._ask_all("shard.progress", request), strict=True)
                raise Expired(
                    reports.why_no_job(reports.Progress.total(parts), sum(sizes), request)
                )
            asleep_at = clock()
            await self._sleep(changed, left)
            waited(clock() - asleep_at)
            has_slept = True
        raise Cancelled("the wait was cancelled")

    async def _attempt(self, request: Request, token: int) -> Grant | None:
        pending = await self._pending_share(request)
        while True:
            if pending is not None:
                shares, dealt = [pending], await self._renewed(pending, request)
            elif len(self._shares) + request.world_size > MOST_LEASES:
                return None
            else:
                step = _Step(request.stage, request.world_size)
                shares = [_Share(step, rank) for rank in range(step.ranks)]
                if (dealt := await self._plan(request, step.ranks)) == []:
                    await self._end_stage(request)
            if dealt is None:
                return None
            if self._ended >> request.stage & 1:
                await self._set_ended(request.stage, False)
            own = pending or shares[request.rank]
            if await self._hold(request, shares, dealt, own):
                self._claim(own, token)
                return Grant(own.key, dealt[shares.index(own)][:, _OWNER].copy())

    async def _pending_share(self, request: Request) -> _Share | None:
        """This rank's share of the oldest step that it has yet to take, with empty ones last."""
        waiting = [s for s in self._shares if s.step.stage == request.stage and not s.token]
        for share in waiting:
            if share.step.ranks != request.world_size:
                await self._end(share)
                self.wake()
        own = [s for s in waiting if (s.step.ranks, s.rank) == (request.world_size, request.rank)]
        if len(own) < 2:
            return own[0] if own else None
        sizes = np.sum(await self._ask_all("shard.lease_sizes", [share.key for share in own]), 0)
        return own[int((sizes > 0).argmax())]

    async def _renewed(self, share: _Share, request: Request) -> list[Integers] | None:
        """What is left of it if that suits, or else other rollouts, or at the queue's end none."""
        if shards := share.shards:
            offers = await self._ask_each(shards, "shard.offer_again", share.key, request)
            share.shards = []
            self.wake()
            if None not in offers:
                left = _Candidates.among(dict(zip(shards, offers, strict=True)))
                alone = replace(request, world_size=1)
                if 0 < len(left.units.rows) == left.most_that_may_fit(alone):
                    return [left.rollouts]
        dealt = await self._plan(request, 1)
        return [np.zeros((0, ON_LAST_TRY + 2), np.int64)] if dealt == [] else dealt

    async def _plan(self, asked: Request, ranks: int) -> list[Integers] | None:
        """Rollouts for so many ranks, or an empty list if there will never be enough."""
        request = replace(asked, world_size=ranks)
        asked_for = initial_count(request, self._settings.group_size)
        while True:
            offers = await self._ask_all("shard.offer", asked, asked_for)
            candidates = _Candidates.among(dict(enumerate(offers)), asked_for)
            if (count := candidates.most_that_may_fit(request)) < asked_for:
                break
            asked_for *= 2
        units = candidates.units
        if count < min(ranks, len(units.rows)):
            large = candidates.rollouts[units.slots_of([count])]
            name = await self._ask(large[0, _OWNER], "shard.name_of_unit", large[:, SLOT], request)
            raise reports.too_large(name, units.tokens[count], request)
        if not (is_enough(units, count, request) or all(offer.is_drained for offer in offers)):
            return None
        shares = deal(units, count, request) if count >= ranks else []
        return [candidates.rollouts[rows] for rows in shares]

    async def _end_stage(self, request: Request) -> None:
        if not any(await self._ask_all("shard.has_other_work", request)):
            await self._set_ended(request.stage, True)
        self.wake()
        raise self._settings.end_of(request.stage)

    async def _set_ended(self, stage: int, has_ended: bool) -> None:
        self._ended = self._ended & ~(1 << stage) | has_ended << stage
        await self._ask_all("shard.set_ended", stage, has_ended)

    async def _hold(
        self, request: Request, shares: list[_Share], dealt: list[Integers], own: _Share
    ) -> bool:
        """Lease all, or none if some have left since they were offered."""
        parts: dict[int, dict[int, Integers]] = {}
        for share, rollouts in zip(shares, dealt, strict=True):
            share.key, share.is_empty = next(self._keys), not len(rollouts)
            share.shards = Grant(share.key, rollouts[:, _OWNER]).shards
            for number in share.shards:
                theirs = rollouts[rollouts[:, _OWNER] == number, :_OWNER]
                parts.setdefault(number, {})[share.key] = theirs
        holds = (self._ask(n, "shard.hold", request, part, own.key) for n, part in parts.items())
        results = await asyncio.gather(*holds, return_exceptions=True)
        if all(result is True for result in results):
            self._shares += shares if own not in self._shares else []
            return True
        for share in shares:
            await self._ask_each(share.shards, "shard.release", share.key, False)
            share.shards = []
        _raise_first(results)
        return False

    def _claim(self, share: _Share, token: int) -> None:
        share.token, self._held[token] = token, share
        if (seconds := self._settings.lease_timeout) is not None:
            share.timer = asyncio.get_running_loop().call_later(
                seconds, lambda: self._spawn(self.release(token, True))
            )
        if share.step.ranks > 1:
            self.wake()

    # Ending a job

    async def acknowledge(self, token: int) -> None:
        """With the fills that the shards have checked."""
        async with self._locked_share(token) as share:
            if share is None:
                raise LeaseLost(LEASE_LOST)
            share.step.is_begun = True
            commits = (self._ask(number, "shard.commit", share.key) for number in share.shards)
            _raise_first(await asyncio.gather(*commits, return_exceptions=True))
            self._unclaim(share)
            self._shares.remove(share)

    async def release(self, token: int, failed: bool) -> None:
        async with self._locked_share(token) as share:
            if share is None:
                return
            self._unclaim(share)
            others = [each for each in self._shares if each.step is share.step]
            if share.is_empty:  # it is served only once, since no try would count against it
                share.step.is_begun = True
                await self._end(share)
            elif share.step.ranks > 1 and (share.step.is_begun or any(o.token for o in others)):
                await self._ask_each(share.shards, "shard.requeue", share.key, failed)
            else:
                await asyncio.gather(*(self._end(o, failed and o is share) for o in others))

    @asynccontextmanager
    async def _locked_share(self, token: int) -> AsyncIterator[_Share | None]:
        if (share := self._held.get(token)) is None:
            self.wake()  # its `take` may be asleep, and no longer wanted
            yield None
            return
        async with self._stage_locks[share.step.stage]:
            try:
                yield self._held.get(token)
            finally:
                self.wake()

    def _unclaim(self, share: _Share) -> None:
        del self._held[share.token]
        share.token = 0
        if share.timer is not None:
            share.timer.cancel()

    async def _end(self, share: _Share, failed: bool = False) -> None:
        self._shares.remove(share)
        await self._ask_each(share.shards, "shard.release", share.key, failed)

    # The whole queue

    async def everywhere(self, name: str, *arguments: object) -> list[Any]:
        """A call to all shards, between jobs' changes."""
        async with self._all_stages_locked():
            return await self._ask_all(name, *arguments)

    async def load(self, ticket: int) -> None:
        """The states that the shards have checked."""
        async with self._all_stages_locked():
            is_wanted = all(await self._ask_all("shard.pin_state", ticket))
            if is_wanted:
                for share in [*self._held.values()]:
                    self._unclaim(share)
                self._shares.clear()
            await self._ask_all("shard.end_load", is_wanted)
            if not is_wanted:
                raise Cancelled("the load was cancelled")
            await self._sync_state()

    @asynccontextmanager
    async def _all_stages_locked(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            for lock in self._stage_locks:
                await held.enter_async_context(lock)
            held.callback(self.wake)
            yield

    async def _ask_all(self, name: str, *arguments: object) -> list[Any]:
        return await self._ask_each(self._shards, name, *arguments)

    async def _ask_each(self, shards: Iterable[int], name: str, *arguments: object) -> list[Any]:
        return await asyncio.gather(*(self._ask(number, name, *arguments) for number in shards))

    def _spawn(self, work: Any) -> None:
        """It fails only if a shard is gone, which every later call says."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())


def other_count(saved: int | str, wanted: int) -> str:
    return (
        f"the queue in scratch_dir was made with {saved} as num_shards, and not {wanted}; "
        "to change that, go through dumps and loads"
    )


def _raise_first(results: list[Any]) -> None:
    for result in results:
        if isinstance(result, BaseException):
            raise result
