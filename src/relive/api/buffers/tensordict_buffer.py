"""The buffer whose batches are TensorDicts that carry their own info."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from relive import _native
from relive.api.arguments import ABSENT, either
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.samplers.base import Sampler
from relive.api.samplers.prioritized import WEIGHT_KEY
from relive.api.storages.base import Storage
from relive.api.units.base import ANCHOR_GENERATION_KEY, ANCHOR_KEY, VALID_KEY
from relive.api.writers.base import Writer
from relive.api.writers.max_value import TensorDictMaxValueWriter
from relive.api.writers.round_robin import TensorDictRoundRobinWriter
from relive.engine.columns import ONE_STEP
from relive.engine.positions import GENERATION_KEY, MASK_KEY, slots_of
from relive.engine.store import NewPriorities
from relive.pipeline.batch import Batch
from relive.records.convert import reduce_scores, to_scores, to_slots
from relive.records.items import count_records
from relive.records.schema import INDEX_KEY
from relive.records.structure import NestedKey, as_path, describe, is_batched, lookup
from relive.records.tensordicts import put_entries
from relive.runtime.deadlines import Event
from relive.runtime.errors import EmptyBatch
from relive.runtime.interrupts import all_or_none
from relive.runtime.origins import is_custom

EXTRA_INFO = (WEIGHT_KEY, GENERATION_KEY, ANCHOR_GENERATION_KEY)  # not with include_info=False


class TensorDictReplayBuffer(ReplayBuffer):
    """A `ReplayBuffer` of TensorDicts, which also takes dicts.

    A batch holds its info too: `index`, and with a prioritized sampler `priority_weight` and
    `index_generation`. Records that are written with `priority_key` start with that priority.
    The other arguments are those of `ReplayBuffer`.

    >>> from relive import LazyTensorStorage
    >>> buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(1000))
    >>> buffer.add(TensorDict(reward=torch.tensor(1.0)))
    0
    >>> buffer.sample(2)["index"]
    tensor([0, 0])
    """

    _default_writer = TensorDictRoundRobinWriter
    _annotates = True
    _custom_update = False
    _saved_options = (*ReplayBuffer._saved_options, "priority_key")

    def __init__(self, priority_key: NestedKey = "td_error", *args: Any, **options: Any) -> None:
        self.priority_key = priority_key
        super().__init__(*args, **options)

    @property
    def priority_key(self) -> NestedKey:
        return self._priority_key

    @priority_key.setter
    def priority_key(self, key: NestedKey) -> None:
        self._priority_path, self._priority_key = as_path(key), key

    def extend(
        self, data: Any = ABSENT, *, update_priority: bool | None = None, tensordicts: Any = ABSENT
    ) -> Tensor:
        """`ReplayBuffer.extend`, except that a TensorDict of no records writes nothing.

        Args:
            data: the batch. `tensordicts` is another name for it.
            update_priority: with False, `priority_key` is only stored.
        """
        if data is ABSENT or tensordicts is not ABSENT:
            data = either("data", data, "tensordicts", tensordicts)
        if self._transform._on_write and (data := self._inverted_batch(data)) is None:
            return self._no_index()
        prioritize = self._prioritized and update_priority is not False
        write = TensorDictReplayBuffer._write if prioritize else ReplayBuffer._write
        try:
            index: Tensor = write(self, data, self._dim_extend)
        except EmptyBatch:
            if not is_batched(data):
                raise
            return self._no_index()
        return index

    def sample(
        self,
        batch_size: int | None = None,
        return_info: bool = False,
        include_info: bool | None = None,
        *,
        wait: bool = False,
        timeout: float | None = None,
        cancel_event: Event | None = None,
    ) -> Any:
        """`ReplayBuffer.sample`. With `include_info=False`, it lacks weights and generations."""
        batch = self._sample(batch_size, wait, timeout, cancel_event)
        data = batch.data
        if include_info is not None:
            warnings.warn(
                "include_info is deprecated: batches hold their info by default", stacklevel=2
            )
            if not include_info:
                data = data.exclude(*(key for key in batch.info if key in EXTRA_INFO))
        return (data, self._info_of(batch)) if return_info else data

    def update_tensordict_priority(self, data: Any) -> None:
        """Set the priorities of a sampled batch to its `priority_key`, or else the default.

        Several values for one record are reduced, and an anchor gets the highest of its valid
        records. Records that were overwritten since they were sampled are skipped. Does nothing
        if the sampler has no priorities.
        """
        if not self._prioritized:
            return
        if -1 in data.batch_size:  # a lazy stack of whole episodes, of unlike lengths
            with self._engine.lock, all_or_none() as outcome:
                for record in data.tensordicts:
                    if (values := lookup(record, self._priority_path)) is not None:
                        self._sampler._check_priorities(self._priorities(values[None], (1,)))
                    outcome.if_done(self.update_tensordict_priority, record.unsqueeze(0))
            return
        anchored = self._expands and lookup(data, (ANCHOR_KEY,)) is not None
        keys = (ANCHOR_KEY, ANCHOR_GENERATION_KEY) if anchored else (INDEX_KEY, GENERATION_KEY)
        index, generations = lookup(data, keys[:1]), lookup(data, keys[1:])
        if index is None:
            raise KeyError(f"the batch lacks {INDEX_KEY!r}, which says whose priorities these are")
        if self._storage.ndim > 1 and index.ndim != data.ndim + 1:
            raise ValueError(
                "these records lack their lanes; use a sampled batch or update_priority"
            )
        values, store = lookup(data, self._priority_path), self._engine
        with store.lock:
            ring = self._storage._ring()
            slots = slots_of(index, ring) if ring.ndim == 1 else self._slots_of_pairs(index)
            if generations is not None:
                slots = ring.still_present(slots, to_slots(generations))
            if self._sampler._index_is_tuple and (real := lookup(data, MASK_KEY)) is not None:
                slots = slots.masked_fill(
                    ~real.cpu().view(*real.shape, *[1] * (slots.ndim - real.ndim)), -1
                )
            if anchored and values is not None:
                slots, values = _highest_per_anchor(
                    slots, self._priorities(values, slots.shape), data.get(VALID_KEY, None)
                )
            elif slots.ndim > 1:
                slots = _one_per_record(slots)
            if values is None:
                self._sampler.mark_update(ring.coordinates(slots), storage=self._storage)
            else:
                priorities = self._priorities(values, slots.shape)
                if self._custom_update:
                    self.update_priority(ring.coordinates(slots), priorities)
                else:
                    self._sampler.update_priority(
                        ring.coordinates(slots), priorities, storage=self._storage
                    )

    def _assemble(self, storage: Storage, sampler: Sampler, writer: Writer) -> None:
        if hasattr(storage, "_engine"):
            storage._engine.mark_indexed()
        super()._assemble(storage, sampler, writer)
        self._custom_info = is_custom(type(sampler), "sample") or is_custom(
            type(self._unit), "expand"
        )
        self._custom_update = is_custom(type(self), "update_priority")
        self._prioritized = sampler._has_priorities

    def _write(self, data: Any, step_axis: int) -> Any:
        values = self._given_priorities(data) if self._prioritized else None
        if values is None:
            return ReplayBuffer._write(self, data, step_axis)
        store, storage = self._engine, self._storage
        with store.lock:
            priorities = self._checked_priorities(values, step_axis).view(-1)
            writer, binding = self._writer, self._sampler._binding
            if binding and not (self._has_own_parts or self._sampler._consumes):
                if writer._keeps_order and writer._counts_writes and not storage._custom_set:  # type: ignore[attr-defined]
                    new = NewPriorities(binding.name, priorities)
                    row, rows = store.append(data, step_axis, new)
                    index = store.ring.coordinates(store.ring.slots_from(row, rows))
                    return row if step_axis == ONE_STEP and storage.ndim == 1 else index
                if isinstance(writer, TensorDictMaxValueWriter) and not step_axis:
                    slots, accepted = writer._choose_slots(storage, writer._ranks(data).tolist())
                    store.replace(slots, data, accepted, NewPriorities(binding.name, priorities))
                    return slots
            index = ReplayBuffer._write(self, data, step_axis)
            if index is not None:
                self._sampler.update_priority(index, priorities, storage=storage)
            return index

    def _check_write(self, data: Any) -> None:
        super()._check_write(data)
        if self._prioritized and (values := self._given_priorities(data)) is not None:
            self._checked_priorities(values, 0)

    def _checked_priorities(self, values: Any, step_axis: int) -> Tensor:
        priorities = self._written_priorities(values, step_axis)
        try:
            self._sampler._check_priorities(priorities)
        except ValueError as error:
            raise ValueError(f"{describe(self._priority_path)}: {error}") from None
        return priorities

    def _given_priorities(self, data: Any) -> Any:
        if not isinstance(data, list):
            return lookup(data, self._priority_path)
        values = [lookup(record, self._priority_path) for record in data]
        if all(value is None for value in values):
            return None
        return [self._sampler.default_priority if value is None else value for value in values]

    def _written_priorities(self, values: Any, step_axis: int) -> Tensor:
        """One priority per record, in the order of their slots."""
        if isinstance(values, list) and not (step_axis != ONE_STEP and self._storage.ndim == 1):
            values = torch.stack([to_scores(value, self._priority_path) for value in values])
        if isinstance(values, list):
            return self._priorities(values, (count_records(values),))
        values = values if isinstance(values, Tensor) else to_scores(values, self._priority_path)
        values = values.transpose(0, step_axis) if values.ndim > step_axis > 0 else values
        return self._priorities(
            values, values.shape[: self._storage.ndim - (step_axis == ONE_STEP)]
        )

    def _priorities(self, values: Any, shape: tuple[int, ...]) -> Tensor:
        reduction = getattr(self._sampler, "reduction", "max")
        return reduce_scores(values, shape, reduction, self._priority_path)

    def _slots_of_pairs(self, index: Any) -> Tensor:
        """Like `slots_of`, but rows that an `empty` took away are for the generations to judge."""
        ring = self._engine.ring
        return slots_of(index, ring, (ring.rows, *ring.lane_shape))

    def _annotate(self, data: Any, batch: Batch, *, again: bool = False) -> Any:
        if type(data) is not TensorDict:
            if type(data) is dict and not again and self._collate_fn is None:
                data = TensorDict(data, batch_size=batch.slots.shape)  # from a user's storage
            elif not isinstance(data, TensorDictBase):
                return data
        slots, info = batch.slots, batch.info
        if (again or self._collate_fn) and data.batch_size[: slots.ndim] != slots.shape:
            return data
        if self._custom_info:
            info = {key: _for_each_record(value, slots.shape) for key, value in info.items()}
        elif type(info[INDEX_KEY]) is tuple:
            info = info | {INDEX_KEY: _native.side_by_side(info[INDEX_KEY])}
        if again:
            present = data.keys(include_nested=True)
            info = {key: value for key, value in info.items() if key not in present}
        put_entries(data, info, slots.ndim)
        return data


def _for_each_record(value: Any, shape: torch.Size) -> Tensor:
    tensor = torch.stack(value, -1) if type(value) is tuple else value
    tensor = tensor if isinstance(tensor, Tensor) else torch.as_tensor(tensor, device="cpu")
    return tensor if tensor.shape[: len(shape)] == shape else tensor.expand(*shape, *tensor.shape)


def _highest_per_anchor(
    anchors: Tensor, priorities: Tensor, valid: Tensor | None
) -> tuple[Tensor, Tensor]:
    kept = anchors >= 0 if valid is None else (anchors >= 0) & valid.cpu()
    unique, groups = torch.unique(anchors[kept], return_inverse=True)
    highest = priorities.new_zeros(len(unique))
    return unique, highest.scatter_reduce_(0, groups, priorities[kept], "amax", include_self=False)


def _one_per_record(slots: Tensor) -> Tensor:
    """Drop the trailing dimensions over which `sample` merely repeated each record's index."""
    while (
        slots.ndim > 1
        and slots.shape[-1]
        and (slots.shape[-1] == 1 or (slots == slots[..., :1]).all())
    ):
        slots = slots[..., 0]
    return slots.contiguous()
