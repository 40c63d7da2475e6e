"""Callers that sleep in a shard until something holds there."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from typing import NamedTuple

from relive.distributed import draws
from relive.distributed.service import Service

_LOOK_SECONDS = 1.0  # since a process that has attached to the shard's file tells nobody


class Until(NamedTuple):
    """`holds(service, *arguments)`."""

    holds: Callable[..., bool]
    arguments: tuple[Hashable, ...] = ()

    def is_met(self, service: Service) -> bool:
        try:
            return self.holds(service, *self.arguments)
        except Exception:  # users' code may raise anything, which the caller's next attempt meets
            return True


def can_sample(service: Service, size: int | None) -> bool:
    """As the buffer's class has it."""
    return service.buffer.can_sample(size)


def can_draw(service: Service, size: int) -> bool:
    return service.member.pipeline.can_sample(size)


def can_write(service: Service) -> bool:
    backend = service.member.backend
    return backend.store.atomically(backend.writers_blocked_reason) is None


def has_mass(service: Service, size: int, groups: int | None) -> bool:
    return draws.status_of(service.member, size, groups).mass > 0


def lifts_veto(service: Service, size: int, groups: int | None) -> bool:
    return not draws.status_of(service.member, size, groups).vetoes


def counts_leave(service: Service, length: int, written: range, served: range) -> bool:
    counts = draws.counts_of(service.member)
    return counts.length < length or counts.written not in written or counts.served not in served


class Sleepers:
    """Each has a thread. After a call, the thread that served it wakes those whom it concerns."""

    def __init__(self, turn: threading.Lock) -> None:
        self._turn = turn  # held while the shard serves a call
        self._asleep: dict[int, tuple[Until, threading.Event]] = {}  # by caller

    def sleep(
        self,
        service: Service,
        caller: int,
        until: Until,
        seconds: float,
        is_outdated: Callable[[], bool],
    ) -> None:
        """`is_outdated` says whether `until` was worked out under former settings."""
        deadline, woken = time.monotonic() + seconds, threading.Event()
        with self._turn:
            if is_outdated():
                return
            self.wake(caller)
            self._asleep[caller] = until, woken
        while not woken.is_set():
            with self._turn:
                left = deadline - time.monotonic()
                if not woken.is_set() and (left <= 0 or until.is_met(service)):
                    self.wake(caller)
            woken.wait(min(left, _LOOK_SECONDS))

    def wake(self, caller: int) -> None:
        """In its turn. A caller that does anything else has stopped waiting."""
        if (entry := self._asleep.pop(caller, None)) is not None:
            entry[1].set()

    def wake_due(self, service: Service, *, everyone: bool) -> None:
        """In its turn."""
        if self._asleep:
            awaited = {until for until, _ in self._asleep.values()}
            met = awaited if everyone else {until for until in awaited if until.is_met(service)}
            for caller in [c for c, (until, _) in self._asleep.items() if until in met]:
                self.wake(caller)
