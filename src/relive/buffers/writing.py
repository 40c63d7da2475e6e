"""A buffer's methods that change records or priorities."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from relive.buffers.core import BufferCore
from relive.engine.convert import to_slots
from relive.engine.items import private_copy, stack
from relive.engine.ring import WRITTEN
from relive.engine.structure import as_path, is_batched, is_key


class Writing(BufferCore):
    def add(self, data: Any) -> Any:
        """Write one record and return its index, or None if the writer turns it down.

        Invalid data raises and changes nothing.
        """
        if self._transform._on_write:
            data = self._transform.inv(private_copy(data))
        if self._store.draws:
            self._store.settle()
        return self._write(data, None)

    def extend(self, data: Any, *, update_priority: bool | None = None) -> Tensor:
        """Write a batch and return its indices; -1 marks a record that the writer turned down.

        A list is a sequence of records. In anything else, dimension `dim_extend` of every
        tensor counts them. Invalid data raises and changes nothing.
        """
        if update_priority:
            raise NotImplementedError("only TensorDict buffers read priorities from their data")
        index: Tensor = self._write(self._before_extend(data), self._dim_extend)
        return index

    def __setitem__(self, index: Any, value: Any) -> None:
        """Edit stored records, or one key of all of them. Their priorities stay as they are."""
        self._store.settle()
        if is_key(index):
            with self._store.lock:
                self._storage._patch_key(as_path(index), slice(None), value, self._dim_extend)
            return
        if self._transform._on_write:
            value = self._transform.inv(private_copy(value))
        with self._store.lock:
            self._storage._patch(index, value, self._dim_extend)

    def update_priority(self, index: Any, priority: Any) -> None:
        """Set the priorities at `index`, from one value or one for each.

        Negative indices are skipped and the last duplicate wins. An index past the stored records,
        or a priority that is negative or not finite, raises and changes nothing.
        """
        if self._store.draws:
            self._store.settle()
        with self._store.lock:
            self._sampler.update_priority(index, priority, storage=self._storage)

    def mark_update(self, index: Any) -> None:
        """Give the records at `index` the priority of new ones."""
        self._store.settle()
        with self._store.lock:
            self._sampler.mark_update(index, storage=self._storage)

    def empty(self, empty_write_count: bool = True) -> None:
        """Forget every record. The fields stay as the first write fixed them."""
        self._discard_prefetched()
        with self._store.lock:
            self._storage._clear(keep_write_count=not empty_write_count)
            self._sampler._empty()
            self._writer._empty(empty_write_count)
            self._sampler._ran_out = self._next_is_none = False

    def _before_extend(self, data: Any) -> Any:
        if self._transform._on_write:
            data = private_copy(data)
            if not isinstance(data, list):
                data = self._transform.inv(data)
            elif data and all(map(is_batched, data)):
                data = self._transform.inv(stack(data))
            else:
                data = [self._transform.inv(record) for record in data]
        if self._store.draws:
            self._store.settle()
        return data

    def _write(self, data: Any, step_axis: int | None) -> Any:
        """Write one record, or with a `step_axis` a batch."""
        writer, store = self._writer, self._store
        with store.lock:
            if not self._tells_parts:
                return (
                    writer.add(data) if step_axis is None else writer._extend_along(data, step_axis)
                )
            written = self._storage._ring().counters[WRITTEN]
            index = writer.add(data) if step_axis is None else writer._extend_along(data, step_axis)
            if index is not None:
                self._tell_parts(index, step_axis is None, store.ring.counters[WRITTEN] == written)
            return index

    def _tell_parts(self, index: Any, single: bool, unnoticed: bool) -> None:
        """Let users' own parts, which the store cannot keep up to date, follow a write."""
        slots = to_slots(index).reshape(-1)
        if unnoticed and (slots >= 0).any():
            self._storage._note_written(slots, int((slots >= 0).sum()))
        if single:
            self._sampler.add(index)
        else:
            self._sampler.extend(index[index >= 0] if index.ndim == 1 else index)
