"""Writes to a remote buffer without waiting for the replies."""

from __future__ import annotations

import itertools
import math
import os
from collections import deque
from functools import partial
from typing import Any

from typing_extensions import Self

from relive.distributed.client.backend import RemoteBackend
from relive.distributed.errors import StaleConfig
from relive.distributed.routing.connection import PendingRequest
from relive.distributed.routing.router import Write
from relive.distributed.transport.executor import Caller, IoThread, Task, current_caller
from relive.records.items import independent_copy
from relive.runtime.compat import add_note
from relive.runtime.deadlines import patience, within
from relive.runtime.eager import outside_compile
from relive.runtime.failures import unpack_error
from relive.runtime.numbers import whole_number

_NOT_PORTABLE = "a pipelined writer stays in its process; pass the buffer instead"


@outside_compile
class PipelinedWriter:
    """Writes to a `RayReplayBuffer` without waiting for it. Get one from `buffer.pipelined()`.

    The writes that have queued up travel in one call to each shard. Each is applied once, and those
    of an episode in order. Use the writer from one thread; it cannot be sent to another process.
    Writes that are still queued when the program exits are dropped, so call `flush`, or use a
    `with` block.

    A write that fails does not stop the others, and those after it start a new episode. Its error
    is raised once: by `flush`, at the end of a `with` block, or by the next `add` or `extend`,
    which then queues nothing.

    Args:
        backend: the connection to the shards, which `pipelined` supplies.
        max_in_flight: how many writes may be unanswered before the next one waits.
        name: what the buffer's `stats` calls the writer. None means its host, process and thread.

    Examples:
        ```python
        with buffer.pipelined() as writer:
            for step in range(100):
                writer.add({"step": step})
        ```
    """

    def __init__(self, backend: RemoteBackend, max_in_flight: int, name: str | None) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"name must be a string; got {name!r}")
        self._max_in_flight = whole_number("max_in_flight", max_in_flight)
        self._sender = _Sender(backend)
        self._numbers = itertools.count()
        self._io_thread = IoThread(Caller(name))
        self._tasks: deque[Task[None]] = deque()  # one for each queued write, done once that is

    def add(self, data: Any) -> None:
        """Queue one record, first waiting if `max_in_flight` writes are unanswered.

        Args:
            data: the record, as for the buffer's `add`. It is copied, so it can be reused at once.

        Raises:
            Exception: the error of an earlier write. This record is then not queued.
        """
        self._queue(Write("add", data, {}))

    def extend(self, data: Any, *, update_priority: bool | None = None) -> None:
        """Queue a batch of records, first waiting if `max_in_flight` writes are unanswered.

        Args:
            data: the batch, as for the buffer's `extend`. It is copied.
            update_priority: with False, priorities in the batch are only stored. None leaves that
                to the buffer's class.

        Raises:
            Exception: the error of an earlier write. This batch is then not queued.
        """
        options = {} if update_priority is None else {"update_priority": update_priority}
        self._queue(Write("extend", data, options))

    def flush(self, timeout: float | None = None) -> None:
        """Wait until the shards have answered every write so far.

        Args:
            timeout: the most seconds to wait. None waits without limit.

        Raises:
            TimeoutError: if the wait outlasts `timeout`. The writes stay queued.
            Exception: the error of the first write that failed.
        """
        self._start_task(math.inf)
        within(timeout, None, self._wait_until_at_most, 0)
        self._raise_failure("")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Flushes, unless an exception such as Ctrl-C ends the block."""
        if kind is None:
            self.flush()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError(_NOT_PORTABLE)

    def _queue(self, write: Write) -> None:
        self._wait_until_at_most(self._max_in_flight - 1)
        self._raise_failure(f", and this {write.name} was not queued")
        queued = next(self._numbers), write._replace(data=independent_copy(write.data))
        self._sender.queued.append(queued)
        self._start_task(queued[0])

    def _start_task(self, number: float) -> None:
        self._io_thread.submit(task := Task(partial(self._sender.send_through, number)))
        self._tasks.append(task)

    def _wait_until_at_most(self, count: int) -> None:
        if self._io_thread.caller.process != os.getpid():  # a fork lacks the thread that sends
            raise RuntimeError(_NOT_PORTABLE)
        tasks = self._tasks
        while tasks and (len(tasks) > count or tasks[0].finished):
            if tasks[0].finished:
                tasks.popleft().result()
            else:
                tasks[0].wait_for(patience("the shards to take the queued writes"))

    def _raise_failure(self, consequence: str) -> None:
        failures = self._sender.failures
        if count := len(failures):
            add_note(failures[0], f"Earlier pipelined writes failed ({count}){consequence}.")
            try:
                raise failures[0]
            except type(failures[0]):
                del failures[:count]  # only now, or an interruption would hide them
                raise


class _Sender:
    """The part of the writer that runs on its I/O thread."""

    def __init__(self, backend: RemoteBackend) -> None:
        self._backend = backend
        self.queued: deque[tuple[int, Write]] = deque()
        self.failures: list[Exception] = []

    def send_through(self, last: float) -> None:
        """Send everything that is queued, unless write number `last` has gone already."""
        if not self.queued or self.queued[0][0] > last:
            return
        writes = deque(self.queued.popleft()[1] for _ in range(len(self.queued)))
        placed: dict[int, list[Write]] = {}
        while writes:
            write = writes.popleft()
            try:
                router = self._backend.router
                number = None if router.config.writers_wait else router.single_shard_for(write)
            except Exception:  # sending it alone will raise this again
                number = None
            if number is None:
                self._send_together(placed)
                self._send_alone(write)
            else:
                placed.setdefault(number, []).append(write)
        self._send_together(placed)

    def _send_alone(self, write: Write) -> None:
        try:
            self._backend.call(write.name, write.data, **write.options)
        except Exception as error:
            self._fail(error)

    def _send_together(self, placed: dict[int, list[Write]]) -> None:
        """Send each shard's writes in one request, and empty `placed`."""
        orphaned: list[list[Write]] = []
        while placed:
            started = {number: self._start(number, writes) for number, writes in placed.items()}
            for number, (request, count) in started.items():
                writes = placed.pop(number)
                done = 1 if request is None else self._finish(request, writes[:count])
                if done is None:
                    orphaned.append(writes)
                elif writes[done:]:
                    placed[number] = writes[done:]
        for writes in orphaned:
            # or they would continue an episode that other writes left open
            current_caller().renew_id()
            for write in writes:
                self._send_alone(write)

    def _start(self, number: int, writes: list[Write]) -> tuple[PendingRequest | None, int]:
        """A request, and how many of the writes it carries. None if the first cannot be sent."""
        try:
            return self._backend.router.start_writes(number, writes), len(writes)
        except Exception as error:
            if len(writes) == 1:
                self._fail(error)
                return None, 1
        self._reset_encoders()
        return self._start(number, writes[:1])  # since any one of them may not pickle

    def _finish(self, request: PendingRequest, writes: list[Write]) -> int | None:
        """Wait, and return how many writes succeeded or failed. None if the shard is lost."""
        backend, number = self._backend, request.connection.number
        try:
            try:
                result = backend.router.results({number: request}).get(number)
            except StaleConfig:
                backend.pipeline.refresh_config()
                return 0
        except Exception as error:
            for _ in writes:
                self._fail(error)
            return len(writes)
        if result is None:
            return None
        taken: int = result[0]
        if result[1] is not None:
            self._fail(unpack_error(result[1], f"shard {number}"))
        return taken + (result[1] is not None)

    def _fail(self, error: Exception) -> None:
        self.failures.append(error)
        current_caller().renew_id()  # so that no episode is joined across the gap
        self._reset_encoders()

    def _reset_encoders(self) -> None:
        if (router := self._backend.pipeline.open_router) is not None:
            router.reset_encoders()
