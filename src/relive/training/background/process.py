"""Starts a worker process, and runs its main loop."""

from __future__ import annotations

import io
import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any

import cloudpickle
import torch

from relive.runtime.failures import pack_error
from relive.runtime.interrupts import always, contextmanager
from relive.training.background.broadcast import Broadcast
from relive.training.background.worker import Worker

if TYPE_CHECKING:
    from relive import ReplayBuffer


def start_worker(
    job: bytes,
    seed: int,
    buffer: ReplayBuffer,
    weights: Broadcast,
    start_method: str,
    threads: int,
    register: Callable[[tuple[BaseProcess, Connection]], None],
) -> None:
    """Start a process that answers each first frame sent with a report, and exits on None.

    ``register`` gets it before it starts, so that an interrupt cannot leave it untracked.
    """
    context: Any = multiprocessing.get_context(start_method)
    ours, theirs = context.Pipe()
    payload = Broadcast()
    # Large arguments would fill a pipe, and hang `start` for good if the child died importing.
    with always(theirs.close), always(payload.close):
        lazy_payload = _LazyPayload(payload, job, seed, buffer)
        # No daemon, since those cannot have the children that an async vector environment needs.
        process = context.Process(
            target=_worker_main,
            args=(theirs, lazy_payload, weights, threads),
            name="relive-collector",
        )
        register((process, ours))
        with _sigint_blocked(start_method):
            process.start()


def send(connection: Connection, message: object) -> None:
    """Send, and ignore a closed connection: each side detects the other's death elsewhere."""
    try:
        connection.send(message)
    except (BrokenPipeError, ConnectionResetError):
        pass


class _LazyPayload:
    """Pickles as a ``Broadcast`` that holds the job, the seed and the buffer.

    multiprocessing passes the buffer's files along only if it is pickled as the process starts.
    """

    def __init__(self, broadcast: Broadcast, job: bytes, seed: int, buffer: ReplayBuffer) -> None:
        self._broadcast, self._content = broadcast, (job, seed, buffer)

    def __reduce__(self) -> Any:
        file = io.BytesIO()
        # multiprocessing's rules for shared memory, and cloudpickle's for a lambda transform.
        rules = {**cloudpickle.Pickler.dispatch_table, **ForkingPickler(file).dispatch_table}

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            dispatch_table = rules

        Pickler(file).dump(self._content)
        self._broadcast.publish(file.getvalue())
        return self._broadcast.__reduce__()


@contextmanager
def _sigint_blocked(start_method: str) -> Iterator[None]:
    """A process spawned within this inherits a blocked SIGINT, which covers its long imports."""
    if start_method != "spawn":  # the fork server would pass it on to others' processes too
        yield
        return
    resource_tracker.ensure_running()  # starting that unblocks the signal
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    with always(signal.pthread_sigmask, signal.SIG_SETMASK, before):
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        yield


def _worker_main(learner: Connection, payload: Broadcast, weights: Broadcast, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The learner detects this process's death by EOF, so no child may inherit the connection.
    os.set_inheritable(learner.fileno(), False)
    os.register_at_fork(after_in_child=learner.close)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    torch.set_num_threads(threads)
    try:
        with closing(payload):
            job, seed, buffer = pickle.loads(payload.read_new() or b"")
        with closing(Worker(job, seed, buffer)) as worker:
            while (first_frame := learner.recv()) is not None:
                report, _ = worker.collect(first_frame, weights.read_new())
                learner.send(report)
    except BaseException as error:
        send(learner, pack_error(error))


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None and parent.pid is not None
    # A fork of the parent that outlives it keeps the sentinel open, so look at the id as well.
    try:
        while not wait([parent.sentinel], timeout=0.5):
            os.kill(parent.pid, 0)
    finally:
        os._exit(1)
