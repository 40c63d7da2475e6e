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
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import ParamSpec, TypeVar

from relive._native import Always as always
from relive._native import Scope, finish

__all__ = ["all_of", "always", "contextmanager", "finish"]

P = ParamSpec("P")
T = TypeVar("T")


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
