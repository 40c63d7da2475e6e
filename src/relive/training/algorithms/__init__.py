"""The algorithms of ``relive train``, one a file."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import nn

from relive.training.algorithms import ddpg, dqn, ppo, sac, td3
from relive.training.checks import check_choice
from relive.training.config import RunConfig
from relive.training.stepping import Env
from relive.training.trainer import Trainer


class Algorithm(NamedTuple):
    config_class: type[RunConfig]
    #: (env, config) -> the JSON-ready arguments of ``make_policy``; refuses an unfit environment.
    describe_policy: Callable[[Env, Any], dict[str, Any]]
    make_policy: Callable[..., nn.Module]
    #: (env_maker, policy, config) -> a trainer with all but evaluation and the logger wired.
    make_trainer: Callable[[Callable[[], Env], Any, Any], Trainer]


ALGORITHMS = {
    "dqn": Algorithm(dqn.DQNConfig, dqn.describe_policy, dqn.make_policy, dqn.make_trainer),
    "ddpg": Algorithm(ddpg.DDPGConfig, ddpg.describe_policy, ddpg.make_policy, ddpg.make_trainer),
    "td3": Algorithm(td3.TD3Config, td3.describe_policy, ddpg.make_policy, td3.make_trainer),
    "sac": Algorithm(sac.SACConfig, sac.describe_policy, sac.make_policy, sac.make_trainer),
    "ppo": Algorithm(ppo.PPOConfig, ppo.describe_policy, ppo.make_policy, ppo.make_trainer),
}


def find_algorithm(name: str) -> Algorithm:
    return ALGORITHMS[check_choice("algorithm", name, ALGORITHMS)]
