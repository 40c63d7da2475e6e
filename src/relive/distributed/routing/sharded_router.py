"""Routes a handle's calls to several shards, and merges their results.

A change that spans shards has two phases: all of them validate it, and then all apply it.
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
from relive.distributed.cluster import load_ray
from relive.distributed.errors import ShardError, ShardLost, ShardStranded, StaleConfig
from relive.distributed.routing import rate_limit, sampling
from relive.distributed.routing.addresses import Addresses
from relive.distributed.routing.connection import Connection, PendingRequest, gather_replies
from relive.distributed.routing.placement import Placement
from relive.distributed.routing.router import Batches, BatchSpec, Router, Write
from relive.distributed.server import waiters
from relive.distributed.server.config import ShardConfig
from relive.distributed.server.draws import Status
from relive.distributed.server.protocol import RETURNED_SELF, Reply
from relive.distributed.server.waiters import Condition
from relive.distributed.transport.executor import current_caller, warn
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


class ShardedRouter(Router):
    def __init__(
        self,
        connections: list[Connection],
        config: ShardConfig | None,
        seeds: Seeds,
        skips_lost: bool = False,
    ) -> None:
        self.skips_lost = skips_lost  # `on_lost_shard="warn"`
        self._marking_lost = threading.Lock()
        super().__init__(connections, config)
        self.seeds, self._addresses, self._margin = seeds, Addresses(self), sampling.Margin()
        self._thread = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardedRouter, (self.connections, self.config, self.seeds, self.skips_lost)

    def call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        if hasattr(self, name):
            return getattr(self, name)(*arguments, **options)
        results = self.broadcast(name, *arguments, **options)
        return results if name.startswith("set_") else results[0]

    def gather_replies(self, requests: Mapping[int, PendingRequest]) -> dict[int, Reply]:
        return gather_replies(requests, self._mark_lost if self.skips_lost else None)

    def refresh(self) -> None:
        super().refresh()
        self._addresses, self._margin = Addresses(self), sampling.Margin()

    def _mark_lost(self, lost: dict[int, ShardLost]) -> None:
        with self._marking_lost:  # or two threads could each mark one of the last two
            left = [connection for connection in self.live if connection.number not in lost]
            if not left:
                raise next(iter(lost.values()))
            new = [connection for connection in self.live if connection.number in lost]
            for connection in new:
                connection.is_lost = True
        for connection in new:
            if isinstance(error := lost[connection.number], ShardStranded):
                load_ray().kill(connection.actor)  # so that no other handle waits for it
            message = (
                f"going on with {len(left)} of {len(self.connections)} shards, "
                f"and without the records of this one: {error}"
            )
            logging.getLogger("relive").error(message)
            warn(message, RuntimeWarning)

    # Sampling

    def request_batches(
        self, count: int, spec: BatchSpec, with_info: bool, options: dict[str, Any], *, ahead: bool
    ) -> Callable[[], Batches]:
        seeds = [self.seeds.next() for _ in range(count)]
        draw = sampling.ShardedDraw(
            self, self._margin, seeds, spec, self._addresses.stride, with_info
        )

        def finish() -> Batches:
            if isinstance(made := draw.batches(), str):
                if ahead:
                    return []
                waits = bool(options.get("wait"))
                return [sampling.not_ready_error(self, draw.actual, made, waits=waits)]
            if options.get("include_info") is False:
                for outcome in made:
                    if not isinstance(outcome, Exception):
                        (outcome[0][0] if with_info else outcome[0]).exclude(
                            *EXTRA_INFO, inplace=True
                        )
            return made

        return finish

    def can_sample(self, size: int | None) -> bool:
        if not self.config.has_global_readiness:
            return super().can_sample(size)
        spec = BatchSpec(size_of_batch(size, self.config.batch_size), None)
        return sampling.blocked_reason(self, self.statuses(spec)) is None

    def record_statuses(self, spec: BatchSpec, found: Mapping[int, Status]) -> None:
        super().record_statuses(spec, found)
        self._thread.statuses = found
        self._addresses.set_lengths({number: status.stored for number, status in found.items()})

    def until_drawable(self, spec: BatchSpec) -> dict[int, Condition]:
        seen = self._thread.statuses
        if rate_limit.samples_blocked_reason(self.config, seen) is not None:
            return rate_limit.until_written(self.config, seen)
        batch = spec.size, spec.groups
        vetoes = {n: Condition(waiters.lifts_veto, batch) for n, own in seen.items() if own.vetoes}
        return vetoes or self._in_each(Condition(waiters.has_mass, batch))

    def until_sampleable(self, size: int | None) -> dict[int, Condition]:
        if not self.config.has_global_readiness:
            return super().until_sampleable(size)
        return self.until_drawable(BatchSpec(size_of_batch(size, self.config.batch_size), None))

    def until_writable(self) -> dict[int, Condition]:
        return rate_limit.until_served(self.config, self._thread.statuses)

    def try_write(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        config = self.config
        if config.rate_limit is not None and config.rate_limit.max_budget is not None:
            spec = BatchSpec(config.batch_size or config.traits.smallest_batch, None)
            reason = rate_limit.writes_blocked_reason(config, self.statuses(spec))
            if reason is not None:
                raise Expired(f"timed out, waiting for {reason}")
        return self.call(name, *arguments, **options)

    # The buffer's methods

    def __len__(self) -> int:
        return self._addresses.count()

    def query(self, *arguments: Any, **options: Any) -> list[Trajectory]:
        calls = {n: (n * self._addresses.stride, *arguments) for n in range(len(self.connections))}
        return [
            each
            for found in self._run("query_at_offset", calls, **options).values()
            for each in found
        ]

    def _summed(self, each: list[Any]) -> dict[str, Any]:
        summed = summed_stats(each)
        return summed | rate_limit.stats_of(self.config, summed)

    def set_rng(self, generator: torch.Generator | None) -> None:
        self.seeds = Seeds(generator)
        self._run(
            "set_rng", {n: (shard_generator(self.seeds),) for n in range(len(self.connections))}
        )

    def add(self, data: Any) -> Any:
        while True:
            (number,) = groups = self._place(Write("add", data, {}))[0]
            if indices := self._write("add", dict.fromkeys(groups, data)):
                self._placement().commit()
                return self._addresses.to_global(indices[number], number)

    def extend(self, data: Any, *, update_priority: bool | None = None) -> Any:
        own: dict[int, Any] = {}
        while not own:  # retry if the shard turns out to be lost
            groups, count = self._place(Write("extend", data, {}))
            parts = {n: rows_of(data, rows, count) for n, rows in groups.items()}
            own = self._write("extend", parts, update_priority=update_priority)
        self._placement().commit()
        indices = [
            self._addresses.to_global(own[n], n)
            if n in own
            else self._reroute(parts[n], update_priority)
            for n in groups
        ]
        if len(indices) == 1:
            return indices[0]
        # A transform may add records.
        return (
            index[order_of(groups.values())] if len(index := torch.cat(indices)) == count else index
        )

    def _reroute(self, part: Any, update_priority: bool | None) -> Any:
        """Write elsewhere the part whose shard was lost while the others stored theirs."""
        # or it would continue an episode that the other parts left open
        current_caller().renew_id()
        while True:
            try:
                return self.extend(part, update_priority=update_priority)
            except StaleConfig:  # handled here, or the handle would retry the other parts too
                self.refresh()

    def single_shard_for(self, write: Write) -> int | None:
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
        if (key := self.config.priority_key) is None:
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
            self.call_first("check_priorities", values)  # a shard sees only its own anchors'
        calls = {n: (self._for_priorities(part),) for n in routes}
        for number, (own,) in calls.items():
            replace_entry(own, (place,), routes[number])
        self._run("update_tensordict_priority", calls)

    def update_if_present(self, *, index: Any, **update: Any) -> ConditionalUpdateResult:
        calls = {n: (own,) for n, own in self._addresses.routes(index, stored=False).items()}
        self._check("check_update", calls, update)
        results = list(
            self._send("update_at", calls, update, skip_config_check=len(calls) > 1).values()
        )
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
        return in_shape(sampling.joined(self._run_in_all("read", calls), order), shape)

    def __setitem__(self, index: Any, value: Any) -> None:
        if is_key(index):
            return self.write_entries(slice(None), entries_in({index: value}))
        self._run_in_all("__setitem__", self._addresses.split(index, value), "check_edit")

    def set_at_(self, key: NestedKey, value: Any, index: Any) -> object:
        self.write_entries(index, entries_in({key: value}))
        return RETURNED_SELF

    def update_(
        self,
        input_dict_or_td: Any,
        clone: bool = False,
        *,
        keys_to_update: Iterable[NestedKey] | None = None,
    ) -> object:
        self.write_entries(slice(None), entries_in(input_dict_or_td, keys_to_update))
        return RETURNED_SELF

    def write_entries(self, index: Any, entries: dict[Path, Any]) -> None:
        self._run_in_all("write_entries", self._addresses.split(index, entries), "check_entries")

    def _place(self, write: Write) -> tuple[dict[int, Rows], int]:
        """The rows of a write for each shard, and how many there are in all."""
        placement, config, data = self._placement(), self.config, write.data
        live = [connection.number for connection in self.live]
        is_empty = write.name == "extend" and is_batched(data) and 0 in data.batch_size
        # Lanes do not end their episodes together, so their writer stays with one shard.
        if config.ndim > 1 or is_empty or (write.name == "extend" and config.dim_extend):
            return {placement.shard_for_whole(live): np.arange(0)}, 0
        records, count = ([data], 1) if write.name == "add" else (data, count_records(data))
        return groups_of(placement.owners(records, count, config.episode_keys, live)), count

    def _write(self, name: str, parts: dict[int, Any], **options: Any) -> dict[int, Any]:
        try:
            calls = {number: (self.encoded(number, name, data),) for number, data in parts.items()}
            return self._run(name, calls, "check_write", **options)
        except Exception:
            self.reset_encoders()
            raise

    def _placement(self) -> Placement:
        if not hasattr(self._thread, "placement"):
            writer_number = self.call_first("next_writer_number")
            self._thread.placement = Placement(
                len(self.connections), self.config.max_size, writer_number
            )
        placement: Placement = self._thread.placement
        return placement

    def _run(
        self, name: str, calls: Calls, check: str | None = None, /, **options: Any
    ) -> dict[int, Any]:
        """Call a method in the shards of `calls`. If there are several, all first run `check`.

        Lost shards are left out. If the check finds one, nothing is applied, and the result is
        empty.
        """
        if check is not None and not self._check(check, calls, options):
            return {}
        return self._send(
            name, calls, options, skip_config_check=check is not None and len(calls) > 1
        )

    def _run_in_all(
        self, name: str, calls: Calls, check: str | None = None, /, **options: Any
    ) -> dict[int, Any]:
        if len(results := self._run(name, calls, check, **options)) < len(calls):
            lost = min(number for number in calls if self.connections[number].is_lost)
            raise IndexError(f"the index names records of shard {lost}, which is lost")
        return results

    def _check(self, name: str, calls: Calls, options: dict[str, Any]) -> bool:
        """Run the first phase, which a single shard does not need. False if a shard is lost."""
        return len(calls) < 2 or len(self._send(name, calls, options)) == len(calls)

    def _send(
        self, name: str, calls: Calls, options: dict[str, Any], *, skip_config_check: bool = False
    ) -> dict[int, Any]:
        requests = {
            number: self.connections[number].request(
                name, arguments, options, skip_config_check=skip_config_check
            )
            for number, arguments in calls.items()
            if not self.connections[number].is_lost
        }
        return self.results(requests)

    def results(self, requests: Mapping[int, PendingRequest]) -> dict[int, Any]:
        """Also broadcasts a new highest priority, which every shard gives to new records."""
        replies = self.gather_replies(requests)
        if highest := max((reply.highest_priority or 0 for reply in replies.values()), default=0):
            try:
                self.broadcast("raise_highest_priority", highest)
            except ShardError as error:  # the change was applied, so it must not raise
                warn(f"a shard missed the new highest priority: {error}", RuntimeWarning)
        return {number: reply.value for number, reply in replies.items()}


def shard_generator(seeds: Seeds) -> torch.Generator | None:
    """A generator for one shard, derived from the buffer's if it has one."""
    return None if seeds.generator is None else torch.Generator().manual_seed(seeds.next())
