"""Collector workers in local processes, connected by pipes."""

from __future__ import annotations

import multiprocessing.util
import signal
import threading
import time
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Any

from relive.runtime.failures import unpack_error
from relive.training.background.broadcast import Broadcast
from relive.training.background.pool import Pool
from relive.training.background.process import send, start_worker
from relive.training.background.scheduler import BatchScheduler

if TYPE_CHECKING:
    from relive import ReplayBuffer

_EXIT_SECONDS = 5.0


class ProcessPool(Pool):
    """Does not restart workers: if one dies, the collector fails."""

    def __init__(
        self,
        scheduler: BatchScheduler,
        failed: threading.Event,
        buffer: ReplayBuffer,
        start_method: str,
        threads: int,
    ) -> None:
        super().__init__(scheduler, failed)
        self._buffer, self._start_method, self._threads = buffer, start_method, threads
        self._workers: list[tuple[BaseProcess, Connection]] = []
        self._broadcast: Broadcast | None = None  # None while no workers run

    def publish_weights(self, weights: bytes) -> None:
        with self.changed:
            if self._broadcast is not None:
                self._broadcast.publish(weights)

    def _start(self, jobs: list[bytes], owner: object) -> None:
        self._broadcast = Broadcast()
        # Runs when the owner is freed, and at exit before multiprocessing waits for children.
        # It must not hold the pool, whose failure's traceback would keep the owner alive.
        multiprocessing.util.Finalize(owner, _kill_all, (self._workers,), exitpriority=0)
        for worker, job in enumerate(jobs):
            settings = self._buffer, self._broadcast, self._start_method, self._threads
            start_worker(job, self._new_seed(), *settings, register=self._workers.append)
            self._idle.append(worker)

    # Sending never blocks: a worker has at most one request and the exit message waiting.
    def _request_batch(self, worker: int, first_frame: int) -> None:
        send(self._workers[worker][1], first_frame)

    def _ask_workers_to_exit(self) -> None:
        for _, connection in self._workers:
            if not connection.closed:
                send(connection, None)

    def _kill_workers(self) -> None:
        _kill_all(self._workers)

    def _supervise(self) -> None:
        alive = {connection: worker for worker, (_, connection) in enumerate(self._workers)}
        while alive:
            ready: list[Any] = wait(list(alive))
            for connection in ready:
                self._receive(connection, alive)
        with self.changed:
            for _, connection in self._workers:
                connection.close()
            if self._broadcast is not None:
                self._broadcast.close()
                self._broadcast = None
        for process, _ in self._workers:
            if process.pid is not None:
                _reap(process)

    def _receive(self, connection: Connection, alive: dict[Connection, int]) -> None:
        worker = alive[connection]
        try:
            message = connection.recv()
        except (EOFError, OSError):
            del alive[connection]
            if not self.stopping:
                self._fail(_exit_error(worker, _reap(self._workers[worker][0])))
            return
        if isinstance(message, tuple):
            self._fail(unpack_error(message, f"collector worker {worker}"))
        else:
            self._record(worker, message)


def _kill_all(workers: list[tuple[BaseProcess, Connection]]) -> None:
    """Takes no lock, since the garbage collector may call it in any thread."""
    for process, _ in workers:
        if process.pid is not None:  # it has started
            process.kill()


def _reap(process: BaseProcess) -> int:
    # Not `join`, which waits on a pipe that the process's own children may keep open.
    deadline = time.monotonic() + _EXIT_SECONDS
    while (status := process.exitcode) is None:
        if time.monotonic() > deadline:
            process.kill()
        time.sleep(0.005)
    return status


def _exit_error(worker: int, status: int) -> RuntimeError:
    if status < 0:
        return RuntimeError(
            f"collector worker {worker} was killed by signal {-status} "
            f"({signal.strsignal(-status)})"
        )
    return RuntimeError(
        f"collector worker {worker} exited with status {status}; see its output above. "
        "A script must start workers under `if __name__ == '__main__':`"
    )
