"""Steps an environment from one episode into the next, however it expects to be reset."""

from __future__ import annotations

import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from relive.interrupts import always
from relive.training.collecting.spaces import ObservationReader, Rows
from relive.training.collecting.stepping import Env, VectorEnv


class SingleStepper:
    """Resets its environment when an episode has ended."""

    def __init__(self, env: Env, seed: int | None) -> None:
        self._env = env
        self._reader = ObservationReader(env.observation_space)
        self.restart(seed)

    def restart(self, seed: int | None) -> None:
        """Abandon the episode under way. The next one starts from ``seed``."""
        self._seed = seed
        self._observation: Any = None  # None between episodes

    def give_up(self) -> None:
        """After an exception: the environment may have taken a step that nobody saw."""
        self._observation = None

    def observe(self) -> Any:
        """A copy of the observation that the next action answers."""
        if self._observation is None:
            self._observation = self._reader.read(self._env.reset(seed=self._seed)[0])
            self._seed = None  # seeding again would replay the same episode
        return self._observation

    def step(self, action: Any, next_observations: Rows, row: int) -> tuple[Any, Any, Any]:
        """Record the observation that ``action`` leads to; return the reward and end flags."""
        observation, reward, terminated, truncated, _ = self._env.step(action)
        next_observations[row] = observation = self._reader.read(observation)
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
        # Gymnasium does not copy a final observation, so a reset in the same step may overwrite it.
        self._defers_resets = (
            type(env) is SyncVectorEnv
            and self._mode is env.autoreset_mode is AutoresetMode.SAME_STEP
        )
        if self._defers_resets:
            self._mode = AutoresetMode.DISABLED
        self._reader = ObservationReader(env.observation_space)
        self.has_reset_steps = self._mode is AutoresetMode.NEXT_STEP
        self.ended = np.zeros(env.num_envs, np.bool_)
        self.restart(seed)

    def restart(self, seed: int | None) -> None:
        self._seed = seed
        self._observation: Any = None
        if not self.has_reset_steps:  # in some that have them, a reset leaves that step due
            self.ended = np.zeros_like(self.ended)

    def give_up(self) -> None:
        self._observation = None
        # Any lane may be due a reset step, so the first step of each is dropped.
        self.ended = np.full_like(self.ended, self.has_reset_steps)

    def observe(self) -> Any:
        if self._observation is None:
            self._observation = self._reader.read(self._env.reset(seed=self._seed)[0])
            self._seed = None
        elif self._mode is AutoresetMode.DISABLED and self.ended.any():
            observation, _ = self._env.reset(options={"reset_mask": self.ended})
            self._observation = self._reader.read(observation)
            self.ended = np.zeros_like(self.ended)
        return self._observation

    def step(self, action: Any, next_observations: Rows, row: int) -> tuple[Any, Any, Any]:
        step = self._step_without_resets if self._defers_resets else self._env.step
        observation, reward, terminated, truncated, info = step(action)
        next_observations[row] = self._observation = self._reader.read(observation)
        self.ended = np.logical_or(terminated, truncated)
        if self._mode is AutoresetMode.SAME_STEP:
            for lane in np.flatnonzero(self.ended).tolist():
                next_observations[row, lane] = self._read_final(info, lane)
        return reward, terminated, truncated

    def _step_without_resets(self, action: Any) -> Any:
        env: Any = self._env
        with always(setattr, env, "autoreset_mode", AutoresetMode.SAME_STEP):
            env.autoreset_mode = AutoresetMode.DISABLED
            return env.step(action)

    def _read_final(self, info: Any, lane: int) -> Any:
        reader = ObservationReader(self._env.single_observation_space)
        final = reader.read(_final_observation(info, lane))
        if _is_first_of(final, self._observation, lane):
            warnings.warn(
                "an episode's final observation equals the next one's first. If the environment "
                "reuses its arrays, a same-step reset overwrote it; return copies, or choose "
                "another autoreset mode",
                stacklevel=1,
            )
        return final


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


def _is_first_of(final: Any, observation: Any, lane: int) -> bool:
    """Whether a lane's final observation is its present one, in floats, which seldom recur."""
    if isinstance(final, dict):
        return all(_is_first_of(entry, observation[name], lane) for name, entry in final.items())
    return bool(final.dtype.kind == "f" and np.array_equal(final, observation[lane]))
