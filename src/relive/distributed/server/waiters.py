"""Callers that sleep in a shard until a condition holds, and the conditions."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from typing import NamedTuple

from relive.distributed.server import draws
from relive.distributed.server.service import Service

_POLL_SECONDS = 1.0  # a process that writes to the shard's file directly wakes nobody


class Condition(NamedTuple):
    """Met when `predicate(service, *arguments)` is true."""

    predicate: Callable[..., bool]
    arguments: tuple[Hashable, ...] = ()

    def is_met(self, service: Service) -> bool:
        try:
            return self.predicate(service, *self.arguments)
        except Exception:  # wake the caller, whose next attempt will raise it
            return True


def can_sample(service: Service, size: int | None) -> bool:
    """Through the buffer's class, which may override it."""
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


def counts_changed(service: Service, length: int, written: range, served: range) -> bool:
    counts = draws.counts_of(service.member)
    return counts.length < length or counts.written not in written or counts.served not in served


class Waiters:
    """Each waiter blocks a thread. After a request, the serving thread checks their conditions."""

    def __init__(self, serving: threading.Lock) -> None:
        self._serving = serving  # held while the shard serves a call
        self._waiting: dict[int, tuple[Condition, threading.Event]] = {}  # by caller

    def sleep(
        self,
        service: Service,
        caller: int,
        condition: Condition,
        seconds: float,
        is_stale: Callable[[], bool],
    ) -> None:
        """Block until `condition` is met. `is_stale` says if it was made for an older config."""
        deadline, woken = time.monotonic() + seconds, threading.Event()
        with self._serving:
            if is_stale():
                return
            self.wake(caller)
            self._waiting[caller] = condition, woken
        while not woken.is_set():
            with self._serving:
                left = deadline - time.monotonic()
                if not woken.is_set() and (left <= 0 or condition.is_met(service)):
                    self.wake(caller)
            woken.wait(min(left, _POLL_SECONDS))

    def wake(self, caller: int) -> None:
        """End the caller's wait, if it has one. Needs the serving lock."""
        if (entry := self._waiting.pop(caller, None)) is not None:
            entry[1].set()

    def wake_ready(self, service: Service, *, everyone: bool) -> None:
        """Wake those whose condition is met. Needs the serving lock."""
        if self._waiting:
            awaited = {condition for condition, _ in self._waiting.values()}
            met = (
                awaited
                if everyone
                else {condition for condition in awaited if condition.is_met(service)}
            )
            for caller in [c for c, (condition, _) in self._waiting.items() if condition in met]:
                self.wake(caller)
