"""Sleeping until a buffer is ready, woken by whichever process changes it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Protocol, TypeVar

from relive.engine.store import Store

T = TypeVar("T")

# A process that is killed just after its commit wakes nobody, so sleepers look again now and then.
_LONGEST_SLEEP = 1.0
_CANCEL_CHECK = 0.02  # an event of the user's cannot wake our sleep
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05


class Event(Protocol):
    def is_set(self) -> bool: ...


class Cancelled(RuntimeError):
    pass


def deadline_after(timeout: float | None) -> float:
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout must be zero or more seconds; got {timeout}")
    return math.inf if timeout is None else time.monotonic() + timeout


def when_ready(
    store: Store,
    obstacle: Callable[[], str | None],
    act: Callable[[], T],
    timeout: float | None,
    cancel_event: Event | None,
) -> T:
    """Run `act` with the lock held, as soon as `obstacle` names nothing left to wait for."""
    deadline = deadline_after(timeout)
    nap = _LONGEST_SLEEP if cancel_event is None else _CANCEL_CHECK
    while cancel_event is None or not cancel_event.is_set():
        with store.lock:
            if (awaited := obstacle()) is None:
                return act()
            token = store.lock.listen()
        if (remaining := deadline - time.monotonic()) <= 0:
            raise TimeoutError(f"timed out after {timeout:g} s, waiting for {awaited}")
        store.lock.sleep(token, min(remaining, nap))
    raise Cancelled("the wait was cancelled")


def retried(attempt: Callable[[], T], timeout: float | None, cancel_event: Event | None) -> T:
    """Repeat `attempt` while it raises `TimeoutError`, where there is no one store to sleep on."""
    deadline, pause = deadline_after(timeout), _FIRST_PAUSE
    while cancel_event is None or not cancel_event.is_set():
        try:
            return attempt()
        except TimeoutError as error:
            if (remaining := deadline - time.monotonic()) <= 0:
                awaited = str(error).partition(", ")[2]
                raise TimeoutError(f"timed out after {timeout:g} s, {awaited}") from None
        time.sleep(min(pause, remaining))
        pause = min(2 * pause, _LONGEST_PAUSE)
    raise Cancelled("the wait was cancelled")
