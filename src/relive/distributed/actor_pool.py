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

from relive.distributed.cluster import connect, load_ray
from relive.distributed.transport import wire
from relive.runtime.failures import PackedError, pack_error, unpack_error
from relive.runtime.interrupts import Expired
from relive.training.background.pool import Pool
from relive.training.background.scheduler import STEPS, BatchScheduler, Report
from relive.training.background.worker import Worker

if TYPE_CHECKING:
    from relive import ReplayBuffer

_TICK_SECONDS = 0.25  # between checks of the deadlines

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
    """Returns an exception packed as a tuple, since Ray would wrap it and could lose its type."""

    def begin(self, job: bytes, seed: int, buffer: ReplayBuffer | None, threads: int) -> Any:
        def begin() -> None:
            torch.set_num_threads(threads)
            self._worker, self._sends_steps = Worker(job, seed, buffer), buffer is None

        return _result_or_error(begin)

    def collect(self, first_frame: int, new_weights: bytes | None) -> Any:
        def collect() -> dict[str, Any]:
            report, batch = self._worker.collect(first_frame, new_weights)
            return {**report, STEPS: wire.pack(batch)} if self._sends_steps else report

        return _result_or_error(collect)

    def close(self) -> Any:
        return _result_or_error(self._worker.close) if hasattr(self, "_worker") else None


