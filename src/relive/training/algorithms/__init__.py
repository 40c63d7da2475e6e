"""The algorithms of ``relive train``, one a file, and the action spaces that each fits."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym

from relive.training.algorithms import ddpg, dqn, ppo, sac, td3
from relive.training.algorithms.config import RunConfig
from relive.training.algorithms.environments import Environments
from relive.training.algorithms.observations import observation_shape
from relive.training.checks import check_choice
from relive.training.collecting.stepping import Env
from relive.training.models.actors import Actor
from relive.training.models.bounds import describe_bounds, is_bounded_box, is_real_box
from relive.training.trainer import Trainer


class Actions(NamedTuple):
    description: str
    include: Callable[[object], bool]


def _is_index(space: object) -> bool:
    return isinstance(space, gym.spaces.Discrete) and bool(space.start == 0)


_DISCRETE = Actions("a Discrete action space that starts at 0", _is_index)
_BOUNDED = Actions("a Box action space of floats with finite bounds", is_bounded_box)
_EITHER = Actions(
    f"{_DISCRETE.description} or a Box of floats",
    lambda space: _is_index(space) or is_real_box(space),
)


class Algorithm(NamedTuple):
    name: str
    actions: Actions
    config_class: type[RunConfig]
    make_policy: Callable[..., Actor]
    #: (envs, policy, config) -> a trainer with all but evaluation and the logger wired.
    make_trainer: Callable[[Environments, Any, Any], Trainer]

    def describe_policy(self, env: Env, config: RunConfig) -> dict[str, Any]:
        """The JSON-ready arguments of ``make_policy``. Refuses an unfit environment."""
        space = env.action_space
        self._check_fit(space)
        description = {key: getattr(config, key) for key in config.policy_keys}
        description["observation_shape"] = observation_shape(env)
        if _is_index(space):
            return description | {"action_count": gym.spaces.flatdim(space)}
        return description | describe_bounds(space)

    def _check_fit(self, space: gym.Space[Any]) -> None:
        if self.actions.include(space):
            return
        others = [name for name, other in ALGORITHMS.items() if other.actions.include(space)]
        advice = f"algorithms that fit: {', '.join(others)}" if others else "no algorithm fits it"
        one_line = " ".join(str(space).split())
        raise ValueError(f"{self.name} needs {self.actions.description}, got {one_line}; {advice}")


ALGORITHMS = {
    algorithm.name: algorithm
    for algorithm in (
        Algorithm("dqn", _DISCRETE, dqn.DQNConfig, dqn.make_policy, dqn.make_trainer),
        Algorithm("ddpg", _BOUNDED, ddpg.DDPGConfig, ddpg.make_policy, ddpg.make_trainer),
        Algorithm("td3", _BOUNDED, td3.TD3Config, ddpg.make_policy, td3.make_trainer),
        Algorithm("sac", _BOUNDED, sac.SACConfig, sac.make_policy, sac.make_trainer),
        Algorithm("ppo", _EITHER, ppo.PPOConfig, ppo.make_policy, ppo.make_trainer),
    )
}


def find_algorithm(name: str) -> Algorithm:
    return ALGORITHMS[check_choice("algorithm", name, ALGORITHMS)]
