"""A buffer's read pipeline: choose, gather, collate, annotate, transform."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from relive.buffers.core import CALLS, RETURNED, BufferCore
from relive.buffers.prefetch import Batch, Prefetcher
from relive.engine.items import private_copy, stack
from relive.engine.ring import CLEARS
from relive.engine.schema import INDEX_KEY
from relive.engine.structure import as_path, is_key, lookup, map_tensors
from relive.parts import whole_number
from relive.samplers.base import GENERATION_KEY, index_of


class Sampling(BufferCore):
    def sample(self, batch_size: int | None = None, return_info: bool = False) -> Any:
        """A batch of fresh tensors; with `return_info`, also a dict with their `index` and more."""
        batch = self._sample(batch_size)
        return (batch.data, batch.info) if return_info else batch.data

    def __iter__(self) -> Iterator[Any]:
        """Batches of `batch_size` records: to the end of the sampler's epoch, if it has epochs."""
        self._size_of_batch(None)
        while True:
            batch = self.sample()
            last = self._ran_out
            yield batch
            if last:
                return

    def next(self) -> Any:
        """The next batch, or None once at the end of each epoch."""
        if self._next_is_none:
            self._next_is_none = False
            return None
        batch = self.sample()
        self._next_is_none = self._ran_out
        return batch

    def __getitem__(self, index: Any) -> Any:
        """Records by position, or one key of all of them.

        Slices and keys give writable views, unless a transform applies; all else gives copies.
        """
        if is_key(index):
            if (entry := lookup(self[:], as_path(index))) is None:
                raise KeyError(f"the records have no key {index!r}")
            return entry
        with self._store.lock:
            data = self._storage._get(index, self._dim_extend)
            if self._transform._on_read:
                data = private_copy(data)
        if not (isinstance(index, Integral) or getattr(index, "ndim", 1) == 0):
            data = self._collate(data)
        return self._transform(data)

    def _sample(self, batch_size: int | None) -> Batch:
        if type(batch_size) is not int or batch_size != self._batch_size:
            batch_size = self._size_of_batch(batch_size)
        if self._prefetcher is not None:
            batch = self._sample_ahead(self._prefetcher, batch_size)
        else:
            with self._store.lock:
                batch = self._draw(batch_size)
                self._count(batch)
            batch = self._finish(batch)
        self._ran_out = batch.ran_out
        return batch

    def _sample_ahead(self, prefetcher: Prefetcher, batch_size: int) -> Batch:
        if self._seeds.generator is None:  # the global one would be drawn from at any moment
            self.set_rng(torch.Generator().manual_seed(self._seeds.next()))
        batch, store = prefetcher.take(batch_size), self._store
        with store.lock:
            current = batch is not None and batch.clears == store.ring.counters[CLEARS]
        if batch is None or not current:
            prefetcher.discard()
            batch = self._finish(self._draw_locked(batch_size))
        with store.lock:
            self._count(batch)
        if not batch.ran_out:
            prefetcher.refill(store, batch_size, self._draw_locked, self._finish)
        return batch

    def _draw_locked(self, batch_size: int) -> Batch:
        with self._store.lock:
            return self._draw(batch_size)

    def _draw(self, batch_size: int) -> Batch:
        storage, sampler = self._storage, self._sampler
        slots, info = sampler._draw(storage, batch_size)
        ring = self._store.ring
        info[INDEX_KEY] = index_of(slots, ring)
        if self._writer.track_generations:
            info[GENERATION_KEY] = ring.stamps.generations(slots)
        return Batch(storage._read(slots), info, slots, sampler.ran_out, ring.counters[CLEARS])

    def _count(self, batch: Batch) -> None:
        counts = self._state_in(self._store).counts
        counts[CALLS] += 1
        counts[RETURNED] += batch.slots.numel()

    def _finish(self, batch: Batch) -> Batch:
        batch.data = self._annotate(self._collate(batch.data), batch)
        if self._transform._on_read:
            batch.data = self._annotate(self._transform(batch.data), batch, again=True)
        if self._pin_memory:
            batch.data = map_tensors(batch.data, _pinned)
        return batch

    def _collate(self, data: Any) -> Any:
        if self._collate_fn is not None:
            return self._collate_fn(data)
        return stack(data) if type(data) is list and self._storage._lists_records else data

    def _annotate(self, data: Any, batch: Batch, *, again: bool = False) -> Any:
        """Copy the batch's info into `data`; `again`, only what a transform dropped."""
        return data

    def _size_of_batch(self, asked: int | None) -> int:
        if asked is None:
            if self._batch_size is None:
                raise RuntimeError("no batch size: pass batch_size to the buffer or to sample")
            return self._batch_size
        if type(asked) is not int or not 0 <= asked < 2**63:
            asked = whole_number("batch_size", asked, 0)
        if self._batch_size not in (None, asked):
            message = f"sampling {asked} records from a buffer with batch_size={self._batch_size}"
            warnings.warn(message, stacklevel=4)
        return asked


def _pinned(tensor: Tensor) -> Tensor:
    return tensor.pin_memory() if tensor.is_cpu else tensor
