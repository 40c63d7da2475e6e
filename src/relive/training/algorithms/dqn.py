"""DQN: double, dueling or noisy."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any

from tensordict import TensorDictBase
from torch import nn

from relive.training.algorithms.config import Count, Counts, Fraction, NotNegative, Positive
from relive.training.algorithms.environments import Environments, is_atari
from relive.training.algorithms.off_policy import OffPolicyConfig, make_off_policy_trainer
from relive.training.collecting.stepping import Env
from relive.training.losses.dqn import DQNLoss
from relive.training.losses.rows import find_distance
from relive.training.models.actors import QValueActor
from relive.training.models.entries import ObservationShape, in_keys_for
from relive.training.models.exploration import EGreedyModule
from relive.training.models.networks import MLP, Dueling, NoisyLinear, reset_noise, with_encoder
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
    "gamma": 0.99,
    "n_step": 3,
    "target_update_interval": 500,
    "eps_end": 0.01,
    "annealing_frames": 100_000,
}


@dataclasses.dataclass(frozen=True)
class DQNConfig(OffPolicyConfig):
    image_defaults = _IMAGE_DEFAULTS
    policy_keys = ("hidden_sizes", "dueling", "noisy")

    # A cart that drifts fails hundreds of steps later. A long horizon, n-step returns and frequent
    # target updates carry that back before the learning rate has decayed.
    gamma: Fraction = 0.995
    n_step: Count = 5
    lr: Positive = 4e-3
    optim_steps_per_batch: Count = 60
    hidden_sizes: Counts = (128, 128)
    clip_norm: NotNegative = 10.0
    prioritized: bool = True
    double_dqn: bool = True
    dueling: bool = False
    noisy: bool = False
    loss_function: Annotated[str, find_distance] = "smooth_l1"
    target_update_interval: Count = 50
    eps_init: Fraction = 1.0
    eps_end: Fraction = 0.1
    annealing_frames: Count = 8_000

    def idle_keys(self) -> dict[str, str]:
        keys = ("eps_init", "eps_end", "annealing_frames") if self.noisy else ()
        return super().idle_keys() | dict.fromkeys(keys, "noisy=true")

    @classmethod
    def defaults_for(cls, env: Env) -> dict[str, Any]:
        atari = {"buffer_size": 1_000_000, "clip_rewards": True} if is_atari(env) else {}
        return super().defaults_for(env) | atari


def make_policy(
    observation_shape: ObservationShape,
    hidden_sizes: Sequence[int],
    action_count: int,
    dueling: bool,
    noisy: bool,
) -> QValueActor:
    linear = NoisyLinear if noisy else nn.Linear

    def make_head(features: int) -> nn.Module:
        head = MLP(features, hidden_sizes, action_count, linear)
        return Dueling(MLP(features, hidden_sizes, 1, linear), head) if dueling else head

    return QValueActor(
        with_encoder(observation_shape, make_head), in_keys=in_keys_for(observation_shape)
    )


def make_trainer(envs: Environments, policy: QValueActor, config: DQNConfig) -> Trainer:
    env = envs.example
    loss = DQNLoss(
        policy, loss_function=config.loss_function, double_dqn=config.double_dqn, gamma=config.gamma
    )
    updater = HardUpdate(loss, value_network_update_interval=config.target_update_interval)
    if config.noisy:

        def act_with_new_noise(step: TensorDictBase) -> TensorDictBase:
            return policy.apply(reset_noise)(step)

        trainer = make_off_policy_trainer(
            envs, act_with_new_noise, loss, config, target_updater=updater
        )
        trainer.register_op("post_optim", loss.apply, fn=reset_noise)
        return trainer
    exploration = EGreedyModule(
        env.action_space, config.eps_init, config.eps_end, config.annealing_frames
    )
    trainer = make_off_policy_trainer(
        envs, policy, loss, config, target_updater=updater, exploration=exploration
    )
    trainer.register_op("post_steps_log", lambda batch: {"epsilon": exploration.eps})
    return trainer
