"""Lets a forked child make calls through its parent, since Ray does not survive a fork.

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

from relive.distributed.transport.wire import pack, unpack
from relive.runtime.deadlines import CHECK_SECONDS, check_cancelled, timeout_in_force, within
from relive.runtime.failures import pack_error, unpack_error
from relive.runtime.interrupts import all_or_none

_KEY_BYTES = 8


class ProxyServer:
    """The parent's side. Each child that connects gets its own `copy()` of a target."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.targets: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._listener, self._inherited_socket = socket.socketpair(
            socket.AF_UNIX, socket.SOCK_DGRAM
        )
        self._listener.setblocking(True)
        threading.Thread(target=self._accept, name="relive-fork-proxy", daemon=True).start()

    def connect(self, target: object) -> ProxyClient:
        """Called in a child, where `target` has the same `id` as in the parent."""
        mine, theirs = Pipe()
        with theirs:
            key = id(target).to_bytes(_KEY_BYTES, "little")
            socket.send_fds(self._inherited_socket, [key], [theirs.fileno()])
        return ProxyClient(mine)

    def _accept(self) -> None:
        while True:
            key, descriptors, *_ = socket.recv_fds(self._listener, _KEY_BYTES, 1)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
                given = Connection(descriptor), int.from_bytes(key, "little")
                threading.Thread(
                    target=self._serve, args=given, name="relive-fork-proxy", daemon=True
                ).start()
                del given

    def _serve(self, connection: Connection, key: int) -> None:
        own = cache(lambda: self.targets[key].copy())
        with connection:
            try:
                while True:
                    connection.send(_handle(connection.recv(), own, _Disconnected(connection)))
            except (EOFError, ConnectionError):  # the child has ended
                pass


def _handle(message: Any, target: Callable[[], Any], disconnected: _Disconnected) -> Any:
    try:
        function, arguments, timeout = unpack(message)
        return pack((within(timeout, disconnected, function, target(), *arguments), None))
    except Exception as error:  # any error is sent back, for the child to raise
        return pack((None, pack_error(error)))


class _Disconnected:
    """A cancel event that is set once the child is gone. A live child sends nothing meanwhile."""

    def __init__(self, connection: Connection) -> None:
        self.is_set = connection.poll


class ProxyClient:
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
            reply = self._connection.recv()
        value, error = unpack(reply)
        if error is not None:
            raise unpack_error(error, "the parent process")
        return value


_servers: dict[int, ProxyServer] = {}  # by process: this one's, and those that it inherited


def register(target: object) -> None:
    """Let the processes that are forked from now on use `target` through this one."""
    if (process := os.getpid()) not in _servers:
        _servers.setdefault(process, ProxyServer())
    _servers[process].targets[id(target)] = target


def server_of(target: object) -> ProxyServer | None:
    """The server of the first process that registered `target`."""
    return next((r for r in list(_servers.values()) if id(target) in r.targets), None)
