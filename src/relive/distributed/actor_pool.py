"""A collector's workers as Ray actors, which are replaced when they die."""

from __future__ import annotations

import dataclasses
import logging
import math
import queue
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import torch

from relive.distributed import wire
from relive.distributed.cluster import connect, load_ray
from relive.runtime.failures import PackedError, pack_error, unpack_error
from relive.runtime.interrupts import Expired
from relive.training.background.ledger import STEPS, Ledger, Report
from relive.training.background.pool import Pool
from relive.training.background.work import Worker

if TYPE_CHECKING:
    from relive import ReplayBuffer

_TICK_SECONDS = 0.25  # between looks at the deadlines

_log = logging.getLogger("relive")


@dataclasses.dataclass(frozen=True)
class ActorSettings:
    remote_configs: list[dict[str, Any]]
    ray_init_config: dict[str, Any]
    buffer: ReplayBuffer | None
    num_threads: int
    max_restarts: int
    start_timeout: float
    batch_timeout: float


class CollectorActor:
    """Answers an exception with a tuple: Ray would wrap it, and could lose its type."""

    def begin(self, job: bytes, seed: int, buffer: ReplayBuffer | None, threads: int) -> Any:
        def begin() -> None:
            torch.set_num_threads(threads)
            self._worker, self._sends_steps = Worker(job, seed, buffer), buffer is None

        return _answer(begin)

    def collect(self, first_frame: int, new_weights: bytes | None) -> Any:
        def collect() -> dict[str, Any]:
            report, batch = self._worker.collect(first_frame, new_weights)
            return {**report, STEPS: wire.pack(batch)} if self._sends_steps else report

        return _answer(collect)

    def close(self) -> Any:
        return _answer(self._worker.close) if hasattr(self, "_worker") else None


