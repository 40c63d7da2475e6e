"""Steps an environment from one episode into the next, however it expects to be reset."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from relive.training.collecting.spaces import Rows
from relive.training.collecting.stepping import Env, VectorEnv


class SingleStepper:
    """Resets its environment when an episode has ended."""

    def __init__(self, env: Env, seed: int | None) -> None:
        self._env = env
        self.restart(seed)

    def restart(self, seed: int | None) -> None:
        """Abandon the episode under way. The next one starts from ``seed``."""
        self._seed = seed
        self._observation: Any = None  # None between episodes

    def observe(self) -> Any:
        """The observation that the next action answers."""
        if self._observation is None:
            self._observation, _ = self._env.reset(seed=self._seed)
            self._seed = None  # seeding again would replay the same episode
        return self._observation

    def step(self, action: Any, next_observations: Rows, row: int) -> tuple[Any, Any, Any]:
        """Record the observation that ``action`` leads to; return the reward and end flags."""
        observation, reward, terminated, truncated, _ = self._env.step(action)
        next_observations[row] = observation
        self._observation = None if terminated or truncated else observation
        return reward, terminated, truncated


class VectorStepper:
    """The same for a vector environment, in any autoreset mode.

    Attributes:
        ended: the lanes whose latest step ended an episode.
        has_reset_steps: those lanes spend their next step on a reset, which is no real step.
    """

    def __init__(self, env: VectorEnv, seed: int | None) -> None:
        self._env = env
        self._mode = _autoreset_mode(env)
        if self._mode is AutoresetMode.NEXT_STEP and _can_reset_early(env):
            self._mode = AutoresetMode.DISABLED  # no reset steps, so the lanes stay level
        self.has_reset_steps = self._mode is AutoresetMode.NEXT_STEP
        self.ended = np.zeros(env.num_envs, np.bool_)
        self.restart(seed)

    def restart(self, seed: int | None) -> None:
        self._seed = seed
        self._observation: Any = None
        if not self.has_reset_steps:  # in some that have them, a reset leaves that step due
            self.ended = np.zeros_like(self.ended)

    def observe(self) -> Any:
        if self._observation is None:
            self._observation, _ = self._env.reset(seed=self._seed)
        elif self._mode is AutoresetMode.DISABLED and self.ended.any():
            self._observation, _ = self._env.reset(options={"reset_mask": self.ended})
            self.ended = np.zeros_like(self.ended)
        return self._observation

    def step(self, action: Any, next_observations: Rows, row: int) -> tuple[Any, Any, Any]:
        self._observation, reward, terminated, truncated, info = self._env.step(action)
        next_observations[row] = self._observation
        self.ended = np.logical_or(terminated, truncated)
        if self._mode is AutoresetMode.SAME_STEP:
            for lane in np.flatnonzero(self.ended).tolist():
                next_observations[row, lane] = _final_observation(info, lane)
        return reward, terminated, truncated


def make_stepper(env: Env | VectorEnv, seed: int | None) -> SingleStepper | VectorStepper:
    if isinstance(env, gym.vector.VectorEnv):
        return VectorStepper(env, seed)
    return SingleStepper(env, seed)


def _autoreset_mode(env: VectorEnv) -> AutoresetMode:
    mode = env.metadata.get("autoreset_mode")
    try:
        return AutoresetMode(mode)
    except ValueError:
        # A wrong guess would silently store resets as steps, or drop real ones.
        raise TypeError(
            f"{type(env).__name__} must say how it resets: set its metadata['autoreset_mode'] "
            f"to a gymnasium.vector.AutoresetMode, got {mode!r}"
        ) from None


def _can_reset_early(env: VectorEnv) -> bool:
    """Whether a masked reset is known to cancel the reset that the next step would make.

    Other environments may ignore the mask, and wrappers may refuse it. An async worker without
    shared memory resets a second time.
    """
    if type(env) is AsyncVectorEnv:
        return bool(env.shared_memory) and env.worker is None
    return type(env) is SyncVectorEnv


def _final_observation(info: Any, lane: int) -> Any:
    try:
        # The wrapper DictInfoToList gives each lane its own dict.
        return info[lane]["final_obs"] if isinstance(info, list) else info["final_obs"][lane]
    except KeyError:
        raise ValueError(
            "an episode ended in same-step autoreset mode, but the environment's info has no "
            "'final_obs'; check its metadata['autoreset_mode']"
        ) from None
