"""DDPG, with Gaussian exploration."""

import dataclasses
from collections.abc import Sequence

from numpy.typing import ArrayLike

from relive.training.algorithms.actor_critic import ActorCriticConfig, make_critics
from relive.training.algorithms.config import Count, NotNegative
from relive.training.algorithms.environments import Environments
from relive.training.algorithms.off_policy import make_off_policy_trainer
from relive.training.collecting.stepping import Env
from relive.training.losses.ddpg import DDPGLoss
from relive.training.models.actors import Actor, TanhHead
from relive.training.models.bounds import ActionBounds, bounds_of
from relive.training.models.entries import ObservationShape, in_keys_for
from relive.training.models.exploration import AdditiveGaussianModule
from relive.training.models.networks import make_network
from relive.training.target_updaters import SoftUpdate
from relive.training.trainer import Trainer


@dataclasses.dataclass(frozen=True)
class DDPGConfig(ActorCriticConfig):
    sigma_init: NotNegative = 0.2
    sigma_end: NotNegative = 0.2
    annealing_frames: Count = 10_000


def make_policy(
    observation_shape: ObservationShape,
    hidden_sizes: Sequence[int],
    low: ArrayLike,
    high: ArrayLike,
) -> Actor:
    bounds = ActionBounds(low, high)
    body = make_network(observation_shape, hidden_sizes, bounds.size)
    return Actor(TanhHead(body, bounds), in_keys=in_keys_for(observation_shape))


def make_exploration(env: Env, config: DDPGConfig) -> AdditiveGaussianModule:
    space = env.action_space
    return AdditiveGaussianModule(
        space,
        config.sigma_init,
        config.sigma_end,
        config.annealing_frames,
        std=bounds_of(space).radius,
    )


def make_trainer(envs: Environments, policy: Actor, config: DDPGConfig) -> Trainer:
    env = envs.example
    loss = DDPGLoss(
        policy.module,
        make_critics(env, config, count=1),
        gamma=config.gamma,
        in_keys=policy.in_keys,
    )
    return make_off_policy_trainer(
        envs,
        policy,
        loss,
        config,
        target_updater=SoftUpdate(loss, tau=config.tau),
        exploration=make_exploration(env, config),
    )
