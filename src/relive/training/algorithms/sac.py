"""Soft actor-critic, with a learnt temperature."""

import dataclasses
from collections.abc import Sequence

from numpy.typing import ArrayLike

from relive.training.algorithms.actor_critic import ActorCriticConfig, make_critics
from relive.training.algorithms.config import Count, Positive
from relive.training.algorithms.environments import Environments
from relive.training.algorithms.off_policy import make_off_policy_trainer
from relive.training.losses.sac import SACLoss
from relive.training.models.actors import Actor, TanhNormalHead
from relive.training.models.bounds import ActionBounds
from relive.training.models.entries import ObservationShape, in_keys_for
from relive.training.models.networks import make_network
from relive.training.target_updaters import SoftUpdate
from relive.training.trainer import Trainer


@dataclasses.dataclass(frozen=True)
class SACConfig(ActorCriticConfig):
    n_step: Count = 1  # with 3, some runs settle on a poor way to swing Pendulum up
    temperature: Positive = 0.2
    learn_temperature: bool = True


def make_policy(
    observation_shape: ObservationShape,
    hidden_sizes: Sequence[int],
    low: ArrayLike,
    high: ArrayLike,
) -> Actor:
    bounds = ActionBounds(low, high)
    body = make_network(observation_shape, hidden_sizes, 2 * bounds.size)
    return Actor(TanhNormalHead(body, bounds), in_keys=in_keys_for(observation_shape))


def make_trainer(envs: Environments, policy: Actor, config: SACConfig) -> Trainer:
    env = envs.example
    loss = SACLoss(
        policy.module,
        make_critics(env, config, count=2),
        alpha_init=config.temperature,
        fixed_alpha=not config.learn_temperature,
        gamma=config.gamma,
        in_keys=policy.in_keys,
    )
    updater = SoftUpdate(loss, tau=config.tau)
    trainer = make_off_policy_trainer(envs, policy, loss, config, target_updater=updater)
    trainer.register_op("post_steps_log", lambda _: {"temperature": loss.log_alpha.exp().item()})
    return trainer
