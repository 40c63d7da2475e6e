"""Running work that releases the GIL on several threads."""

from __future__ import annotations

import _thread
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


def in_threads(task: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`task` of each item, on up to `torch.get_num_threads()` threads including this one.

    The threads last for one call, so none is missing after a fork. Unlike an executor's, they take
    no lock that a signal handler's exception could leave held.
    """
    helpers = min(torch.get_num_threads(), len(items)) - 1
    if helpers < 1:
        return [*map(task, items)]
    results: list[Any] = [None] * len(items)
    numbers, errors = iter(range(len(items))), list[BaseException]()

    def work() -> None:
        for number in numbers:
            if not errors:
                results[number] = task(items[number])

    def assist(running: _thread.LockType) -> None:
        try:
            work()
        except BaseException as error:  # which the caller raises
            errors.append(error)
        running.release()

    started = []
    try:
        for _ in range(helpers):
            (running := _thread.allocate_lock()).acquire()
            _thread.start_new_thread(assist, (running,))
            started.append(running)
        work()
    except BaseException as error:
        errors.append(error)
    for running in started:
        running.acquire()
    if errors:
        raise errors[0]
    return results
