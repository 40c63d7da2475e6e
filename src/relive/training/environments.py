"""Turns an environment id into an environment that the built-in algorithms can learn."""

import warnings

import gymnasium as gym

from relive.training.stepping import Env


def make_flat_env(env_id: str) -> Env:
    """The environment, with its observations as vectors (one-hot where they are discrete)."""
    try:
        with warnings.catch_warnings():
            # Gymnasium warns of an old version, then says the same in its error if it is gone.
            warnings.filterwarnings("ignore", ".*is out of date", DeprecationWarning)
            env = gym.make(env_id)
    except (gym.error.Error, ImportError, TypeError, ValueError) as error:
        raise ValueError(f"cannot make the environment {env_id!r}: {error}") from error
    space = env.observation_space
    if isinstance(space, gym.spaces.Box) and len(space.shape) == 1:
        return env
    is_image = isinstance(space, gym.spaces.Box) and len(space.shape) > 2
    if is_image or not space.is_np_flattenable:
        env.close()
        found = f"images of shape {space.shape}" if is_image else str(space)
        raise ValueError(f"observations must flatten to a vector, but {env_id} gives {found}")
    return gym.wrappers.FlattenObservation(env)
