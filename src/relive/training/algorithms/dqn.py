"""Double DQN with prioritized replay."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import torch
from tensordict import TensorDictBase

from relive import LazyTensorStorage, LinearScheduler, TensorDictPrioritizedReplayBuffer
from relive.training.checks import check_choice, check_count, check_fraction, check_positive
from relive.training.collector import Collector
from relive.training.config import RunConfig
from relive.training.exploration import EGreedyModule
from relive.training.hooks import ReplayBufferTrainer
from relive.training.losses.dqn import DISTANCES, DQNLoss
from relive.training.networks import MLP, QValueActor
from relive.training.stepping import Env
from relive.training.target_updaters import HardUpdate
from relive.training.trainer import Trainer


@dataclasses.dataclass(frozen=True)
class DQNConfig(RunConfig):
    frames_per_batch: int = 250
    optim_steps_per_batch: int = 125
    init_random_frames: int = 1_000
    batch_size: int = 64
    buffer_size: int = 100_000
    alpha: float = 0.6
    beta: float = 0.4
    priority_eps: float = 0.01
    hidden_sizes: tuple[int, ...] = (128, 128)
    lr: float = 2e-3
    clip_norm: float = 10.0
    gamma: float = 0.99
    double_dqn: bool = True
    loss_function: str = "smooth_l1"
    target_update_interval: int = 125
    eps_init: float = 1.0
    eps_end: float = 0.04
    annealing_frames: int = 8_000

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in (
            "frames_per_batch",
            "optim_steps_per_batch",
            "batch_size",
            "buffer_size",
            "target_update_interval",
            "annealing_frames",
        ):
            check_count(name, getattr(self, name))
        for name in ("alpha", "beta", "gamma", "eps_init", "eps_end"):
            check_fraction(name, getattr(self, name))
        for name in ("priority_eps", "lr", "clip_norm"):
            check_positive(name, getattr(self, name))
        for size in self.hidden_sizes:
            check_count("each of hidden_sizes", size)
        check_count("init_random_frames", self.init_random_frames, minimum=0)
        check_choice("loss_function", self.loss_function, DISTANCES)


def describe_policy(env: Env, config: DQNConfig) -> dict[str, Any]:
    actions = env.action_space
    if not isinstance(actions, gym.spaces.Discrete) or actions.start != 0:
        raise ValueError(f"dqn needs a Discrete action space that starts at 0, got {actions}")
    return {
        "observation_size": gym.spaces.flatdim(env.observation_space),
        "hidden_sizes": list(config.hidden_sizes),
        "action_count": int(actions.n),
    }


def make_policy(
    observation_size: int, hidden_sizes: Sequence[int], action_count: int
) -> QValueActor:
    return QValueActor(MLP(observation_size, hidden_sizes, action_count))


def make_trainer(env_maker: Callable[[], Env], policy: QValueActor, config: DQNConfig) -> Trainer:
    collector = Collector(
        env_maker,
        lambda step: exploration(policy(step)),
        frames_per_batch=config.frames_per_batch,
        total_frames=config.total_frames,
        init_random_frames=config.init_random_frames,
        seed=config.seed,
    )
    exploration: EGreedyModule = EGreedyModule(
        collector.env.action_space, config.eps_init, config.eps_end, config.annealing_frames
    )
    buffer = TensorDictPrioritizedReplayBuffer(
        alpha=config.alpha,
        beta=config.beta,
        eps=config.priority_eps,
        storage=LazyTensorStorage(min(config.buffer_size, config.total_frames)),
        batch_size=config.batch_size,
        generator=torch.Generator().manual_seed(config.seed),
    )
    batches = math.ceil(config.total_frames / config.frames_per_batch)
    beta_schedule = LinearScheduler(buffer.sampler, "beta", final_value=1.0, num_steps=batches)
    loss = DQNLoss(
        policy, loss_function=config.loss_function, double_dqn=config.double_dqn, gamma=config.gamma
    )
    target_updater = HardUpdate(loss, value_network_update_interval=config.target_update_interval)
    optimizer = torch.optim.Adam(policy.parameters(), lr=config.lr, fused=True)
    # At a constant rate the policy keeps losing what it has learnt.
    lr_schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=batches)
    trainer = Trainer(
        collector=collector,
        total_frames=config.total_frames,
        optim_steps_per_batch=config.optim_steps_per_batch,
        loss_module=loss,
        optimizer=optimizer,
        clip_norm=config.clip_norm,
    )

    def anneal_exploration(batch: TensorDictBase) -> None:
        exploration.step(batch.numel())

    def anneal_lr() -> None:
        if trainer.optim_steps:
            lr_schedule.step()

    ReplayBufferTrainer(buffer).register(trainer)
    trainer.register_op("batch_process", anneal_exploration)
    trainer.register_op("post_optim", target_updater.step)
    trainer.register_op("post_steps", anneal_lr)
    trainer.register_op("post_steps", beta_schedule.step)
    trainer.register_op("post_steps_log", lambda batch: {"epsilon": exploration.eps})
    return trainer
