"""The entry of a TensorDict buffer's records, and of its batches, that holds their priorities."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from relive import _native
from relive.api.samplers.base import Sampler
from relive.api.storages.base import Storage
from relive.engine.columns import ONE_STEP
from relive.engine.positions import (
    ANCHOR_GENERATION_KEY,
    ANCHOR_KEY,
    GENERATION_KEY,
    MASK_KEY,
    VALID_KEY,
    slots_of,
)
from relive.pipeline.base import Data
from relive.pipeline.source import StoreSource
from relive.records.convert import reduce_scores, to_scores, to_slots
from relive.records.items import count_records
from relive.records.schema import INDEX_KEY
from relive.records.structure import NestedKey, as_path, describe, lookup
from relive.records.tensordicts import DICT_HOLDER, entries_of_tensordict
from relive.runtime.interrupts import all_or_none

SetPriorities = Callable[[Tensor, Tensor], None]  # a user's `update_priority` of the buffer


class PriorityKey:
    def __init__(self, key: NestedKey) -> None:
        self.set(key)

    def set(self, key: NestedKey) -> None:
        self.path, self.key = as_path(key), key

    def __str__(self) -> str:
        return describe(self.path)

    def of_new(self, data: Data, step_axis: int, sampler: Sampler, ndim: int) -> Tensor | None:
        """One priority for each record of a write, in the order of their slots, if it has any."""
        if isinstance(data, list):
            values: Any = [lookup(record, self.path) for record in data]
            if all(value is None for value in values):
                return None
            values = [sampler.default_priority if value is None else value for value in values]
        elif (values := lookup(data, self.path)) is None:
            return None
        if isinstance(values, list):
            if step_axis != ONE_STEP and ndim == 1:
                return self._reduced(values, (count_records(values),), sampler)
            values = torch.stack([to_scores(value, self.path) for value in values])
        values = values if isinstance(values, Tensor) else to_scores(values, self.path)
        values = values.transpose(0, step_axis) if values.ndim > step_axis > 0 else values
        return self._reduced(values, values.shape[: ndim - (step_axis == ONE_STEP)], sampler)

    def update_plainly(self, data: Data, updater: _native.Updater) -> bool:
        """Held. `update`, if the batch is flat and has one priority for each record."""
        if data.__class__ is not DICT_HOLDER or len(self.path) > 1 or len(data.batch_size) != 1:
            return False
        entries = entries_of_tensordict(data)
        if ANCHOR_KEY in entries or (MASK_KEY[0] in entries and lookup(data, MASK_KEY) is not None):
            return False
        index, values = entries.get(INDEX_KEY), entries.get(self.path[0])
        if type(index) is not Tensor or index.numel() != data.batch_size[0]:
            return False
        return updater.update(index, values, entries.get(GENERATION_KEY))

    def update(
        self,
        data: Data,
        source: StoreSource,
        sampler: Sampler,
        storage: Storage,
        override: SetPriorities | None,
    ) -> None:
        """Held. Give the records of a sampled batch its priorities, or else the default."""
        if -1 in data.batch_size:  # a lazy stack of whole episodes, of unlike lengths
            with all_or_none() as outcome:
                for record in data.tensordicts:
                    if (values := lookup(record, self.path)) is not None:
                        source.selector.check_priorities(self._reduced(values[None], (1,), sampler))
                    given = record.unsqueeze(0), source, sampler, storage, override
                    outcome.if_done(self.update, *given)
            return
        anchored = source.unit is not None and lookup(data, (ANCHOR_KEY,)) is not None
        slots, values = _present_slots(data, source, anchored), lookup(data, self.path)
        if anchored and values is not None:
            values = self._reduced(values, slots.shape, sampler)
            slots, values = _highest_per_anchor(slots, values, data.get(VALID_KEY, None))
        elif slots.ndim > 1:
            slots = _one_per_record(slots)
        index = source.store.ring.coordinates(slots)
        if values is None:
            sampler.mark_update(index, storage=storage)
        elif override is not None:
            override(index, self._reduced(values, slots.shape, sampler))
        else:
            priorities = self._reduced(values, slots.shape, sampler)
            sampler.update_priority(index, priorities, storage=storage)

    def _reduced(self, values: Any, shape: tuple[int, ...], sampler: Sampler) -> Tensor:
        return reduce_scores(values, shape, getattr(sampler, "reduction", "max"), self.path)


def _present_slots(data: Data, source: StoreSource, anchored: bool) -> Tensor:
    """Those of a batch's records or anchors; -1 for padding, and for what was overwritten since."""
    keys = (ANCHOR_KEY, ANCHOR_GENERATION_KEY) if anchored else (INDEX_KEY, GENERATION_KEY)
    index, generations = lookup(data, keys[:1]), lookup(data, keys[1:])
    if index is None:
        raise KeyError(f"the batch lacks {INDEX_KEY!r}, which says whose priorities these are")
    ring = source.records.ring()
    if ring.ndim > 1 and index.ndim != data.ndim + 1:
        raise ValueError("these records lack their lanes; use a sampled batch or update_priority")
    # Rows that an `empty` took away are for the generations to judge.
    slots = slots_of(index, ring, (ring.rows, *ring.lane_shape))
    if generations is not None:
        slots = ring.still_present(slots, to_slots(generations))
    if source.selector.traits.gives_slices and (real := lookup(data, MASK_KEY)) is not None:
        slots = slots.masked_fill(
            ~real.cpu().view(*real.shape, *[1] * (slots.ndim - real.ndim)), -1
        )
    return slots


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
