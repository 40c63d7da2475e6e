"""DDPG, with Gaussian exploration."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from relive.training.actors import Actor, TanhHead
from relive.training.algorithms.actor_critic import ActorCriticConfig, make_critics
from relive.training.algorithms.architecture import describe
from relive.training.algorithms.off_policy import make_off_policy_trainer
from relive.training.bounds import ActionBounds, bounds_of
from relive.training.checks import check_count, check_not_negative
from relive.training.exploration import AdditiveGaussianModule
from relive.training.losses.ddpg import DDPGLoss
from relive.training.networks import make_network
from relive.training.stepping import Env
from relive.training.target_updaters import SoftUpdate
from relive.training.trainer import Trainer


@dataclasses.dataclass(frozen=True)
class DDPGConfig(ActorCriticConfig):
    sigma_init: float = 0.2
    sigma_end: float = 0.2
    annealing_frames: int = 10_000

    def __post_init__(self) -> None:
        super().__post_init__()
        check_not_negative("sigma_init", self.sigma_init)
        check_not_negative("sigma_end", self.sigma_end)
        check_count("annealing_frames", self.annealing_frames)


def describe_policy(env: Env, config: DDPGConfig) -> dict[str, Any]:
    return describe("ddpg", env, config)


def make_policy(
    observation_shape: Sequence[int], hidden_sizes: Sequence[int], low: ArrayLike, high: ArrayLike
) -> Actor:
    bounds = ActionBounds(low, high)
    return Actor(TanhHead(make_network(observation_shape, hidden_sizes, bounds.size), bounds))


def make_exploration(env: Env, config: DDPGConfig) -> AdditiveGaussianModule:
    space = env.action_space
    return AdditiveGaussianModule(
        space,
        config.sigma_init,
        config.sigma_end,
        config.annealing_frames,
        std=bounds_of(space).radius,
    )


def make_trainer(env_maker: Callable[[], Env], policy: Actor, config: DDPGConfig) -> Trainer:
    env = env_maker()
    loss = DDPGLoss(policy.module, make_critics(env, config, count=1), gamma=config.gamma)
    return make_off_policy_trainer(
        env,
        policy,
        loss,
        config,
        target_updater=SoftUpdate(loss, tau=config.tau),
        exploration=make_exploration(env, config),
    )
