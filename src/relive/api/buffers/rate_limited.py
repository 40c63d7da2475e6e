"""A buffer that keeps sampling and writing in step."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from relive.api.buffers.local import LocalBackend
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.parts import setting
from relive.engine.columns import ONE_STEP
from relive.pipeline.rate_limit import RateLimit
from relive.runtime.deadlines import Event
from relive.runtime.interrupts import all_or_none


class RateLimitedReplayBuffer(ReplayBuffer):
    """A `ReplayBuffer` that keeps sampling in step with writing, across all processes.

    Its *budget* is `floor(write_count * samples_per_insert)`, less the records served so far. A
    sample that is over the budget raises `RuntimeError`, or with `wait=True` sleeps. The three
    limits are also attributes, which can be assigned.

    Args:
        samples_per_insert: the most records to serve for each step written. None sets no limit.
        min_size: serve nothing while the buffer holds fewer records than this.
        max_budget: writers sleep while the budget is this or more and a batch can be sampled, so
            that actors cannot run far ahead of the learner. With None they never do.
        **options: passed on to `ReplayBuffer`, such as `storage`, `sampler` and `batch_size`.

    Raises:
        ValueError: if a limit is not positive, `min_size` is more than the storage's `max_size`,
            `max_budget` comes without `samples_per_insert`, or `prefetch` is given.

    Examples:
        >>> import torch
        >>> buffer = RateLimitedReplayBuffer(samples_per_insert=2, batch_size=4)
        >>> _ = buffer.extend(torch.arange(3))
        >>> _ = buffer.sample()
        >>> buffer.can_sample(), buffer.stats()["sample_budget"]
        (False, 2)
    """

    _buffer_backend: LocalBackend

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
        self._buffer_preset.rate_limit = limit = RateLimit(samples_per_insert, min_size, max_budget)
        vars(self).update(vars(limit))
        super().__init__(**options)

    def add(
        self, data: Any, *, timeout: float | None = None, cancel_event: Event | None = None
    ) -> Any:
        """Write one record, after waiting for the learner if there is a `max_budget`.

        Args:
            data: the record, as for `ReplayBuffer.add`.
            timeout: the most seconds to wait. None waits without limit.
            cancel_event: an event that ends the wait when it is set.

        Returns:
            Its index, or None if the writer or a transform turns it down.

        Raises:
            TimeoutError: if the wait outlasts `timeout`. Nothing is written.
            RuntimeError: if the wait is cancelled. Nothing is written.
        """
        return self._buffer_backend.write_in_turn(data, ONE_STEP, timeout, cancel_event)

    def extend(
        self,
        data: Any,
        *,
        update_priority: bool | None = None,
        timeout: float | None = None,
        cancel_event: Event | None = None,
    ) -> Tensor:
        """Write a batch of records, after waiting for the learner if there is a `max_budget`.

        Args:
            data: the batch, as for `ReplayBuffer.extend`.
            update_priority: for a `TensorDictReplayBuffer`. Here it must be None or False.
            timeout: the most seconds to wait. None waits without limit.
            cancel_event: an event that ends the wait when it is set.

        Returns:
            Their indices, as from `ReplayBuffer.extend`.

        Raises:
            TimeoutError: if the wait outlasts `timeout`. Nothing is written.
            RuntimeError: if the wait is cancelled. Nothing is written.
        """
        if update_priority:
            return super().extend(data, update_priority=update_priority)
        index: Tensor = self._buffer_backend.write_in_turn(
            data, self.dim_extend, timeout, cancel_event
        )
        return index

    def stats(self) -> dict[str, Any]:
        """Read the sizes and counters, all at one instant.

        Returns:
            Those of `ReplayBuffer.stats`, with the ratio so far as `samples_per_insert`, its limit
            as `target_samples_per_insert`, the `sample_budget`, and as `sample_wait_count` how many
            samples had to wait. `reserved_samples` is always 0.
        """
        return super().stats()

    def _reconfigure(self, settings: dict[str, Any]) -> None:
        with all_or_none() as outcome:
            outcome.keep_attributes(self)
            vars(self).update(settings)
            if "_buffer_backend" in vars(self):
                limit = RateLimit(self.samples_per_insert, self.min_size, self.max_budget)
                vars(self).update(vars(limit))
                self._buffer_backend.set_rate_limit(limit, outcome)
