"""What DDPG, TD3 and SAC share: their settings and their critics."""

import dataclasses

from relive.training.algorithms.config import Count, Fraction, Positive
from relive.training.algorithms.observations import observation_shape
from relive.training.algorithms.off_policy import OffPolicyConfig
from relive.training.collecting.stepping import Env
from relive.training.models.bounds import bounds_of
from relive.training.models.critics import Critics

_IMAGE_DEFAULTS = {
    "total_frames": 500_000,
    "eval_interval": 25_000,
    "eval_episodes": 5,
    "buffer_size": 100_000,
    "hidden_sizes": (256, 256),
    "lr": 1e-4,
    "gamma": 0.99,
    "n_step": 3,
    "tau": 0.01,
}


@dataclasses.dataclass(frozen=True)
class ActorCriticConfig(OffPolicyConfig):
    image_defaults = _IMAGE_DEFAULTS

    total_frames: Count = 10_000
    eval_interval: Count = 2_000
    eval_episodes: Count = 40  # a mean of 10 is too rough to choose the best policy by
    frames_per_batch: Count = 50
    batch_size: Count = 128
    lr: Positive = 3e-3
    gamma: Fraction = 0.98
    optim_steps_per_batch: Count = 25
    buffer_size: Count = 1_000_000
    n_step: Count = 3
    tau: Fraction = 0.02


def make_critics(env: Env, config: ActorCriticConfig, count: int) -> Critics:
    return Critics(observation_shape(env), bounds_of(env.action_space), config.hidden_sizes, count)