def _result_or_error(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except BaseException as error:
        return pack_error(error)


@dataclasses.dataclass
class _Slot:
    """One worker's actor, and its request in flight, if any."""

    actor: Any
    failures: int  # in a row, with no batch between them
    call: Future[Any] | None = None
    method: str = "begin"
    deadline: float = math.inf
    first_frame: int = 0
    weights: Any = None  # the last that it was sent


class ActorPool(Pool):
    """An actor gets orders only once it has its environment, so a late one holds up no frames."""

    def __init__(
        self, scheduler: BatchScheduler, failed: threading.Event, settings: ActorSettings
    ) -> None:
        super().__init__(scheduler, failed)
        self.restarts = 0
        self._settings = settings
        self._slots: dict[int, _Slot] = {}
        self._jobs: list[bytes] = []
        self._weights: Any = None  # the latest, in Ray's object store
        self._completed: queue.SimpleQueue[tuple[int, Future[Any]] | None] = queue.SimpleQueue()
        self._ray = load_ray()
        self._session: str | None = None

    def publish_weights(self, weights: bytes) -> None:
        if not self.stopping and self._is_connected():
            self._weights = self._ray.put(weights)

    def _start(self, jobs: list[bytes], owner: object) -> None:
        connect(self._settings.ray_init_config)
        self._session = self._current_session()
        self._jobs, self._actor_class = jobs, self._ray.remote(CollectorActor)
        # It takes no lock and holds no pool. At exit Ray ends the actors itself.
        weakref.finalize(owner, self._completed.put, None).atexit = False
        for worker in range(len(jobs)):
            self._start_actor(worker, failures=0)

    def _request_batch(self, worker: int, first_frame: int) -> None:
        slot, weights = self._slots[worker], self._weights
        new_weights = None if slot.weights is weights else weights
        slot.first_frame, slot.weights = first_frame, weights
        self._call(worker, "collect", self._settings.batch_timeout, first_frame, new_weights)

    def _ask_workers_to_exit(self) -> None:
        while self._idle:  # the others when they answer
            self._call(self._idle.pop(), "close", self._settings.batch_timeout)

    def _kill_workers(self) -> None:
        with self.changed:
            for worker in list(self._slots):
                self._remove(worker)
        self._completed.put(None)

    def _supervise(self) -> None:
        next_check = 0.0
        try:
            while self._slots:
                try:
                    reply = self._completed.get(timeout=_TICK_SECONDS)
                except queue.Empty:
                    pass
                else:
                    if reply is None:
                        break
                    with self.changed:
                        self._check_connection()
                        self._on_call_done(*reply)
                if time.monotonic() > next_check:
                    next_check = time.monotonic() + _TICK_SECONDS
                    with self.changed:
                        self._check_connection()
                        self._check_deadlines()
        except Exception as error:
            self._fail(error)
        finally:
            self.kill()

    def _start_actor(self, worker: int, failures: int) -> None:
        settings = self._settings
        actor = self._actor_class.options(**settings.remote_configs[worker]).remote()
        self._slots[worker] = _Slot(actor, failures)
        arguments = self._jobs[worker], self._new_seed(), settings.buffer, settings.num_threads
        self._call(worker, "begin", settings.start_timeout, *arguments)

    def _call(self, worker: int, method: str, timeout: float, *arguments: Any) -> None:
        if self._is_connected():
            slot, completed = self._slots[worker], self._completed
            call = getattr(slot.actor, method).remote(*arguments).future()
            slot.call, slot.method, slot.deadline = call, method, time.monotonic() + timeout
            call.add_done_callback(lambda done: completed.put((worker, done)))

    def _on_call_done(self, worker: int, call: Future[Any]) -> None:
        slot, errors = self._slots.get(worker), self._ray.exceptions
        if slot is None or slot.call is not call:  # from an actor that has been replaced
            return
        slot.call, slot.deadline = None, math.inf
        error = call.exception()
        if error is None:
            self._on_reply(worker, slot, call.result())
        elif isinstance(error, errors.RayError) and not isinstance(
            error,
            errors.ActorUnschedulableError | errors.RuntimeEnvSetupError | errors.RayTaskError,
        ):
            self._replace(worker, f"died: {error}")
        else:  # another actor would fare no better
            self._remove(worker)
            self._fail(RuntimeError(f"Ray cannot run collector worker {worker}: {error}"))

    def _on_reply(self, worker: int, slot: _Slot, reply: Report | PackedError | None) -> None:
        method = slot.method
        if isinstance(reply, tuple):
            self._fail(unpack_error(reply, f"collector worker {worker}"))
        if method == "close":
            self._remove(worker)
            return
        if isinstance(reply, dict):
            slot.failures = 0
            self._record(worker, reply)
        else:
            self._idle.append(worker)
            self.dispatch(self.max_ahead)
        if self.stopping:
            self._ask_workers_to_exit()

    def _check_deadlines(self) -> None:
        settings, now = self._settings, time.monotonic()
        for worker, slot in list(self._slots.items()):
            if slot.call is None or slot.call.done() or now < slot.deadline:
                continue
            if slot.method == "begin" and not self.stopping:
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
        slot = self._remove(worker)
        if slot.method == "collect":
            self.scheduler.requeue(slot.first_frame)
        if self.stopping:
            return
        if slot.failures >= self._settings.max_restarts:
            self._fail(
                RuntimeError(
                    f"collector worker {worker} is out of restarts (max_restarts is "
                    f"{self._settings.max_restarts}). It {cause}"
                )
            )
            return
        _log.warning("Replacing collector worker %d, which %s", worker, cause)
        self.restarts += 1
        self._start_actor(worker, slot.failures + 1)
        self.dispatch(self.max_ahead)
        self.changed.notify_all()

    def _remove(self, worker: int) -> _Slot:
        slot = self._slots.pop(worker)
        if worker in self._idle:
            self._idle.remove(worker)
        if self._is_connected():
            self._ray.kill(slot.actor)
        return slot

    def _is_connected(self) -> bool:
        # Most calls to a Ray that is shut down would start a cluster, on default settings.
        return bool(self._ray.is_initialized()) and self._current_session() == self._session

    def _current_session(self) -> str:
        return str(self._ray.runtime_context.get_runtime_context().get_worker_id())

    def _check_connection(self) -> None:
        if self._is_connected():
            return
        if not self.stopping:
            raise RuntimeError("Ray was shut down while the collector ran")
        self._kill_workers()
