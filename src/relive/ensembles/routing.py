"""Writes and updates that an ensemble passes on to its members."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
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
from relive.engine.structure import NestedKey, as_path, describe, is_batched, lookup
from relive.ensembles.members import IDS_KEY, Members
from relive.positions import GENERATION_KEY, slots_of

_END_FLAGS = (("next", "done"), ("next", "truncated"))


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

    def extend(self, data: Any) -> Any:
        """Write each record to its member. If any part is refused, no member changes.

        Returns their `buffer_ids` and `index`, flat and in the order given, and their
        `index_generation` if all members track it.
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
        generations = torch.empty_like(ids)
        with self._all_locked():
            for member, _, records in parts:
                member._check_write(records)
            for member, mask, records in parts:
                routed[INDEX_KEY][mask] = index = member._write(records, 0)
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

    def end_streams(self) -> None:
        """End each member's newest episode; one that was open gets `done` and `truncated` set."""
        with self._all_locked():
            for member in self._members:
                store, ring = member._engine, member.storage._ring()
                if not ring.stored():
                    continue
                newest = ring.slots_from((ring.cursor - 1) % ring.period, 1)
                stored = {path: store.columns.read_key(path, newest) for path in _END_FLAGS}
                flags = {
                    p: torch.as_tensor(stack(v) if isinstance(v, list) else v)
                    for p, v in stored.items()
                    if v is not None
                }
                ended = (
                    flags.get(_END_FLAGS[0], torch.zeros(len(newest)))
                    .reshape(len(newest), -1)
                    .any(1)
                    .cpu()
                )
                if flags:
                    slots = newest.masked_fill(ended.bool(), -1)
                    member.storage._plan_entries(
                        slots, {p: torch.ones_like(v) for p, v in flags.items()}
                    )()
                transaction.end_stream(store)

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
