"""A lock to wait on that no signal handler's exception can leave held, as it can a Condition."""

import math
import operator
import threading
import time
from collections.abc import Callable
from typing import Any


class Monitor:
    """A reentrant lock for ``with``, whose holders tell waiting threads of changes."""

    # Through these, `with` calls the lock's native methods and runs no Python code of ours.
    __enter__: Any = property(operator.attrgetter("_lock.__enter__"))
    __exit__: Any = property(operator.attrgetter("_lock.__exit__"))

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._bells: list[threading.Lock] = []

    def notify_all(self) -> None:
        with self._lock:
            for bell in self._bells:
                if bell.locked():
                    bell.release()
            self._bells.clear()

    def wait_for(self, ready: Callable[[], object], timeout: float | None = None) -> None:
        """Sleep until ``ready()`` or the timeout. The caller must not hold the lock."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while (left := deadline - time.monotonic()) > 0:
            with self._lock:
                if ready():
                    return
                bell = threading.Lock()
                bell.acquire()
                self._bells.append(bell)
            bell.acquire(timeout=min(left, threading.TIMEOUT_MAX))
