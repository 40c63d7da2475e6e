"""Finishing batches ahead of time on background threads.

The caller chooses each batch's records, so the batches do not depend on timing. Only plain locks
are used, and no wait relies on being woken: nothing can be left waiting by a Ctrl-C or a fork.
"""

from __future__ import annotations

import atexit
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from queue import SimpleQueue

import torch

from relive.pipeline.base import Batch, Transform
from relive.runtime.deadlines import CHECK_SECONDS, patience
from relive.runtime.devices import this_stream
from relive.runtime.interrupts import always

_AWAITED = "a prefetched batch"
_IDLE_SECONDS = 5


class Job:
    def __init__(self, batch: Batch, complete: Callable[[Batch], object]) -> None:
        self.batch = batch
        self.counted = False
        self.done = False
        self.error: BaseException | None = RuntimeError("the making of this batch was interrupted")
        self.grad_enabled = torch.is_grad_enabled()
        self._complete: Callable[[Batch], object] | None = complete
        self._stream = this_stream()
        self._running = threading.Lock()
        self._pending = threading.Lock()
        self._pending.acquire()

    def run(self, *, keep_error: bool = False) -> None:
        """Complete the batch, unless that was tried. Only a prefetch thread may `keep_error`."""
        with self._running, always(self._end):
            complete, self._complete = self._complete, None
            if complete is not None:
                try:
                    with self._stream:
                        complete(self.batch)
                    self.error = None
                except BaseException as error:
                    if not keep_error:
                        raise
                    self.error = error

    def ends_soon(self) -> bool:
        return self._pending.acquire(timeout=CHECK_SECONDS) or self.done

    def _end(self) -> None:
        if not self.done:
            self.done = True
            self._pending.release()


_Work = SimpleQueue[weakref.ref[Job] | None]
_running: weakref.WeakKeyDictionary[threading.Thread, _Work] = weakref.WeakKeyDictionary()
_exiting = False


class Prefetcher:
    """A queue of jobs, guarded by the store's lock. A copy in another process starts empty."""

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self.steps: Sequence[Transform] = []  # the transforms that the jobs apply
        self.stalled = False  # whether choosing ahead raised
        self._process = 0

    @property
    def jobs(self) -> deque[Job]:
        if self._process != os.getpid():
            self._jobs: deque[Job] = deque()
            self._work: _Work | None = None
            self._threads: list[threading.Thread] = []
            self._process = os.getpid()
        return self._jobs

    def hand_over(self, job: Job) -> None:
        if job.done or _exiting:
            return
        work = self._work = self._work or self._start_threads()
        work.put(weakref.ref(job))  # a job that was discarded is not worth running

    def wait_for(self, job: Job) -> None:
        """Have a thread complete `job`, where no signal handler and no caller's mode reaches it."""
        self.hand_over(job)
        while not job.done:
            if _exiting or threading.current_thread() in _running:  # or it might wait for itself
                job.run()
            elif not job.ends_soon():
                patience(_AWAITED)

    def stop(self) -> None:
        """End the threads once they have run the queued jobs."""
        if self._process != os.getpid():
            return
        work, self._work = self._work, None
        if work is not None:
            work.put(None)
        for thread in self._threads:
            while thread.is_alive():
                thread.join(CHECK_SECONDS)
                if thread.is_alive():
                    patience(_AWAITED)

    def _start_threads(self) -> _Work:
        work: _Work = SimpleQueue()
        weakref.finalize(self, work.put, None).atexit = False
        self._threads = [
            threading.Thread(target=_serve, args=(work,), name="relive-prefetch", daemon=True)
            for _ in range(min(self.depth, os.cpu_count() or 1))
        ]
        _running.update(dict.fromkeys(self._threads, work))
        for thread in self._threads:
            thread.start()
        return work

    def __reduce__(self) -> tuple[type[Prefetcher], tuple[int]]:
        return Prefetcher, (self.depth,)


def _serve(work: _Work) -> None:
    while (reference := work.get()) is not None and not _exiting:
        if (job := reference()) is not None:
            torch.set_grad_enabled(job.grad_enabled)
            job.run(keep_error=True)
        del job
    work.put(None)  # for the next thread


@atexit.register
def _stop_threads() -> None:
    # A daemon thread that Python's exit catches inside torch aborts the process.
    global _exiting
    _exiting = True
    for thread, work in list(_running.items()):
        work.put(None)
        while thread.is_alive():
            before = time.process_time()
            thread.join(_IDLE_SECONDS)
            if time.process_time() - before < 0.02 * _IDLE_SECONDS:
                break  # it is blocked, and not computing
