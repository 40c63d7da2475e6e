"""Collects in background processes, straight into a shared buffer."""

from __future__ import annotations

import multiprocessing.util
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from tensordict import TensorDictBase
from torch import nn

from relive import ReplayBuffer
from relive.training.background.ledger import Ledger, light_batch
from relive.training.background.noticeboard import Noticeboard
from relive.training.background.pool import Pool, kill_all
from relive.training.background.process import start_worker
from relive.training.background.work import PolicyWeights, pack_jobs
from relive.training.checks import check_choice, check_count
from relive.training.collector import check_env_maker, load_weights
from relive.training.stepping import Env, Policy, VectorEnv

_SETTLE_SECONDS = 30.0


class AsyncCollector:
    """Runs a ``Collector`` in each of several processes, which write to ``replay_buffer``.

    Iterating starts them, and yields for each batch written a TensorDict of its shape with only
    ``reward``, ``done``, ``terminated`` and ``truncated``, under ``next``. A learner that does not
    iterate calls ``start``. A worker's exception, or a ``RuntimeError`` if it was killed, stops the
    others and is raised by iteration, ``wait`` and ``update_policy_weights_``.

    Args:
        env_makers: for each worker, a function that returns its environment, single or vector.
        policy: is copied to the workers when they start. ``None`` acts at random.
        replay_buffer: is shared, if it was not.
        frames_per_batch: steps in one worker's batch.
        total_frames: steps of all workers together, or -1 for no end.
        init_random_frames: batches that start before this many of those use random actions.
        seed: each worker derives its own from it, for its environment, torch, NumPy and Python.
        max_batches_ahead: once the learner iterates, the most batches that are under way or
            written and not yet yielded. By default two for each worker.
        num_threads: torch threads in each worker.
        start_method: ``"spawn"`` or ``"forkserver"``.

    Attributes:
        failed: a ``threading.Event`` that a worker's failure sets; a ``cancel_event`` for waits.
    """

    def __init__(
        self,
        env_makers: Callable[[], Env | VectorEnv] | Iterable[Callable[[], Env | VectorEnv]],
        policy: Policy | None = None,
        *,
        replay_buffer: ReplayBuffer,
        frames_per_batch: int,
        total_frames: int,
        init_random_frames: int = 0,
        seed: int | None = None,
        max_batches_ahead: int | None = None,
        num_threads: int = 1,
        start_method: str = "spawn",
    ) -> None:
        makers = env_makers if isinstance(env_makers, Iterable) else [env_makers]
        self._env_makers = [check_env_maker(maker) for maker in makers]
        if not self._env_makers:
            raise ValueError("env_makers is empty; give a function for each worker")
        if policy is not None and not callable(policy):
            raise TypeError(f"policy must be callable, got {type(policy).__name__}")
        if not isinstance(replay_buffer, ReplayBuffer):
            raise TypeError(
                f"replay_buffer must be a relive.ReplayBuffer, got {type(replay_buffer).__name__}"
            )
        self._pool = Pool(Ledger(frames_per_batch, total_frames, seed))
        self.policy = policy
        self.frames_per_batch = self._pool.ledger.frames_per_batch
        self.total_frames = self._pool.ledger.total_frames
        self.init_random_frames = check_count("init_random_frames", init_random_frames, minimum=0)
        if max_batches_ahead is None:
            max_batches_ahead = 2 * len(self._env_makers)
        self.max_batches_ahead = check_count("max_batches_ahead", max_batches_ahead)
        self._num_threads = check_count("num_threads", num_threads)
        self._start_method = check_choice("start_method", start_method, ("spawn", "forkserver"))
        self.replay_buffer = replay_buffer.share()
        self.failed = threading.Event()
        self._weights: tuple[PolicyWeights, Noticeboard] | None = None  # while there are workers
        self._failure_was_raised = self._closed = False

    @property
    def collected_frames(self) -> int:
        """The frames that the workers have written, yielded or not."""
        return self._pool.ledger.written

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
            load_weights(self.policy, policy_or_weights)
        if self._weights is not None:
            weights, board = self._weights
            board.post(weights.snapshot())

    def state_dict(self) -> dict[str, Any]:
        """The frames written, the batches not yet yielded, and the seed.

        If the learner iterates, this waits for the batches under way, and no other begins until
        it asks for the next. So a buffer saved after this call holds exactly the frames counted.
        """
        pool = self._pool
        with pool.changed:
            if pool.most_ahead is not None:
                pool.pace(0)
                pool.changed.wait_for(
                    lambda: pool.dismissed or not pool.ledger.underway, _SETTLE_SECONDS
                )
            return pool.ledger.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Stop any workers. The next ones carry on from the saved count, with new episodes."""
        ledger = self._pool.ledger.resumed(state_dict)
        self._stop_workers(_SETTLE_SECONDS)
        self._pool = Pool(ledger)
        self._failure_was_raised = False
        self.failed.clear()

    def shutdown(self, timeout: float = 5.0) -> None:
        """Stop the workers, killing those still busy after ``timeout`` seconds.

        It warns of a failure that no other call has raised. Calling it again does nothing.
        """
        self._closed = True
        self._stop_workers(timeout)
        if (failure := self._pool.failure) is not None and not self._failure_was_raised:
            self._failure_was_raised = True
            details = "\n".join([repr(failure), *getattr(failure, "__notes__", ())])
            warnings.warn(f"a collector worker failed: {details}", RuntimeWarning, stacklevel=2)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def _run(self, most_ahead: int | None) -> None:
        self._raise_failure()
        if self._pool.ledger.complete:
            return
        if self._closed:
            raise RuntimeError("this collector has been shut down")
        if self._weights is None:
            self._start_workers()
        self._pool.pace(most_ahead)

    def _start_workers(self) -> None:
        pool, board = Pool(self._pool.ledger), Noticeboard()
        weights, jobs = pack_jobs(
            self._env_makers, self.policy, pool.ledger, self.init_random_frames
        )
        # Runs when this object is freed, and at exit before multiprocessing waits for children.
        # It must not hold the pool, whose failure's traceback would keep this object alive.
        multiprocessing.util.Finalize(self, kill_all, (pool.processes,), exitpriority=0)
        try:
            for job in jobs:
                pool.add(
                    *start_worker(
                        job, self.replay_buffer, board, self._start_method, self._num_threads
                    )
                )
        except BaseException:
            pool.kill()
            raise
        finally:
            pool.supervise(self.failed)
        self._pool, self._weights = pool, (weights, board)

    def _stop_workers(self, timeout: float) -> None:
        self._pool.stop(timeout)
        if self._weights is not None:
            self._weights[1].close()
            self._weights = None

    def _next_batch(self) -> TensorDictBase | None:
        pool, ledger = self._pool, self._pool.ledger
        self._sleep_until(lambda: bool(ledger.unread) or ledger.complete)
        with pool.changed:
            if not ledger.unread:
                return None
            report = ledger.unread.popleft()
            pool.pace(self.max_batches_ahead)
        return light_batch(report)

    def _sleep_until(self, ready: Callable[[], bool], timeout: float | None = None) -> bool:
        pool = self._pool
        with pool.changed:
            pool.changed.wait_for(lambda: ready() or pool.dismissed, timeout)
            self._raise_failure()
            if pool.dismissed and not ready():
                raise RuntimeError("this collector has been shut down")
            return ready()

    def _raise_failure(self) -> None:
        if self._pool.failure is not None:
            self._failure_was_raised = True
            raise self._pool.failure
