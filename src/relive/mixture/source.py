"""Batches from several members: allocate, draw, join."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch

from relive.engine.columns import Keys
from relive.engine.ring import Moment
from relive.engine.store import Store
from relive.fields.external import ReadOnlyColumns
from relive.fields.object_columns import ObjectColumns
from relive.mixture import allocation
from relive.mixture.allocation import Allocation
from relive.mixture.joining import ROUTED_KEY, Origin, Part, origins_of
from relive.mixture.member import Member, is_remote
from relive.mixture.scales import check_scales
from relive.pipeline.base import Batch, T, Transform
from relive.pipeline.rate_limit import RateLimit, too_early_error
from relive.pipeline.reading import Pipeline, size_of_batch
from relive.records.schema import INDEX_KEY
from relive.runtime.compat import never_compiled
from relive.runtime.deadlines import patience, retried, time_left
from relive.runtime.devices import CPU
from relive.runtime.interrupts import Expired
from relive.runtime.numbers import whole_number
from relive.runtime.seeds import Seeds

REMOTE_PREFETCH_MESSAGE = "a mix cannot prefetch from a remote buffer; give that prefetch instead"
_AWAITED = "the members to have enough records"
_LONGEST_SLEEP = 1.0  # in a remote member, which knows nothing of the mixture's own changes
_NO_SLOTS = torch.empty(0, dtype=torch.int64, device=CPU)
_ORIGINS = "parts"  # the only key of a batch's info until a user asks for that


class Joiner(Protocol):
    def data(self, parts: list[Part], collate_fn: Transform | None) -> Any: ...

    def info(self, origins: list[Origin]) -> Any:
        """That of the whole batch, whose `index` is routed."""


class MixtureSource:
    """The `Source` of a buffer that is made of others.

    Its own store holds no records, and guards the prefetched batches. Only prefetching, saving and
    loading take a member's store while they hold it.
    """

    device = None
    rate_limit: RateLimit | None = None  # only a minimum size, of all members together

    def __init__(
        self,
        members: Sequence[Member],
        allocation: Allocation,
        joiner: Joiner,
        collate_fn: Transform | None,
    ) -> None:
        self.members, self.allocation = members, allocation
        self.joiner, self.collate_fn = joiner, collate_fn
        self.store = Store(1, 1, ObjectColumns(None))
        self._datasets = [
            number
            for number, member in enumerate(members)
            if member.store is not None and isinstance(member.store.columns, ReadOnlyColumns)
        ]

    @property
    def seeds(self) -> Seeds:
        return self.allocation.seeds

    @property
    def has_epochs(self) -> bool:
        return any(member.traits.has_epochs for member in self.members)

    @property
    def runs_users_code(self) -> bool:
        return self.collate_fn is not None or any(m.runs_users_code for m in self.members)

    def limit_reason(self, size: int) -> str | None:
        """What the minimum size waits for."""
        assert self.rate_limit is not None
        return self.rate_limit.blocked_reason(size, sum(map(len, self.members)), math.inf)

    def blocked_reason(self, size: int) -> str | None:
        if self.rate_limit is not None and (reason := self.limit_reason(size)):
            return reason
        can_serve = self.allocation.can_serve(self.members, whole_number("batch_size", size))
        return None if can_serve else _AWAITED

    def when_ready(self, blocked_reason: Callable[[], str | None], act: Callable[[], T]) -> T:
        """It asks again and again, as there is no one store to sleep on, and reserves nothing."""

        def attempt() -> None:
            for member in self.members:
                member.check_alive()
            if (awaited := blocked_reason()) is not None:
                raise Expired(f"not yet, waiting for {awaited}")

        retried(attempt, None, None)
        return self.store.atomically(act)

    def draw(self, size: int, keys: Keys | None, groups: int | None = None) -> Batch:
        """The members are drawn from in `finish`, where no lock is held."""
        return Batch(size, _NO_SLOTS, {}, False, (0, 0, 0), None, False, keys)

    def defer(self, size: int, keys: Keys | None) -> Batch:
        self.check_can_prefetch()
        batch, shares = self.draw(size, keys), self._shares(size)
        batch.chosen_at = self.now()
        batch.extra = allocation.defer(self.members, shares, _for_members(keys))
        return batch

    def check_can_prefetch(self) -> None:
        if any(map(is_remote, self.members)):
            raise TypeError(REMOTE_PREFETCH_MESSAGE)
        if any(member.uses_up for member in self.members):
            raise ValueError("prefetch would use up records, or a budget, that nobody asked for")

    def discard(self, batch: Batch) -> None:
        allocation.discard(batch.extra or ())

    def is_stale(self, batch: Batch) -> bool:
        """Whether any member was emptied or loaded."""
        return batch.chosen_at != self.now()

    def now(self) -> Moment:
        return 0, 0, sum(member.times_cleared() for member in self.members)

    def batches_served(self) -> int:
        return sum(member.batches_served() for member in self.members)

    def finish(self, batch: Batch) -> None:
        if batch.extra is None:
            shares = self._shares(batch.size)
            parts = allocation.draw(self.members, shares, _for_members(batch.keys))
        else:
            parts = [(number, deferred.finish()) for number, deferred in batch.extra]
        if self._datasets and self.collate_fn is None:
            check_scales(parts, self._datasets)
        batch.info = {_ORIGINS: origins_of(parts)}
        batch.data, batch.extra = self.joiner.data(parts, self.collate_fn), None

    def info_of(self, batch: Batch) -> Any:
        return self.joiner.info(batch.info[_ORIGINS])

    def _shares(self, size: int) -> list[allocation.Share]:
        return self.allocation.shares(self.members, whole_number("batch_size", size))

    # The members count, gather and annotate their own parts.

    def count_wait(self) -> None: ...
    def serve(self, batch: Batch) -> None: ...
    def gather(self, batch: Batch) -> None: ...
    def restore_info(self, batch: Batch) -> None: ...


class MixturePipeline(Pipeline):
    source: MixtureSource

    @never_compiled
    def sample(self, size: int | None, keys: Keys | None = None, wait: bool = False) -> Batch:
        """Any size is taken without a warning."""
        size = size_of_batch(size, self.batch_size)
        if wait:
            self.wait_until_sampleable(size)
        if self.source.rate_limit is not None and (awaited := self.source.limit_reason(size)):
            self.check_alive()
            raise too_early_error(awaited)
        return self.finish(self.start(size, keys))

    def can_sample(self, size: int) -> bool:
        return self.is_alive and self.source.blocked_reason(size) is None

    def wait_until_sampleable(self, size: int) -> None:
        """It sleeps in a remote member for as long as that is certain to hold the batch up."""
        members = self.source.members
        while self.is_ready is None and any(map(is_remote, members)):
            self.check_alive()
            if self.can_sample(size):
                return
            needed = self.source.allocation.needed(members, size)
            late = [(m, own) for m, own in needed if is_remote(m) and not m.is_ready(own)]
            if not late:
                break
            patience(_AWAITED)
            member, own = late[0]
            member.sleep_until_ready(own, min(max(time_left()[0], 0), _LONGEST_SLEEP))
        super().wait_until_sampleable(size)

    def stores_of_jobs(self) -> list[Store]:
        return [self.store, *(m.store for m in self.source.members if m.store is not None)]


def _for_members(keys: Keys | None) -> Keys | None:
    """A routed index is made here, whether or not it is asked for."""
    if keys is None:
        return None
    return tuple(key for key in keys if key[0] not in (INDEX_KEY, ROUTED_KEY)) or ((INDEX_KEY,),)
