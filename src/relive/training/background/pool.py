"""The learner's side of worker processes: a thread that gives orders and takes reports."""

from __future__ import annotations

import signal
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from relive.training.background.ledger import Ledger
from relive.training.background.work import unpack_error

_EXIT_SECONDS = 5.0


class Pool:
    """Keeps workers busy with a ledger's orders, until those run out or a worker fails.

    Attributes:
        changed: guards the pool and the ledger, and is notified of every report and failure.
        most_ahead: the limit on batches ordered and not yet read, if any.
    """

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.changed = threading.Condition()
        self.most_ahead: int | None = None
        self.failure: Exception | None = None
        self.dismissed = False
        self.processes: list[BaseProcess] = []
        self._connections: list[Connection] = []
        self._idle: list[Connection] = []
        self._thread: threading.Thread | None = None

    def add(self, process: BaseProcess, connection: Connection) -> None:
        self.processes.append(process)
        self._connections.append(connection)
        self._idle.append(connection)

    def supervise(self, failed: threading.Event) -> None:
        self._thread = threading.Thread(
            target=self._take_reports, args=(failed,), name="relive-collector", daemon=True
        )
        self._thread.start()

    def pace(self, most_ahead: int | None) -> None:
        """Set the limit, and order as many batches as it allows."""
        with self.changed:
            self.most_ahead = most_ahead
            while self._idle and not self.dismissed:
                if (first_frame := self.ledger.order(most_ahead)) is None:
                    break
                _send(self._idle.pop(0), first_frame)

    def stop(self, timeout: float) -> None:
        """Let the workers finish their batches and close their environments; then kill them."""
        self._dismiss()
        if self._thread is not None:
            try:
                self._thread.join(timeout)
            finally:
                self.kill()
            self._thread.join()

    def kill(self) -> None:
        self._dismiss()
        kill_all(self.processes)

    def _dismiss(self) -> None:
        with self.changed:
            if not self.dismissed:
                self.dismissed = True
                for connection in self._connections:
                    _send(connection, None)
            self.changed.notify_all()

    def _take_reports(self, failed: threading.Event) -> None:
        living = list(self._connections)
        while living:
            ready: list[Any] = wait(living)
            for connection in ready:
                if (failure := self._hear_from(connection, living)) is not None:
                    with self.changed:
                        self.failure = self.failure or failure
                        failed.set()
                        self._dismiss()
        with self.changed:
            for connection in self._connections:
                connection.close()
        for process in self.processes:
            _reap(process)

    def _hear_from(self, connection: Connection, living: list[Connection]) -> Exception | None:
        worker = self._connections.index(connection)
        try:
            message = connection.recv()
        except (EOFError, OSError):
            living.remove(connection)
            return None if self.dismissed else _death(worker, _reap(self.processes[worker]))
        if isinstance(message, tuple):
            return unpack_error(message, worker)
        with self.changed:
            self.ledger.record(message)
            self._idle.append(connection)
            self.pace(self.most_ahead)
            if self.ledger.complete:
                self._dismiss()
            self.changed.notify_all()
        return None


def kill_all(processes: list[BaseProcess]) -> None:
    """Takes no lock, since the garbage collector may call it in any thread."""
    for process in processes:
        process.kill()


def _send(connection: Connection, order: int | None) -> None:
    # Never blocks: a worker has at most one order and its dismissal waiting.
    with suppress(OSError):  # it is dead, which the thread finds out
        connection.send(order)


def _reap(process: BaseProcess) -> int:
    # Not `join`, which waits on a pipe that the process's own children may keep open.
    deadline = time.monotonic() + _EXIT_SECONDS
    while (status := process.exitcode) is None:
        if time.monotonic() > deadline:
            process.kill()
        time.sleep(0.005)
    return status


def _death(worker: int, status: int) -> RuntimeError:
    if status < 0:
        return RuntimeError(
            f"collector worker {worker} was killed by signal {-status} "
            f"({signal.strsignal(-status)})"
        )
    return RuntimeError(
        f"collector worker {worker} exited with status {status}; see its output above. "
        "A script must start workers under `if __name__ == '__main__':`"
    )
