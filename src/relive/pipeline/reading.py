"""A batch's way out of any buffer: wait, draw from the source, transform, deliver."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any, TypedDict

from torch import Tensor
from typing_extensions import NotRequired, Self

from relive.engine.columns import Keys
from relive.engine.positions import Info
from relive.engine.store import MID_CALL_MESSAGE, Store
from relive.pipeline.base import PENDING, Batch, Data, Source, Transforms
from relive.pipeline.delivery import Delivery, received
from relive.pipeline.prefetch import Job, Prefetcher
from relive.pipeline.randomness import OwnGenerator
from relive.pipeline.source import StoreSource
from relive.records.items import private_copy
from relive.records.structure import map_tensors
from relive.runtime import callers
from relive.runtime.compat import never_compiled
from relive.runtime.deadlines import Cancelled, is_limited
from relive.runtime.devices import CPU, send
from relive.runtime.interrupts import Expired, contextmanager, finish
from relive.runtime.numbers import UNBOUNDED, whole_number
from relive.runtime.refusals import is_refusal
from relive.runtime.torch_modes import is_ordinary, ordinary_tensors


class SavedBatch(TypedDict):
    size: int
    slots: Tensor
    info: Info
    ran_out: bool
    data: Data
    keys: NotRequired[Keys]


_SAVED_TYPES = {"size": int, "slots": Tensor, "info": dict, "ran_out": bool, "data": object}


class Pipeline:
    is_ready: Callable[[int], bool] | None = None  # a user's `can_sample`, to wait for instead
    served: Tensor | None = None  # the slots of the batch last returned

    def __init__(
        self,
        source: Source,
        transforms: Transforms,
        batch_size: int | None = None,
        prefetch: int = 0,
        delivery: Delivery | None = None,
    ) -> None:
        self.source, self.transforms = source, transforms
        self.batch_size, self.delivery = batch_size, delivery
        self.prefetcher = Prefetcher(prefetch) if prefetch else None
        self.is_alive = True
        self.ran_out = False  # whether the batch last returned ended an epoch
        self.next_is_none = False  # whether `next` owes the None that marks that end

    @property
    def store(self) -> Store:
        return self.source.store

    @property
    def prefetch(self) -> int:
        return 0 if self.prefetcher is None else self.prefetcher.depth

    @never_compiled
    def sample(self, size: int | None, keys: Keys | None = None, wait: bool = False) -> Batch:
        """A batch of the size that a user asked for."""
        default, source = self.batch_size, self.source
        if size is None and default is not None:
            size = default
        elif type(size) is not int or not 0 <= size < UNBOUNDED or default not in (None, size):
            size = size_of_batch(size, default, warn=True)
        if wait:
            start = partial(self._start, size, keys, None)
            return self.finish(source.when_ready(_CountedWait(self, size), start))
        if self.prefetcher is not None or self.delivery is not None or not self.is_alive:
            return self.finish(self.start(size, keys))
        batch = source.store.atomically(source.draw, size, keys)
        if not batch.is_finished or self.transforms.on_read:
            self.complete(batch)
        self.ran_out, self.served = batch.ran_out, batch.slots
        return batch

    def start(self, size: int, keys: Keys | None = None, groups: int | None = None) -> Batch | Job:
        """Select a batch, or take a prefetched one. A share of `groups` is never prefetched."""
        return self.store.atomically(self._start, size, keys, groups)

    def finish(self, started: Batch | Job) -> Batch:
        if isinstance(started, Job):
            started = self._result_of(started)
            started.data = received(started.data)
        else:
            self.complete(started)
        self.ran_out, self.served = started.ran_out, started.slots
        return started

    def complete(self, batch: Batch, *, ahead: bool = False) -> None:
        """All that follows the selection, which needs the lock only for moments.

        No stream waits for a batch that is made `ahead` until `finish` hands it out.
        """
        if batch.data is PENDING:
            self.source.gather(batch)
        if not batch.is_finished:
            self.source.finish(batch)
        if self.transforms.on_read:
            batch.data = self.transforms.apply(batch.data)
            self.source.restore_info(batch)
        if self.delivery is not None:
            batch.data = self.delivery.start(batch.data) if ahead else self.delivery(batch.data)

    @never_compiled
    def info_of(self, batch: Batch) -> Any:
        """The info as users get it: on the batch's device."""
        device = (self.delivery and self.delivery.device) or self.source.device
        info = self.source.info_of(batch)
        if device is None or device is CPU:
            return info
        return map_tensors(info, lambda tensor: send(tensor, device))

    def can_sample(self, size: int) -> bool:
        return self.is_alive and self.store.atomically(self.source.blocked_reason, size) is None

    def wait_until_sampleable(self, size: int) -> None:
        def blocked_reason() -> str | None:
            self.check_alive()
            if self.is_ready is None:
                return self.source.blocked_reason(size)
            return None if self.is_ready(size) else "can_sample to be true"

        self.source.when_ready(blocked_reason, lambda: None)

    def check_alive(self) -> None:
        if not self.is_alive:
            raise Cancelled("this buffer was shut down, and cannot be sampled")

    def synchronize(self) -> None:
        """Wait for the prefetched batches, and raise the first one's error."""
        for job in self.wait_for_jobs():
            if job.error is not None:
                raise job.error

    def shut_down(self) -> None:
        was_alive = self.is_alive
        self.store.atomically(setattr, self, "is_alive", False)
        if self.prefetcher is not None:
            self.wait_for_jobs()
            self.prefetcher.stop()
        if was_alive:
            self.synchronize()

    def jobs(self) -> list[Job]:
        """Held. The prefetched batches, in order."""
        return [] if self.prefetcher is None else list(self.prefetcher.jobs)

    def wait_for_jobs(self) -> list[Job]:
        """Those that are queued now, once they are done."""
        self.check_can_wait_for_jobs()
        jobs = self.store.atomically(self.jobs)
        for job in jobs:
            assert self.prefetcher is not None
            self.prefetcher.wait_for(job)
        return jobs

    def stores_of_jobs(self) -> list[Store]:
        """Those that a prefetch thread may wait for."""
        return [self.store]

    def check_can_wait_for_jobs(self) -> None:
        if self.prefetcher is None:
            return
        if any(store.user_holds and store.is_held() for store in self.stores_of_jobs()):
            raise RuntimeError(
                "prefetch threads wait for _replay_lock, so its holder cannot sample or save a "
                "buffer that prefetches; those calls lock by themselves"
            )

    def discard_prefetched(self, source: Source | None = None) -> None:
        """`source` is the one that they came from, if that has been replaced."""
        if self.prefetcher is not None and self.prefetcher.jobs:
            source = source or self.source
            finish(source.store.atomically, self._drop_jobs, source)

    def saved_batches(self) -> list[SavedBatch]:
        """Within `quiesced`: the prefetched batches, not copied."""
        batches = (job.batch for job in self.jobs() if job.error is None)
        return [self._as_saved(batch) for batch in batches if not self.source.is_stale(batch)]

    def resume_prefetch(self, saved: Sequence[SavedBatch]) -> None:
        """Held. Serve these batches next."""
        self.discard_prefetched()
        if self.prefetcher is not None:
            now, self.prefetcher.steps = self.source.now(), self.transforms.on_read
            batches = (Batch(**batch, chosen_at=now) for batch in saved)
            deliver = partial(_deliver_again, self._placement())  # no cycle back to this pipeline
            self.prefetcher.jobs.extend(Job(batch, deliver) for batch in batches)

    def __copy__(self) -> Self:
        """With no prefetched batches, which the two would both serve."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), prefetcher=self.prefetcher and Prefetcher(self.prefetch))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        with quiesced([self]):
            prefetched = _NotForOthers(private_copy(self.saved_batches()))
            return vars(self) | {"prefetched": prefetched, "served": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        prefetched = attributes.pop("prefetched")
        vars(self).update(attributes)
        if prefetched:
            self.store.atomically(self.resume_prefetch, prefetched)

    def _start(self, size: int, keys: Keys | None, groups: int | None) -> Batch | Job:
        self.check_alive()
        if self.delivery is not None and isinstance(source := self.source, StoreSource):
            # Users' code is likely to replace the tensors, and pinned memory is scarce.
            is_direct = source.device in (None, CPU) and not self._runs_users_code()
            source.allocator = self.delivery.allocator if is_direct else None
        if self.prefetcher is None or groups is not None:
            return self.source.draw(size, keys, groups)
        self.check_can_wait_for_jobs()
        self._drop_unfit_jobs(self.prefetcher, size, keys)
        self._fill_queue(self.prefetcher, size, keys)
        job = self.prefetcher.jobs.popleft()
        if not job.counted:
            self.source.serve(job.batch)
            job.counted = True
        return job

    def _drop_unfit_jobs(self, prefetcher: Prefetcher, size: int, keys: Keys | None) -> None:
        jobs, steps = prefetcher.jobs, self.transforms.on_read
        if jobs and (self.source.is_stale(jobs[0].batch) or prefetcher.steps is not steps):
            self.discard_prefetched()
        prefetcher.steps = steps
        if jobs and not _was_asked_for(first := jobs[0].batch, size, keys):
            if self.source.has_epochs:
                other = size if size != first.size else "other keys"
                raise ValueError(
                    f"batches of {first.size} were prefetched; sampling {other} now "
                    "would leave their records out of the epoch"
                )
            self.discard_prefetched()

    def _fill_queue(self, prefetcher: Prefetcher, size: int, keys: Keys | None) -> None:
        jobs = prefetcher.jobs
        if not jobs:
            jobs.append(self._defer(size, keys, 0))
            prefetcher.hand_over(jobs[0])
        elif prefetcher.stalled:  # what is queued goes first, or the error might repeat
            return
        prefetcher.stalled = True
        # The next epoch is not begun, as its length is not known yet.
        while len(jobs) <= prefetcher.depth and not jobs[-1].batch.ran_out:
            try:
                jobs.append(self._defer(size, keys, len(jobs)))
            except Exception as error:
                if is_refusal(error):  # the sampler raises it again when the caller gets that far
                    break
                raise
            prefetcher.hand_over(jobs[-1])
        prefetcher.stalled = False

    def _defer(self, size: int, keys: Keys | None, queued: int) -> Job:
        source = self.source
        before = source.seeds.digest() if self._runs_users_code() else None
        if is_ordinary():
            batch = source.defer(size, keys)
        else:
            with ordinary_tensors():
                batch = source.defer(size, keys)
        if before is None:
            return Job(batch, partial(self.complete, ahead=True))
        # Nothing is drawn for the seed, so that prefetching leaves the choice of records alone.
        if (seed := source.seeds.digest()) == before:
            seed += source.batches_served() + queued
        return Job(batch, partial(self._complete_with_seed, seed))

    def _runs_users_code(self) -> bool:
        return bool(self.transforms.on_read) or self.source.runs_users_code

    def _complete_with_seed(self, seed: int, batch: Batch) -> None:
        if batch.data is PENDING:
            self.source.gather(batch)
        with OwnGenerator(seed):
            self.complete(batch, ahead=True)

    def _result_of(self, job: Job) -> Batch:
        assert self.prefetcher is not None
        if not job.done:
            is_plain = is_ordinary() and not (is_limited() or self._runs_users_code())
            try:
                if is_plain or self.store.is_held():  # which a prefetch thread would wait for
                    job.run()
                else:
                    self.prefetcher.wait_for(job)
            except (Expired, Cancelled):
                self.prefetcher.jobs.appendleft(job)
                raise
        if job.error is not None:
            raise job.error
        return job.batch

    def _drop_jobs(self, source: Source) -> None:
        for job in self.jobs():
            source.discard(job.batch)
        if self.prefetcher is not None:
            self.prefetcher.jobs.clear()

    def _as_saved(self, batch: Batch) -> SavedBatch:
        delivery, data = self._placement(), received(batch.data)
        if delivery is not None:
            data = delivery.taken_back(data)
        saved = SavedBatch(
            size=batch.size, slots=batch.slots, info=batch.info, ran_out=batch.ran_out, data=data
        )
        if batch.keys is not None:
            saved["keys"] = batch.keys
        return saved

    def _placement(self) -> Delivery | None:
        """What decides where a batch lies, unless that is left to the user's code."""
        device = self.source.device
        if self.delivery is not None or device in (None, CPU) or self._runs_users_code():
            return self.delivery
        return Delivery(device=device)


