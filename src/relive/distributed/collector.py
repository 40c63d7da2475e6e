"""Collects on a Ray cluster."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tensordict import TensorDictBase

import relive
from relive.distributed.actor_pool import ActorPool, ActorSettings
from relive.distributed.cluster import connect, load_ray
from relive.distributed.transport import wire
from relive.training.background.collector import BackgroundCollector, EnvMakers, for_each_worker
from relive.training.background.scheduler import STEPS, BatchScheduler, Report
from relive.training.background.worker import Postproc
from relive.training.checks import check_count, check_positive
from relive.training.collecting.stepping import Policy

if TYPE_CHECKING:
    from relive import RayReplayBuffer

# With these options, Ray would restart an actor or retry a call behind the collector's back, or an
# actor would outlive the collector or keep the name that its replacement needs.
_OWN_OPTIONS = ("max_restarts", "max_task_retries", "lifetime", "name")


class RayCollector(BackgroundCollector):
    """Runs a `Collector` in each of several Ray actors, and replaces those that die.

    Iterating starts them. With no `replay_buffer` it yields their batches. With one they write to
    it, and it yields only each batch's rewards and end flags; a learner that does not iterate
    calls `start`. A worker's exception stops the others, and is raised by iteration, `wait` and
    `update_policy_weights_`.

    Args:
        env_makers: for each worker, a function that returns its environment, single or vector.
        policy: one for all workers, or a list with one for each. `None` acts at random.
        total_frames: steps of all workers together, or -1 for no end.
        frames_per_batch: steps in one worker's batch.
        remote_configs: Ray's actor options, for all workers or in a list for each. `num_cpus` is 1
            unless given.
        replay_buffer: the `RayReplayBuffer` that the workers write to. With None they send their
            batches to this process.
        ray_init_config: arguments of `ray.init`, if Ray is not yet running in this process.
        postproc: the worker passes each batch through it, without gradients. Its modules get
            weight updates as the policy's do.
        init_random_frames: batches that start before this many frames use random actions.
        seed: each actor derives its own from it, for its environment, torch, NumPy and Python.
            None chooses one at random.
        max_batches_ahead: once the learner iterates, the most batches that are under way or not
            yet yielded. By default two for each worker.
        num_threads: torch threads in each worker.
        max_restarts: how often a worker is replaced with no batch from it in between.
        start_timeout: seconds for an actor to be placed and make its environment, or the
            collector fails. `None` sets no limit.
        batch_timeout: seconds for one batch, after which the actor counts as dead. `None` sets no
            limit.

    Attributes:
        failed: a `threading.Event` that is set when the collector fails. Pass it as the
            `cancel_event` of a wait for records, so that the wait ends too.

    Raises:
        ModuleNotFoundError: if Ray is not installed.
        TypeError: if `replay_buffer` is a local buffer.
        ValueError: if a number is out of range, or `remote_configs` sets `max_restarts`,
            `max_task_retries`, `lifetime` or `name`.

    Examples:
        ```python
        makers = [functools.partial(gymnasium.make, "CartPole-v1")] * 2
        collector = relive.RayCollector(makers, total_frames=400, frames_per_batch=100)
        batches = list(collector)
        collector.shutdown()
        ```
    """

    _pool: ActorPool

    def __init__(
        self,
        env_makers: EnvMakers,
        policy: Policy | Sequence[Policy] | None = None,
        *,
        total_frames: int,
        frames_per_batch: int,
        remote_configs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        replay_buffer: RayReplayBuffer | None = None,
        ray_init_config: Mapping[str, Any] | None = None,
        postproc: Postproc | None = None,
        init_random_frames: int = 0,
        seed: int | None = None,
        max_batches_ahead: int | None = None,
        num_threads: int = 1,
        max_restarts: int = 3,
        start_timeout: float | None = 120.0,
        batch_timeout: float | None = 600.0,
    ) -> None:
        scheduler = BatchScheduler(frames_per_batch, total_frames, seed)
        super().__init__(
            env_makers,
            policy,
            scheduler,
            init_random_frames=init_random_frames,
            max_batches_ahead=max_batches_ahead,
            postproc=postproc,
        )
        if replay_buffer is not None and not isinstance(replay_buffer, relive.RayReplayBuffer):
            raise TypeError(
                "replay_buffer must be a RayReplayBuffer, since each actor would fill its own copy "
                f"of a {type(replay_buffer).__name__}; or give none, and store the batches yielded"
            )
        self._replay_buffer = replay_buffer
        configs = for_each_worker("remote_configs", remote_configs, len(self._env_makers))
        self._settings = ActorSettings(
            remote_configs=[_actor_options(config) for config in configs],
            ray_init_config=dict(ray_init_config or {}),
            buffer=replay_buffer,
            num_threads=check_count("num_threads", num_threads),
            max_restarts=check_count("max_restarts", max_restarts, minimum=0),
            start_timeout=_seconds("start_timeout", start_timeout),
            batch_timeout=_seconds("batch_timeout", batch_timeout),
        )
        connect(ray_init_config)
        self._pool = self._new_pool(scheduler)

    @property
    def replay_buffer(self) -> RayReplayBuffer | None:
        """Where the workers write. It is fixed, since each gets it when it starts."""
        return self._replay_buffer

    @property
    def restarts(self) -> int:
        """How many actors were replaced, since the start or the last `load_state_dict`."""
        return self._pool.restarts

    def start(self) -> None:
        """Fill `replay_buffer` as fast as the workers can, until the learner iterates.

        Raises:
            RuntimeError: if there is no `replay_buffer`.
        """
        if self.replay_buffer is None:
            raise RuntimeError("with no replay_buffer the batches have nowhere to go; iterate")
        super().start()

    def state_dict(self) -> dict[str, Any]:
        """Get the collector's progress, as `AsyncCollector.state_dict` does.

        Returns:
            A state for `load_state_dict`. With no buffer it counts only the frames yielded.
        """
        if self.replay_buffer is not None:
            return super().state_dict()
        with self._pool.changed:
            return self._pool.scheduler.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Stop any workers. The next ones carry on from the saved count, with new episodes.

        Args:
            state_dict: a result of `state_dict`. The number of workers may have been different.

        Raises:
            ValueError: if the state counts batches in a buffer, and this collector has none.
        """
        if self.replay_buffer is None and state_dict.get("unread"):
            raise ValueError("this state counts batches that lie in a buffer; give replay_buffer")
        super().load_state_dict(state_dict)

    def shutdown(self, timeout: float = 5.0, *, shutdown_ray: bool = False) -> None:
        """Stop the workers, and warn of a failure that no call has raised. The buffer stays open.

        Args:
            timeout: the seconds that workers get to finish their batches, before they are killed.
            shutdown_ray: also call `ray.shutdown`, after which no handle in this process works.
        """
        try:
            super().shutdown(timeout)
        finally:
            if shutdown_ray:
                load_ray().shutdown()

    def async_shutdown(self, timeout: float = 5.0, *, shutdown_ray: bool = False) -> None:
        """Stop the workers. This is TorchRL's name for `shutdown` after `start`.

        Args:
            timeout: the seconds that workers get to finish their batches, before they are killed.
            shutdown_ray: also call `ray.shutdown`, after which no handle in this process works.
        """
        self.shutdown(timeout, shutdown_ray=shutdown_ray)

    def _new_pool(self, scheduler: BatchScheduler) -> ActorPool:
        return ActorPool(scheduler, self.failed, self._settings)

    def _batch_of(self, report: Report) -> TensorDictBase:
        return wire.unpack(report[STEPS]) if STEPS in report else super()._batch_of(report)


def _actor_options(config: Mapping[str, Any] | None) -> dict[str, Any]:
    if config is not None and not isinstance(config, Mapping):
        raise TypeError(f"remote_configs must hold dicts of Ray's actor options; got {config!r}")
    options = {"num_cpus": 1, **(config or {})}
    for name in _OWN_OPTIONS:
        if name in options:
            raise ValueError(
                f"remote_configs cannot set {name}: the collector starts, replaces and ends its "
                "actors itself"
            )
    return options


def _seconds(name: str, timeout: float | None) -> float:
    return math.inf if timeout is None else check_positive(name, timeout)
