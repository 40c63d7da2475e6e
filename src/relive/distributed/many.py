"""The buffer's methods across many shards.

Shard k's rows have the indices from `k * stride` on. A change that concerns several shards is
checked in all of them before any applies it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.buffers.updates import ConditionalUpdateResult, entries_in
from relive.buffers.usage import summed_stats
from relive.distributed import draws
from relive.distributed.backends import Batches, OneShard
from relive.distributed.joining import joined
from relive.distributed.link import Link, Request, replies
from relive.distributed.placement import Placement
from relive.distributed.service import Facts
from relive.engine.convert import to_slots
from relive.engine.items import count_records
from relive.engine.schema import INDEX_KEY
from relive.engine.structure import (
    NestedKey,
    Path,
    as_path,
    describe,
    is_batched,
    is_key,
    leaves,
    lookup,
    take,
    take_apart,
)
from relive.positions import GENERATION_KEY
from relive.samplers.base import EMPTY_MESSAGE
from relive.samplers.prioritized import WEIGHT_KEY
from relive.seeds import Seeds
from relive.units.base import ANCHOR_GENERATION_KEY, ANCHOR_KEY

_LONGEST_STRIDE = 1 << 40  # for storages without a limit
_EXTRA_INFO = (WEIGHT_KEY, GENERATION_KEY, ANCHOR_GENERATION_KEY)


class ManyShards(OneShard):
    def __init__(self, links: list[Link], facts: Facts | None, seeds: Seeds) -> None:
        super().__init__(links, facts)
        self.seeds = seeds
        self._writer = threading.local()
        self._weighing: tuple[int, dict[int, Request]] | None = None
        self._lengths = [0] * len(links)  # as last seen

    def __reduce__(self) -> tuple[Any, ...]:
        return ManyShards, (self.links, self.facts, self.seeds)

    def call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        if hasattr(self, name):
            return getattr(self, name)(*arguments, **options)
        answers = self.everywhere(name, *arguments, **options)
        return answers if name.startswith("set_") else answers[0]

    def request_batches(
        self, count: int, size: int, with_info: bool, options: dict[str, Any], *, ahead: bool
    ) -> Callable[[], Batches]:
        weights = self._weights(size, ahead=ahead)
        if not any(weight.mass for weight in weights):
            if options.get("wait"):
                raise TimeoutError(f"timed out, waiting for {weights[0].obstacle}")
            stored = any(self._lengths)
            raise RuntimeError(f"no shard has {weights[0].obstacle}" if stored else EMPTY_MESSAGE)
        plans = [
            draws.share_out(weights, self.seeds.next(), self._stride, with_info)
            for _ in range(count)
        ]
        shares = {n: [plan[n] for plan in plans if n in plan] for n in range(len(self.links))}
        requests = {n: self.links[n].send("draw", own) for n, own in shares.items() if own}

        def finish() -> Batches:
            drawn = {number: iter(reply.value) for number, reply in replies(requests).items()}
            samples = [draws.put_together(p, {n: next(drawn[n]) for n in p}) for p in plans]
            if options.get("include_info") is False:
                for sample in samples:
                    (sample[0] if with_info else sample).exclude(*_EXTRA_INFO, inplace=True)
            return [(sample, False) for sample in samples]

        return finish

    def refresh(self) -> None:
        super().refresh()
        self._weighing, self._lengths = None, [0] * len(self.links)

    def __len__(self) -> int:
        self._lengths = self.everywhere("__len__")
        return sum(self._lengths)

    def can_sample(self, batch_size: int | None = None) -> bool:
        return any(self.everywhere("can_sample", batch_size))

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
        if facts.ndim > 1 or facts.dim_extend:  # lanes do not end together, so they cannot move on
            request = self.links[placement.home].send(
                "extend", data, update_priority=update_priority
            )
            return self._global(
                self._run({placement.home: request})[placement.home], placement.home
            )
        owners = placement.owners(data, count_records(data), facts.episode_keys)
        parts = {n: (_rows(data, rows, len(owners)), rows) for n, rows in _groups(owners)}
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
        order = np.concatenate([rows for _, rows in parts.values()]).argsort()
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
        order = np.concatenate([rows for _, rows in parts.values()]).argsort()
        data = joined(list(self._run(sent).values()), order)
        return data if len(shape) < 2 else take(data, torch.arange(len(order)).view(shape))

    def __setitem__(self, index: Any, value: Any) -> None:
        if is_key(index):
            return self._write_entries(slice(None), {as_path(index): value})
        edits = self._split(index, value)
        if len(edits) > 1:
            replies({n: self.links[n].send("check_edit", *edit) for n, edit in edits.items()})
        self._run({n: self.links[n].send("__setitem__", *edit) for n, edit in edits.items()})

    def set_at_(self, key: NestedKey, value: Any, index: Any) -> Any:
        self._write_entries(index, entries_in({key: value}))
        return ...

    def update_(
        self,
        input_dict_or_td: Any,
        clone: bool = False,
        *,
        keys_to_update: Iterable[NestedKey] | None = None,
    ) -> Any:
        self._write_entries(slice(None), entries_in(input_dict_or_td, keys_to_update))
        return ...

    @property
    def _stride(self) -> int:
        return min(self.facts.max_size, _LONGEST_STRIDE)

    def _global(self, index: Any, number: int) -> Any:
        return draws.shifted(index, number * self._stride, self.facts.ndim)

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

    def _weights(self, size: int, *, ahead: bool) -> list[draws.Weight]:
        def ask() -> dict[int, Request]:
            return {number: link.send("weigh", size) for number, link in enumerate(self.links)}

        earlier, self._weighing = self._weighing, None
        requests = earlier[1] if ahead and earlier is not None and earlier[0] == size else ask()
        weights = [reply.value for reply in replies(requests).values()]
        self._lengths = [weight.length for weight in weights]
        if ahead and any(weight.mass for weight in weights):
            self._weighing = size, ask()
        return weights

    def _routes(self, index: Any, *, stored: bool) -> list[tuple[int, Tensor]]:
        """Each shard that an index names, and the index there, with -1 for other shards' rows."""
        if isinstance(index, tuple) and len(index) == self.facts.ndim:
            index = np.stack(np.broadcast_arrays(*(to_slots(part).numpy() for part in index)), -1)
            index = index[..., 0] if self.facts.ndim == 1 else index
        index = to_slots(list(index) if isinstance(index, tuple) else index)
        rows = (index if self.facts.ndim == 1 else index[..., 0]).numpy()
        owners, own_rows = np.divmod(rows, self._stride)
        if rows.size and owners.max() >= len(self.links):
            raise IndexError(f"index {rows.max()} is outside the {len(self.links)} shards")
        if stored and self.facts.ndim == 1:
            self._check_stored(rows[rows >= 0])
        routes = []
        for number in np.unique(owners[rows >= 0]).tolist() or [0]:
            own = index.clone()
            own_view = own if self.facts.ndim == 1 else own[..., 0]
            own_view.numpy()[...] = np.where(owners == number, own_rows, -1)
            routes.append((number, own))
        return routes

    def _check_stored(self, rows: Any) -> None:
        owners, own_rows = np.divmod(rows, self._stride)
        for attempt in range(2):
            lengths = np.array([*self._lengths, 0])[np.minimum(owners, len(self.links))]
            if not len(outside := rows[own_rows >= lengths]):
                return
            if attempt == 0:
                len(self)
        raise IndexError(f"index {outside[0]} names no stored record")

    def _locate(self, index: Any) -> tuple[torch.Size, dict[int, tuple[Tensor, Any]]]:
        """An index's shape; and for each shard its slots, and their places in the flat index.

        Slices, masks and negative integers count the stored records, shard after shard.
        """
        if self.facts.ndim > 1 or self.facts.dim_extend or isinstance(index, tuple):
            raise IndexError("shards take an index of one dimension; use buffer.shards[k][...]")
        index = slice(None) if index is Ellipsis else index
        rows = None if isinstance(index, slice) else torch.as_tensor(index).cpu()
        if rows is None or rows.dtype == torch.bool or (rows < 0).any():
            len(self)
            ranges = (torch.arange(n) + k * self._stride for k, n in enumerate(self._lengths))
            stored = torch.cat(list(ranges))
            if rows is None or rows.dtype == torch.bool:
                rows = torch.from_numpy(
                    stored.numpy()[index if rows is None else rows.numpy()].copy()
                )
            else:
                rows = torch.where(rows < 0, stored[rows.clamp(max=-1)], rows)
        flat = to_slots(rows).view(-1)
        self._check_stored(flat.numpy())
        groups = _groups(flat.numpy() // self._stride) or [(0, np.arange(0))]
        return rows.shape, {
            n: (flat[places].view(-1 if rows.ndim else ()) % self._stride, places)
            for n, places in groups
        }

    def _split(self, index: Any, value: Any) -> dict[int, tuple[Tensor, Any]]:
        shape, parts = self._locate(index)
        if len(shape) > 1:
            raise IndexError("shards are edited at an index of one dimension")
        if shape and (count := count_records(value)) != shape[0]:
            raise ValueError(f"the index selects {shape[0]} records; got {count}")
        return {
            n: (own, _rows(value, rows, shape[0]) if shape else value)
            for n, (own, rows) in parts.items()
        }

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


def _groups(owners: Any) -> list[tuple[int, Any]]:
    return [(number, np.flatnonzero(owners == number)) for number in np.unique(owners).tolist()]


def _rows(data: Any, rows: Any, count: int) -> Any:
    if len(rows) == count:
        return data
    if isinstance(data, list | range):
        return [data[row] for row in rows]
    for path, value in leaves(take_apart(data)) if not is_batched(data) else ():
        if not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0 or len(value) != count:
            raise ValueError(
                f"{describe(path)} does not hold {count} records, as the first entry does"
            )
    return take(_with_arrays(data), torch.from_numpy(rows))


def _with_arrays(data: Any) -> Any:
    """Lists of numbers within a batch as arrays, which can be indexed."""
    if isinstance(data, Mapping) and not is_batched(data):
        return {key: _with_arrays(value) for key, value in data.items()}
    if isinstance(data, tuple):
        return getattr(data, "_make", tuple)(map(_with_arrays, data))
    return torch.as_tensor(data) if isinstance(data, list | range) else data