class _CountedWait:
    """The `blocked_reason` of one call to `sample`, which counts if it has to wait."""

    def __init__(self, pipeline: Pipeline, size: int) -> None:
        self._pipeline, self._size, self._counted = pipeline, size, False

    def __call__(self) -> str | None:
        if (awaited := self._pipeline.source.blocked_reason(self._size)) is not None:
            self._pipeline.check_alive()
            if not self._counted:
                self._pipeline.source.count_wait()
                self._counted = True
        return awaited


class _NotForOthers(list[SavedBatch]):
    """Prefetched batches belong to this process: another one would serve them a second time."""


ForkingPickler.register(_NotForOthers, lambda _: (list, ()))


def _deliver_again(delivery: Delivery | None, batch: Batch) -> None:
    if delivery is not None:
        batch.data = delivery.start(batch.data)


def _was_asked_for(batch: Batch, size: int, keys: Keys | None) -> bool:
    return batch.size == size and (batch.keys == keys or {*(batch.keys or ())} == {*(keys or ())})


def size_of_batch(asked: int | None, default: int | None, *, warn: bool = False) -> int:
    if asked is None:
        if default is None:
            raise RuntimeError("no batch size: pass batch_size to the buffer or to sample")
        return default
    asked = whole_number("batch_size", asked, 0)
    if warn and default not in (None, asked):
        message = f"sampling {asked} records from a buffer with batch_size={default}"
        callers.warn(message)
    return asked


def checked_batches(saved: Sequence[Any]) -> list[SavedBatch]:
    """Copies of the batches in a saved state."""
    if not all(isinstance(b[name], kind) for b in saved for name, kind in _SAVED_TYPES.items()):
        raise ValueError("a saved prefetched batch is invalid")
    names = (*_SAVED_TYPES, "keys")
    with ordinary_tensors():
        copies: list[SavedBatch] = private_copy([{n: b[n] for n in names if n in b} for b in saved])
    return copies


@contextmanager
def quiesced(pipelines: Sequence[Pipeline]) -> Iterator[None]:
    """Hold their stores at an instant when every prefetched batch is complete."""
    for pipeline in pipelines:
        if pipeline.store.is_held() and not pipeline.store.user_holds:
            raise RuntimeError(MID_CALL_MESSAGE)
        pipeline.check_can_wait_for_jobs()
    while True:
        with Store.all_held([pipeline.store for pipeline in pipelines]):
            if all(job.done for pipeline in pipelines for job in pipeline.jobs()):
                yield
                return
        for pipeline in pipelines:
            pipeline.wait_for_jobs()
