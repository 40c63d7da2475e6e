"""What DDPG, TD3 and SAC share: their settings and their critics."""

import dataclasses
from typing import Any

from relive.training.algorithms.architecture import observation_shape
from relive.training.algorithms.off_policy import OffPolicyConfig
from relive.training.bounds import bounds_of
from relive.training.checks import check_fraction
from relive.training.critics import Critics
from relive.training.environments import has_images
from relive.training.stepping import Env

_IMAGE_DEFAULTS = {
    "total_frames": 500_000,
    "eval_interval": 25_000,
    "eval_episodes": 5,
    "buffer_size": 100_000,
    "hidden_sizes": (256, 256),
    "lr": 1e-4,
    "gamma": 0.99,
    "tau": 0.01,
}


@dataclasses.dataclass(frozen=True)
class ActorCriticConfig(OffPolicyConfig):
    total_frames: int = 10_000
    eval_interval: int = 1_000
    eval_episodes: int = 10
    frames_per_batch: int = 50
    batch_size: int = 128
    lr: float = 3e-3
    gamma: float = 0.98
    optim_steps_per_batch: int = 25
    buffer_size: int = 1_000_000
    n_step: int = 3
    tau: float = 0.02

    def __post_init__(self) -> None:
        super().__post_init__()
        check_fraction("tau", self.tau)

    @classmethod
    def defaults_for(cls, env: Env) -> dict[str, Any]:
        return dict(_IMAGE_DEFAULTS) if has_images(env) else {}


def make_critics(env: Env, config: ActorCriticConfig, count: int) -> Critics:
    return Critics(observation_shape(env), bounds_of(env.action_space), config.hidden_sizes, count)
