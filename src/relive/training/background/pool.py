"""The learner's side of its workers: a thread that gives orders and takes reports."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod

from relive.training.background.ledger import Ledger, Report
from relive.training.collecting.seeding import derived_seed


class Pool(ABC):
    """Keeps workers busy with a ledger's orders, until those run out or a worker fails.

    Subclasses carry the orders, reports and weights. Workers are numbered from 0.

    Attributes:
        changed: guards the pool and the ledger, and is notified of every report and failure.
        most_ahead: the limit on batches ordered and not yet read, if any.
    """

    def __init__(self, ledger: Ledger, failed: threading.Event) -> None:
        self.ledger = ledger
        self.changed = threading.Condition()
        self.most_ahead: int | None = None
        self.failure: Exception | None = None
        self.dismissed = False
        self._failed = failed
        self._idle: list[int] = []
        self._seeds_drawn = 0
        self._thread: threading.Thread | None = None

    def start(self, jobs: list[bytes], owner: object) -> None:
        """Start a worker for each job. They end when ``owner`` is freed, if not before."""
        try:
            with self.changed:
                self._start(jobs, owner)
        except BaseException:
            self.kill()
            raise
        finally:
            self._thread = threading.Thread(
                target=self._supervise, name="relive-collector", daemon=True
            )
            self._thread.start()

    @abstractmethod
    def post(self, weights: bytes) -> None:
        """Have every batch that begins from now on use these."""

    def pace(self, most_ahead: int | None) -> None:
        """Set the limit, and order as many batches as it allows."""
        with self.changed:
            self.most_ahead = most_ahead
            while self._idle and not self.dismissed:
                if (first_frame := self.ledger.order(most_ahead)) is None:
                    break
                self._order(self._idle.pop(0), first_frame)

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
        self._kill_workers()

    @abstractmethod
    def _start(self, jobs: list[bytes], owner: object) -> None: ...

    @abstractmethod
    def _order(self, worker: int, first_frame: int) -> None:
        """Ask an idle worker for a batch, without waiting."""

    @abstractmethod
    def _release_workers(self) -> None:
        """Ask all to close their environments and end, without waiting."""

    @abstractmethod
    def _kill_workers(self) -> None: ...

    @abstractmethod
    def _supervise(self) -> None:
        """Pass what workers say to ``_record`` and ``_fail``, until none is left."""

    def _new_seed(self) -> int:
        self._seeds_drawn += 1
        return derived_seed(self.ledger.seed, self.ledger.written, self._seeds_drawn - 1)

    def _record(self, worker: int, report: Report) -> None:
        with self.changed:
            self.ledger.record(report)
            self._idle.append(worker)
            self.pace(self.most_ahead)
            if self.ledger.complete:
                self._dismiss()
            self.changed.notify_all()

    def _fail(self, failure: Exception) -> None:
        with self.changed:
            self.failure = self.failure or failure
            self._failed.set()
            self._dismiss()

    def _dismiss(self) -> None:
        with self.changed:
            if not self.dismissed:
                self.dismissed = True
                self._release_workers()
            self.changed.notify_all()
