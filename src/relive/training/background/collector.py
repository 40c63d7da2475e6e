"""The base class of collectors whose workers run in other processes or on Ray."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from tensordict import TensorDictBase
from torch import nn
from typing_extensions import Self

from relive.runtime import callers
from relive.runtime.interrupts import finish
from relive.training.background.pool import Pool
from relive.training.background.scheduler import BatchScheduler, Report, summary_batch
from relive.training.background.worker import PolicyWeights, Postproc, pack_jobs, snapshot_of
from relive.training.checks import check_count, check_total_frames
from relive.training.collecting.collector import check_env_maker, load_weights
from relive.training.collecting.stepping import Env, Policy, VectorEnv
from relive.training.modes import undisturbed

EnvMakers: TypeAlias = Callable[[], Env | VectorEnv] | Iterable[Callable[[], Env | VectorEnv]]

_DRAIN_SECONDS = 30.0


class BackgroundCollector(ABC):
    """Iteration, waiting, weights and state. A subclass supplies the ``Pool`` of workers."""

    _pool: Pool  # set by the subclass's constructor

    def __init__(
        self,
        env_makers: EnvMakers,
        policy: Policy | Sequence[Policy] | None,
        scheduler: BatchScheduler,
        *,
        init_random_frames: int,
        max_batches_ahead: int | None,
        postproc: Postproc | None = None,
    ) -> None:
        makers = env_makers if isinstance(env_makers, Iterable) else [env_makers]
        self._env_makers = [check_env_maker(maker) for maker in makers]
        if not (workers := len(self._env_makers)):
            raise ValueError("env_makers is empty; give a function for each worker")
        self._weights: list[PolicyWeights] | None = None  # None while no workers run
        self._scheduler = scheduler
        _check_callable("postproc", postproc)
        self._set_policies(policy)
        self.init_random_frames = init_random_frames
        if max_batches_ahead is None:
            max_batches_ahead = 2 * workers
        self.max_batches_ahead = check_count("max_batches_ahead", max_batches_ahead)
        self.failed = threading.Event()
        self._postproc = postproc
        self._failure_was_raised = self._closed = False

    @property
    def policy(self) -> Policy | None:
        """The policy, or the first of a list of them. It can be set until the workers start."""
        return self._policies[0]

    @policy.setter
    def policy(self, policy: Policy | None) -> None:
        if self._can_set("policy"):
            self._set_policies(policy)

    @property
    def frames_per_batch(self) -> int:
        """The steps in one worker's batch. It can be set until the workers start."""
        return self._scheduler.frames_per_batch

    @frames_per_batch.setter
    def frames_per_batch(self, frames: int) -> None:
        if self._can_set("frames_per_batch"):
            self._scheduler.frames_per_batch = check_count("frames_per_batch", frames)

    @property
    def total_frames(self) -> int:
        """The steps of all workers together, or -1 for no end. It can be set until they start."""
        return self._scheduler.total_frames

    @total_frames.setter
    def total_frames(self, frames: int) -> None:
        if self._can_set("total_frames"):
            self._scheduler.total_frames = check_total_frames(frames)

    @property
    def init_random_frames(self) -> int:
        """The steps collected with random actions first. It can be set until the workers start."""
        return self._init_random_frames

    @init_random_frames.setter
    def init_random_frames(self, frames: int) -> None:
        if self._can_set("init_random_frames"):
            self._init_random_frames = check_count("init_random_frames", frames, minimum=0)

    @property
    def collected_frames(self) -> int:
        """The steps that the workers have collected so far, whether yielded or not."""
        return self._scheduler.written

    def start(self) -> None:
        """Let the workers collect as fast as they can, and return without waiting for them.

        ``max_batches_ahead`` applies again once the learner iterates. The loop then gets the
        batches written meanwhile, up to the latest 4,096.

        Raises:
            RuntimeError: the collector has been shut down.
            TypeError: the policy or an environment maker cannot be pickled.
        """
        self._run(max_ahead=None)

    def __iter__(self) -> Iterator[TensorDictBase]:
        while True:
            self._run(self.max_batches_ahead)
            if (batch := self._next_batch()) is None:
                return
            yield batch

    def wait(self, frames: int | None = None, timeout: float | None = None) -> None:
        """Call ``start``, and block until enough steps are written.

        Args:
            frames: the value of ``collected_frames`` to wait for. ``None`` means ``total_frames``.
            timeout: the most seconds to wait, or ``None`` for no limit.

        Raises:
            TimeoutError: the time ran out. The workers carry on.
            ValueError: ``frames`` exceeds ``total_frames``, or is ``None`` for a run with no end.
            RuntimeError: the collector has been shut down.
        """
        if frames is None and self.total_frames == -1:
            raise ValueError("this collector has no end; say how many frames to wait for")
        wanted = self.total_frames if frames is None else check_count("frames", frames, minimum=0)
        if 0 <= self.total_frames < wanted:
            raise ValueError(f"frames must be at most total_frames, {self.total_frames}")
        self.start()
        if not self._wait_until(lambda: self.collected_frames >= wanted, timeout):
            raise TimeoutError(
                f"waited {timeout} s for {wanted} frames; {self.collected_frames} are written"
            )

    def update_policy_weights_(
        self, policy_or_weights: nn.Module | Mapping[str, Any] | None = None
    ) -> None:
        """Send the current state of the policy's modules to the workers, without waiting for them.

        Every batch begun from now on uses it. It includes exploration state, such as epsilon.

        Args:
            policy_or_weights: a module or a state dict to load into the policy first. ``None``
                sends the policy as it is.

        Raises:
            TypeError: weights are given, but the policy is not an ``nn.Module``.
        """
        self._raise_failure()
        if policy_or_weights is not None:
            for policy in {id(policy): policy for policy in self._policies}.values():
                load_weights(policy, policy_or_weights)
        if self._weights is not None:
            self._pool.publish_weights(snapshot_of(self._weights))

    def state_dict(self) -> dict[str, Any]:
        """Return what is needed to resume collecting. It includes no environment and no policy.

        If the learner iterates, this waits up to 30 seconds for the batches being collected, and no
        other begins until the learner asks for the next. So a buffer saved after this call holds
        exactly the frames counted. After ``start`` it may hold a few batches more.

        Returns:
            A dict with ``collected_frames``, ``seed``, and under ``unread`` the rewards and end
            flags of the batches not yet yielded.
        """
        pool = self._pool
        if pool.max_ahead is not None:
            pool.dispatch(0)
            pool.changed.wait_for(
                lambda: pool.stopping or not pool.scheduler.in_flight, _DRAIN_SECONDS
            )
        with pool.changed:
            return pool.scheduler.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Stop any workers. The next ones continue from the saved count, with new episodes.

        Args:
            state_dict: what ``state_dict`` returned, or the state of a ``Collector``.
        """
        finish(self._resume, self._scheduler.resumed(state_dict))

    def shutdown(self, timeout: float = 5.0) -> None:
        """Stop the workers, and let them finish their batches and close their environments.

        It warns of a worker's failure that no other call has raised. Calling it again does nothing.

        Args:
            timeout: seconds after which workers that are still busy are killed.
        """
        finish(self._close, timeout)
        if (failure := self._pool.failure) is not None and not self._failure_was_raised:
            self._failure_was_raised = True
            details = "\n".join([repr(failure), *getattr(failure, "__notes__", ())])
            callers.warn(f"a collector worker failed: {details}", RuntimeWarning)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def _can_set(self, name: str) -> bool:
        """False before ``__init__`` has run, which overwrites what a subclass set earlier."""
        if "_weights" not in vars(self):
            return False
        if self._weights is not None:
            raise AttributeError(f"{name} cannot be set, since the workers have started with it")
        return True

    def _set_policies(self, policy: Policy | Sequence[Policy] | None) -> None:
        policies: list[Policy | None] = for_each_worker("policy", policy, len(self._env_makers))
        for each in policies:
            _check_callable("policy", each)
        self._policies = policies

    def _resume(self, scheduler: BatchScheduler) -> None:
        self._stop_workers(_DRAIN_SECONDS)
        self._pool, self._scheduler = self._new_pool(scheduler), scheduler
        self._failure_was_raised = False
        if self.failed.is_set():
            undisturbed(self.failed.clear)

    def _close(self, timeout: float) -> None:
        self._closed = True
        self._stop_workers(timeout)

    def _run(self, max_ahead: int | None) -> None:
        self._raise_failure()
        if self._scheduler.complete:
            return
        if self._closed:
            raise RuntimeError("this collector has been shut down")
        if self._weights is None:
            self._start_workers()
        self._pool.dispatch(max_ahead)

    @abstractmethod
    def _new_pool(self, scheduler: BatchScheduler) -> Pool:
        """Make a pool, without starting its workers."""

    def _batch_of(self, report: Report) -> TensorDictBase:
        return summary_batch(report)

    def _start_workers(self) -> None:
        pool = self._new_pool(self._scheduler)
        weights, jobs = pack_jobs(
            self._env_makers,
            self._policies,
            self._postproc,
            pool.scheduler,
            self.init_random_frames,
        )
        try:
            pool.start(jobs, owner=self)
            self._pool, self._weights = pool, weights
        except BaseException:
            if pool is not self._pool:
                pool.kill()
            raise

    def _stop_workers(self, timeout: float) -> None:
        self._pool.stop(timeout)
        self._weights = None

    def _next_batch(self) -> TensorDictBase | None:
        pool, scheduler = self._pool, self._scheduler
        self._wait_until(lambda: bool(scheduler.unread) or scheduler.complete)
        with pool.changed:
            if not scheduler.unread:
                return None
            report = scheduler.unread.popleft()
        pool.dispatch(self.max_batches_ahead)
        return self._batch_of(report)

    def _wait_until(self, ready: Callable[[], bool], timeout: float | None = None) -> bool:
        pool = self._pool
        pool.changed.wait_for(lambda: ready() or pool.stopping, timeout)
        with pool.changed:
            self._raise_failure()
            if pool.stopping and not ready():
                raise RuntimeError("this collector has been shut down")
            return ready()

    def _raise_failure(self) -> None:
        if self._pool.failure is not None:
            self._failure_was_raised = True
            raise self._pool.failure


def _check_callable(name: str, function: object) -> None:
    if function is not None and not callable(function):
        raise TypeError(f"{name} must be callable, got {type(function).__name__}")


def for_each_worker(name: str, given: Any, workers: int) -> list[Any]:
    """One value for each worker: the entries of a list or tuple, or else ``given`` repeated."""
    if not isinstance(given, list | tuple):
        return [given] * workers
    if len(given) != workers:
        raise ValueError(f"{name} has {len(given)} entries, but env_makers has {workers}")
    return list(given)
