"""Collects in background processes, straight into a shared buffer."""

from __future__ import annotations

from relive import ReplayBuffer
from relive.training.background.collector import BackgroundCollector, EnvMakers
from relive.training.background.process_pool import ProcessPool
from relive.training.background.scheduler import BatchScheduler
from relive.training.checks import check_choice, check_count
from relive.training.collecting.stepping import Policy


class AsyncCollector(BackgroundCollector):
    """Collects in several background processes, which write straight into a replay buffer.

    Each process, or worker, runs a ``Collector``. Iterating starts the workers, and yields for
    each batch written a TensorDict of its shape with only ``reward``, ``done``, ``terminated`` and
    ``truncated``, under ``next``. A learner that does not iterate calls ``start``. Leaving a
    ``with`` block calls ``shutdown``.

    If a worker raises or is killed, the others stop. Iteration, ``wait`` and
    ``update_policy_weights_`` then raise its exception, or a ``RuntimeError`` if it was killed.
    A script must start the workers under ``if __name__ == "__main__":``.

    Args:
        env_makers: for each worker, a function that returns its environment, single or vector.
        policy: is copied to the workers when they start. ``None`` acts at random.
        replay_buffer: where the workers write. It is moved to shared memory, if it is not there.
        frames_per_batch: steps in one worker's batch.
        total_frames: steps of all workers together, or -1 for no end.
        init_random_frames: batches that start before this many steps of all workers together use
            random actions.
        seed: each worker derives its own from it, for its environment, torch, NumPy and Python.
            ``None`` draws one at random.
        max_batches_ahead: once the learner iterates, the most batches that are being collected or
            are written and not yet yielded. ``None`` allows two for each worker.
        num_threads: torch threads in each worker.
        start_method: how multiprocessing starts the workers: ``"spawn"`` or ``"forkserver"``.

    Attributes:
        failed: a ``threading.Event`` that is set when a worker fails. Pass it as the
            ``cancel_event`` of a buffer's wait, so that the learner wakes up.

    Raises:
        TypeError: an environment maker or the policy is not callable, or ``replay_buffer`` is not
            a Relive buffer.
        ValueError: ``env_makers`` is empty, or a count or ``start_method`` is invalid.
    """

    def __init__(
        self,
        env_makers: EnvMakers,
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
        scheduler = BatchScheduler(frames_per_batch, total_frames, seed)
        super().__init__(
            env_makers,
            policy,
            scheduler,
            init_random_frames=init_random_frames,
            max_batches_ahead=max_batches_ahead,
        )
        self._num_threads = check_count("num_threads", num_threads)
        self._start_method = check_choice("start_method", start_method, ("spawn", "forkserver"))
        self.replay_buffer = replay_buffer
        self._pool = self._new_pool(scheduler)

    @property
    def replay_buffer(self) -> ReplayBuffer:
        """The buffer that the workers write to. It can be set until they start."""
        return self._buffer

    @replay_buffer.setter
    def replay_buffer(self, buffer: ReplayBuffer) -> None:
        if not self._can_set("replay_buffer"):
            return
        if not isinstance(buffer, ReplayBuffer):
            raise TypeError(
                f"replay_buffer must be a relive.ReplayBuffer, got {type(buffer).__name__}"
            )
        self._buffer = buffer.share()

    def _new_pool(self, scheduler: BatchScheduler) -> ProcessPool:
        return ProcessPool(
            scheduler, self.failed, self.replay_buffer, self._start_method, self._num_threads
        )
