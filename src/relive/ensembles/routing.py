"""Writes and updates that an ensemble passes on to its members."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from tensordict import LazyStackedTensorDict, TensorDict
from torch import Tensor

from relive.buffers.replay_buffer import ReplayBuffer
from relive.buffers.transforms import Compose
from relive.buffers.updates import ConditionalUpdateResult, as_future, entries_in
from relive.engine import transaction
from relive.engine.convert import reduce_scores, to_scores, to_slots, to_tensor
from relive.engine.items import private_copy, stack
from relive.engine.schema import INDEX_KEY
from relive.engine.structure import NestedKey, Path, as_path, describe, is_batched, lookup
from relive.ensembles.members import IDS_KEY, Members
from relive.positions import GENERATION_KEY, slots_of

_DONE = ("next", "done")


class Routing(Members[ReplayBuffer]):
    routing_key: NestedKey | None
    routing_dim: int | None
    transform: Compose

    def add(self, data: Any) -> Any:
        """Write one record to the member that its `routing_key` names."""
        if self.routing_key is None:
            raise RuntimeError("add needs a routing_key; or write to a member, as ensemble[0].add")
        record = data if is_batched(data) else TensorDict(data)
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
        with self._all_locked():
            for member, _, records in parts:
                (ReplayBuffer if plain else type(member))._check_write(member, records)
            for member, mask, records in parts:
                write = (ReplayBuffer if plain else type(member))._write
                routed[INDEX_KEY][mask] = index = write(member, records, 0)
                generations[mask] = member.writer.generations_of(index) - _later_writes(index)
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
            for member, rows, values in routes:
                member.update_priority(rows, values)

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
            steps = [_plan_priorities(member, part) for member, part in parts]
            for step in steps:
                step()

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
        updated = torch.zeros(generations.shape, dtype=torch.bool)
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
            for step in steps:
                step()
        return ConditionalUpdateResult(updated, rejected)

    def submit_update_if_present(self, **arguments: Any) -> Future[ConditionalUpdateResult]:
        """`update_if_present` as a future. It is done when this returns."""
        return as_future(lambda: self.update_if_present(**arguments))

    def end_streams(
        self,
        *,
        end_key: NestedKey = _DONE,
        terminated_key: NestedKey | None = ("next", "terminated"),
        truncated_key: NestedKey | None = ("next", "truncated"),
    ) -> None:
        """End each member's newest episode.

        One that was open gets `end_key` set, and `truncated_key` too unless it has terminated.
        """
        with self._all_locked():
            filled = [member for member in self._members if member.storage._ring().stored()]
            steps = [
                step
                for member in filled
                for step in _plan_end(member, end_key, terminated_key, truncated_key)
            ]
            for step in steps:
                step()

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
            torch.arange(len(self))
            .view(-1, *[1] * (data.ndim - 1 - dim % data.ndim))
            .expand(data.shape)
            .flatten()
        )

    def _in_lock_order(self) -> list[tuple[int, Any]]:
        """Every process takes the members' locks in this order, so none can deadlock another."""
        return sorted(enumerate(self._members), key=lambda pair: pair[1]._engine.lock_rank)

    @contextmanager
    def _all_locked(self, wanted: Callable[[Any], bool] = lambda _: True) -> Iterator[None]:
        with ExitStack() as locks:
            for _, member in self._in_lock_order():
                if wanted(member):
                    locks.enter_context(member._engine.lock)
            yield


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
        return torch.as_tensor(stack(values) if isinstance(values, list) else values)

    if read(end) is None and as_path(end) != _DONE:
        raise KeyError(f"the records have no {describe(as_path(end))}")
    slots = newest
    for key, unless in ((end, end), (truncated, terminated)):
        if (flags := read(unless)) is not None:
            slots = slots.masked_fill(flags.reshape(len(newest), -1).any(1).bool().cpu(), -1)
        if key is not None and (flags := read(key)) is not None:
            yield partial(_set_entries, member, slots, {as_path(key): torch.ones_like(flags)})
    yield lambda: transaction.end_stream(store)


def _set_entries(member: ReplayBuffer, slots: Tensor, entries: dict[Path, Any]) -> None:
    # Planned only now: a list storage's plan holds whole records, and would undo the last edit.
    member.storage._plan_entries(slots, entries)()


def _later_writes(index: Tensor) -> Tensor:
    """For each write of a batch, how many later ones went to the same slot."""
    ordered, order = index.sort(stable=True)
    ends = torch.searchsorted(ordered, ordered, right=True)
    return torch.empty_like(index).scatter_(0, order, ends - 1 - torch.arange(len(index)))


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
    priorities = reduce_scores(values, part.shape, "max", as_path(key))
    return lambda: member.update_priority(index, priorities)