def _answer(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except BaseException as error:
        return pack_error(error)


@dataclasses.dataclass
class _Seat:
    """One worker's actor, and the one call to it that may be under way."""

    actor: Any
    deaths: int  # in a row, with no batch between them
    call: Future[Any] | None = None
    method: str = "begin"
    deadline: float = math.inf
    first_frame: int = 0
    weights: Any = None  # the last that it was sent


class ActorPool(Pool):
    """An actor gets orders only once it has its environment, so a late one holds up no frames."""

    def __init__(self, ledger: Ledger, failed: threading.Event, settings: ActorSettings) -> None:
        super().__init__(ledger, failed)
        self.restarts = 0
        self._settings = settings
        self._seats: dict[int, _Seat] = {}
        self._jobs: list[bytes] = []
        self._weights: Any = None  # the latest, in Ray's object store
        self._answers: queue.SimpleQueue[tuple[int, Future[Any]] | None] = queue.SimpleQueue()
        self._ray = load_ray()
        self._session: str | None = None

    def post(self, weights: bytes) -> None:
        if not self.dismissed and self._is_connected():
            self._weights = self._ray.put(weights)

    def _start(self, jobs: list[bytes], owner: object) -> None:
        connect(self._settings.ray_init_config)
        self._session = self._present_session()
        self._jobs, self._actor_class = jobs, self._ray.remote(CollectorActor)
        # It takes no lock and holds no pool. At exit Ray ends the actors itself.
        weakref.finalize(owner, self._answers.put, None).atexit = False
        for worker in range(len(jobs)):
            self._hire(worker, deaths=0)

    def _order(self, worker: int, first_frame: int) -> None:
        seat, weights = self._seats[worker], self._weights
        new_weights = None if seat.weights is weights else weights
        seat.first_frame, seat.weights = first_frame, weights
        self._call(worker, "collect", self._settings.batch_timeout, first_frame, new_weights)

    def _release_workers(self) -> None:
        while self._idle:  # the others when they answer
            self._call(self._idle.pop(), "close", self._settings.batch_timeout)

    def _kill_workers(self) -> None:
        with self.changed:
            for worker in list(self._seats):
                self._remove(worker)
        self._answers.put(None)

    def _supervise(self) -> None:
        next_look = 0.0
        try:
            while self._seats:
                try:
                    answer = self._answers.get(timeout=_TICK_SECONDS)
                except queue.Empty:
                    pass
                else:
                    if answer is None:
                        break
                    with self.changed:
                        self._check_connection()
                        self._hear(*answer)
                if time.monotonic() > next_look:
                    next_look = time.monotonic() + _TICK_SECONDS
                    with self.changed:
                        self._check_connection()
                        self._check_deadlines()
        except Exception as error:
            self._fail(error)
        finally:
            self.kill()

    def _hire(self, worker: int, deaths: int) -> None:
        settings = self._settings
        actor = self._actor_class.options(**settings.remote_configs[worker]).remote()
        self._seats[worker] = _Seat(actor, deaths)
        arguments = self._jobs[worker], self._new_seed(), settings.buffer, settings.num_threads
        self._call(worker, "begin", settings.start_timeout, *arguments)

    def _call(self, worker: int, method: str, timeout: float, *arguments: Any) -> None:
        if self._is_connected():
            seat, answers = self._seats[worker], self._answers
            call = getattr(seat.actor, method).remote(*arguments).future()
            seat.call, seat.method, seat.deadline = call, method, time.monotonic() + timeout
            call.add_done_callback(lambda done: answers.put((worker, done)))

    def _hear(self, worker: int, call: Future[Any]) -> None:
        seat, errors = self._seats.get(worker), self._ray.exceptions
        if seat is None or seat.call is not call:  # from an actor that was given up
            return
        seat.call, seat.deadline = None, math.inf
        error = call.exception()
        if error is None:
            self._take(worker, seat, call.result())
        elif isinstance(error, errors.RayError) and not isinstance(
            error,
            errors.ActorUnschedulableError | errors.RuntimeEnvSetupError | errors.RayTaskError,
        ):
            self._replace(worker, f"died: {error}")
        else:  # another actor would fare no better
            self._remove(worker)
            self._fail(RuntimeError(f"Ray cannot run collector worker {worker}: {error}"))

    def _take(self, worker: int, seat: _Seat, answer: Report | PackedError | None) -> None:
        method = seat.method
        if isinstance(answer, tuple):
            self._fail(unpack_error(answer, f"collector worker {worker}"))
        if method == "close":
            self._remove(worker)
            return
        if isinstance(answer, dict):
            seat.deaths = 0
            self._record(worker, answer)
        else:
            self._idle.append(worker)
            self.pace(self.most_ahead)
        if self.dismissed:
            self._release_workers()

    def _check_deadlines(self) -> None:
        settings, now = self._settings, time.monotonic()
        for worker, seat in list(self._seats.items()):
            if seat.call is None or seat.call.done() or now < seat.deadline:
                continue
            if seat.method == "begin" and not self.dismissed:
                self._remove(worker)
                self._fail(
                    Expired(
                        f"collector worker {worker} did not start within start_timeout, "
                        f"{settings.start_timeout} s. Either its environment is slow to make, or "
                        f"no node has room for {settings.remote_configs[worker]}; "
                        f"the cluster has {self._ray.cluster_resources()} in all"
                    )
                )
            else:
                self._replace(worker, f"took over batch_timeout, {settings.batch_timeout} s")

    def _replace(self, worker: int, cause: str) -> None:
        seat = self._remove(worker)
        if seat.method == "collect":
            self.ledger.take_back(seat.first_frame)
        if self.dismissed:
            return
        if seat.deaths >= self._settings.max_restarts:
            self._fail(
                RuntimeError(
                    f"collector worker {worker} is out of restarts (max_restarts is "
                    f"{self._settings.max_restarts}). It {cause}"
                )
            )
            return
        _log.warning("Replacing collector worker %d, which %s", worker, cause)
        self.restarts += 1
        self._hire(worker, seat.deaths + 1)
        self.pace(self.most_ahead)
        self.changed.notify_all()

    def _remove(self, worker: int) -> _Seat:
        seat = self._seats.pop(worker)
        if worker in self._idle:
            self._idle.remove(worker)
        if self._is_connected():
            self._ray.kill(seat.actor)
        return seat

    def _is_connected(self) -> bool:
        # Most calls to a Ray that is shut down would start a cluster, on default settings.
        return bool(self._ray.is_initialized()) and self._present_session() == self._session

    def _present_session(self) -> str:
        return str(self._ray.runtime_context.get_runtime_context().get_worker_id())

    def _check_connection(self) -> None:
        if self._is_connected():
            return
        if not self.dismissed:
            raise RuntimeError("Ray was shut down while the collector ran")
        self._kill_workers()
