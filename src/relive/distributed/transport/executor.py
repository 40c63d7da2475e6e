"""Runs calls to Ray on an I/O thread, where no signal handler runs.

Ray swallows an exception that a signal handler raises during one of its waits, and a change of
several shards must not stop between two of them. So the user's thread only waits for a `Task`, and
can stop waiting at any instant.
"""

from __future__ import annotations

import atexit
import math
import os
import secrets
import socket
import threading
import time
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, NamedTuple, TypeVar

from relive.runtime import callers
from relive.runtime.deadlines import Cancelled, Event
from relive.runtime.devices import this_stream
from relive.runtime.interrupts import Expired

T = TypeVar("T")

GRACE_SECONDS = 0.5  # extra time for a call in flight when its caller's time is up
_POLL_SECONDS = 0.02
_EXIT_SECONDS = 5


class WaitLimit(NamedTuple):
    deadline: float
    cancel_event: Event | None


class Caller:
    """The identity under which a user's thread, or a pipelined writer, sends requests."""

    def __init__(self, label: str | None = None) -> None:
        self.process = os.getpid()
        thread = threading.current_thread().name
        self.label = label or f"{socket.gethostname()}:{self.process}:{thread}"  # in stats
        self._sequence, self._sequence_lock = 0, threading.Lock()
        self.renew_id()

    def renew_id(self) -> None:
        """Count as a new writer from now on, whose steps continue no earlier episode."""
        self.id = secrets.randbits(62) | 1

    def reserve_sequence(self, count: int) -> int:
        """Reserve `count` consecutive sequence numbers, and return the first."""
        with self._sequence_lock:  # a caller has an I/O thread for each buffer
            self._sequence += count
            return self._sequence - count


class _ThisThread(threading.local):
    caller: Caller | None = None
    task: Task[Any] | None = None


_this_thread = _ThisThread()
_running: set[Task[Any]] = set()


def current_caller() -> Caller:
    caller = _this_thread.caller
    if caller is None or caller.process != os.getpid():
        caller = _this_thread.caller = Caller()
    return caller


def is_exiting() -> bool:
    """Whether this I/O thread must stop waiting for Ray, because the program is exiting."""
    return _this_thread.task is not None and _this_thread.task.cancelled


def warn(message: str, category: type[Warning]) -> None:
    """Defer a warning until the task is done, since a filter may turn it into an exception."""
    if (task := _this_thread.task) is None:
        callers.warn(message, category)
    else:
        task.warnings.append((message, category))


class Task(Generic[T]):
    """Work that either runs to its end or is abandoned before it starts."""

    def __init__(self, work: Callable[[], T]) -> None:
        self.finished = self.cancelled = False
        self.warnings: list[tuple[str, type[Warning]]] = []
        self._work = [work]  # `run` and `abandon` race to pop it
        self._stream = this_stream()
        self._value: Any = None
        self._error: BaseException | None = None
        self._pending = threading.Lock()
        self._pending.acquire()

    def run(self) -> None:
        if (work := self._take()) is None:
            return
        _this_thread.task = self
        _running.add(self)
        try:
            with self._stream:
                self._value = work()
        except BaseException as error:
            self._error = error
        del work  # now, since freeing tensors later could race with Python's exit
        _running.discard(self)
        _this_thread.task, self.finished = None, True
        self._pending.release()

    def wait(self, limit: WaitLimit | None) -> Exception | None:
        """Wait until the task finishes. If `limit` comes first, return the error to raise."""
        while not self.finished and not self._pending.acquire(True, _POLL_SECONDS):
            if limit is None:
                continue
            if limit.cancel_event is not None and limit.cancel_event.is_set():
                return Cancelled("the wait was cancelled")
            if time.monotonic() > limit.deadline + GRACE_SECONDS:
                return Expired("timed out, waiting for a shard's answer")
        return None

    def wait_for(self, seconds: float) -> None:
        """Wait until the task finishes, for at most `seconds`."""
        if not self.finished:
            self._pending.acquire(True, -1 if seconds == math.inf else seconds)

    def abandon(self, grace_seconds: float) -> None:
        """Cancel the task. If it has started, wait a while, as it may read the caller's data."""
        if self._take() is None:
            self.wait_for(grace_seconds)

    def result(self) -> T:
        """Return the value or raise the error, and issue the warnings. Call it only once."""
        value: T = self._value
        self._value = None
        try:
            if self._error is not None:
                raise self._error
        finally:
            self._error = None
            while self.warnings:
                warn(*self.warnings.pop(0))
        return value

    def _take(self) -> Callable[[], T] | None:
        try:
            return self._work.pop()
        except IndexError:
            return None


class IoThread:
    """A thread that runs one caller's tasks in order, until this object is freed."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        tasks: SimpleQueue[Task[Any] | None] = SimpleQueue()
        self.submit = tasks.put
        weakref.finalize(self, tasks.put, None).atexit = False
        threading.Thread(
            target=_serve, args=(tasks, caller), name="relive-ray", daemon=True
        ).start()


class Executor:
    """Gives each caller an I/O thread. Each buffer has its own, so a hung shard blocks no other."""

    def __init__(self) -> None:
        self._local = threading.local()
        atexit.unregister(_cancel_at_exit)
        atexit.register(_cancel_at_exit)  # after Ray's own, so that it runs before

    def __reduce__(self) -> tuple[Any, ...]:
        return Executor, ()

    def run(
        self,
        work: Callable[[], T],
        limit: WaitLimit | None = None,
        grace_seconds: float = GRACE_SECONDS,
    ) -> T:
        """Run `work` on the I/O thread. If interrupted, wait up to `grace_seconds` for it."""
        if _this_thread.task is not None:
            return work()
        task = Task(work)
        if (error := self.run_task(task, limit, grace_seconds)) is not None:
            raise error
        return task.result()

    def run_task(
        self, task: Task[Any], limit: WaitLimit | None, grace_seconds: float = GRACE_SECONDS
    ) -> Exception | None:
        """Submit `task`, which runs at most once, and wait as `Task.wait` does."""
        io_thread = getattr(self._local, "io_thread", None)
        if io_thread is None or io_thread.caller.process != os.getpid():
            io_thread = self._local.io_thread = IoThread(current_caller())
        try:
            io_thread.submit(task)
            return task.wait(limit)
        except BaseException:
            task.abandon(grace_seconds)
            raise


def _serve(tasks: SimpleQueue[Task[Any] | None], caller: Caller) -> None:
    _this_thread.caller = caller
    while (task := tasks.get()) is not None:
        task.run()
        del task


def _cancel_at_exit() -> None:
    # A daemon thread that is inside Ray or torch when Python exits aborts the process.
    deadline = time.monotonic() + _EXIT_SECONDS
    while _running and time.monotonic() < deadline:
        for task in list(_running):
            task.cancelled = True
        time.sleep(_POLL_SECONDS)
