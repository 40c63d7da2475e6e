"""Turns an environment id into an environment that the built-in algorithms can learn."""

import warnings

import gymnasium as gym

from relive.training.algorithms.observations import fit_observations
from relive.training.collecting.stepping import Env
from relive.training.gym_compat import stack_frames


def make_env(env_id: str, *, flatten_dicts: bool = False) -> Env:
    """The environment, with observations as ``fit_observations`` makes them."""
    try:
        with warnings.catch_warnings():
            # Gymnasium warns of an old version, then says the same in its error if it is gone.
            warnings.filterwarnings("ignore", ".*is out of date", DeprecationWarning)
            env = _make_atari(env_id) if env_id.startswith("ALE/") else gym.make(env_id)
    except (gym.error.Error, ImportError, TypeError, ValueError) as error:
        raise ValueError(f"cannot make the environment {env_id!r}: {error}") from error
    return fit_observations(env, flatten_dicts=flatten_dicts)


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
