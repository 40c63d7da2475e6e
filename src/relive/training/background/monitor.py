"""Replaces ``threading.Condition``, whose lock a signal handler's exception can leave held."""

import math
import operator
import threading
import time
from collections.abc import Callable
from typing import Any


class Monitor:
    """A reentrant lock with ``wait_for`` and ``notify_all``."""

    # Through these, `with` calls the lock's native methods and runs no Python code of ours.
    __enter__: Any = property(operator.attrgetter("_lock.__enter__"))
    __exit__: Any = property(operator.attrgetter("_lock.__exit__"))

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._waiters: list[threading.Lock] = []

    def notify_all(self) -> None:
        with self._lock:
            for waiter in self._waiters:
                if waiter.locked():
                    waiter.release()
            self._waiters.clear()

    def wait_for(self, ready: Callable[[], object], timeout: float | None = None) -> None:
        """Sleep until ``ready()`` or the timeout. The caller must not hold the lock."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while (left := deadline - time.monotonic()) > 0:
            with self._lock:
                if ready():
                    return
                waiter = threading.Lock()
                waiter.acquire()
                self._waiters.append(waiter)
            waiter.acquire(timeout=min(left, threading.TIMEOUT_MAX))
