"""Writes and updates that an ensemble passes on to its members."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from tensordict import LazyStackedTensorDict, TensorDict
from torch import Tensor

from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.updates import ConditionalUpdateResult, as_future, entries_in
from relive.api.ensembles.members import IDS_KEY, Members
from relive.engine.positions import GENERATION_KEY, slots_of
from relive.pipeline.transforms import Compose
from relive.records.convert import cast, reduce_scores, to_scores, to_slots, to_tensor
from relive.records.items import private_copy, stack
from relive.records.schema import INDEX_KEY
from relive.records.structure import NestedKey, Path, as_path, describe, is_batched, lookup
from relive.runtime.devices import CPU
from relive.runtime.interrupts import all_of, finish

_DONE, _TERMINATED, _TRUNCATED = (("next", key) for key in ("done", "terminated", "truncated"))


class Routing(Members[ReplayBuffer]):
    routing_key: NestedKey | None
    routing_dim: int | None
    transform: Compose

    def add(self, data: Any) -> Any:
        """Write one record to the member that its `routing_key` names."""
        if self.routing_key is None:
            raise RuntimeError("add needs a routing_key; or write to a member, as ensemble[0].add")
        record = data if is_batched(data) else self._record_of(data)
        if record.ndim:
            raise ValueError(f"add takes one record; got batch size {list(record.batch_size)}")
        return self.extend(record.unsqueeze(0))[0]

    def extend(self, data: Any, *, update_priority: bool | None = None) -> Any:
        """Write each record to its member. If any part is refused, no member changes.

        Returns their `buffer_ids` and `index`, flat and in the order given, and their
        `index_generation` if all members track it. With `update_priority=False`, a member's
        `priority_key` is only stored.
        """
        if self.routing_key is None and self.routing_dim is None:
            raise RuntimeError(
                "set routing_key or routing_dim; or write to a member, as ensemble[0].extend"
            )
        data = stack(data) if isinstance(data, list) else data
        if not is_batched(data) or not data.ndim or not data.numel():
            raise ValueError(
                "a routed write takes a TensorDict with records in its batch dimensions"
            )
        if self.transform._on_write:
            data = self.transform.inv(private_copy(data))
        ids, flat = self._member_ids(data), data.reshape(-1)
        parts = []
        for number in sorted(set(ids.tolist())):
            member, mask = self._members[number], ids == number
            parts.append(
                (
                    member,
                    mask,
                    member._inverted_batch(flat[mask])
                    if member.transform._on_write
                    else flat[mask],
                )
            )
        routed = TensorDict({IDS_KEY: ids, INDEX_KEY: torch.empty_like(ids)}, ids.shape)
        generations, plain = torch.empty_like(ids), update_priority is False
        if update_priority and any(_ignores_written_priorities(member) for member, *_ in parts):
            raise NotImplementedError("only TensorDict buffers read priorities from their data")

        def write(member: ReplayBuffer, mask: Tensor, records: Any, counts: list[int]) -> None:
            counts.append(member.write_count)
            if counts[-1] == counts[0]:  # or else this is a repeat, and they are written
                index = (ReplayBuffer if plain else type(member))._write(member, records, 0)
                routed[INDEX_KEY][mask] = index
                generations[mask] = member.writer.generations_of(index) - _later_writes(index)

        with self._all_locked():
            for member, _, records in parts:
                (ReplayBuffer if plain else type(member))._check_write(member, records)
            _carry_out(partial(write, *part, []) for part in parts)
        tracked = all(member.writer.tracks_generations for member in self._members)
        return routed.set(GENERATION_KEY, generations.clamp_(min=-1)) if tracked else routed

    def update_priority(self, index: Any, priority: Any) -> None:
        """Set priorities at a routed index, such as `batch["index"]`."""
        shape, priorities = to_slots(index[IDS_KEY]).shape, to_scores(priority, ("priority",))
        priorities = priorities.view(()).expand(shape) if priorities.numel() == 1 else priorities
        if priorities.shape[: len(shape)] != shape:
            priorities = priorities.reshape(shape)
        routes = [(member, rows, priorities[mask]) for member, mask, rows in self._routes(index)]
        with self._all_locked():
            for member, rows, values in routes:
                member._check_priority_update(rows, values)
            _carry_out(partial(member.update_priority, *update) for member, *update in routes)

    def update_tensordict_priority(self, data: Any) -> None:
        """Pass each row of a sampled batch on to its member, if that has priorities."""
        rows = data.tensordicts if isinstance(data, LazyStackedTensorDict) else [data]
        parts = [
            (member, batch[mask].exclude(INDEX_KEY).set(INDEX_KEY, index))
            for batch in rows
            for member, mask, index in self._routes(batch[INDEX_KEY])
            if member.sampler._has_priorities
        ]
        with self._all_locked():
            _carry_out(_plan_priorities(member, part) for member, part in parts)

    def update_if_present(
        self,
        *,
        index: Any,
        generation: Any,
        patch: Any,
        version_key: NestedKey | None = None,
        version: Any = None,
        require_newer: bool = False,
    ) -> ConditionalUpdateResult:
        """`ReplayBuffer.update_if_present` at a routed index."""
        if pick := self._members[0]._without_record_dims(generation, index):
            index, generation, version = map(pick, (index, generation, version))
        stores = [member._engine for member in self._members]
        shape = to_slots(index[IDS_KEY]).shape
        entries = {path: to_tensor(value, path) for path, value in entries_in(patch).items()}
        generations, versions = (
            to_slots(generation),
            None if version is None else to_tensor(version, ("version",)),
        )
        for path, values in {("generation",): generations, **entries}.items():
            if values.shape[: len(shape)] != shape:
                raise ValueError(
                    f"{describe(path)} must start with shape {[*shape]}; got {[*values.shape]}"
                )
        updated = torch.zeros_like(generations, dtype=torch.bool)
        rejected = None if versions is None else torch.zeros_like(updated)
        with self._all_locked():
            steps = []
            # Members on one storage are judged together, or a version could go backwards.
            for member, mask, rows in self._routes(index, [stores.index(s) for s in stores]):
                own = {path: values[mask] for path, values in entries.items()}
                own_versions = (
                    versions[mask] if versions is not None and versions.ndim else versions
                )
                step, result = member._plan_update(
                    rows, generations[mask], own, version_key, own_versions, require_newer
                )
                steps.append(step)
                updated[mask] = result.updated
                if rejected is not None:
                    rejected[mask] = result.version_rejected
            _carry_out(steps)
        return ConditionalUpdateResult(updated, rejected)

    def submit_update_if_present(self, **arguments: Any) -> Future[ConditionalUpdateResult]:
        """`update_if_present` as a future. It is done when this returns."""
        return as_future(lambda: self.update_if_present(**arguments))

    def end_streams(
        self,
        *,
        end_key: NestedKey = _DONE,
        terminated_key: NestedKey | None = _TERMINATED,
        truncated_key: NestedKey | None = _TRUNCATED,
    ) -> None:
        """End each member's newest episode.

        One that was open gets `end_key` set, and `truncated_key` too unless it has terminated.
        Flags with a value for each agent are judged agent by agent.
        """
        with self._all_locked():
            filled = [member for member in self._members if member.storage._ring().stored()]
            _carry_out(
                step
                for member in filled
                for step in _plan_end(member, end_key, terminated_key, truncated_key)
            )

    def _record_of(self, data: Any) -> Any:
        """A mapping as a TensorDict. Python floats keep their value, for the member to convert."""
        record = TensorDict(data)
        given = dict(_converted_leaves(data, record))
        usual = {path: record[path].dtype for path in given}
        for path, value in given.items():
            record.set(path, to_tensor(value, path))
        (number,) = self._member_ids(record.unsqueeze(0)).tolist()
        stored = getattr(self._members[number]._engine.columns, "tensors", {})
        for path, dtype in usual.items():
            if path not in stored or stored[path].dtype == dtype:
                record.set(path, cast(record[path], dtype, path))
        return record

    def _member_ids(self, data: Any) -> Tensor:
        if self.routing_key is not None:
            path = as_path(self.routing_key)
            if (ids := lookup(data, path)) is None:
                raise KeyError(f"the data lacks {describe(path)}, which names each record's member")
            if ids.numel() != data.numel():
                raise ValueError(
                    f"{describe(path)} must hold one id per record; got shape {[*ids.shape]}"
                )
            return self._checked_ids(ids).view(-1)
        dim = self.routing_dim or 0
        if not -data.ndim <= dim < data.ndim or data.shape[dim] != len(self):
            raise ValueError(
                f"dimension {dim} must have size {len(self)}; got batch size {[*data.shape]}"
            )
        return (
            torch.arange(len(self), device=CPU)
            .view(-1, *[1] * (data.ndim - 1 - dim % data.ndim))
            .expand(data.shape)
            .flatten()
        )

    def _in_lock_order(self) -> list[tuple[int, Any]]:
        """Every process takes the members' locks in this order, so none can deadlock another."""
        return sorted(enumerate(self._members), key=lambda pair: pair[1]._engine.lock_rank)

    def _all_locked(
        self, wanted: Callable[[Any], bool] = lambda _: True
    ) -> AbstractContextManager[object]:
        return all_of([m._engine.lock for _, m in self._in_lock_order() if wanted(m)])


