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
        """`ReplayBuffer.add`, after waiting for the learner if there is a `max_budget`.

        `timeout` and `cancel_event` end that wait, as in `sample`.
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
        """`ReplayBuffer.extend`, after waiting as `add` does."""
        if update_priority:
            return super().extend(data, update_priority=update_priority)
        index: Tensor = self._buffer_backend.write_in_turn(
            data, self.dim_extend, timeout, cancel_event
        )
        return index

    def stats(self) -> dict[str, Any]:
        """`ReplayBuffer.stats`, with the ratio so far, the budget, and how often samples waited."""
        return super().stats()

    def _reconfigure(self, settings: dict[str, Any]) -> None:
        with all_or_none() as outcome:
            outcome.keep_attributes(self)
            vars(self).update(settings)
            if "_buffer_backend" in vars(self):
                limit = RateLimit(self.samples_per_insert, self.min_size, self.max_budget)
                vars(self).update(vars(limit))
                self._buffer_backend.set_rate_limit(limit, outcome)
