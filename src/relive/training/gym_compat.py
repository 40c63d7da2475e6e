"""What differs between the supported versions of Gymnasium."""

from __future__ import annotations

import copy
import enum
from typing import Any

import gymnasium

from relive.runtime.compat import major_and_minor

# The values of `AutoresetMode`, which came with 1.1.
NEXT_STEP, SAME_STEP, DISABLED = "NextStep", "SameStep", "Disabled"

_VERSION = major_and_minor(gymnasium.__version__)
_gym: Any = gymnasium  # for what only other versions have


def _vector_classes(name: str) -> tuple[type, ...]:
    """0.29 has two families of them: `make_vec` uses the experimental one."""
    families = [_gym.vector] if _VERSION >= (1, 0) else [_gym.vector, _gym.experimental.vector]
    return tuple(getattr(family, name) for family in families)


def is_vector_env(env: Any) -> bool:
    """In 0.29 the wrappers of single environments also wrap vector ones."""
    kinds = _vector_classes("VectorEnv")
    if _VERSION >= (1, 0):
        return isinstance(env, kinds)
    return isinstance(env, kinds) or isinstance(getattr(env, "unwrapped", None), kinds)


def is_sync_vector_env(env: Any) -> bool:
    """Whether it is Gymnasium's own class, neither wrapped nor derived from."""
    return type(env) in _vector_classes("SyncVectorEnv")


def has_attribute(env: Any, name: str) -> bool:
    """`hasattr`, without the warning that the wrappers of 0.29 give."""
    warns = _VERSION < (1, 0) and isinstance(env, gymnasium.Wrapper)
    return name in dir(env) if warns else hasattr(env, name)


def vector_attribute(env: Any, name: str, *default: Any) -> Any:
    """`num_envs` or a single space, which the wrappers of 0.29 hand on only with a warning."""
    while _VERSION < (1, 0) and name not in dir(env) and "env" in vars(env):
        env = env.env
    return getattr(env, name, *default)


def autoreset_mode(env: Any) -> Any:
    """A vector environment's declared autoreset mode, or its version's only one; else None."""
    mode = env.metadata.get("autoreset_mode")
    if isinstance(mode, enum.Enum):
        # Before 1.4 these write their mode into a dict that all environments of a class share.
        inner = env.unwrapped
        built_in = _vector_classes("SyncVectorEnv") + _vector_classes("AsyncVectorEnv")
        if env.metadata is inner.metadata and isinstance(inner, built_in):
            mode = vars(inner).get("autoreset_mode", mode)
        return mode.value
    if mode is None and _VERSION < (1, 1):
        return SAME_STEP if _VERSION < (1, 0) else NEXT_STEP
    return mode


def has_masked_resets() -> bool:
    return _VERSION >= (1, 1)


def final_observation_key() -> str:
    """Where the info of a same-step reset has the observation that ended the episode."""
    return "final_observation" if _VERSION < (1, 0) else "final_obs"


def resets_itself(env: Any) -> bool:
    """Whether a single environment's last step resets it too, as 0.29's `AutoResetWrapper` does."""
    return _VERSION < (1, 0) and any(
        isinstance(layer, _gym.wrappers.AutoResetWrapper) for layer in _wrappers(env)
    )


def wrapper_skipping_final_observations(env: Any) -> Any:
    """A wrapper that changes observations but not the final ones in `info`, which 1.1 refuses."""
    if _VERSION >= (1, 0):
        return None
    for layer in _wrappers(env):
        if isinstance(layer, _gym.wrappers.AutoResetWrapper):
            break
        if isinstance(layer, _gym.ObservationWrapper | _gym.wrappers.NormalizeObservation):
            return layer
    return None


def _wrappers(env: Any) -> list[Any]:
    """The outermost first."""
    layers = []
    while env is not env.unwrapped and "env" in vars(env):
        layers.append(env)
        env = env.env
    return layers


class KeepsFinalObservation:
    """Stands in for a lane of 0.29's `SyncVectorEnv`, whose reset may overwrite a reused array."""

    def __init__(self, env: Any) -> None:
        self._env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def step(self, action: Any) -> tuple[Any, ...]:
        observation, reward, terminated, truncated, info = self._env.step(action)
        if terminated or truncated:
            observation = copy.deepcopy(observation)
        return observation, reward, terminated, truncated, info


def stack_frames(env: Any, count: int) -> Any:
    name = "FrameStack" if _VERSION < (1, 0) else "FrameStackObservation"
    return getattr(gymnasium.wrappers, name)(env, count)
