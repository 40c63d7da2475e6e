"""Waiting for an ensemble's members, and shutting them down."""

from __future__ import annotations

from abc import abstractmethod

from relive.api.buffers.lifetime import Started
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.ensembles.members import Members
from relive.runtime.deadlines import Cancelled, Event, retried, within
from relive.runtime.interrupts import Expired, all_of, always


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
            within(timeout, cancel_event, self._wait, min_items)
        except (Expired, Cancelled):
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
        within(timeout, None, self._shut_down)

    def _shut_down(self) -> None:
        with all_of([always(member.shutdown) for member in self._members]):
            pass

    def _wait(self, size: int | None) -> None:
        def attempt() -> None:
            for member in self._members:
                member._check_alive()
            if not self.can_sample(size):
                raise Expired("not yet, waiting for the members to have enough records")

        retried(attempt, None, None)
