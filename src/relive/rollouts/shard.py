"""A local queue as one shard of several, among whose offers a dealer chooses."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from relive.engine.store import atomic
from relive.indexes.ledger import ENDED_STAGES, FATE, GROUP, SERIAL, Fate, Integers
from relive.records.schema import Schema
from relive.records.structure import Path
from relive.records.variable import JSON
from relive.rollouts import reports
from relive.rollouts.backend import State
from relive.rollouts.intake import Arrivals, given_paths, prepare
from relive.rollouts.leases import Leases
from relive.rollouts.local import Delivery, LocalQueue
from relive.rollouts.put_times import UNKNOWN_BELOW, PutTimes
from relive.rollouts.resharding import STAMPS_KEY
from relive.rollouts.settings import GROUP_NAME, ID, LEASE_LOST, LeaseLost, Request, Settings
from relive.rollouts.table import check_names
from relive.runtime.interrupts import trial

SLOT, _SERIAL, TOKENS, ON_LAST_TRY = range(4)  # the columns of `Offer.rollouts`
_AGES = 32  # the most that are reported of one job
_PLACE = "shard"  # in a store's manifest


@dataclass(frozen=True)
class Offer:
    """Units that a stage could take from one shard, oldest first."""

    rollouts: Integers
    rows: Integers  # of each unit
    stamps: Integers
    is_drained: bool = False


class QueueShard:
    """It knows a job by a key, which the dealer chooses. What a call stages, a later one uses."""

    def __init__(self, queue: LocalQueue, number: int, count: int) -> None:
        self.queue, self.store, self.table = queue, queue.store, queue.table
        self._number, self._count = number, count
        self.put_times = self._new_put_times(None)
        self.staged: dict[int, Any] = {}  # by the ticket of a put, a save or a load
        self._pinned: State | None = None
        self._batches: dict[int, Callable[[], Any]] = {}
        self._fills: dict[int, tuple[Any, list[int]]] = {}

    @atomic
    def _new_put_times(self, saved: object) -> PutTimes:
        return PutTimes(self.table.ledger, saved)

    @atomic
    def place(self) -> list[int] | None:
        """The queue that its file was made for, its number there, and the number of shards."""
        return self.store.arena.meta.get(_PLACE)

    def mark_place(self, identity: int) -> None:
        with self.store.change():
            self.store.arena.meta[_PLACE] = [identity, self._number, self._count]

    # A key's first value fixes its dtype for all shards, so the first shard admits every new key.

    @atomic
    def admit_keys(self, runs: list[Any] | None, fills: dict[Any, Any] | None) -> None:
        """Those of a whole put, or of a whole job's fills."""
        if runs is None:
            checked = [self.store.encode_records(fills, 1, partial=True).checked]
            self.table.ledger.mask_of(given_paths(checked[0]))
        else:
            unlimited = replace(self.queue.settings, capacity=sys.maxsize, max_bytes=None)
            checked = [each.encoded.checked for each in self._prepared(runs, unlimited)]
        for each in checked:
            self.table.widen(each.schema)

    @atomic
    def schema(self) -> Schema | None:
        return self.table.columns.schema

    def json_paths(self) -> list[Path]:
        return [path for path, form in self.table.columns.kinds.forms().items() if form == JSON]

    @atomic
    def widen(self, schema: Schema | None) -> None:
        self.table.widen(schema)

    # Putting

    def delivery_of(self, runs: list[Any]) -> Delivery:
        return Delivery(self._prepared(runs, self.queue.settings))

    @atomic
    def _prepared(self, runs: list[Any], settings: Settings) -> list[Arrivals]:
        arrivals = [each for run in runs for each in prepare(self.store, settings, run)]
        known = self.table.columns.tensors
        for each in arrivals:
            check_names(each.paths, known if len(known) > 1 else arrivals[0].paths)
        for each in arrivals:
            self.table.ledger.mask_of(each.paths)  # which refuses too many keys
        return arrivals

    @atomic
    def stamp(self, ids: Integers, times: Integers) -> int:
        """After an attempt to put. Returns how many it added."""
        return self.put_times.note(self.table.ledger, ids, times)

    # Taking

    @atomic
    def offer(self, request: Request, count: int) -> Offer:
        self.queue.recover()
        offer = self._offer_of(*self.queue.ready(request, count), request)
        return replace(offer, is_drained=self.queue.is_drained(request))

    def offer_again(self, key: int, request: Request) -> Offer | None:
        """End a lease, and offer what is left of it. None if that does not suit the request."""
        if key not in self.queue.jobs:
            return None
        offer = self._offer_left(key, request)
        self.release(key, False)
        return offer

    @atomic
    def _offer_left(self, key: int, request: Request) -> Offer | None:
        slots = self.queue.free_rollouts(self.queue.jobs[key][0])
        if len(slots) and not self.queue.matches(slots, request):
            return None
        if not request.whole_groups:
            return self._offer_of(slots, np.ones_like(slots), request)
        groups = self.table.ledger.entries[slots, GROUP]
        rows = np.unique(groups, return_counts=True)[1]
        return self._offer_of(slots[groups.argsort(kind="stable")], rows, request)

    def _offer_of(self, slots: Integers, rows: Integers, request: Request) -> Offer:
        firsts = slots[rows.cumsum() - rows]
        serials = self.table.ledger.entries[firsts, GROUP if request.whole_groups else SERIAL]
        return Offer(self._described(slots, request), rows, self.put_times.of(serials))

    def _described(self, slots: Integers, request: Request) -> Integers:
        lengths = self.queue.lengths(request, slots)
        tokens = np.ones_like(slots) if lengths is None else lengths
        serials = self.table.ledger.entries[slots, SERIAL]
        return np.stack([slots, serials, tokens, self.queue.on_last_try(slots, request)], 1)

    @atomic
    def hold(self, request: Request, shares: dict[int, Integers], claimed: int) -> bool:
        """Lease rollouts that it has offered, and copy out those of the key that is `claimed`.

        False if some have left or changed since.
        """
        self.table.sweep()
        offered = np.concatenate([*shares.values()])
        slots = offered[:, SLOT].copy()
        if (self.table.ledger.entries[slots, FATE] != Fate.LIVE).any():
            return False
        if (self.table.ledger.entries[slots, SERIAL] != offered[:, _SERIAL]).any():
            return False
        if not np.array_equal(self._described(slots, request), offered):
            return False
        alone = replace(request, rank=0, world_size=1)
        for key, rollouts in shares.items():
            leases, slots = Leases(self.table.ledger), rollouts[:, SLOT].copy()
            if (number := leases.open_step(alone, [slots])) is None:
                return False
            leases.claim(number, key, None)
            self.queue.jobs[key] = number, slots
            if key == claimed:
                self._batches[key] = self._read(slots, request)
        return True

    def _read(self, slots: Integers, request: Request) -> Callable[[], Any]:
        build, stored = self.table.read(slots, request.keys), self.table.columns.tensors
        if ID in stored:
            return build
        numbers = torch.from_numpy(self.table.ledger.entries[slots, SERIAL] - 1)
        names = [ID] if GROUP_NAME in stored else [ID, GROUP_NAME]
        return partial(_numbered, build, names, numbers * self._count + self._number + 1)

    def fetch(self, key: int) -> Callable[[], Any] | None:
        """What makes its part of the batch. None if the lease has been lost already."""
        return self._batches.pop(key, None)

    @atomic
    def rows_and_ages(self, key: int) -> tuple[int, list[float]]:
        """Of a job: its size, and for some of its rollouts the seconds since they were put."""
        slots = self.queue.jobs[key][1]
        stamps = self.put_times.of(
            self.table.ledger.entries[slots[:: 1 + len(slots) // _AGES], SERIAL]
        )
        now = time.time_ns()
        return len(slots), [max(now - at, 0) / 1e9 for at in stamps.tolist() if at >= UNKNOWN_BELOW]

    @atomic
    def lease_sizes(self, keys: Sequence[int]) -> list[int]:
        leases, jobs = Leases(self.table.ledger), self.queue.jobs
        return [len(leases.slots_of(jobs[key][0])) if key in jobs else 0 for key in keys]

    @atomic
    def progress(self, request: Request) -> tuple[reports.Progress, int]:
        return reports.progress_for(self.table.ledger, request), self.table.ledger.size

    @atomic
    def name_of_unit(self, slots: Integers, request: Request) -> object:
        return reports.name_of_unit(self.table.ledger, slots, request)

    @atomic
    def has_other_work(self, request: Request) -> bool:
        return reports.has_other_work(self.table.ledger, request)

    @atomic
    def ended_stages(self) -> int:
        return int(self.table.ledger.settings[ENDED_STAGES])

    @atomic
    def set_ended(self, stage: int, has_ended: bool) -> None:
        others = self.ended_stages() & ~(1 << stage)
        self.table.ledger.settings[ENDED_STAGES] = others | has_ended << stage

    # Ending a job

    @atomic
    def stage_fills(self, key: int, fills: Any, dropped: list[int], may_widen: bool) -> bool:
        """False if they have keys that must first be admitted."""
        if key not in self.queue.jobs:
            raise LeaseLost(LEASE_LOST)
        encoded: Any = self.store.encode_records(fills, 1, partial=True) if fills else {}
        if fills:
            self.table.ledger.mask_of(given_paths(encoded.checked))  # which refuses too many keys
        self._fills[key] = encoded, dropped
        return may_widen or not fills or encoded.checked.schema is None

    def commit(self, key: int) -> None:
        self.queue.acknowledge(key, *self._fills.pop(key, ({}, [])))

    @atomic
    def requeue(self, key: int, failed: bool) -> None:
        """`release`, but the rollouts stay leased, for the same rank."""
        self._forget(key)
        if key in self.queue.jobs:
            self.queue.requeue(number := self.queue.jobs[key][0], failed=failed)
            Leases(self.table.ledger).claim(number, key, None)

    def release(self, key: int, failed: bool) -> None:
        self._forget(key)
        self.queue.release(key, failed)

    def _forget(self, key: int) -> None:
        self._batches.pop(key, None)
        self._fills.pop(key, None)

    # Saving

    def expect(self, ticket: int) -> None:
        self.staged[ticket] = None

    def unstage(self, ticket: int) -> Any:
        return self.staged.pop(ticket, None)

    def stage_own_state(self, ticket: int) -> None:
        if ticket in self.staged:  # or its caller has gone
            stamps = torch.from_numpy(self.put_times.ring.copy())
            self.staged[ticket] = self.queue.state_dict() | {STAMPS_KEY: stamps}

    @atomic
    def stage_state(self, ticket: int, state: State) -> None:
        """Raises what loading it would."""
        with trial() as outcome:
            with self.store.draft(outcome):
                self.table.restore(state)
            self._new_put_times(state.get(STAMPS_KEY))
        self.staged[ticket] = state

    def pin_state(self, ticket: int) -> bool:
        """From now on it is loaded or not as the dealer says, whatever becomes of its caller."""
        self._pinned = self.unstage(ticket)
        return self._pinned is not None

    def end_load(self, is_wanted: bool) -> None:
        state, self._pinned = self._pinned, None
        if is_wanted and state is not None:
            self.load(state)

    def load(self, state: State) -> None:
        self.queue.load(state)
        self.put_times = self._new_put_times(state.get(STAMPS_KEY))
        for jobs in (self.queue.jobs, self._batches, self._fills):
            jobs.clear()


def _numbered(build: Callable[[], Any], paths: list[Any], numbers: torch.Tensor) -> Any:
    """For rollouts that were put without an id, so that no two shards use one number."""
    batch = build()
    for path in paths:
        batch.set(path, numbers)
    return batch
