"""Waiting for an ensemble's members, and shutting them down."""

from __future__ import annotations

import math
import time
from abc import abstractmethod
from contextlib import ExitStack

from relive.buffers.lifetime import Started
from relive.buffers.replay_buffer import ReplayBuffer
from relive.buffers.waiting import Cancelled, Event, deadline_after, retried
from relive.ensembles.members import Members


class EnsembleLifetime(Members[ReplayBuffer], Started):
    @abstractmethod
    def can_sample(self, batch_size: int | None = None) -> bool: ...

    def wait_until_sampleable(
        self,
        min_items: int | None = None,
        timeout: float | None = None,
        cancel_event: Event | None = None,
    ) -> bool:
        """Sleep until `can_sample(min_items)`. False after `timeout` seconds, or once cancelled."""
        try:
            self._wait(min_items, timeout, cancel_event)
        except (TimeoutError, Cancelled):
            return False
        return True

    @property
    def is_alive(self) -> bool:
        """True until a member is shut down."""
        return all(member.is_alive for member in self._members)

    def synchronize(self) -> None:
        for member in self._members:
            member.synchronize()

    def shutdown(self, timeout: float | None = None) -> None:
        """Shut every member down, even if one raises."""
        deadline = deadline_after(timeout)

        def end(member: ReplayBuffer) -> None:
            member.shutdown(None if deadline == math.inf else max(deadline - time.monotonic(), 0))

        with ExitStack() as ends:
            for member in self._members:
                ends.callback(end, member)

    def _wait(self, size: int | None, timeout: float | None, cancel_event: Event | None) -> None:
        def attempt() -> None:
            for member in self._members:
                member._check_alive()
            if not self.can_sample(size):
                raise TimeoutError("not yet, waiting for the members to have enough records")

        retried(attempt, timeout, cancel_event)
