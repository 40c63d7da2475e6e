"""A batch's way out of a buffer: choose, gather, collate, annotate, transform."""

from __future__ import annotations

import warnings
from functools import partial
from typing import Any, ClassVar

from relive.api.buffers.core import BufferCore
from relive.engine.positions import GENERATION_KEY
from relive.indexes.usage import CALLS, RETURNED, WAITS
from relive.pipeline.batch import PENDING, Batch
from relive.pipeline.prefetch import Job, Prefetcher
from relive.pipeline.randomness import OwnGenerator
from relive.records.items import stack
from relive.records.schema import INDEX_KEY
from relive.records.structure import is_batched, map_tensors
from relive.runtime.deadlines import Cancelled, Event, is_limited, within
from relive.runtime.devices import CPU, send
from relive.runtime.interrupts import Expired
from relive.runtime.numbers import UNBOUNDED, whole_number
from relive.runtime.origins import is_custom
from relive.runtime.refusals import is_refusal
from relive.runtime.torch_modes import is_ordinary, ordinary_tensors

_LONG_COPY_BYTES = 2 << 20  # from here on, a copy is worth taking the lock two more times


class Reading(BufferCore):
    _annotates: ClassVar[bool] = False  # whether `_annotate` adds the index anyway

    def _sample(
        self,
        size: int | None,
        wait: bool = False,
        timeout: float | None = None,
        cancel_event: Event | None = None,
    ) -> Batch:
        if (
            type(size) is not int
            or not 0 <= size < UNBOUNDED
            or self._batch_size not in (None, size)
        ):
            size = self._size_of_batch(size)
        if timeout is None and cancel_event is None:
            return self._sample_exactly(size, wait)
        return within(timeout, cancel_event, self._sample_exactly, size, wait)

    def _sample_exactly(self, size: int, wait: bool = False) -> Batch:
        if wait:
            started = self._start_when_ready(size)
        else:
            with self._engine.lock:
                started = self._start(size)
        if isinstance(started, Job):
            started = self._result_of(started)
        else:
            self._complete(started)
        self._ran_out = started.ran_out
        return started

    def _start(self, size: int) -> Batch | Job:
        """The part of sampling that needs the lock."""
        if self._guards_sampling:
            self._check_alive()
            self._check_process()
        if self._prefetcher is not None:
            return self._take_prefetched(self._prefetcher, size)
        batch = self._choose(size)
        is_short = batch.slots.numel() * self._engine.columns.record_bytes < _LONG_COPY_BYTES
        # The next write would take consumed slots, and a timeout would lose an epoch's batch.
        if is_short or self._sampler._consumes or (self._sampler._has_epochs and is_limited()):
            batch.data = self._read(batch)
        self._count(batch)
        return batch

    def _start_when_ready(self, size: int) -> Batch | Job:
        first_look = True

        def obstacle() -> str | None:
            nonlocal first_look
            if (awaited := self._blocked_reason(size)) is not None:
                self._check_alive()
            self._state_in(self._engine).counts[WAITS] += first_look and awaited is not None
            first_look = False
            return awaited

        return self._engine.when_ready(obstacle, lambda: self._start(size))

    def _check_alive(self) -> None:
        if not self._alive:
            raise Cancelled("this buffer was shut down, and cannot be sampled")

    def _blocked_reason(self, size: int) -> str | None:
        """With the lock held, what must come before there can be a batch."""
        sampler = self._sampler
        if is_custom(type(sampler), "can_sample") and not sampler.can_sample(self._storage, size):
            return f"{type(sampler).__name__}.can_sample to be true"
        return sampler._blocked_reason(self._storage, size)

    def _sampling_has_state(self) -> bool:
        """Whether a batch depends on those before it, or on more than the records."""
        return self._sampler._draws_have_state

    def _take_prefetched(self, prefetcher: Prefetcher, size: int) -> Job:
        store, sampler = self._engine, self._sampler
        if store.user_holds:
            self._check_can_wait_for_jobs()
        jobs = prefetcher.jobs
        steps = self._transform._on_read  # a new list whenever the chain changes
        if jobs and (
            store.ring.cleared_since(jobs[0].batch.chosen_at) or prefetcher.steps is not steps
        ):
            self._discard_prefetched()
        prefetcher.steps = steps
        if jobs and jobs[0].batch.size != size:
            if sampler._has_epochs:
                raise ValueError(
                    f"batches of {jobs[0].batch.size} were prefetched; sampling {size} now "
                    "would leave their records out of the epoch"
                )
            self._discard_prefetched()
        if not jobs:
            jobs.append(self._put_off(prefetcher, size))
            prefetcher.hand_over(jobs[0])
            prefetcher.stalled = False
        if not prefetcher.stalled:  # or else what is queued goes first, lest the error repeat
            prefetcher.stalled = True
            self._choose_ahead(prefetcher, size)
            prefetcher.stalled = False
        job = jobs.popleft()
        if not job.counted:
            self._count(job.batch)
            job.counted = True
        sampler._ran_out = job.batch.ran_out
        return job

    def _choose_ahead(self, prefetcher: Prefetcher, size: int) -> None:
        jobs = prefetcher.jobs
        # The next epoch is not begun, as its length is not known yet.
        while len(jobs) <= prefetcher.depth and not jobs[-1].batch.ran_out:
            try:
                jobs.append(self._put_off(prefetcher, size))
            except Exception as error:
                if is_refusal(error):  # the sampler raises it again when the caller gets that far
                    return
                raise
            prefetcher.hand_over(jobs[-1])

    def _put_off(self, prefetcher: Prefetcher, size: int) -> Job:
        before = self._seeds.digest() if self._runs_users_code() else None
        if is_ordinary():
            batch = self._choose(size)
        else:
            with ordinary_tensors():
                batch = self._choose(size)
        self._engine.deferred[batch] = partial(self._gather_before_write, batch)
        if before is None:
            return Job(batch, self._complete)
        # Nothing is drawn for the seed, so that prefetching leaves the choice of records alone.
        if (seed := self._seeds.digest()) == before:
            seed += self._state_in(self._engine).counts[CALLS] + len(prefetcher.jobs)
        return Job(batch, partial(self._complete_with_seed, seed))

    def _runs_users_code(self) -> bool:
        return bool(self._transform._on_read) or self._collate_fn is not None

    def _gather_before_write(self, batch: Batch) -> None:
        # Records that are gone and cannot be chosen again are for the job to report.
        if batch.is_intact(self._engine.ring) or self._blocked_reason(batch.size) is None:
            self._gather(batch)

    def _complete_with_seed(self, seed: int, batch: Batch) -> None:
        if batch.data is PENDING:
            self._gather_unlocked(batch)
        with OwnGenerator(seed):
            self._complete(batch)

    def _result_of(self, job: Job) -> Batch:
        assert self._prefetcher is not None
        if not job.done:
            is_plain = is_ordinary() and not (is_limited() or self._runs_users_code())
            try:
                if is_plain or self._engine.is_held():  # which a prefetch thread would wait for
                    job.run()
                else:
                    self._prefetcher.wait_for(job)
            except (Expired, Cancelled):
                self._prefetcher.jobs.appendleft(job)
                raise
        if job.error is not None:
            raise job.error
        return job.batch

    def _choose(self, size: int) -> Batch:
        sampler = self._sampler
        slots, info = sampler._draw(self._storage, size)
        ring = self._engine.ring
        if self._writer.track_generations:
            info[GENERATION_KEY] = ring.generations(slots)
        # A consuming buffer may be refilled before the next batch.
        batch = Batch(size, slots, info, not sampler._consumes and sampler.ran_out, ring.now())
        if self._expands:
            expansion = self._unit._expand(self._storage, slots, info)
            batch.slots, batch.info = expansion.slots, expansion.info
            batch.next_slots, batch.extra = expansion.next_slots, expansion.extra
        batch.info[INDEX_KEY] = sampler._index_of(batch.slots, ring)
        return batch

    def _read(self, batch: Batch) -> Any:
        with_index = not self._annotates or self._collate_fn is not None
        return self._storage._read(batch.slots, batch.next_slots, with_index)

    def _gather(self, batch: Batch) -> None:
        """With the lock held, read a batch that was chosen before the lock was last let go."""
        if batch.data is not PENDING:
            return
        ring = self._engine.ring
        if not batch.is_intact(ring):
            blind = self._sampler._chooses_blindly and not self._expands
            if not blind or ring.cleared_since(batch.chosen_at):
                again = self._choose(batch.size)
                batch.slots, batch.info = again.slots, again.info
                batch.next_slots, batch.extra = again.next_slots, again.extra
                batch.ran_out |= again.ran_out
            elif GENERATION_KEY in batch.info:
                batch.info[GENERATION_KEY] = ring.generations(batch.slots)
        batch.data = self._read(batch)

    def _gather_unlocked(self, batch: Batch) -> None:
        """Copy while others use the buffer; again under the lock if they wrote those records."""
        store, data = self._engine, PENDING
        try:
            with store.lock:
                wanted = batch.data is PENDING and batch.is_intact(store.ring)
                read = (
                    self._storage._unlocked_reader(batch.slots, batch.next_slots)
                    if wanted
                    else None
                )
            try:
                data = PENDING if read is None else read()
            except ValueError:  # a frame that was evicted meanwhile may not decode
                with store.lock:
                    if batch.is_intact(store.ring):
                        raise
            with store.lock:
                if batch.data is PENDING and batch.is_intact(store.ring):
                    batch.data = data
                self._gather(batch)
        finally:
            store.deferred.pop(batch, None)

    def _count(self, batch: Batch) -> None:
        counts = self._state_in(self._engine).counts
        # In one statement, so that no exception comes between them.
        counts[CALLS], counts[RETURNED] = counts[CALLS] + 1, counts[RETURNED] + batch.slots.numel()

    def _complete(self, batch: Batch) -> None:
        if batch.data is PENDING:
            self._gather_unlocked(batch)
        if self._collate_fn is None and self._storage._lists_records:
            batch.data = self._collate(batch.data, batch.slots.ndim)
        if batch.extra is not None:
            if type(batch.data) is list:
                raise TypeError(
                    "n-step and hindsight change a stacked batch; use a transform, not a collate_fn"
                )
            batch.data = self._unit._finish(batch.data, batch.extra)
        if self._collate_fn is not None:
            batch.data = self._collate_fn(batch.data)
        batch.data = self._annotate(batch.data, batch)
        if self._sampler._time_name is not None and is_batched(batch.data):
            _name_time(batch.data, self._sampler._time_name)
        if self._transform._on_read:
            batch.data = self._annotate(self._transform(batch.data), batch, again=True)
        if self._delivery is not None:
            batch.data = self._delivery(batch.data, ahead=self._prefetcher is not None)

    def _info_of(self, batch: Batch) -> Any:
        """The info as users get it: on the batch's device."""
        device = (self._delivery and self._delivery.device) or self._engine.columns.device
        if device is None or device is CPU:
            return batch.info
        return map_tensors(batch.info, lambda tensor: send(tensor, device))

    def _collate(self, data: Any, dims: int = 1) -> Any:
        if self._collate_fn is not None:
            return self._collate_fn(data)
        if type(data) is not list or not self._storage._lists_records:
            return data
        return stack(data if dims == 1 else [self._collate(part, dims - 1) for part in data])

    def _annotate(self, data: Any, batch: Batch, *, again: bool = False) -> Any:
        """Copy the batch's info into `data`; `again`, only what a transform dropped."""
        return data

    def _size_of_batch(self, asked: int | None, *, warn: bool = True) -> int:
        if asked is None:
            if self._batch_size is None:
                raise RuntimeError("no batch size: pass batch_size to the buffer or to sample")
            return self._batch_size
        asked = whole_number("batch_size", asked, 0)
        if warn and self._batch_size not in (None, asked):
            message = f"sampling {asked} records from a buffer with batch_size={self._batch_size}"
            warnings.warn(message, stacklevel=4)
        return asked


def _name_time(data: Any, name: str) -> None:
    """The second dimension takes `name`, even from a dimension of the records themselves."""
    try:
        data.names = [None, name, *data.names[2:]]
    except ValueError as error:
        if not is_refusal(error):
            raise
        for part in (data, *filter(is_batched, data.values(include_nested=True))):
            part.names = [None if each == name else each for each in part.names]
        data.names = [None, name, *data.names[2:]]
