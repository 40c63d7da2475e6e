"""A buffer's methods that change records or priorities."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from relive.api.buffers.core import BufferCore
from relive.api.storages import indexing
from relive.api.writers.base import Writer
from relive.engine.columns import ONE_STEP
from relive.engine.positions import slots_of
from relive.engine.ring import WRITTEN
from relive.records.convert import to_slots
from relive.records.items import as_tensordict, count_records, private_copy, stack
from relive.records.structure import as_path, is_batched, is_key
from relive.runtime.devices import CPU
from relive.runtime.interrupts import finish


class Writing(BufferCore):
    def add(self, data: Any) -> Any:
        """Write one record and return its index, or None if the writer turns it down.

        Invalid data raises and changes nothing.
        """
        if self._transform._on_write and (data := self._inverted_record(data)) is None:
            return None
        return self._write(data, ONE_STEP)

    def extend(self, data: Any, *, update_priority: bool | None = None) -> Tensor:
        """Write a batch and return its indices; -1 marks a record that the writer turned down.

        A list is a sequence of records. In anything else, dimension `dim_extend` of every
        tensor counts them. Invalid data raises and changes nothing.
        """
        if update_priority:
            raise NotImplementedError("only TensorDict buffers read priorities from their data")
        if self._transform._on_write and (data := self._inverted_batch(data)) is None:
            return self._no_index()
        index: Tensor = self._write(data, self._dim_extend)
        return index

    def __setitem__(self, index: Any, value: Any) -> None:
        """Edit stored records, or one key of all of them. Their priorities stay as they are."""
        if self._transform._on_write and not is_key(index):
            value = self._inverted_edit(index, value)
        with self._engine.lock:
            self._engine.flush()
            if is_key(index):
                self._storage._patch_key(as_path(index), slice(None), value, self._dim_extend)
            else:
                self._storage._patch(index, value, self._dim_extend)

    def update_priority(self, index: Any, priority: Any) -> None:
        """Set the priorities at `index`, from one value or one for each.

        Negative indices are skipped and the last duplicate wins. An index past the stored records,
        or a priority that is negative or not finite, raises and changes nothing.
        """
        with self._engine.lock:
            self._sampler.update_priority(index, priority, storage=self._storage)

    def mark_update(self, index: Any) -> None:
        """Give the records at `index` the priority of new ones."""
        with self._engine.lock:
            self._sampler.mark_update(index, storage=self._storage)

    def empty(self, empty_write_count: bool = True) -> None:
        """Forget every record. The fields stay as the first write fixed them."""
        with self._engine.lock:
            finish(self._forget, empty_write_count)

    def _forget(self, empty_write_count: bool) -> None:
        self._storage._clear(keep_write_count=not empty_write_count)
        self._discard_prefetched()
        self._sampler._empty()
        self._writer._empty(empty_write_count)
        self._sampler._ran_out = self._next_is_none = False

    def _no_index(self) -> Tensor:
        return self._engine.ring.coordinates(torch.empty(0, dtype=torch.int64, device=CPU))

    def _inverted_record(self, data: Any) -> Any:
        return self._transform._inverted(private_copy(data), self._storage.ndim - 1)

    def _inverted_batch(self, data: Any) -> Any:
        dims = max(self._storage.ndim, self._dim_extend + 1)
        return self._inverted_records(data, dims)

    def _inverted_edit(self, index: Any, value: Any) -> Any:
        dims = len(indexing.names_at(indexing.normalise(index), [None] * self._storage.ndim))
        if isinstance(value, list) and dims and self._transform._writes_tensordicts():
            value = self._inverted_records(value, dims)
        else:
            value = self._transform._inverted(private_copy(value), dims)
        if value is None:
            raise ValueError("a transform holds back what is written, so records cannot be edited")
        return value

    def _inverted_records(self, data: Any, dims: int) -> Any:
        data, chain = private_copy(data), self._transform
        if not isinstance(data, list):
            return chain._inverted(data, dims)
        if chain._writes_tensordicts():
            data = [
                as_tensordict(record, dims - 1)
                if isinstance(record, Mapping) and not is_batched(record)
                else record
                for record in data
            ]
        if data and all(map(is_batched, data)):
            return chain._inverted(stack(data), dims)
        return [chain._inverted(record, dims - 1) for record in data]

    def _write(self, data: Any, step_axis: int) -> Any:
        """Write a batch, or one record if `step_axis` is ONE_STEP."""
        if self._sampler._consumes:
            index = self._write_over_consumed(data, step_axis)
        elif self._has_own_parts:
            index = self._write_with_own_parts(data, step_axis)
        else:
            index = self._writer._place(data, step_axis)
        if self._storage._write_listeners and index is not None:
            self._storage._announce(index)
        return index

    def _check_write(self, data: Any) -> None:
        """With the lock held, raise if `_write` would refuse this batch."""
        self._writer._check(data)

    def _check_priority_update(self, index: Any, priorities: Tensor | None) -> None:
        slots = slots_of(index, self._storage._ring())
        if slots.numel() and int(slots.max()) >= len(self._storage):
            raise IndexError(
                f"index {int(slots.max())} is outside the {len(self._storage)} stored records"
            )
        if priorities is not None:
            self._sampler._check_priorities(priorities.contiguous())

    def _write_over_consumed(self, data: Any, step_axis: int) -> Any:
        store, single = self._engine, step_axis == ONE_STEP
        with store.lock:
            count, stored = 1 if single else count_records(data), store.ring.stored()
            uses = self._sampler._state_in(store)
            if uses.left == stored and stored + count <= store.ring.period:
                return self._writer._place(data, step_axis)
            slots = uses.slots_for(count)
            index = torch.tensor(slots[0] if single else slots, dtype=torch.int64, device=CPU)
            store.replace(index, data, count)
            return slots[0] if single else index.clone()

    def _write_with_own_parts(self, data: Any, step_axis: int) -> Any:
        """Call the public methods of users' own parts, which the store cannot keep up to date."""
        self._check_process()
        store, single = self._engine, step_axis == ONE_STEP
        with store.lock:
            store.flush()
            written = self._storage._ring().counters[WRITTEN]
            index = Writer._place(self._writer, data, step_axis)
            if index is None:
                return None
            if store.ring.counters[WRITTEN] == written:
                slots = to_slots(index).reshape(-1)
                self._storage._note_written(slots, int((slots >= 0).sum()))
            kept = index[index >= 0] if not single and index.ndim == 1 else index
            self._sampler.mark_update(kept, storage=self._storage)
            (self._sampler.add if single else self._sampler.extend)(kept)
            return index
