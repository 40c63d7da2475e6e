"""Calls that a forked process has its parent make. Ray's threads and sockets do not survive a fork.

The child sends one end of a new connection through a socket that it inherited, so there is no
address that another process could find. A thread of the parent then serves that connection.
"""

from __future__ import annotations

import os
import socket
import threading
import weakref
from collections.abc import Callable
from functools import cache
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from relive.distributed.wire import pack, unpack
from relive.runtime.deadlines import CHECK_SECONDS, check_cancelled, timeout_in_force, within
from relive.runtime.failures import pack_error, unpack_error
from relive.runtime.interrupts import all_or_none

_KEY_BYTES = 8


class Relay:
    """The parent's side. Each child that connects gets its own `copy()` of a subject."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.subjects: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._arrivals, self._door = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._arrivals.setblocking(True)
        threading.Thread(target=self._accept, name="relive-relay", daemon=True).start()

    def connect(self, subject: object) -> Line:
        """In a child. The fork left `subject` at the address that it has in the parent."""
        mine, theirs = Pipe()
        with theirs:
            key = id(subject).to_bytes(_KEY_BYTES, "little")
            socket.send_fds(self._door, [key], [theirs.fileno()])
        return Line(mine)

    def _accept(self) -> None:
        while True:
            key, descriptors, *_ = socket.recv_fds(self._arrivals, _KEY_BYTES, 1)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
                given = Connection(descriptor), int.from_bytes(key, "little")
                threading.Thread(
                    target=self._serve, args=given, name="relive-relay", daemon=True
                ).start()
                del given

    def _serve(self, connection: Connection, key: int) -> None:
        own = cache(lambda: self.subjects[key].copy())
        with connection:
            try:
                while True:
                    connection.send(_answer(connection.recv(), own, _HungUp(connection)))
            except (EOFError, ConnectionError):  # the child has ended
                pass


def _answer(message: Any, subject: Callable[[], Any], hung_up: _HungUp) -> Any:
    try:
        function, arguments, timeout = unpack(message)
        return pack((within(timeout, hung_up, function, subject(), *arguments), None))
    except Exception as error:  # whatever it is, it is the child's to raise
        return pack((None, pack_error(error)))


class _HungUp:
    """Ends a wait for a child that is gone. One that lives sends nothing while it waits."""

    def __init__(self, connection: Connection) -> None:
        self.is_set = connection.poll


class Line:
    """The child's side."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._parent = connection, os.getppid()

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """`function(subject, *arguments)` in the parent, under this thread's limits on waiting."""
        if self._connection.closed:
            raise RuntimeError("an earlier call through the parent process was cut short")
        request = pack((function, arguments, timeout_in_force()))
        with all_or_none() as outcome:
            outcome.if_failed(self._connection.close)  # or the next call would get this answer
            self._connection.send(request)
            while not self._connection.poll(CHECK_SECONDS):
                check_cancelled()
                if os.getppid() != self._parent:  # other children may hold its end open
                    raise RuntimeError("the parent process, which made this one's calls, is gone")
            answer = self._connection.recv()
        value, error = unpack(answer)
        if error is not None:
            raise unpack_error(error, "the parent process")
        return value


_relays: dict[int, Relay] = {}  # by process: this one's, and those that it inherited


def offer(subject: object) -> None:
    """Let the processes that are forked from now on use `subject` through this one."""
    if (process := os.getpid()) not in _relays:
        _relays.setdefault(process, Relay())
    _relays[process].subjects[id(subject)] = subject


def relay_of(subject: object) -> Relay | None:
    """That of the first process that offered it."""
    return next((r for r in list(_relays.values()) if id(subject) in r.subjects), None)
