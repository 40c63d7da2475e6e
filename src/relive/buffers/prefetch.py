"""Finishing batches ahead of time on background threads.

The caller chooses each batch's records, so the batches do not depend on timing. A job is run by
whoever gets to it first, the caller included, and only plain locks are used: nothing can be left
waiting by a Ctrl-C or a fork.
"""

from __future__ import annotations

import atexit
import math
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

import torch

from relive.buffers.batch import Batch
from relive.engine.devices import this_stream

_EXIT_SECONDS = 5


class Job:
    def __init__(self, batch: Batch, complete: Callable[[Batch], object]) -> None:
        self.batch = batch
        self._complete: Callable[[Batch], object] | None = complete
        self._error: Exception | None = None
        self._grad_enabled = torch.is_grad_enabled()
        self._stream = this_stream()
        self._lock = threading.Lock()

    def run(self) -> bool:
        """Complete the batch unless that was done, and tell whether it worked."""
        with self._lock:
            complete, self._complete = self._complete, None
            if complete is not None:
                self._error = RuntimeError("the making of this batch was interrupted")
                try:
                    with torch.set_grad_enabled(self._grad_enabled), self._stream:
                        complete(self.batch)
                    self._error = None
                except Exception as error:
                    self._error = error
        return self._error is None

    def result(self) -> Batch:
        self.run()
        if self._error is not None:
            raise self._error
        return self.batch


_Work = SimpleQueue[weakref.ref[Job] | None]
_running: weakref.WeakKeyDictionary[threading.Thread, _Work] = weakref.WeakKeyDictionary()


class Prefetcher:
    """A queue of jobs, guarded by the store's lock. A copy in another process starts empty."""

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self._process = 0

    @property
    def jobs(self) -> deque[Job]:
        if self._process != os.getpid():
            self._jobs: deque[Job] = deque()
            self._work: _Work | None = None
            self._process = os.getpid()
        return self._jobs

    def submit(self, job: Job) -> None:
        self.jobs.append(job)
        if self._work is None:
            self._work = self._start_threads()
        self._work.put(weakref.ref(job))  # a job that was discarded is not worth running

    def stop(self, deadline: float) -> bool:
        """End the threads once they have run the queued jobs, and tell whether that was in time."""
        if self._process != os.getpid() or self._work is None:
            return True
        self._work.put(None)
        threads = [thread for thread, work in list(_running.items()) if work is self._work]
        for thread in threads:
            thread.join(None if deadline == math.inf else max(deadline - time.monotonic(), 0))
        return not any(thread.is_alive() for thread in threads)

    def _start_threads(self) -> _Work:
        work: _Work = SimpleQueue()
        threads = [
            threading.Thread(target=_serve, args=(work,), name="relive-prefetch", daemon=True)
            for _ in range(min(self.depth, os.cpu_count() or 1))
        ]
        for thread in threads:
            thread.start()
        weakref.finalize(self, work.put, None).atexit = False
        _running.update(dict.fromkeys(threads, work))
        return work

    def __reduce__(self) -> tuple[type[Prefetcher], tuple[int]]:
        return Prefetcher, (self.depth,)


def _serve(work: _Work) -> None:
    while (reference := work.get()) is not None:
        if (job := reference()) is not None:
            job.run()
        del job
    work.put(None)  # for the next thread


@atexit.register
def _stop_threads() -> None:
    # A daemon thread that Python's exit catches inside torch aborts the process.
    for thread, work in list(_running.items()):
        work.put(None)
        thread.join(_EXIT_SECONDS)
