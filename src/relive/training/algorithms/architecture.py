"""Which algorithm fits which action space, and the description that a policy is built from."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

from relive.training.algorithms.learning import LearningConfig
from relive.training.bounds import describe_bounds, is_bounded_box, is_real_box
from relive.training.stepping import Env


def _is_index(space: object) -> bool:
    return isinstance(space, gym.spaces.Discrete) and bool(space.start == 0)


_DISCRETE = "a Discrete action space that starts at 0"
_BOUNDED = "a Box action space of floats with finite bounds"
_NEEDS: dict[str, tuple[Callable[[object], bool], str]] = {
    "dqn": (_is_index, _DISCRETE),
    "ddpg": (is_bounded_box, _BOUNDED),
    "td3": (is_bounded_box, _BOUNDED),
    "sac": (is_bounded_box, _BOUNDED),
    "ppo": (
        lambda space: _is_index(space) or is_real_box(space),
        f"{_DISCRETE} or a Box of floats",
    ),
}


def describe(algorithm: str, env: Env, config: LearningConfig) -> dict[str, Any]:
    """``observation_shape``, ``hidden_sizes``, and ``action_count`` or ``low`` and ``high``."""
    space = env.action_space
    fits, need = _NEEDS[algorithm]
    if not fits(space):
        others = [name for name, (other_fits, _) in _NEEDS.items() if other_fits(space)]
        advice = f"algorithms that fit: {', '.join(others)}" if others else "no algorithm fits it"
        one_line = " ".join(str(space).split())
        raise ValueError(f"{algorithm} needs {need}, got {one_line}; {advice}")
    is_discrete = isinstance(space, gym.spaces.Discrete)
    return {
        "observation_shape": observation_shape(env),
        "hidden_sizes": list(config.hidden_sizes),
        **({"action_count": gym.spaces.flatdim(space)} if is_discrete else describe_bounds(space)),
    }


def observation_shape(env: Env) -> list[int]:
    return [int(side) for side in env.observation_space.shape or ()]
