"""TD3. Its policy and its exploration are DDPG's."""

import dataclasses
from collections.abc import Callable
from typing import Any

from relive.training.actors import Actor
from relive.training.algorithms.actor_critic import make_critics
from relive.training.algorithms.architecture import describe
from relive.training.algorithms.ddpg import DDPGConfig, make_exploration
from relive.training.algorithms.off_policy import make_off_policy_trainer
from relive.training.checks import check_count, check_not_negative
from relive.training.losses.td3 import TD3Loss
from relive.training.stepping import Env
from relive.training.target_updaters import SoftUpdate
from relive.training.trainer import Trainer


@dataclasses.dataclass(frozen=True)
class TD3Config(DDPGConfig):
    policy_noise: float = 0.2
    noise_clip: float = 0.5
    policy_delay: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        check_not_negative("policy_noise", self.policy_noise)
        check_not_negative("noise_clip", self.noise_clip)
        check_count("policy_delay", self.policy_delay)


def describe_policy(env: Env, config: TD3Config) -> dict[str, Any]:
    return describe("td3", env, config)


def make_trainer(env_maker: Callable[[], Env], policy: Actor, config: TD3Config) -> Trainer:
    env = env_maker()
    loss = TD3Loss(
        policy.module,
        make_critics(env, config, count=2),
        action_spec=env.action_space,
        policy_noise=config.policy_noise,
        noise_clip=config.noise_clip,
        policy_delay=config.policy_delay,
        gamma=config.gamma,
    )
    return make_off_policy_trainer(
        env,
        policy,
        loss,
        config,
        target_updater=SoftUpdate(loss, tau=config.tau),
        target_interval=config.policy_delay,
        exploration=make_exploration(env, config),
    )