def _carry_out(steps: Iterable[Callable[[], None]]) -> None:
    """Plan every step, and then take them all, even if interrupted. Each must be repeatable."""

    def take(left: deque[Callable[[], None]]) -> None:
        while left:
            left[0]()
            left.popleft()

    finish(take, deque(steps))


def _converted_leaves(data: Any, record: Any, under: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The numbers, sequences and arrays that `record` holds as tensors."""
    for key, value in data.items():
        path = (*under, *as_path(key))
        if isinstance(value, dict):
            yield from _converted_leaves(value, record, path)
        elif not isinstance(value, Tensor) and isinstance(record.get(path), Tensor):
            yield path, list(value) if isinstance(value, tuple) else value


def _ignores_written_priorities(member: ReplayBuffer) -> bool:
    return member.sampler._has_priorities and not hasattr(member, "priority_key")


def _plan_end(
    member: ReplayBuffer, end: NestedKey, terminated: NestedKey | None, truncated: NestedKey | None
) -> Iterator[Callable[[], None]]:
    """With the lock held, the steps that end a member's newest episode."""
    store, ring = member._engine, member.storage._ring()
    newest = ring.slots_from((ring.cursor - 1) % ring.period, 1)

    def read(key: NestedKey | None) -> Tensor | None:
        values = None if key is None else store.columns.read_key(as_path(key), newest)
        if values is None:
            return None
        return to_tensor(stack(values) if isinstance(values, list) else values, ()).cpu()

    if (ended := read(end)) is None and as_path(end) != _DONE:
        raise KeyError(f"the records have no {describe(as_path(end))}")
    stopped, cut, entries = read(terminated), read(truncated), {}
    for key, flags, usual in ((terminated, stopped, _TERMINATED), (truncated, cut, _TRUNCATED)):
        if key is not None and flags is None and as_path(key) != usual:
            warnings.warn(f"the records have no {describe(as_path(key))}", stacklevel=5)
    if truncated is not None and cut is not None:
        still_open = torch.ones_like(cut, dtype=torch.bool)
        for flags in (ended, stopped):
            if flags is not None:
                still_open &= ~_shaped_like(flags.bool(), cut)
        if still_open.any():
            entries[as_path(truncated)] = cut.masked_fill(still_open, True)
    if ended is not None and not ended.all():
        entries[as_path(end)] = ended.masked_fill(ended == 0, True)
    yield member.storage._plan_entries(newest, entries)
    yield lambda: store.end_stream()


def _shaped_like(flags: Tensor, model: Tensor) -> Tensor:
    """Each record's flags agent by agent, or else whether all of them are set."""
    if flags.numel() == model.numel():
        return flags.reshape(model.shape)
    return flags.reshape(len(flags), -1).all(1).view(-1, *[1] * (model.ndim - 1))


def _later_writes(index: Tensor) -> Tensor:
    """For each write of a batch, how many later ones went to the same slot."""
    ordered, order = index.sort(stable=True)
    ends = torch.searchsorted(ordered, ordered, right=True)
    return torch.empty_like(index).scatter_(
        0, order, ends - 1 - torch.arange(len(index), device=CPU)
    )


def _plan_priorities(member: ReplayBuffer, part: Any) -> Callable[[], None]:
    """With the lock held, check one member's share of a batch. Returns what applies it."""
    key = getattr(member, "priority_key", "td_error")
    values, ring = part.get(key, None), member.storage._ring()
    slots = slots_of(part[INDEX_KEY], ring, (ring.rows, *ring.lane_shape))
    if (generations := part.get(GENERATION_KEY, None)) is not None:
        slots = ring.still_present(slots, to_slots(generations))
    index = ring.coordinates(slots)
    member._check_priority_update(
        index, None if values is None else to_scores(values, as_path(key))
    )
    if hasattr(member, "update_tensordict_priority"):
        return lambda: member.update_tensordict_priority(part)
    if values is None:
        return lambda: member.mark_update(index)
    reduction = getattr(member.sampler, "reduction", "max")
    priorities = reduce_scores(values, part.shape, reduction, as_path(key))
    return lambda: member.update_priority(index, priorities)
