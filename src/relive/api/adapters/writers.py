"""A writer as the pipeline's `Placer`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from relive import _native
from relive.api.adapters.parts import check_process
from relive.api.samplers.base import Sampler
from relive.api.storages.builtin import BuiltinStorage
from relive.api.writers.base import Writer
from relive.api.writers.max_value import TensorDictMaxValueWriter
from relive.api.writers.round_robin import RoundRobinWriter
from relive.engine.columns import ONE_STEP
from relive.engine.ring import WRITTEN
from relive.engine.store import NewPriorities, atomic
from relive.pipeline.stages import Placer
from relive.records.convert import to_slots
from relive.records.items import count_records
from relive.records.structure import swap_dims
from relive.runtime.devices import CPU
from relive.runtime.errors import BadPriority
from relive.runtime.origins import is_custom


class _WriterPlacer:
    def __init__(self, writer: Writer, sampler: Sampler, records: Any) -> None:
        self._writer, self._sampler, self._records = writer, sampler, records
        self.store, self._storage = records.store, records.storage
        self.keeps_order, self.counts_writes = writer._keeps_order, writer._counts_writes
        self._has_own_parts = (
            not isinstance(self._storage, BuiltinStorage)
            or is_custom(type(writer), "add", "extend")
            or is_custom(type(sampler), "add", "extend", "mark_update", "default_priority")
        )
        self._commits = (
            records.is_direct
            and not (self._has_own_parts or is_custom(type(sampler), "update_priority"))
            and isinstance(writer, RoundRobinWriter | TensorDictMaxValueWriter)
        )

    def place(self, data: Any, step_axis: int, priorities: Tensor | None = None) -> Any:
        if priorities is None:
            index = self._write(data, step_axis)
        elif self._commits and self._sampler._has_priorities:
            new = NewPriorities(self._sampler._bound().name, priorities.reshape(-1))
            index = (self._append if self.keeps_order else self._rank)(data, step_axis, new)
        else:
            index = self._write_then_prioritize(data, step_axis, priorities.reshape(-1))
        if index is not None:
            self._records.announce(index)
        return index

    def check(self, data: Any, priorities: Tensor | None = None) -> None:
        self._writer._check(data)
        if priorities is not None:
            self._check_priorities(priorities)

    def _check_priorities(self, priorities: Tensor) -> None:
        try:
            self._sampler._check_priorities(priorities)
        except ValueError as error:
            raise BadPriority(*error.args) from None

    def _append(self, data: Any, step_axis: int, new: NewPriorities) -> Any:
        row, rows = self._records.append(data, step_axis, new)
        ring = self.store.ring
        if ring.ndim > 1:
            return ring.coordinates(ring.slots_from(row, rows))
        return row if step_axis == ONE_STEP else _native.consecutive(row, rows, ring.period)

    @atomic
    def _rank(self, data: Any, step_axis: int, new: NewPriorities) -> Any:
        writer: Any = self._writer
        data = [data] if step_axis == ONE_STEP else swap_dims(data, step_axis)
        slots, accepted = writer._choose_slots(self._storage, writer._ranks(data).tolist())
        self.store.replace(slots, data, accepted, new)
        return slots if step_axis != ONE_STEP else None if slots < 0 else int(slots)

    @atomic
    def _write_then_prioritize(self, data: Any, step_axis: int, priorities: Tensor) -> Any:
        self._check_priorities(priorities)
        if (index := self._write(data, step_axis)) is not None:
            self._sampler.update_priority(index, priorities, storage=self._storage)
        return index

    def _write(self, data: Any, step_axis: int) -> Any:
        if self._sampler._consumes:
            return self._write_over_consumed(data, step_axis)
        if self._has_own_parts:
            return self._write_with_own_parts(data, step_axis)
        return self._writer._place(data, step_axis)

    @atomic
    def _write_over_consumed(self, data: Any, step_axis: int) -> Any:
        store, single = self.store, step_axis == ONE_STEP
        count, stored = 1 if single else count_records(data), store.ring.stored()
        uses = self._sampler._state_in(store)
        if uses.left == stored and stored + count <= store.ring.period:
            return self._writer._place(data, step_axis)
        slots = uses.slots_for(count)
        index = torch.tensor(slots[0] if single else slots, dtype=torch.int64, device=CPU)
        store.replace(index, data, count)
        return slots[0] if single else index.clone()

    @atomic
    def _write_with_own_parts(self, data: Any, step_axis: int) -> Any:
        store, single = self.store, step_axis == ONE_STEP
        check_process(store, self._sampler, self._writer)
        store.flush()
        written = self._records.ring().counters[WRITTEN]
        index = Writer._place(self._writer, data, step_axis)
        if index is None:
            return None
        if store.ring.counters[WRITTEN] == written:
            slots = to_slots(index).reshape(-1)
            self._records.note_written(slots)
        kept = index[index >= 0] if not single and index.ndim == 1 else index
        self._sampler.mark_update(kept, storage=self._storage)
        (self._sampler.add if single else self._sampler.extend)(kept)
        return index


def placer_for(writer: Writer, sampler: Sampler, records: Any) -> Placer:
    """Gives the writer the storage of `records`."""
    writer.register_storage(records.storage)
    return _WriterPlacer(writer, sampler, records)


def emptied(writer: Writer, empty_write_count: bool) -> None:
    writer._empty(empty_write_count)
