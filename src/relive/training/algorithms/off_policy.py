"""The settings and the wiring that all algorithms with a replay buffer share."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import nn

import relive
from relive.training.algorithms.config import Count, CountOrZero, Fraction, Positive, RunConfig
from relive.training.algorithms.devices import find_device, from_host
from relive.training.algorithms.environments import Environments, is_atari
from relive.training.algorithms.learning import make_base_trainer
from relive.training.collecting.stepping import Env, Policy
from relive.training.hooks.replay import ReplayBufferTrainer
from relive.training.models.exploration import Exploration
from relive.training.target_updaters import HardUpdate, SoftUpdate
from relive.training.trainer import Trainer

_ROWS_MOVED_AT_ONCE = 1000


@dataclasses.dataclass(frozen=True)
class OffPolicyConfig(RunConfig):
    optim_steps_per_batch: Count = 125
    init_random_frames: CountOrZero = 1_000
    buffer_size: Count = 100_000
    n_step: Count = 1
    clip_rewards: bool = False
    prioritized: bool = False
    alpha: Fraction = 0.6
    beta: Fraction = 0.4
    priority_eps: Positive = 0.01

    def idle_keys(self) -> dict[str, str]:
        keys = () if self.prioritized else ("alpha", "beta", "priority_eps")
        return dict.fromkeys(keys, "prioritized=false")


def make_storage(env: Env, num_envs: int, size: int) -> relive.Storage:
    """Where ``env``'s steps are kept, each field in its own dtype."""
    kind = relive.FrameStorage if is_atari(env) else relive.LazyTensorStorage
    # With a lane for each environment, n-step returns go on from one batch into the next.
    return kind(size, ndim=1 if num_envs == 1 else 2)


def make_buffer(env: Env, config: OffPolicyConfig) -> relive.TensorDictReplayBuffer:
    capacity = config.buffer_size + -config.buffer_size % config.num_envs  # whole lanes
    storage = make_storage(env, config.num_envs, min(capacity, config.total_frames))
    sampler: relive.Sampler = relive.RandomSampler()
    if config.prioritized:
        sampler = relive.PrioritizedSampler(
            capacity, config.alpha, config.beta, config.priority_eps
        )
    return relive.TensorDictReplayBuffer(
        storage=storage,
        sampler=sampler,
        sample_unit=relive.NStep(config.n_step, config.gamma) if config.n_step > 1 else None,
        batch_size=config.batch_size,
        generator=torch.Generator().manual_seed(config.seed),
    )


class Capacity:
    """Lets a buffer load the checkpoint of a shorter run, and then grow back to its own size.

    Register it before the buffer, which loads only the state of a storage of its present size.
    """

    def __init__(
        self, buffer: relive.ReplayBuffer, make_storage: Callable[[int], relive.Storage]
    ) -> None:
        self._buffer, self._make_storage = buffer, make_storage
        self._wanted = buffer.storage.max_size

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self._buffer.storage.max_size}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state != self.state_dict():
            self._buffer.set_storage(self._make_storage(state["rows"]))

    def grow(self, batch: TensorDictBase) -> None:
        """The steps keep their order, since a buffer as long as its run never wraps."""
        if self._buffer.storage.max_size < self._wanted:
            steps = self._buffer.set_storage(self._make_storage(self._wanted))
            lanes = len(batch) if batch.ndim == 2 else 1
            stride = max(_ROWS_MOVED_AT_ONCE // lanes, 1)
            for start in range(0, len(steps) // lanes, stride):
                part = steps[start : start + stride]  # a storage has time first, a batch last
                self._buffer.extend(part if lanes == 1 else part.transpose(0, 1))


def make_off_policy_trainer(
    envs: Environments,
    policy: Policy,
    loss: nn.Module,
    config: OffPolicyConfig,
    *,
    target_updater: HardUpdate | SoftUpdate,
    target_interval: int = 1,
    exploration: Exploration | None = None,
) -> Trainer:
    """Acts with ``policy`` and then ``exploration``, and learns from replayed steps.

    ``target_updater`` steps once in ``target_interval`` optimizer steps.
    """
    buffer, act = make_buffer(envs.example, config), from_host(policy, config.device)
    trainer = make_base_trainer(
        envs,
        act if exploration is None else lambda step: exploration(act(step)),
        loss,
        config,
        optim_steps_per_batch=config.optim_steps_per_batch,
        init_random_frames=config.init_random_frames,
    )
    if config.clip_rewards:
        trainer.register_op("batch_process", _with_clipped_rewards)
    capacity = Capacity(buffer, functools.partial(make_storage, envs.example, config.num_envs))
    trainer.register_module("buffer_capacity", capacity)
    trainer.register_op("batch_process", capacity.grow)
    device = find_device(config.device)
    ReplayBufferTrainer(buffer, device=None if device.type == "cpu" else device).register(trainer)

    def update_targets() -> None:
        if trainer.optim_steps % target_interval == 0:
            target_updater.step()

    trainer.register_module("target_updater", target_updater)
    trainer.register_op("post_optim", update_targets)
    if exploration is not None:

        def anneal_exploration(batch: TensorDictBase) -> None:
            exploration.step(batch.numel())

        trainer.register_module("exploration", exploration)
        trainer.register_op("batch_process", anneal_exploration)
    if config.prioritized:
        beta = relive.LinearScheduler(buffer, "beta", final_value=1.0, num_steps=config.batches)
        trainer.register_module("beta_schedule", beta)
        trainer.register_op("post_steps", beta.step)
    return trainer


def _with_clipped_rewards(batch: TensorDictBase) -> TensorDictBase:
    return batch.set(("next", "reward"), batch["next", "reward"].clamp(-1, 1))
