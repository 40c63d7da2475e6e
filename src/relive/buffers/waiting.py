"""Sleeping until a buffer is ready, woken by whichever process changes it."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

from relive.engine.deadlines import (
    Cancelled,
    Event,
    check_cancelled,
    deadline_after,
    patience,
    within,
)
from relive.engine.header import REPLACED
from relive.engine.store import Store
from relive.engine.transaction import REPLACED_MESSAGE
from relive.interrupts import Expired

__all__ = ["Cancelled", "Event", "deadline_after", "retried", "when_ready"]

T = TypeVar("T")

# A process that is killed just after its commit wakes nobody, so sleepers look again now and then.
_LONGEST_SLEEP = 1.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05


def when_ready(
    store: Store,
    obstacle: Callable[[], str | None],
    act: Callable[[], T],
    timeout: float | None = None,
    cancel_event: Event | None = None,
) -> T:
    """Run `act` with the lock held, as soon as `obstacle` names nothing left to wait for."""
    if timeout is not None or cancel_event is not None:
        return within(timeout, cancel_event, lambda: when_ready(store, obstacle, act))
    while True:
        check_cancelled()
        with store.lock:
            if (awaited := obstacle()) is None:
                return act()
            if store.arena.words[REPLACED]:
                raise RuntimeError(REPLACED_MESSAGE)
            token = store.lock.listen()
        store.lock.sleep(token, min(patience(awaited), _LONGEST_SLEEP))


def retried(attempt: Callable[[], T], timeout: float | None, cancel_event: Event | None) -> T:
    """Repeat `attempt` while it raises `Expired`, where there is no one store to sleep on.

    What it raises must end in ", waiting for" and what that is.
    """
    return within(timeout, cancel_event, lambda: _retry(attempt))


def _retry(attempt: Callable[[], T]) -> T:
    pause = _FIRST_PAUSE
    while True:
        check_cancelled()
        try:
            return attempt()
        except Expired as error:
            awaited = str(error).partition(", waiting for ")[2]
        time.sleep(min(pause, patience(awaited)))
        pause = min(2 * pause, _LONGEST_PAUSE)
