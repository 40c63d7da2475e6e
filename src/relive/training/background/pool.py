"""Supervises collector workers from the learner's process."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod

from relive.runtime.interrupts import always, finish
from relive.training.background.monitor import Monitor
from relive.training.background.scheduler import BatchScheduler, Report
from relive.training.collecting.seeding import derived_seed
from relive.training.modes import undisturbed


class Pool(ABC):
    """Assigns batches to idle workers, until all are collected or a worker fails.

    Subclasses supply the transport for requests, reports and weights. Workers are numbered from 0.

    Attributes:
        changed: guards the pool and the scheduler, and is notified of every report and failure.
        max_ahead: the limit on batches assigned and not yet read, if any.
        stopping: the workers have been asked to exit, and get no more batches.
    """

    def __init__(self, scheduler: BatchScheduler, failed: threading.Event) -> None:
        self.scheduler = scheduler
        self.changed = Monitor()
        self.max_ahead: int | None = None
        self.failure: Exception | None = None
        self.stopping = False
        self._failed = failed
        self._idle: list[int] = []
        self._seeds_drawn = 0
        self._started = self._ended = False  # of the supervisor thread

    def start(self, jobs: list[bytes], owner: object) -> None:
        """Start a worker for each job. They end when ``owner`` is freed, if not before."""
        with always(undisturbed, self._start_supervising):
            try:
                with self.changed:
                    self._start(jobs, owner)
            except BaseException:
                self.kill()
                raise

    @abstractmethod
    def publish_weights(self, weights: bytes) -> None:
        """Send weights for every batch that begins from now on."""

    def dispatch(self, max_ahead: int | None) -> None:
        """Set the limit, and assign as many batches as it allows.

        The main thread must not hold ``changed``.
        """
        with self.changed:
            self.max_ahead = max_ahead
            due = self._idle and not self.stopping and self.scheduler.can_assign(max_ahead)
        if due:
            # An interrupt between counting a batch and requesting it would hang the learner.
            undisturbed(self._assign_batches)

    def stop(self, timeout: float) -> None:
        """Let the workers finish their batches and close their environments; then kill them."""
        with always(self.kill):
            self._request_stop()
            self._wait_for_end(timeout)
        self._wait_for_end(None)

    def kill(self) -> None:
        self._request_stop()
        self._kill_workers()

    @abstractmethod
    def _start(self, jobs: list[bytes], owner: object) -> None: ...

    @abstractmethod
    def _request_batch(self, worker: int, first_frame: int) -> None:
        """Ask an idle worker for a batch, without waiting."""

    @abstractmethod
    def _ask_workers_to_exit(self) -> None:
        """Ask all workers to close their environments and exit, without waiting."""

    @abstractmethod
    def _kill_workers(self) -> None: ...

    @abstractmethod
    def _supervise(self) -> None:
        """Pass the workers' messages to ``_record`` and ``_fail``, until all have exited."""

    def _start_supervising(self) -> None:
        with self.changed:
            if not self._started:
                threading.Thread(target=self._run, name="relive-collector", daemon=True).start()
                self._started = True

    def _run(self) -> None:
        try:
            self._supervise()
        except Exception as error:  # unreported, it would leave the learner waiting for ever
            self._fail(error)
            self._kill_workers()
        finally:
            with self.changed:
                self._ended = True
                self.changed.notify_all()

    def _wait_for_end(self, timeout: float | None) -> None:
        self.changed.wait_for(lambda: self._ended or not self._started, timeout)

    def _assign_batches(self) -> None:
        with self.changed:
            while self._idle and not self.stopping:
                if (first_frame := self.scheduler.assign(self.max_ahead)) is None:
                    break
                self._request_batch(self._idle.pop(0), first_frame)

    def _new_seed(self) -> int:
        self._seeds_drawn += 1
        return derived_seed(self.scheduler.seed, self.scheduler.written, self._seeds_drawn - 1)

    def _record(self, worker: int, report: Report) -> None:
        with self.changed:
            self.scheduler.record(report)
            self._idle.append(worker)
            self.dispatch(self.max_ahead)
            if self.scheduler.complete:
                self._request_stop()
            self.changed.notify_all()

    def _fail(self, failure: Exception) -> None:
        with self.changed:
            self.failure = self.failure or failure
            self._failed.set()
            self._request_stop()

    def _request_stop(self) -> None:
        with self.changed:
            if not self.stopping:
                finish(self._begin_stopping)
            self.changed.notify_all()

    def _begin_stopping(self) -> None:
        self.stopping = True
        self._ask_workers_to_exit()
