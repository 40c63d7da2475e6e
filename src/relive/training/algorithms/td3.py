"""TD3. Its policy and its exploration are DDPG's."""

import dataclasses

from relive.training.algorithms.actor_critic import make_critics
from relive.training.algorithms.config import Count, NotNegative
from relive.training.algorithms.ddpg import DDPGConfig, make_exploration
from relive.training.algorithms.environments import Environments
from relive.training.algorithms.off_policy import make_off_policy_trainer
from relive.training.losses.td3 import TD3Loss
from relive.training.models.actors import Actor
from relive.training.target_updaters import SoftUpdate
from relive.training.trainer import Trainer


@dataclasses.dataclass(frozen=True)
class TD3Config(DDPGConfig):
    policy_noise: NotNegative = 0.2
    noise_clip: NotNegative = 0.5
    policy_delay: Count = 2


def make_trainer(envs: Environments, policy: Actor, config: TD3Config) -> Trainer:
    env = envs.example
    loss = TD3Loss(
        policy.module,
        make_critics(env, config, count=2),
        action_spec=env.action_space,
        policy_noise=config.policy_noise,
        noise_clip=config.noise_clip,
        policy_delay=config.policy_delay,
        gamma=config.gamma,
        in_keys=policy.in_keys,
    )
    return make_off_policy_trainer(
        envs,
        policy,
        loss,
        config,
        target_updater=SoftUpdate(loss, tau=config.tau),
        target_interval=config.policy_delay,
        exploration=make_exploration(env, config),
    )
