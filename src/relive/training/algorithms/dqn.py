"""DQN: double, dueling or noisy."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from tensordict import TensorDictBase
from torch import nn

from relive.training.algorithms.architecture import describe
from relive.training.algorithms.off_policy import OffPolicyConfig, make_off_policy_trainer
from relive.training.checks import check_count, check_fraction
from relive.training.environments import has_images, is_atari
from relive.training.exploration import EGreedyModule
from relive.training.losses.dqn import DQNLoss
from relive.training.losses.rows import find_distance
from relive.training.networks import (
    MLP,
    Dueling,
    NoisyLinear,
    QValueActor,
    reset_noise,
    with_encoder,
)
from relive.training.stepping import Env
from relive.training.target_updaters import HardUpdate
from relive.training.trainer import Trainer

# After Mnih et al. 2015 and Hessel et al. 2018.
_IMAGE_DEFAULTS = {
    "total_frames": 1_000_000,
    "eval_interval": 50_000,
    "eval_episodes": 5,
    "eval_max_steps": 27_000,
    "frames_per_batch": 100,
    "optim_steps_per_batch": 25,
    "init_random_frames": 10_000,
    "batch_size": 32,
    "hidden_sizes": (512,),
    "lr": 1e-4,
    "n_step": 3,
    "target_update_interval": 500,
    "eps_end": 0.01,
    "annealing_frames": 100_000,
}


@dataclasses.dataclass(frozen=True)
class DQNConfig(OffPolicyConfig):
    hidden_sizes: tuple[int, ...] = (128, 128)
    clip_norm: float = 10.0
    prioritized: bool = True
    double_dqn: bool = True
    dueling: bool = False
    noisy: bool = False
    loss_function: str = "smooth_l1"
    target_update_interval: int = 125
    eps_init: float = 1.0
    eps_end: float = 0.04
    annealing_frames: int = 8_000

    def __post_init__(self) -> None:
        super().__post_init__()
        find_distance(self.loss_function)
        check_count("target_update_interval", self.target_update_interval)
        check_fraction("eps_init", self.eps_init)
        check_fraction("eps_end", self.eps_end)
        check_count("annealing_frames", self.annealing_frames)

    @classmethod
    def defaults_for(cls, env: Env) -> dict[str, Any]:
        if is_atari(env):
            return _IMAGE_DEFAULTS | {"buffer_size": 1_000_000, "clip_rewards": True}
        return dict(_IMAGE_DEFAULTS) if has_images(env) else {}


def describe_policy(env: Env, config: DQNConfig) -> dict[str, Any]:
    return {**describe("dqn", env, config), "dueling": config.dueling, "noisy": config.noisy}


def make_policy(
    observation_shape: Sequence[int],
    hidden_sizes: Sequence[int],
    action_count: int,
    dueling: bool,
    noisy: bool,
) -> QValueActor:
    linear = NoisyLinear if noisy else nn.Linear

    def make_head(features: int) -> nn.Module:
        head = MLP(features, hidden_sizes, action_count, linear)
        return Dueling(MLP(features, hidden_sizes, 1, linear), head) if dueling else head

    return QValueActor(with_encoder(observation_shape, make_head))


def make_trainer(env_maker: Callable[[], Env], policy: QValueActor, config: DQNConfig) -> Trainer:
    env = env_maker()
    loss = DQNLoss(
        policy, loss_function=config.loss_function, double_dqn=config.double_dqn, gamma=config.gamma
    )
    updater = HardUpdate(loss, value_network_update_interval=config.target_update_interval)
    if config.noisy:

        def act_with_new_noise(step: TensorDictBase) -> TensorDictBase:
            return policy.apply(reset_noise)(step)

        trainer = make_off_policy_trainer(
            env, act_with_new_noise, loss, config, target_updater=updater
        )
        trainer.register_op("post_optim", loss.apply, fn=reset_noise)
        return trainer
    exploration = EGreedyModule(
        env.action_space, config.eps_init, config.eps_end, config.annealing_frames
    )
    trainer = make_off_policy_trainer(
        env, policy, loss, config, target_updater=updater, exploration=exploration
    )
    trainer.register_op("post_steps_log", lambda batch: {"epsilon": exploration.eps})
    return trainer
