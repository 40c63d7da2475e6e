"""A limit on every wait inside one call, those for the lock included."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Protocol, TypeVar

from relive.runtime.compat import never_compiled
from relive.runtime.interrupts import Expired

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05
CHECK_SECONDS = 0.02  # how often a wait polls the user's cancel event, which cannot wake it


class Event(Protocol):
    def is_set(self) -> bool: ...


class Withdrawal(threading.Event):
    """Cancels a call that nobody waits for any more, so no sleep ends early to look at it."""


class Cancelled(RuntimeError):
    pass


# Each is a deadline, the timeout that it came from, and what cancels the wait.
_limits: ContextVar[tuple[tuple[float, float | None, Event | None], ...]] = ContextVar(
    "limits", default=()
)


def deadline_after(timeout: float | None) -> float:
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout must be zero or more seconds; got {timeout}")
    return math.inf if timeout is None else time.monotonic() + timeout


@never_compiled
def within(
    timeout: float | None, cancel_event: Event | None, call: Callable[..., T], *arguments: object
) -> T:
    """`call`, whose waits raise after `timeout` seconds or once `cancel_event` is set."""
    if timeout is None and cancel_event is None:
        return call(*arguments)
    context = copy_context()  # which leaves nothing to reset
    context.run(_limits.set, (*_limits.get(), (deadline_after(timeout), timeout, cancel_event)))
    return context.run(call, *arguments)


def is_limited() -> bool:
    return bool(_limits.get())


def time_left() -> tuple[float, float | None]:
    """The seconds until the nearest deadline, and the timeout that it came from."""
    limits = ((deadline, timeout) for deadline, timeout, _ in _limits.get())
    deadline, timeout = min(limits, key=lambda limit: limit[0], default=(math.inf, None))
    return deadline - time.monotonic(), timeout


def timeout_in_force() -> float | None:
    """What is left, for a call that takes its limits as arguments."""
    return None if (left := time_left()[0]) == math.inf else max(left, 0)


def cancel_event_in_force() -> Event | None:
    """As `timeout_in_force`."""
    events = [event for _, _, event in _limits.get() if event is not None]
    return _AnyOf(events) if events else None


class _AnyOf:
    def __init__(self, events: list[Event]) -> None:
        self._events = events

    def is_set(self) -> bool:
        return any(event.is_set() for event in self._events)


def check_cancelled() -> None:
    if any(event is not None and event.is_set() for _, _, event in _limits.get()):
        raise Cancelled("the wait was cancelled")


def patience(awaited: str) -> float:
    """For how long a wait may sleep before it asks again. Raises once it has to end."""
    check_cancelled()
    seconds = math.inf
    for deadline, timeout, event in _limits.get():
        if (left := deadline - time.monotonic()) <= 0:
            raise Expired(f"timed out after {timeout:g} s, waiting for {awaited}")
        is_polled = event is not None and type(event) is not Withdrawal
        seconds = min(seconds, left, CHECK_SECONDS if is_polled else math.inf)
    return seconds


def retried(
    attempt: Callable[[], T],
    timeout: float | None,
    cancel_event: Event | None,
    sleep: Callable[[str], None] | None = None,
) -> T:
    """Repeat `attempt` while it raises `Expired`, where there is no one store to sleep on.

    What it raises must end in ", waiting for" and what that is. `sleep` gets that text, and
    returns when it is worth another attempt; without it, they come at growing pauses.
    """
    return within(timeout, cancel_event, lambda: _retry(attempt, sleep))


def _retry(attempt: Callable[[], T], sleep: Callable[[str], None] | None) -> T:
    pause = _FIRST_PAUSE
    while True:
        check_cancelled()
        try:
            return attempt()
        except Expired as error:
            awaited = str(error).partition(", waiting for ")[2]
        longest = patience(awaited)
        if sleep is None:
            time.sleep(min(pause, longest))
            pause = min(2 * pause, _LONGEST_PAUSE)
        else:
            sleep(awaited)
