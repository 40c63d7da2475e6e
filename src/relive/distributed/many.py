"""The buffer's methods across many shards.

A change that concerns several shards is checked in all of them before any applies it.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import torch
from tensordict import is_non_tensor

from relive.api.buffers.tensordict_buffer import EXTRA_INFO
from relive.api.buffers.trajectory import Trajectory
from relive.api.buffers.updates import ConditionalUpdateResult, entries_in
from relive.distributed import limits, shares, sleepers
from relive.distributed.addresses import Addresses
from relive.distributed.cluster import load_ray
from relive.distributed.courier import this_caller, warn
from relive.distributed.draws import Status
from relive.distributed.link import Link, Request, Stranded, replies
from relive.distributed.one import Batches, OneShard, Wanted, Write
from relive.distributed.placement import Placement
from relive.distributed.service import Facts
from relive.distributed.shard import ITSELF, Outdated, Reply, ShardError, ShardLost
from relive.distributed.sleepers import Until
from relive.engine.positions import ANCHOR_GENERATION_KEY, ANCHOR_KEY, GENERATION_KEY
from relive.indexes.usage import summed_stats
from relive.mixture.routing import Rows, groups_of, in_shape, order_of, rows_of
from relive.pipeline.reading import size_of_batch
from relive.records.items import count_records
from relive.records.schema import INDEX_KEY
from relive.records.structure import NestedKey, Path, as_path, is_batched, is_key, lookup
from relive.records.tensordicts import replace_entry
from relive.runtime.interrupts import Expired
from relive.runtime.seeds import Seeds

Calls = Mapping[int, tuple[object, ...]]  # the arguments for each shard


class ManyShards(OneShard):
    def __init__(
        self, links: list[Link], facts: Facts | None, seeds: Seeds, carries_on: bool = False
    ) -> None:
        self.carries_on = carries_on  # without a shard that is lost
        self._giving_up = threading.Lock()
        super().__init__(links, facts)
        self.seeds, self._addresses, self._margin = seeds, Addresses(self), shares.Margin()
        self._thread = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return ManyShards, (self.links, self.facts, self.seeds, self.carries_on)

    def call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        if hasattr(self, name):
            return getattr(self, name)(*arguments, **options)
        answers = self.everywhere(name, *arguments, **options)
        return answers if name.startswith("set_") else answers[0]

    def replies(self, requests: Mapping[int, Request]) -> dict[int, Reply]:
        return replies(requests, self._give_up if self.carries_on else None)

    def refresh(self) -> None:
        super().refresh()
        self._addresses, self._margin = Addresses(self), shares.Margin()

    def _give_up(self, lost: dict[int, ShardLost]) -> None:
        with self._giving_up:  # or two threads could each give up one of the last two
            if not (left := [link for link in self.live if link.number not in lost]):
                raise next(iter(lost.values()))
            new = [link for link in self.live if link.number in lost]
            for link in new:
                link.is_lost = True
        for link in new:
            if isinstance(error := lost[link.number], Stranded):
                load_ray().kill(link.actor)  # so that no other handle waits for it, or finds it
            message = (
                f"going on with {len(left)} of {len(self.links)} shards, "
                f"and without the records of this one: {error}"
            )
            logging.getLogger("relive").error(message)
            warn(message, RuntimeWarning)

    # Sampling

    def request_batches(
        self, count: int, wanted: Wanted, with_info: bool, options: dict[str, Any], *, ahead: bool
    ) -> Callable[[], Batches]:
        seeds = [self.seeds.next() for _ in range(count)]
        draw = shares.Draw(self, self._margin, seeds, wanted, self._addresses.stride, with_info)

        def finish() -> Batches:
            if isinstance(made := draw.batches(), str):
                waits = bool(options.get("wait"))
                return [] if ahead else [shares.refusal(self, draw.found, made, waits=waits)]
            if options.get("include_info") is False:
                for outcome in made:
                    if not isinstance(outcome, Exception):
                        (outcome[0][0] if with_info else outcome[0]).exclude(
                            *EXTRA_INFO, inplace=True
                        )
            return made

        return finish

    def can_sample(self, size: int | None) -> bool:
        if not self.facts.is_ready_as_a_whole:
            return super().can_sample(size)
        wanted = Wanted(size_of_batch(size, self.facts.batch_size), None)
        return shares.blocked_reason(self, self.statuses(wanted)) is None

    def note_statuses(self, wanted: Wanted, found: Mapping[int, Status]) -> None:
        super().note_statuses(wanted, found)
        self._thread.statuses = found
        self._addresses.note({number: status.stored for number, status in found.items()})

    def until_drawable(self, wanted: Wanted) -> dict[int, Until]:
        if limits.samples_blocked_reason(self.facts, seen := self._thread.statuses) is not None:
            return limits.until_written(self.facts, seen)
        batch = wanted.size, wanted.groups
        vetoes = {n: Until(sleepers.lifts_veto, batch) for n, own in seen.items() if own.vetoes}
        return vetoes or self._in_each(Until(sleepers.has_mass, batch))

    def until_sampleable(self, size: int | None) -> dict[int, Until]:
        if not self.facts.is_ready_as_a_whole:
            return super().until_sampleable(size)
        return self.until_drawable(Wanted(size_of_batch(size, self.facts.batch_size), None))

    def until_writable(self) -> dict[int, Until]:
        return limits.until_served(self.facts, self._thread.statuses)

    def write_in_turn(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        facts = self.facts
        if facts.rate_limit is not None and facts.rate_limit.max_budget is not None:
            wanted = Wanted(facts.batch_size or facts.traits.smallest_batch, None)
            if (reason := limits.writes_blocked_reason(facts, self.statuses(wanted))) is not None:
                raise Expired(f"timed out, waiting for {reason}")
        return self.call(name, *arguments, **options)

    # The buffer's methods

    def __len__(self) -> int:
        return self._addresses.count()

    def query(self, *arguments: Any, **options: Any) -> list[Trajectory]:
        calls = {n: (n * self._addresses.stride, *arguments) for n in range(len(self.links))}
        return [each for found in self._run("matches", calls, **options).values() for each in found]

    def _summed(self, each: list[Any]) -> dict[str, Any]:
        summed = summed_stats(each)
        return summed | limits.stats_of(self.facts, summed)

    def set_rng(self, generator: torch.Generator | None) -> None:
        self.seeds = Seeds(generator)
        self._run("set_rng", {n: (own_generator(self.seeds),) for n in range(len(self.links))})

    def add(self, data: Any) -> Any:
        while True:
            (number,) = groups = self._place(Write("add", data, {}))[0]
            if indices := self._write("add", dict.fromkeys(groups, data)):
                self._placement().commit()
                return self._addresses.made_global(indices[number], number)

    def extend(self, data: Any, *, update_priority: bool | None = None) -> Any:
        own: dict[int, Any] = {}
        while not own:  # as when a shard turns out to be lost
            groups, count = self._place(Write("extend", data, {}))
            parts = {n: rows_of(data, rows, count) for n, rows in groups.items()}
            own = self._write("extend", parts, update_priority=update_priority)
        self._placement().commit()
        indices = [
            self._addresses.made_global(own[n], n)
            if n in own
            else self._extend_elsewhere(parts[n], update_priority)
            for n in groups
        ]
        if len(indices) == 1:
            return indices[0]
        # A transform may add records.
        return (
            index[order_of(groups.values())] if len(index := torch.cat(indices)) == count else index
        )

    def _extend_elsewhere(self, part: Any, update_priority: bool | None) -> Any:
        """The part for a shard that was lost while the others took theirs."""
        this_caller().start_anew()  # or it would go on with an episode that those left open
        while True:
            try:
                return self.extend(part, update_priority=update_priority)
            except Outdated:  # at which the handle would repeat the other parts too
                self.refresh()

    def place_whole(self, write: Write) -> int | None:
        if len(groups := self._place(write)[0]) > 1:
            return None
        self._placement().commit()
        return next(iter(groups))

    def update_priority(self, index: Any, priority: Any) -> None:
        routes = self._addresses.routes(index, stored=True)
        self._run("update_priority", {n: (own, priority) for n, own in routes.items()})

    def mark_update(self, index: Any) -> None:
        routes = self._addresses.routes(index, stored=True)
        self._run("mark_update", {n: (own,) for n, own in routes.items()})

    def update_tensordict_priority(self, data: Any) -> None:
        if (key := self.facts.priority_key) is None:
            return
        if -1 in data.batch_size:  # a lazy stack of whole episodes, of unlike lengths
            for record in data.tensordicts:
                self.update_tensordict_priority(record.unsqueeze(0))
            return
        anchored = data.get(ANCHOR_KEY, None) is not None
        place, stamp = (
            (ANCHOR_KEY, ANCHOR_GENERATION_KEY) if anchored else (INDEX_KEY, GENERATION_KEY)
        )
        if (index := data.get(place, None)) is None:
            raise KeyError(f"the batch lacks {INDEX_KEY!r}, which says whose priorities these are")
        part = self._for_priorities(data)
        routes = self._addresses.routes(index, stored=part.get(stamp, None) is None)
        if anchored and len(routes) > 1 and (values := part.get(key, None)) is not None:
            self.first("check_priorities", values)  # a shard sees only its own anchors'
        calls = {n: (self._for_priorities(part),) for n in routes}
        for number, (own,) in calls.items():
            replace_entry(own, (place,), routes[number])
        self._run("update_tensordict_priority", calls)

    def update_if_present(self, *, index: Any, **update: Any) -> ConditionalUpdateResult:
        calls = {n: (own,) for n, own in self._addresses.routes(index, stored=False).items()}
        self._check("check_update", calls, update)
        results = list(self._send("update_at", calls, update, is_checked=len(calls) > 1).values())
        if not results:  # they were all in shards that are lost
            nowhere = {self.live[0].number: (torch.full_like(calls.popitem()[1][0], -1),)}
            results = list(self._run_in_all("update_at", nowhere, **update).values())
        updated = reduce(torch.logical_or, (result.updated for result in results))
        rejected = [result.version_rejected for result in results]
        return ConditionalUpdateResult(
            updated, None if rejected[0] is None else reduce(torch.logical_or, rejected)
        )

    def __getitem__(self, index: Any) -> Any:
        if is_key(index):
            if (entry := lookup(self[:], as_path(index))) is None:
                raise KeyError(f"the records have no key {index!r}")
            return entry.tolist() if is_non_tensor(entry) else entry
        shape, parts = self._addresses.locate(index)
        calls = {n: (own, n * self._addresses.stride) for n, (own, _) in parts.items()}
        order = order_of(rows for _, rows in parts.values())
        return in_shape(shares.joined(self._run_in_all("read", calls), order), shape)

    def __setitem__(self, index: Any, value: Any) -> None:
        if is_key(index):
            return self.write_entries(slice(None), entries_in({index: value}))
        self._run_in_all("__setitem__", self._addresses.split(index, value), "check_edit")

    def set_at_(self, key: NestedKey, value: Any, index: Any) -> object:
        self.write_entries(index, entries_in({key: value}))
        return ITSELF

    def update_(
        self,
        input_dict_or_td: Any,
        clone: bool = False,
        *,
        keys_to_update: Iterable[NestedKey] | None = None,
    ) -> object:
        self.write_entries(slice(None), entries_in(input_dict_or_td, keys_to_update))
        return ITSELF

    def write_entries(self, index: Any, entries: dict[Path, Any]) -> None:
        self._run_in_all("write_entries", self._addresses.split(index, entries), "check_entries")

    def _place(self, write: Write) -> tuple[dict[int, Rows], int]:
        """The rows of a write for each shard, and how many there are in all."""
        placement, facts, data = self._placement(), self.facts, write.data
        live = [link.number for link in self.live]
        is_empty = write.name == "extend" and is_batched(data) and 0 in data.batch_size
        # Lanes do not end together, so they cannot move on.
        if facts.ndim > 1 or is_empty or (write.name == "extend" and facts.dim_extend):
            return {placement.stay(live): np.arange(0)}, 0
        records, count = ([data], 1) if write.name == "add" else (data, count_records(data))
        return groups_of(placement.owners(records, count, facts.episode_keys, live)), count

    def _write(self, name: str, parts: dict[int, Any], **options: Any) -> dict[int, Any]:
        try:
            calls = {number: (self.encoded(number, name, data),) for number, data in parts.items()}
            return self._run(name, calls, "check_write", **options)
        except Exception:
            self.forget_writes()
            raise

    def _placement(self) -> Placement:
        if not hasattr(self._thread, "placement"):
            turn = self.first("turn")
            self._thread.placement = Placement(len(self.links), self.facts.max_size, turn)
        placement: Placement = self._thread.placement
        return placement

    def _run(
        self, name: str, calls: Calls, check: str | None = None, /, **options: Any
    ) -> dict[int, Any]:
        """The results of a method in some shards. If they are several, all first pass its `check`.

        Those that are lost are left out. If the check finds one, so are all.
        """
        if check is not None and not self._check(check, calls, options):
            return {}
        return self._send(name, calls, options, is_checked=check is not None and len(calls) > 1)

    def _run_in_all(
        self, name: str, calls: Calls, check: str | None = None, /, **options: Any
    ) -> dict[int, Any]:
        if len(results := self._run(name, calls, check, **options)) < len(calls):
            lost = min(number for number in calls if self.links[number].is_lost)
            raise IndexError(f"the index names records of shard {lost}, which is lost")
        return results

    def _check(self, name: str, calls: Calls, options: dict[str, Any]) -> bool:
        """False if a shard is lost. One alone needs no check."""
        return len(calls) < 2 or len(self._send(name, calls, options)) == len(calls)

    def _send(
        self, name: str, calls: Calls, options: dict[str, Any], *, is_checked: bool = False
    ) -> dict[int, Any]:
        requests = {
            number: self.links[number].request(name, arguments, options, is_checked=is_checked)
            for number, arguments in calls.items()
            if not self.links[number].is_lost
        }
        return self.results(requests)

    def results(self, requests: Mapping[int, Request]) -> dict[int, Any]:
        """A new highest priority goes to every shard, for its new records."""
        answered = self.replies(requests)
        if highest := max((reply.highest_priority or 0 for reply in answered.values()), default=0):
            try:
                self.everywhere("raise_highest_priority", highest)
            except ShardError as error:  # the change is made, so it must not pass for failed
                warn(f"a shard missed the new highest priority: {error}", RuntimeWarning)
        return {number: reply.value for number, reply in answered.items()}


def own_generator(seeds: Seeds) -> torch.Generator | None:
    """A stream for one shard, if the buffer has a generator."""
    return None if seeds.generator is None else torch.Generator().manual_seed(seeds.next())
