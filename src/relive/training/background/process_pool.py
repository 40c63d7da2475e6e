"""Workers in processes of this machine: orders and reports travel by pipe."""

from __future__ import annotations

import multiprocessing.util
import signal
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Any

from relive.failures import unpack_error
from relive.training.background.ledger import Ledger
from relive.training.background.noticeboard import Noticeboard
from relive.training.background.pool import Pool
from relive.training.background.process import start_worker

if TYPE_CHECKING:
    from relive import ReplayBuffer

_EXIT_SECONDS = 5.0


class ProcessPool(Pool):
    """A worker's death is a failure."""

    def __init__(
        self,
        ledger: Ledger,
        failed: threading.Event,
        buffer: ReplayBuffer,
        start_method: str,
        threads: int,
    ) -> None:
        super().__init__(ledger, failed)
        self._buffer, self._start_method, self._threads = buffer, start_method, threads
        self._processes: list[BaseProcess] = []
        self._connections: list[Connection] = []
        self._board: Noticeboard | None = None  # while there are workers

    def post(self, weights: bytes) -> None:
        with self.changed:
            if self._board is not None:
                self._board.post(weights)

    def _start(self, jobs: list[bytes], owner: object) -> None:
        self._board = Noticeboard()
        # Runs when the owner is freed, and at exit before multiprocessing waits for children.
        # It must not hold the pool, whose failure's traceback would keep the owner alive.
        multiprocessing.util.Finalize(owner, _kill_all, (self._processes,), exitpriority=0)
        for worker, job in enumerate(jobs):
            process, connection = start_worker(
                job, self._new_seed(), self._buffer, self._board, self._start_method, self._threads
            )
            self._processes.append(process)
            self._connections.append(connection)
            self._idle.append(worker)

    def _order(self, worker: int, first_frame: int) -> None:
        _send(self._connections[worker], first_frame)

    def _release_workers(self) -> None:
        for connection in self._connections:
            _send(connection, None)

    def _kill_workers(self) -> None:
        _kill_all(self._processes)

    def _supervise(self) -> None:
        living = list(self._connections)
        while living:
            ready: list[Any] = wait(living)
            for connection in ready:
                self._hear_from(connection, living)
        with self.changed:
            for connection in self._connections:
                connection.close()
            if self._board is not None:
                self._board.close()
                self._board = None
        for process in self._processes:
            _reap(process)

    def _hear_from(self, connection: Connection, living: list[Connection]) -> None:
        worker = self._connections.index(connection)
        try:
            message = connection.recv()
        except (EOFError, OSError):
            living.remove(connection)
            if not self.dismissed:
                self._fail(_death(worker, _reap(self._processes[worker])))
            return
        if isinstance(message, tuple):
            self._fail(unpack_error(message, f"collector worker {worker}"))
        else:
            self._record(worker, message)


def _kill_all(processes: list[BaseProcess]) -> None:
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
