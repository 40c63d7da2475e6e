"""Makes an environment's observations fit the networks of the built-in algorithms."""

import gymnasium as gym
import numpy as np

from relive.training.collecting.stepping import Env


def fit_observations(env: Env, *, flatten_dicts: bool) -> Env:
    """``env``, with observations that are images, or else vectors (one-hot if discrete).

    Args:
        flatten_dicts: make one vector of a ``Dict`` too, as the runs of release 1 did.
    """
    space = env.observation_space
    dims = len(space.shape) if isinstance(space, gym.spaces.Box) else 0
    if dims == 1 or has_images(env):
        return env
    if dims > 3 or not space.is_np_flattenable:
        env.close()
        name = env.unwrapped.spec.id if env.unwrapped.spec else "the environment"
        found = f"arrays of shape {space.shape}" if dims else str(space)
        raise ValueError(
            f"observations must be images or flatten to a vector, but {name} gives {found}"
        )
    return gym.wrappers.FlattenObservation(env)


def has_images(env: Env) -> bool:
    """Whether observations have three dimensions, or are two-dimensional uint8."""
    space = env.observation_space
    if not isinstance(space, gym.spaces.Box):
        return False
    return len(space.shape) == 3 or (len(space.shape) == 2 and space.dtype == np.uint8)


def observation_shape(env: Env) -> list[int]:
    return [int(side) for side in env.observation_space.shape or ()]
