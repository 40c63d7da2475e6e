"""What a learner does with background workers, wherever they run."""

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
from relive.training.background.ledger import Ledger, Report, light_batch
from relive.training.background.pool import Pool
from relive.training.background.work import PolicyWeights, Postproc, pack_jobs, snapshot_of
from relive.training.checks import check_count, check_total_frames
from relive.training.collecting.collector import check_env_maker, load_weights
from relive.training.collecting.stepping import Env, Policy, VectorEnv
from relive.training.modes import undisturbed

EnvMakers: TypeAlias = Callable[[], Env | VectorEnv] | Iterable[Callable[[], Env | VectorEnv]]

_SETTLE_SECONDS = 30.0


class BackgroundCollector(ABC):
    """Iteration, waiting, weights and state. A subclass supplies the ``Pool`` of workers."""

    _pool: Pool  # which the subclass's constructor sets

    def __init__(
        self,
        env_makers: EnvMakers,
        policy: Policy | Sequence[Policy] | None,
        ledger: Ledger,
        *,
        init_random_frames: int,
        max_batches_ahead: int | None,
        postproc: Postproc | None = None,
    ) -> None:
        makers = env_makers if isinstance(env_makers, Iterable) else [env_makers]
        self._env_makers = [check_env_maker(maker) for maker in makers]
        if not (workers := len(self._env_makers)):
            raise ValueError("env_makers is empty; give a function for each worker")
        self._weights: list[PolicyWeights] | None = None  # while there are workers
        self._ledger = ledger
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
        """The first worker's. It and the three frame counts can be set until the workers start."""
        return self._policies[0]

    @policy.setter
    def policy(self, policy: Policy | None) -> None:
        if self._may_set("policy"):
            self._set_policies(policy)

    @property
    def frames_per_batch(self) -> int:
        return self._ledger.frames_per_batch

    @frames_per_batch.setter
    def frames_per_batch(self, frames: int) -> None:
        if self._may_set("frames_per_batch"):
            self._ledger.frames_per_batch = check_count("frames_per_batch", frames)

    @property
    def total_frames(self) -> int:
        return self._ledger.total_frames

    @total_frames.setter
    def total_frames(self, frames: int) -> None:
        if self._may_set("total_frames"):
            self._ledger.total_frames = check_total_frames(frames)

    @property
    def init_random_frames(self) -> int:
        return self._init_random_frames

    @init_random_frames.setter
    def init_random_frames(self, frames: int) -> None:
        if self._may_set("init_random_frames"):
            self._init_random_frames = check_count("init_random_frames", frames, minimum=0)

    @property
    def collected_frames(self) -> int:
        """The frames that the workers have written, yielded or not."""
        return self._ledger.written

    def start(self) -> None:
        """Collect in the background as fast as the workers can, until the learner iterates."""
        self._run(most_ahead=None)

    def __iter__(self) -> Iterator[TensorDictBase]:
        while True:
            self._run(self.max_batches_ahead)
            if (batch := self._next_batch()) is None:
                return
            yield batch

    def wait(self, frames: int | None = None, timeout: float | None = None) -> None:
        """``start``, and sleep until ``frames`` frames are written; by default all of them."""
        if frames is None and self.total_frames == -1:
            raise ValueError("this collector has no end; say how many frames to wait for")
        wanted = self.total_frames if frames is None else check_count("frames", frames, minimum=0)
        if 0 <= self.total_frames < wanted:
            raise ValueError(f"frames must be at most total_frames, {self.total_frames}")
        self.start()
        if not self._sleep_until(lambda: self.collected_frames >= wanted, timeout):
            raise TimeoutError(
                f"waited {timeout} s for {wanted} frames; {self.collected_frames} are written"
            )

    def update_policy_weights_(
        self, policy_or_weights: nn.Module | Mapping[str, Any] | None = None
    ) -> None:
        """Every batch begun from now on uses the present state of the policy's modules.

        It never waits for a worker. A module or state dict is first loaded into the policy.
        """
        self._raise_failure()
        if policy_or_weights is not None:
            for policy in {id(policy): policy for policy in self._policies}.values():
                load_weights(policy, policy_or_weights)
        if self._weights is not None:
            self._pool.post(snapshot_of(self._weights))

    def state_dict(self) -> dict[str, Any]:
        """The frames written, the batches not yet yielded, and the seed.

        If the learner iterates, this waits for the batches under way, and no other begins until
        it asks for the next. So a buffer saved after this call holds exactly the frames counted.
        """
        pool = self._pool
        if pool.most_ahead is not None:
            pool.pace(0)
            pool.changed.wait_for(
                lambda: pool.dismissed or not pool.ledger.underway, _SETTLE_SECONDS
            )
        with pool.changed:
            return pool.ledger.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Stop any workers. The next ones carry on from the saved count, with new episodes."""
        finish(self._resume, self._ledger.resumed(state_dict))

    def shutdown(self, timeout: float = 5.0) -> None:
        """Stop the workers, killing those still busy after ``timeout`` seconds.

        It warns of a failure that no other call has raised. Calling it again does nothing.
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

    def _may_set(self, name: str) -> bool:
        """Not ahead of the constructor, which sets them all. A subclass may try that."""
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

    def _resume(self, ledger: Ledger) -> None:
        self._stop_workers(_SETTLE_SECONDS)
        self._pool, self._ledger = self._new_pool(ledger), ledger
        self._failure_was_raised = False
        if self.failed.is_set():
            undisturbed(self.failed.clear)

    def _close(self, timeout: float) -> None:
        self._closed = True
        self._stop_workers(timeout)

    def _run(self, most_ahead: int | None) -> None:
        self._raise_failure()
        if self._ledger.complete:
            return
        if self._closed:
            raise RuntimeError("this collector has been shut down")
        if self._weights is None:
            self._start_workers()
        self._pool.pace(most_ahead)

    @abstractmethod
    def _new_pool(self, ledger: Ledger) -> Pool:
        """A pool that has no workers yet."""

    def _batch_of(self, report: Report) -> TensorDictBase:
        return light_batch(report)

    def _start_workers(self) -> None:
        pool = self._new_pool(self._ledger)
        weights, jobs = pack_jobs(
            self._env_makers, self._policies, self._postproc, pool.ledger, self.init_random_frames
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
        pool, ledger = self._pool, self._ledger
        self._sleep_until(lambda: bool(ledger.unread) or ledger.complete)
        with pool.changed:
            if not ledger.unread:
                return None
            report = ledger.unread.popleft()
        pool.pace(self.max_batches_ahead)
        return self._batch_of(report)

    def _sleep_until(self, ready: Callable[[], bool], timeout: float | None = None) -> bool:
        pool = self._pool
        pool.changed.wait_for(lambda: ready() or pool.dismissed, timeout)
        with pool.changed:
            self._raise_failure()
            if pool.dismissed and not ready():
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
    """A list or tuple has a value for each worker; anything else serves them all."""
    if not isinstance(given, list | tuple):
        return [given] * workers
    if len(given) != workers:
        raise ValueError(f"{name} has {len(given)} entries, but env_makers has {workers}")
    return list(given)
