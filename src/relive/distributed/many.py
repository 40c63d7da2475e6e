"""The buffer's methods across many shards.

A change that concerns several shards is checked in all of them before any applies it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any

import torch
from tensordict import is_non_tensor

from relive.api.buffers.tensordict_buffer import EXTRA_INFO
from relive.api.buffers.trajectory import Trajectory
from relive.api.buffers.updates import ConditionalUpdateResult, entries_in
from relive.distributed import draws
from relive.distributed.addresses import Addresses
from relive.distributed.link import Link, Request, replies
from relive.distributed.one import Batches, OneShard, Outcome, Wanted
from relive.distributed.placement import Placement
from relive.distributed.service import Facts, Failure
from relive.distributed.shard import ITSELF
from relive.engine.positions import ANCHOR_GENERATION_KEY, ANCHOR_KEY, GENERATION_KEY
from relive.indexes.usage import summed_stats
from relive.mixture.member import Weight
from relive.mixture.routing import groups_of, in_shape, order_of, rows_of
from relive.records.items import count_records
from relive.records.schema import INDEX_KEY
from relive.records.structure import NestedKey, Path, as_path, is_batched, is_key, lookup
from relive.runtime.failures import unpack_error
from relive.runtime.interrupts import Expired
from relive.runtime.seeds import Seeds
from relive.selectors.base import EMPTY_MESSAGE

Calls = Mapping[int, tuple[object, ...]]  # the arguments for each shard


class ManyShards(OneShard):
    def __init__(self, links: list[Link], facts: Facts | None, seeds: Seeds) -> None:
        super().__init__(links, facts)
        self.seeds, self._addresses = seeds, Addresses(self)
        self._writer = threading.local()
        self._weighing: tuple[int, dict[int, Request]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ManyShards, (self.links, self.facts, self.seeds)

    def call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        if hasattr(self, name):
            return getattr(self, name)(*arguments, **options)
        answers = self.everywhere(name, *arguments, **options)
        return answers if name.startswith("set_") else answers[0]

    def request_batches(
        self, count: int, wanted: Wanted, with_info: bool, options: dict[str, Any], *, ahead: bool
    ) -> Callable[[], Batches]:
        weights = self._weights(wanted.size, ahead=ahead)
        if not any(weight.mass for weight in weights):
            if ahead:
                return list
            if options.get("wait"):
                raise Expired(f"timed out, waiting for {weights[0].blocked_reason}")
            stored = any(self._addresses.lengths)
            raise RuntimeError(
                f"no shard has {weights[0].blocked_reason}" if stored else EMPTY_MESSAGE
            )
        plans = [
            draws.share_out(
                weights, self.seeds.next(), self._addresses.stride, wanted.keys, with_info
            )
            for _ in range(count)
        ]
        shares = {n: [plan[n] for plan in plans if n in plan] for n in range(len(self.links))}
        requests = {n: self.links[n].send("draw", own) for n, own in shares.items() if own}

        def outcome(plan: dict[int, draws.Share], parts: dict[int, Any]) -> Outcome:
            for number, part in parts.items():
                if isinstance(part, Failure):
                    return unpack_error(part.error, f"shard {number}")
            sample = draws.put_together(plan, parts)
            if options.get("include_info") is False:
                (sample[0] if with_info else sample).exclude(*EXTRA_INFO, inplace=True)
            return sample, False

        def finish() -> Batches:
            drawn = {number: iter(reply.value) for number, reply in replies(requests).items()}
            return [outcome(plan, {n: next(drawn[n]) for n in plan}) for plan in plans]

        return finish

    def refresh(self) -> None:
        super().refresh()
        self._addresses, self._weighing = Addresses(self), None

    def __len__(self) -> int:
        return self._addresses.count()

    def query(self, *arguments: Any, **options: Any) -> list[Trajectory]:
        calls = {n: (n * self._addresses.stride, *arguments) for n in range(len(self.links))}
        return [each for found in self._run("matches", calls, **options).values() for each in found]

    def stats(self) -> dict[str, Any]:
        return summed_stats(self.everywhere("stats"))

    def set_rng(self, generator: torch.Generator | None) -> None:
        self.seeds = Seeds(generator)
        self._run("set_rng", {n: (own_generator(self.seeds),) for n in range(len(self.links))})

    def add(self, data: Any) -> Any:
        placement, facts = self._placement(), self.facts
        if facts.ndim > 1:
            return self._write(placement.home, "add", data)
        index = self._write(int(placement.owners([data], 1, facts.episode_keys)[0]), "add", data)
        placement.commit()
        return index

    def extend(self, data: Any, *, update_priority: bool | None = None) -> Any:
        placement, facts = self._placement(), self.facts
        # Lanes do not end together, so they cannot move on.
        if facts.ndim > 1 or facts.dim_extend or (is_batched(data) and 0 in data.batch_size):
            return self._write(placement.home, "extend", data, update_priority=update_priority)
        owners = placement.owners(data, count_records(data), facts.episode_keys)
        groups = groups_of(owners)
        calls = {n: (rows_of(data, rows, len(owners)),) for n, rows in groups.items()}
        indices = self._run("extend", calls, "check_write", update_priority=update_priority)
        placement.commit()
        index = torch.cat([self._addresses.made_global(own, n) for n, own in indices.items()])
        # A transform may add records.
        return index[order_of(groups.values())] if len(index) == len(owners) else index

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
            self.links[0].call("check_priorities", values)  # a shard sees only its own anchors'
        calls = {n: (part.copy().set(place, own),) for n, own in routes.items()}
        self._run("update_tensordict_priority", calls)

    def update_if_present(self, *, index: Any, **update: Any) -> ConditionalUpdateResult:
        calls = {n: (own,) for n, own in self._addresses.routes(index, stored=False).items()}
        results = list(self._run("update_at", calls, "check_update", **update).values())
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
        return in_shape(draws.joined(self._run("read", calls), order), shape)

    def __setitem__(self, index: Any, value: Any) -> None:
        if is_key(index):
            return self._write_entries(slice(None), entries_in({index: value}))
        self._run("__setitem__", self._addresses.split(index, value), "check_edit")

    def set_at_(self, key: NestedKey, value: Any, index: Any) -> object:
        self._write_entries(index, entries_in({key: value}))
        return ITSELF

    def update_(
        self,
        input_dict_or_td: Any,
        clone: bool = False,
        *,
        keys_to_update: Iterable[NestedKey] | None = None,
    ) -> object:
        self._write_entries(slice(None), entries_in(input_dict_or_td, keys_to_update))
        return ITSELF

    def _write_entries(self, index: Any, entries: dict[Path, Any]) -> None:
        self._run("write_entries", self._addresses.split(index, entries), "check_entries")

    def _write(self, number: int, name: str, data: Any, **options: Any) -> Any:
        index = self._run(name, {number: (data,)}, **options)[number]
        return self._addresses.made_global(index, number)

    def _placement(self) -> Placement:
        if not hasattr(self._writer, "placement"):
            turn = self.links[0].call("turn")
            self._writer.placement = Placement(len(self.links), self.facts.max_size, turn)
        placement: Placement = self._writer.placement
        return placement

    def _run(
        self, name: str, calls: Calls, check: str | None = None, /, **options: Any
    ) -> dict[int, Any]:
        """The results of a method in some shards. If they are several, all first pass its `check`.

        A new highest priority goes to every shard, for its new records.
        """
        for each in (check, name) if check and len(calls) > 1 else (name,):
            answered = replies(
                {n: self.links[n].send(each, *a, **options) for n, a in calls.items()}
            )
        if highest := max((reply.highest_priority or 0 for reply in answered.values()), default=0):
            self.everywhere("raise_highest_priority", highest)
        return {number: reply.value for number, reply in answered.items()}

    def _weights(self, size: int, *, ahead: bool) -> list[Weight]:
        def ask() -> dict[int, Request]:
            return {number: link.send("weigh", size) for number, link in enumerate(self.links)}

        earlier, self._weighing = self._weighing, None
        requests = earlier[1] if ahead and earlier is not None and earlier[0] == size else ask()
        weights = [reply.value for reply in replies(requests).values()]
        self._addresses.lengths = [weight.length for weight in weights]
        if ahead and any(weight.mass for weight in weights):
            self._weighing = size, ask()
        return weights


def own_generator(seeds: Seeds) -> torch.Generator | None:
    """A stream for one shard, if the buffer has a generator."""
    return None if seeds.generator is None else torch.Generator().manual_seed(seeds.next())
