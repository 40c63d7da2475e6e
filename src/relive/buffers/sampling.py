"""A buffer's read pipeline: choose, gather, collate, annotate, transform."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import suppress
from numbers import Integral
from typing import Any, ClassVar

from torch import Tensor

from relive.buffers.batch import PENDING, Batch
from relive.buffers.core import CALLS, RETURNED, BufferCore
from relive.buffers.prefetch import Job, Prefetcher
from relive.engine.items import private_copy, stack
from relive.engine.schema import INDEX_KEY
from relive.engine.structure import as_path, is_key, lookup, map_tensors
from relive.parts import UNBOUNDED, whole_number
from relive.samplers.base import GENERATION_KEY, index_of

_LONG_COPY_BYTES = 1 << 20  # from here on, a copy is worth taking the lock two more times


class Sampling(BufferCore):
    _annotates: ClassVar[bool] = False  # whether `_annotate` adds the index anyway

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
        with self._engine.lock:
            data = self._storage._get(index, self._dim_extend)
            if self._transform._on_read:
                data = private_copy(data)
        if not (isinstance(index, Integral) or getattr(index, "ndim", 1) == 0):
            data = self._collate(data)
        return self._transform(data)

    def _sample(self, size: int | None) -> Batch:
        if (
            type(size) is not int
            or not 0 <= size < UNBOUNDED
            or self._batch_size not in (None, size)
        ):
            size = self._size_of_batch(size)
        if self._prefetcher is not None:
            batch = self._take_prefetched(self._prefetcher, size).result()
        else:
            store = self._engine
            with store.lock:
                batch = self._choose(size)
                self._count(batch)
                if size * store.columns.record_bytes < _LONG_COPY_BYTES:
                    batch.data = self._read(batch.slots)
            self._complete(batch)
        self._ran_out = batch.ran_out
        return batch

    def _take_prefetched(self, prefetcher: Prefetcher, size: int) -> Job:
        store, sampler = self._engine, self._sampler
        with store.lock:
            jobs = prefetcher.jobs
            if jobs and store.ring.cleared_since(jobs[0].batch.chosen_at):
                self._discard_prefetched()
            if jobs and jobs[0].batch.size != size:
                if sampler._has_epochs:
                    raise ValueError(
                        f"batches of {jobs[0].batch.size} were prefetched; sampling {size} now "
                        "would leave their records out of the epoch"
                    )
                self._discard_prefetched()
            job = jobs.popleft() if jobs else self._put_off(size)
            self._count(job.batch)
            # The next epoch is not begun, as its length is not known yet. A sampler that cannot
            # choose now raises when the caller gets that far.
            with suppress(Exception):
                while (
                    len(jobs) < prefetcher.depth and not (jobs[-1] if jobs else job).batch.ran_out
                ):
                    prefetcher.submit(self._put_off(size))
            sampler._ran_out = job.batch.ran_out
        return job

    def _put_off(self, size: int) -> Job:
        batch = self._choose(size)

        def gather_before_write() -> None:
            with suppress(Exception):  # the job meets it again, and reports it
                self._gather(batch)

        self._engine.gathers[batch] = gather_before_write
        return Job(batch, self._complete)

    def _choose(self, size: int) -> Batch:
        sampler = self._sampler
        slots, info = sampler._draw(self._storage, size)
        ring = self._engine.ring
        info[INDEX_KEY] = slots if ring.ndim == 1 else index_of(slots, ring)
        if self._writer.track_generations:
            info[GENERATION_KEY] = ring.generations(slots)
        return Batch(size, slots, info, sampler.ran_out, ring.now())

    def _read(self, slots: Tensor) -> Any:
        return self._storage._read(slots, not self._annotates or self._collate_fn is not None)

    def _gather(self, batch: Batch) -> None:
        """With the lock held, read a batch that was chosen before the lock was last let go."""
        if batch.data is not PENDING:
            return
        ring = self._engine.ring
        if ring.changed_since(batch.chosen_at, batch.slots):
            if ring.cleared_since(batch.chosen_at) or not self._sampler._chooses_blindly:
                again = self._choose(batch.size)
                batch.slots, batch.info = again.slots, again.info
                batch.ran_out |= again.ran_out
            elif GENERATION_KEY in batch.info:
                batch.info[GENERATION_KEY] = ring.generations(batch.slots)
        batch.data = self._read(batch.slots)

    def _gather_unlocked(self, batch: Batch) -> None:
        """Copy while others use the buffer; again under the lock if they wrote those records."""
        store, data = self._engine, PENDING
        try:
            with store.lock:
                slots = batch.slots
                wanted = batch.data is PENDING and not store.ring.changed_since(
                    batch.chosen_at, slots
                )
                read = self._storage._unlocked_reader(slots) if wanted else None
            if read is not None:
                data = read()
            with store.lock:
                if batch.data is PENDING and not store.ring.changed_since(batch.chosen_at, slots):
                    batch.data = data
                self._gather(batch)
        finally:
            store.gathers.pop(batch, None)

    def _count(self, batch: Batch) -> None:
        counts = self._state_in(self._engine).counts
        counts[CALLS] += 1
        counts[RETURNED] += batch.slots.numel()

    def _complete(self, batch: Batch) -> None:
        if batch.data is PENDING:
            self._gather_unlocked(batch)
        if self._collate_fn is not None or self._storage._lists_records:
            batch.data = self._collate(batch.data)
        batch.data = self._annotate(batch.data, batch)
        if self._transform._on_read:
            batch.data = self._annotate(self._transform(batch.data), batch, again=True)
        if self._pin_memory:
            batch.data = map_tensors(batch.data, _pinned)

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
        asked = whole_number("batch_size", asked, 0)
        if self._batch_size not in (None, asked):
            message = f"sampling {asked} records from a buffer with batch_size={self._batch_size}"
            warnings.warn(message, stacklevel=4)
        return asked


def _pinned(tensor: Tensor) -> Tensor:
    return tensor.pin_memory() if tensor.is_cpu else tensor
