"""Turns an environment id into an environment that the built-in algorithms can learn."""

import warnings

import gymnasium as gym
import numpy as np

from relive.training.collecting.stepping import Env
from relive.training.gym_compat import stack_frames


def make_env(env_id: str) -> Env:
    """The environment, with observations that are images, or else vectors (one-hot if discrete)."""
    try:
        with warnings.catch_warnings():
            # Gymnasium warns of an old version, then says the same in its error if it is gone.
            warnings.filterwarnings("ignore", ".*is out of date", DeprecationWarning)
            env = _make_atari(env_id) if env_id.startswith("ALE/") else gym.make(env_id)
    except (gym.error.Error, ImportError, TypeError, ValueError) as error:
        raise ValueError(f"cannot make the environment {env_id!r}: {error}") from error
    space = env.observation_space
    dims = len(space.shape) if isinstance(space, gym.spaces.Box) else 0
    if dims == 1 or has_images(env):
        return env
    if dims > 3 or not space.is_np_flattenable:
        env.close()
        found = f"arrays of shape {space.shape}" if dims else str(space)
        raise ValueError(
            f"observations must be images or flatten to a vector, but {env_id} gives {found}"
        )
    return gym.wrappers.FlattenObservation(env)


def _make_atari(env_id: str) -> Env:
    """As in Mnih et al. 2015: every fourth frame, in grey at 84 by 84, in stacks of four."""
    try:
        import ale_py
        import cv2  # noqa: F401
    except ModuleNotFoundError as error:
        raise ImportError(f"it needs {error.name}: pip install 'relive[atari]'") from None
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Warning)  # no banner
    env = gym.wrappers.AtariPreprocessing(gym.make(env_id, frameskip=1))
    stacked: Env = stack_frames(env, 4)
    return stacked


def is_atari(env: Env) -> bool:
    return env.spec is not None and env.spec.namespace == "ALE"


def has_images(env: Env) -> bool:
    """Whether observations have three dimensions, or are two-dimensional uint8."""
    space = env.observation_space
    if not isinstance(space, gym.spaces.Box):
        return False
    return len(space.shape) == 3 or (len(space.shape) == 2 and space.dtype == np.uint8)


def observation_shape(env: Env) -> list[int]:
    return [int(side) for side in env.observation_space.shape or ()]
