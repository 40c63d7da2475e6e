"""A buffer that keeps sampling and writing in step."""

from __future__ import annotations

import math
from typing import Any

from torch import Tensor

from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.parts import setting
from relive.api.samplers.base import Sampler
from relive.api.storages.base import Storage
from relive.api.writers.base import Writer
from relive.engine.columns import ONE_STEP
from relive.indexes.usage import RETURNED, WAITS
from relive.pipeline.batch import Batch
from relive.runtime.deadlines import Event, within
from relive.runtime.numbers import whole_number


class RateLimitedReplayBuffer(ReplayBuffer):
    """Serves at most `samples_per_insert` records for each step written, across all processes.

    The budget is `floor(write_count * samples_per_insert)`, less the records served. A sample
    over it raises `RuntimeError`, or with `wait=True` sleeps.

    Args:
        samples_per_insert: the ratio, or None for no limit.
        min_size: nothing is served until the buffer holds this many records.
        max_budget: writers sleep while the budget is this or more, and a batch can be sampled.
            By default they never do.
        options: those of `ReplayBuffer`, except `prefetch`.

    >>> import torch
    >>> buffer = RateLimitedReplayBuffer(samples_per_insert=2, batch_size=4)
    >>> _ = buffer.extend(torch.arange(3))
    >>> _ = buffer.sample()
    >>> buffer.can_sample(), buffer.stats()["sample_budget"]
    (False, 2)
    """

    _saved_options = ("batch_size", "dim_extend", "samples_per_insert", "min_size", "max_budget")

    samples_per_insert: float | None = setting()
    min_size: int = setting()
    max_budget: int | None = setting()

    def __init__(
        self,
        *,
        samples_per_insert: float | None,
        min_size: int = 1,
        max_budget: int | None = None,
        **options: Any,
    ) -> None:
        if options.get("prefetch"):
            raise ValueError("prefetch would spend the budget on batches that nobody asked for")
        self.samples_per_insert, self.min_size = samples_per_insert, min_size
        self.max_budget = max_budget
        self._configure()
        super().__init__(**options)

    def _configure(self) -> None:
        ratio, budget = self.samples_per_insert, self.max_budget
        if ratio is not None and not 0 < ratio < math.inf:
            raise ValueError(f"samples_per_insert must be finite and positive; got {ratio}")
        if budget is not None and ratio is None:
            raise ValueError("max_budget needs samples_per_insert")
        self._normalize(
            samples_per_insert=None if ratio is None else float(ratio),
            min_size=whole_number("min_size", self.min_size),
            max_budget=None if budget is None else whole_number("max_budget", budget),
        )
        if "_storage" in vars(self):
            self._check_room(self._storage)

    def _assemble(self, storage: Storage, sampler: Sampler, writer: Writer) -> None:
        super()._assemble(storage, sampler, writer)
        self._check_room(storage)

    def _check_room(self, storage: Storage) -> None:
        if self.min_size > storage.max_size:
            raise ValueError(
                f"min_size={self.min_size} is more than the storage's {storage.max_size}"
            )

    def add(
        self, data: Any, *, timeout: float | None = None, cancel_event: Event | None = None
    ) -> Any:
        """`ReplayBuffer.add`, after waiting for the learner if there is a `max_budget`."""
        if self._transform._on_write and (data := self._inverted_record(data)) is None:
            return None
        return self._write_in_turn(data, ONE_STEP, timeout, cancel_event)

    def extend(
        self,
        data: Any,
        *,
        update_priority: bool | None = None,
        timeout: float | None = None,
        cancel_event: Event | None = None,
    ) -> Tensor:
        """`ReplayBuffer.extend`, after waiting for the learner if there is a `max_budget`."""
        if update_priority:
            return super().extend(data, update_priority=update_priority)
        if self._transform._on_write and (data := self._inverted_batch(data)) is None:
            return self._no_index()
        index: Tensor = self._write_in_turn(data, self._dim_extend, timeout, cancel_event)
        return index

    def stats(self) -> dict[str, Any]:
        with self._engine.lock:
            stats = super().stats()
            return stats | {
                "target_samples_per_insert": self.samples_per_insert,
                "samples_per_insert": stats["samples_returned"] / max(stats["write_count"], 1),
                "sample_budget": self._budget(),
                "reserved_samples": 0,  # a batch is chosen and charged in one step
                "sample_wait_count": self._state_in(self._engine).counts[WAITS],
            }

    def _budget(self) -> float:
        if self.samples_per_insert is None:
            return math.inf
        returned: int = self._state_in(self._engine).counts[RETURNED]
        return max(math.floor(self.write_count * self.samples_per_insert) - returned, 0)

    def _blocked_reason(self, size: int) -> str | None:
        cost = size * self._unit._records_per_anchor
        if self.max_budget is not None and cost > self.max_budget:
            raise ValueError(
                f"a batch of {cost} would wait for ever with max_budget={self.max_budget}"
            )
        if len(self) < self.min_size:
            return f"the buffer to hold {self.min_size} records; it has {len(self)}"
        if self._budget() < cost:
            return f"writes that raise the sample budget from {self._budget()} to {cost}"
        return super()._blocked_reason(size)

    def _start(self, size: int) -> Any:
        if (awaited := self._blocked_reason(size)) is not None:
            raise RuntimeError(f"cannot sample yet; pass wait=True to wait for {awaited}")
        return super()._start(size)

    def _sampling_has_state(self) -> bool:
        return True

    def _count(self, batch: Batch) -> None:
        super()._count(batch)
        self._engine.wake()

    def _write_in_turn(
        self, data: Any, step_axis: int, timeout: float | None, cancel_event: Event | None
    ) -> Any:
        def obstacle() -> str | None:
            if self.max_budget is None or self._budget() < self.max_budget:
                return None
            size = self._batch_size or self._sampler._smallest_batch
            if len(self) < self.min_size or ReplayBuffer._blocked_reason(self, size):
                return None  # the learner is waiting for records, not the other way round
            return f"samples that bring the budget of {self._budget()} under {self.max_budget}"

        return within(
            timeout,
            cancel_event,
            self._engine.when_ready,
            obstacle,
            lambda: self._write(data, step_axis),
        )
