"""Tools for code that an exception may interrupt at any line.

A signal handler runs between any two instructions, and what it raises appears there: in a
`finally` clause, or in the `__exit__` of a context manager written in Python. A lock that either
was about to release then stays held. These tools enter and leave in native code, where no
handler runs. They cover one such exception in a call; a second one, during the cleaning up after
the first, is treated like a kill.

- `contextmanager` and `all_of` stand in for `contextlib.contextmanager` and `ExitStack`.
- `finish(step, *args)` calls `step`. If that raises, it calls it again and then raises, so a
  step that can be repeated is always carried to its end.
- `with always(step, *args):` is `try: ... finally: finish(step, *args)`.
- `all_or_none` joins several changes into one.
"""

from __future__ import annotations

import copy
import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, ParamSpec, TypeVar

from relive._native import Always as always
from relive._native import Scope, finish

__all__ = ["Expired", "Outcome", "all_of", "all_or_none", "always", "contextmanager", "finish"]

P = ParamSpec("P")
T = TypeVar("T")


class Expired(TimeoutError):
    """One of our own timeouts, as against the `TimeoutError` of a watchdog's handler."""


def contextmanager(function: Callable[P, Iterator[T]]) -> Callable[P, AbstractContextManager[T]]:
    """Makes a context manager of `function`, a generator that is never left suspended.

    The generator may meet an exception at its `yield` even though the block ran to its end.
    """

    @functools.wraps(function)
    def scope(*args: P.args, **kwargs: P.kwargs) -> AbstractContextManager[T]:
        return Scope(function(*args, **kwargs))

    return scope


@contextmanager
def all_of(managers: Sequence[AbstractContextManager[T]]) -> Iterator[list[T]]:
    """Enters `managers` in order, and gives what each of them gives."""
    if len(managers) > 1:
        half = len(managers) // 2  # so that a thousand of them stay within the recursion limit
        with all_of(managers[:half]) as first, all_of(managers[half:]) as second:
            yield first + second
    elif managers:
        with managers[0] as value:
            yield [value]
    else:
        yield []


class Outcome:
    """What is left to do once it is known whether a block ran to its end.

    A step may be interrupted and called again, so it must be repeatable.
    """

    def __init__(self) -> None:
        self.done = False
        self._if_done: deque[Callable[[], object]] = deque()
        self._if_failed: deque[Callable[[], object]] = deque()

    def if_done(self, step: Callable[..., object], *args: object) -> None:
        """These run in order. All that could be refused must be checked before."""
        self._if_done.append(functools.partial(step, *args))

    def if_failed(self, step: Callable[..., object], *args: object) -> None:
        """These run in reverse order. Add each before the change that it undoes."""
        self._if_failed.appendleft(functools.partial(step, *args))

    def keep_attributes(self, *holders: object) -> None:
        """On failure, put back the attributes that `holders` have now, and their lists' items."""
        for holder in holders:
            kept = {k: v.copy() if type(v) is list else v for k, v in vars(holder).items()}
            self.if_failed(setattr, holder, "__dict__", kept)

    def keep_state(self, holder: Any) -> None:
        """On failure, put back the `state_dict` that `holder` has now."""
        self.if_failed(holder.load_state_dict, copy.deepcopy(holder.state_dict()))

    def conclude(self) -> None:
        steps = self._if_done if self.done else self._if_failed
        while steps:
            steps[0]()
            del steps[0]
        # The others would keep alive what they refer to.
        self._if_done.clear()
        self._if_failed.clear()


@contextmanager
def all_or_none() -> Iterator[Outcome]:
    """Runs every `if_done` step of the outcome after the block, or else every `if_failed` one."""
    outcome = Outcome()
    with always(outcome.conclude):
        yield outcome
        outcome.done = True


@contextmanager
def trial() -> Iterator[Outcome]:
    """`all_or_none` that always undoes the block, to learn whether that raises."""
    outcome = Outcome()
    with always(outcome.conclude):
        yield outcome
