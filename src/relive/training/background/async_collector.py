"""Collects in background processes, straight into a shared buffer."""

from __future__ import annotations

from relive import ReplayBuffer
from relive.training.background.collector import BackgroundCollector, EnvMakers
from relive.training.background.ledger import Ledger
from relive.training.background.process_pool import ProcessPool
from relive.training.checks import check_choice, check_count
from relive.training.collecting.stepping import Policy


class AsyncCollector(BackgroundCollector):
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
        ledger = Ledger(frames_per_batch, total_frames, seed)
        super().__init__(
            env_makers,
            policy,
            ledger,
            init_random_frames=init_random_frames,
            max_batches_ahead=max_batches_ahead,
        )
        self._num_threads = check_count("num_threads", num_threads)
        self._start_method = check_choice("start_method", start_method, ("spawn", "forkserver"))
        self.replay_buffer = replay_buffer
        self._pool = self._new_pool(ledger)

    @property
    def replay_buffer(self) -> ReplayBuffer:
        """It can be set until the workers start."""
        return self._buffer

    @replay_buffer.setter
    def replay_buffer(self, buffer: ReplayBuffer) -> None:
        if not self._may_set("replay_buffer"):
            return
        if not isinstance(buffer, ReplayBuffer):
            raise TypeError(
                f"replay_buffer must be a relive.ReplayBuffer, got {type(buffer).__name__}"
            )
        self._buffer = buffer.share()

    def _new_pool(self, ledger: Ledger) -> ProcessPool:
        return ProcessPool(
            ledger, self.failed, self.replay_buffer, self._start_method, self._num_threads
        )
