"""The buffer's methods across many shards.

A change that concerns several shards is checked in all of them before any applies it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import torch

from relive.api.buffers.tensordict_buffer import EXTRA_INFO
from relive.api.buffers.trajectory import Trajectory
from relive.api.buffers.updates import ConditionalUpdateResult, entries_in
from relive.distributed import draws
from relive.distributed.addresses import Addressing
from relive.distributed.link import Link, Request, replies
from relive.distributed.one import Batches, Outcome, Wanted
from relive.distributed.placement import Placement
from relive.distributed.service import Facts, Failure
from relive.distributed.shard import ITSELF
from relive.engine.positions import ANCHOR_GENERATION_KEY, ANCHOR_KEY, GENERATION_KEY
from relive.indexes.usage import summed_stats
from relive.mixture.member import Weight
from relive.mixture.routing import groups_of, order_of, rows_of
from relive.records.items import count_records
from relive.records.schema import INDEX_KEY
from relive.records.structure import (
    NestedKey,
    Path,
    as_path,
    is_batched,
    is_key,
    lookup,
    take,
)
from relive.runtime.devices import CPU
from relive.runtime.failures import unpack_error
from relive.runtime.interrupts import Expired
from relive.runtime.seeds import Seeds
from relive.selectors.base import EMPTY_MESSAGE


class ManyShards(Addressing):
    def __init__(self, links: list[Link], facts: Facts | None, seeds: Seeds) -> None:
        super().__init__(links, facts)
        self.seeds = seeds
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
            stored = any(self._lengths)
            raise RuntimeError(
                f"no shard has {weights[0].blocked_reason}" if stored else EMPTY_MESSAGE
            )
        plans = [
            draws.share_out(weights, self.seeds.next(), self._stride, wanted.keys, with_info)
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
        self._weighing = None

    def query(self, *arguments: Any, **options: Any) -> list[Trajectory]:
        sent = {
            n: link.send("matches", n * self._stride, *arguments, **options)
            for n, link in enumerate(self.links)
        }
        return [trajectory for found in self._run(sent).values() for trajectory in found]

    def stats(self) -> dict[str, Any]:
        return summed_stats(self.everywhere("stats"))

    def set_rng(self, generator: torch.Generator | None) -> None:
        self.seeds = Seeds(generator)
        self._run(
            {
                n: link.send("set_rng", own_generator(self.seeds))
                for n, link in enumerate(self.links)
            }
        )

    def add(self, data: Any) -> Any:
        placement, number = self._placement(), self._placement().home
        if self.facts.ndim == 1:
            number = int(placement.owners([data], 1, self.facts.episode_keys)[0])
        index = self._run({number: self.links[number].send("add", data)})[number]
        if self.facts.ndim == 1:
            placement.commit()
        return self._global(index, number)

    def extend(self, data: Any, *, update_priority: bool | None = None) -> Any:
        placement, facts = self._placement(), self.facts
        # Lanes do not end together, so they cannot move on.
        if facts.ndim > 1 or facts.dim_extend or (is_batched(data) and 0 in data.batch_size):
            request = self.links[placement.home].send(
                "extend", data, update_priority=update_priority
            )
            return self._global(
                self._run({placement.home: request})[placement.home], placement.home
            )
        owners = placement.owners(data, count_records(data), facts.episode_keys)
        parts = {
            n: (rows_of(data, rows, len(owners)), rows) for n, rows in groups_of(owners).items()
        }
        if len(parts) > 1:
            replies(
                {
                    n: self.links[n].send("check_write", part, update_priority)
                    for n, (part, _) in parts.items()
                }
            )
        options = {"update_priority": update_priority}
        indices = self._run(
            {n: self.links[n].send("extend", part, **options) for n, (part, _) in parts.items()}
        )
        placement.commit()
        index = torch.cat([self._global(indices[number], number) for number in parts])
        order = order_of(rows for _, rows in parts.values())
        return index[order] if len(index) == len(order) else index  # a transform may add records

    def update_priority(self, index: Any, priority: Any) -> None:
        routes = self._routes(index, stored=True)
        self._run({n: self.links[n].send("update_priority", own, priority) for n, own in routes})

    def mark_update(self, index: Any) -> None:
        self._run(
            {
                n: self.links[n].send("mark_update", own)
                for n, own in self._routes(index, stored=True)
            }
        )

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
        routes = self._routes(index, stored=part.get(stamp, None) is None)
        if anchored and len(routes) > 1 and (values := part.get(key, None)) is not None:
            self.links[0].call("check_priorities", values)  # a shard sees only its own anchors'
        self._run(
            {
                n: self.links[n].send("update_tensordict_priority", part.set(place, own))
                for n, own in routes
            }
        )

    def update_if_present(self, *, index: Any, **update: Any) -> ConditionalUpdateResult:
        routes = self._routes(index, stored=False)
        if len(routes) > 1:
            replies({n: self.links[n].send("check_update", own, **update) for n, own in routes})
        sent = {
            n: self.links[n].send("update_if_present", index=own, **update) for n, own in routes
        }
        results = list(self._run(sent).values())
        updated = reduce(torch.logical_or, (result.updated for result in results))
        rejected = [result.version_rejected for result in results]
        return ConditionalUpdateResult(
            updated, None if rejected[0] is None else reduce(torch.logical_or, rejected)
        )

    def __getitem__(self, index: Any) -> Any:
        if is_key(index):
            if (entry := lookup(self[:], as_path(index))) is None:
                raise KeyError(f"the records have no key {index!r}")
            return entry
        shape, parts = self._locate(index)
        sent = {
            n: self.links[n].send("read", own, n * self._stride) for n, (own, _) in parts.items()
        }
        order = order_of(rows for _, rows in parts.values())
        data = draws.joined(self._run(sent), order)
        return (
            data if len(shape) < 2 else take(data, torch.arange(len(order), device=CPU).view(shape))
        )

    def __setitem__(self, index: Any, value: Any) -> None:
        if is_key(index):
            return self._write_entries(slice(None), {as_path(index): value})
        edits = self._split(index, value)
        if len(edits) > 1:
            replies({n: self.links[n].send("check_edit", *edit) for n, edit in edits.items()})
        self._run({n: self.links[n].send("__setitem__", *edit) for n, edit in edits.items()})

    def set_at_(self, key: NestedKey, value: Any, index: Any) -> Any:
        self._write_entries(index, entries_in({key: value}))
        return ITSELF

    def update_(
        self,
        input_dict_or_td: Any,
        clone: bool = False,
        *,
        keys_to_update: Iterable[NestedKey] | None = None,
    ) -> Any:
        self._write_entries(slice(None), entries_in(input_dict_or_td, keys_to_update))
        return ITSELF

    def _placement(self) -> Placement:
        if not hasattr(self._writer, "placement"):
            turn = self.links[0].call("turn")
            self._writer.placement = Placement(len(self.links), self.facts.max_size, turn)
        placement: Placement = self._writer.placement
        return placement

    def _run(self, requests: dict[int, Request]) -> dict[int, Any]:
        """The results; and a new highest priority goes to every shard, for its new records."""
        answered = replies(requests)
        if highest := max((reply.highest_priority or 0 for reply in answered.values()), default=0):
            self.everywhere("raise_highest_priority", highest)
        return {number: reply.value for number, reply in answered.items()}

    def _weights(self, size: int, *, ahead: bool) -> list[Weight]:
        def ask() -> dict[int, Request]:
            return {number: link.send("weigh", size) for number, link in enumerate(self.links)}

        earlier, self._weighing = self._weighing, None
        requests = earlier[1] if ahead and earlier is not None and earlier[0] == size else ask()
        weights = [reply.value for reply in replies(requests).values()]
        self._lengths = [weight.length for weight in weights]
        if ahead and any(weight.mass for weight in weights):
            self._weighing = size, ask()
        return weights

    def _write_entries(self, index: Any, entries: dict[Path, Any]) -> None:
        edits = self._split(index, entries)
        for dry in (True, False)[len(edits) == 1 :]:
            self._run(
                {
                    n: self.links[n].send("write_entries", *edit, dry=dry)
                    for n, edit in edits.items()
                }
            )


def own_generator(seeds: Seeds) -> torch.Generator | None:
    """A stream for one shard, if the buffer has a generator."""
    return None if seeds.generator is None else torch.Generator().manual_seed(seeds.next())
