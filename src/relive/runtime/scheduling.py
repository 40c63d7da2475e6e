"""Taking back the real-time priority that a library gives itself."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from pathlib import Path

from relive.runtime.interrupts import always, contextmanager

_THIS_THREAD = 0
_SET_NAME, _GET_NAME, _NAME_BYTES = 15, 16, 16  # of prctl; a name ends in a zero
_prctl = ctypes.CDLL(None).prctl


@contextmanager
def kept_scheduling() -> Iterator[None]:
    """If this thread, or one that it starts, takes `SCHED_FIFO` in the block, undo that afterwards.

    Under that policy a busy thread, or any child of it, starves all other work.
    """
    policy, priority = os.sched_getscheduler(_THIS_THREAD), os.sched_getparam(_THIS_THREAD)
    _prctl(_GET_NAME, name := ctypes.create_string_buffer(_NAME_BYTES))
    # New threads inherit a name, which tells them from a robot's own real-time threads.
    mark = name.value[: _NAME_BYTES - 2] + b"+"
    with always(_prctl, _SET_NAME, name), always(_reschedule, mark, policy, priority):
        _prctl(_SET_NAME, mark)
        yield


def _reschedule(name: bytes, policy: int, priority: os.sched_param) -> None:
    for thread in map(int, os.listdir("/proc/self/task")):
        try:
            is_raised = os.sched_getscheduler(thread) == os.SCHED_FIFO
            if is_raised and Path(f"/proc/self/task/{thread}/comm").read_bytes() == name + b"\n":
                os.sched_setscheduler(thread, policy, priority)
        except (ProcessLookupError, FileNotFoundError):  # it has ended since
            continue
