"""Calls to Ray run on a thread beside their caller's, where no signal handler runs.

Ray loses what a handler raises during one of its waits, and a change of several shards must not
stop between two of them. So the caller only waits here, and can stop waiting at any instant.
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

GRACE_SECONDS = 0.5  # for a call that is under way when its caller's time is up
_POLL_SECONDS = 0.02
_EXIT_SECONDS = 5


class Limit(NamedTuple):
    deadline: float
    cancel_event: Event | None


class Caller:
    """One of the user's threads, or a pipelined writer, as shards know it."""

    def __init__(self, label: str | None = None) -> None:
        self.process = os.getpid()
        thread = threading.current_thread().name
        self.label = label or f"{socket.gethostname()}:{self.process}:{thread}"  # for people
        self._numbered, self._numbering = 0, threading.Lock()
        self.start_anew()

    def start_anew(self) -> None:
        """Be another writer from now on."""
        self.name = secrets.randbits(62) | 1

    def take_numbers(self, count: int) -> int:
        """The first of `count` that no request has had."""
        with self._numbering:  # a thread's couriers, one for each buffer, may overlap
            self._numbered += count
            return self._numbered - count


class _ThisThread(threading.local):
    caller: Caller | None = None
    task: Task[Any] | None = None


_this_thread = _ThisThread()
_running: set[Task[Any]] = set()


def this_caller() -> Caller:
    caller = _this_thread.caller
    if caller is None or caller.process != os.getpid():
        caller = _this_thread.caller = Caller()
    return caller


def is_exiting() -> bool:
    """Whether this thread must stop waiting for Ray, as the program is ending."""
    return _this_thread.task is not None and _this_thread.task.cancelled


def warn(message: str, category: type[Warning]) -> None:
    """On the caller's thread once the task is done, so that no filter stops a change halfway."""
    if (task := _this_thread.task) is None:
        callers.warn(message, category)
    else:
        task.warnings.append((message, category))


class Task(Generic[T]):
    """Work that is done whole, or withdrawn before it starts."""

    def __init__(self, work: Callable[[], T]) -> None:
        self.finished = self.cancelled = False
        self.warnings: list[tuple[str, type[Warning]]] = []
        self._work = [work]  # for whoever takes it out first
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
        del work  # freeing tensors after the caller has gone on could meet Python's exit
        _running.discard(self)
        _this_thread.task, self.finished = None, True
        self._pending.release()

    def wait(self, limit: Limit | None) -> Exception | None:
        """Until it is finished; or give the error of a limit that came first."""
        while not self.finished and not self._pending.acquire(True, _POLL_SECONDS):
            if limit is None:
                continue
            if limit.cancel_event is not None and limit.cancel_event.is_set():
                return Cancelled("the wait was cancelled")
            if time.monotonic() > limit.deadline + GRACE_SECONDS:
                return Expired("timed out, waiting for a shard's answer")
        return None

    def wait_for(self, seconds: float) -> None:
        """Until it is finished, or for `seconds`."""
        if not self.finished:
            self._pending.acquire(True, -1 if seconds == math.inf else seconds)

    def give_up(self, patience: float) -> None:
        """Withdraw it, or give it time to finish with the caller's data."""
        if self._take() is None:
            self.wait_for(patience)

    def result(self) -> T:
        """It can be taken once."""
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


class Worker:
    """A thread that runs one caller's tasks in order, for as long as this object lives."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        tasks: SimpleQueue[Task[Any] | None] = SimpleQueue()
        self.start = tasks.put
        weakref.finalize(self, tasks.put, None).atexit = False
        threading.Thread(
            target=_serve, args=(tasks, caller), name="relive-ray", daemon=True
        ).start()


class Courier:
    """Carries one buffer's calls, so that a silent shard holds up no other buffer."""

    def __init__(self) -> None:
        self._local = threading.local()
        atexit.unregister(_cancel_at_exit)
        atexit.register(_cancel_at_exit)  # after Ray's own, so that it runs before

    def __reduce__(self) -> tuple[Any, ...]:
        return Courier, ()

    def run(
        self, work: Callable[[], T], limit: Limit | None = None, patience: float = GRACE_SECONDS
    ) -> T:
        """The result of `work`. An interruption waits up to `patience` seconds for its end."""
        if _this_thread.task is not None:
            return work()
        task = Task(work)
        if (overdue := self.run_task(task, limit, patience)) is not None:
            raise overdue
        return task.result()

    def run_task(
        self, task: Task[Any], limit: Limit | None, patience: float = GRACE_SECONDS
    ) -> Exception | None:
        """Start `task` unless that was done, and wait for it as `Task.wait` does."""
        worker = getattr(self._local, "worker", None)
        if worker is None or worker.caller.process != os.getpid():
            worker = self._local.worker = Worker(this_caller())
        try:
            worker.start(task)
            return task.wait(limit)
        except BaseException:
            task.give_up(patience)
            raise


def _serve(tasks: SimpleQueue[Task[Any] | None], caller: Caller) -> None:
    _this_thread.caller = caller
    while (task := tasks.get()) is not None:
        task.run()
        del task


def _cancel_at_exit() -> None:
    # A daemon thread that Python's exit catches inside Ray or torch aborts the process.
    deadline = time.monotonic() + _EXIT_SECONDS
    while _running and time.monotonic() < deadline:
        for task in list(_running):
            task.cancelled = True
        time.sleep(_POLL_SECONDS)
