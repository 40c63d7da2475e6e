"""The learner's side of its workers: a thread that gives orders and takes reports."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod

from relive.runtime.interrupts import always, finish
from relive.training.background.ledger import Ledger, Report
from relive.training.background.monitor import Monitor
from relive.training.collecting.seeding import derived_seed
from relive.training.modes import undisturbed


class Pool(ABC):
    """Keeps workers busy with a ledger's orders, until those run out or a worker fails.

    Subclasses carry the orders, reports and weights. Workers are numbered from 0.

    Attributes:
        changed: guards the pool and the ledger, and is notified of every report and failure.
        most_ahead: the limit on batches ordered and not yet read, if any.
    """

    def __init__(self, ledger: Ledger, failed: threading.Event) -> None:
        self.ledger = ledger
        self.changed = Monitor()
        self.most_ahead: int | None = None
        self.failure: Exception | None = None
        self.dismissed = False
        self._failed = failed
        self._idle: list[int] = []
        self._seeds_drawn = 0
        self._started = self._ended = False  # the supervising thread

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
    def post(self, weights: bytes) -> None:
        """Have every batch that begins from now on use these."""

    def pace(self, most_ahead: int | None) -> None:
        """Set the limit, and order as many batches as it allows.

        The main thread must not hold ``changed``.
        """
        with self.changed:
            self.most_ahead = most_ahead
            due = self._idle and not self.dismissed and self.ledger.can_order(most_ahead)
        if due:
            undisturbed(self._give_orders)  # an order that is counted and not sent is never met

    def stop(self, timeout: float) -> None:
        """Let the workers finish their batches and close their environments; then kill them."""
        with always(self.kill):
            self._dismiss()
            self._wait_for_end(timeout)
        self._wait_for_end(None)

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

    def _start_supervising(self) -> None:
        with self.changed:
            if not self._started:
                threading.Thread(target=self._run, name="relive-collector", daemon=True).start()
                self._started = True

    def _run(self) -> None:
        try:
            self._supervise()
        except Exception as error:  # or the learner would wait for ever
            self._fail(error)
            self._kill_workers()
        finally:
            with self.changed:
                self._ended = True
                self.changed.notify_all()

    def _wait_for_end(self, timeout: float | None) -> None:
        self.changed.wait_for(lambda: self._ended or not self._started, timeout)

    def _give_orders(self) -> None:
        with self.changed:
            while self._idle and not self.dismissed:
                if (first_frame := self.ledger.order(self.most_ahead)) is None:
                    break
                self._order(self._idle.pop(0), first_frame)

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
                finish(self._send_away)
            self.changed.notify_all()

    def _send_away(self) -> None:
        self.dismissed = True
        self._release_workers()
