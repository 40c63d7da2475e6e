"""Steps an environment from one episode into the next, however it expects to be reset."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv

from relive.runtime.interrupts import always
from relive.training import gym_compat
from relive.training.collecting.spaces import ObservationReader, Rows
from relive.training.collecting.stepping import Env, VectorEnv, lane_shape
from relive.training.gym_compat import DISABLED, NEXT_STEP, SAME_STEP


class SingleStepper:
    """Resets its environment when an episode has ended."""

    def __init__(self, env: Env, seed: int | None) -> None:
        self._env = env
        self._reader = ObservationReader(env.observation_space)
        self._resets_itself = gym_compat.resets_itself(env)
        if self._resets_itself:
            _check_final_observations(env)
        self.restart(seed)

    def restart(self, seed: int | None) -> None:
        """Abandon the episode under way. The next one starts from ``seed``."""
        self._seed = seed
        self._observation: Any = None  # None between episodes

    def abandon_episodes(self) -> None:
        """Force a reset after an exception, which may have lost a step."""
        self._observation = None

    def observe(self) -> Any:
        """A copy of the current observation, after a reset if one is due."""
        if self._observation is None:
            self._observation = self._reader.read(self._env.reset(seed=self._seed)[0])
            self._seed = None  # seeding again would replay the same episode
        return self._observation

    def step(self, action: Any, next_observations: Rows, row: int) -> tuple[Any, Any, Any]:
        """Record the observation that ``action`` leads to; return the reward and end flags."""
        observation, reward, terminated, truncated, info = self._env.step(action)
        if self._resets_itself and (terminated or truncated):
            observation = info[gym_compat.final_observation_key()]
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
        if self._mode == NEXT_STEP and _can_reset_early(env):
            self._mode = DISABLED  # no reset steps, so all lanes advance together
        # Gymnasium does not copy a final observation, so a reset in the same step may overwrite it.
        self._defers_resets = self._copies_final_observations = False
        if self._mode == SAME_STEP and gym_compat.has_masked_resets():
            self._defers_resets = _is_sync_in_same_step_mode(env)
        elif self._mode == SAME_STEP:
            self._copies_final_observations = gym_compat.is_sync_vector_env(env.unwrapped)
        if self._defers_resets:
            self._mode = DISABLED
        if self._mode == SAME_STEP:
            _check_final_observations(env)
        self._reader = ObservationReader(env.observation_space)
        self.has_reset_steps = self._mode == NEXT_STEP
        self.ended = np.zeros(lane_shape(env), np.bool_)
        self.restart(seed)

    def restart(self, seed: int | None) -> None:
        self._seed = seed
        self._observation: Any = None
        if not self.has_reset_steps:  # otherwise a pending reset step may survive the reset
            self.ended = np.zeros_like(self.ended)

    def abandon_episodes(self) -> None:
        self._observation = None
        # Any lane may be due a reset step, so the first step of each is dropped.
        self.ended = np.full_like(self.ended, self.has_reset_steps)

    def observe(self) -> Any:
        if self._observation is None:
            self._observation = self._reader.read(self._env.reset(seed=self._seed)[0])
            self._seed = None
        elif self._mode == DISABLED and self.ended.any():
            observation, _ = self._env.reset(options={"reset_mask": self.ended})
            self._observation = self._reader.read(observation)
            self.ended = np.zeros_like(self.ended)
        return self._observation

    def step(self, action: Any, next_observations: Rows, row: int) -> tuple[Any, Any, Any]:
        observation, reward, terminated, truncated, info = self._step_env(action)
        next_observations[row] = self._observation = self._reader.read(observation)
        self.ended = np.logical_or(terminated, truncated)
        if self._mode == SAME_STEP:
            for lane in np.flatnonzero(self.ended).tolist():
                next_observations[row, lane] = self._read_final(info, lane)
        return reward, terminated, truncated

    def _step_env(self, action: Any) -> Any:
        env: Any = self._env
        if self._defers_resets:
            with always(setattr, env, "autoreset_mode", env.autoreset_mode):
                env.autoreset_mode = type(env.autoreset_mode)(DISABLED)
                return env.step(action)
        if self._copies_final_observations:
            inner = env.unwrapped
            with always(setattr, inner, "envs", inner.envs):
                inner.envs = [gym_compat.KeepsFinalObservation(lane) for lane in inner.envs]
                return env.step(action)
        return env.step(action)

    def _read_final(self, info: Any, lane: int) -> Any:
        reader = ObservationReader(
            gym_compat.vector_attribute(self._env, "single_observation_space")
        )
        final = reader.read(_final_observation(info, lane))
        if _equals_current(final, self._observation, lane):
            warnings.warn(
                "an episode's final observation equals the next one's first. If the environment "
                "reuses its arrays, a same-step reset overwrote it; return copies, or choose "
                "another autoreset mode",
                stacklevel=1,
            )
        return final


def make_stepper(env: Any, seed: int | None) -> SingleStepper | VectorStepper:
    return VectorStepper(env, seed) if gym_compat.is_vector_env(env) else SingleStepper(env, seed)


def _autoreset_mode(env: VectorEnv) -> str:
    mode: str = gym_compat.autoreset_mode(env)
    if mode not in (NEXT_STEP, SAME_STEP, DISABLED):
        # A wrong guess would silently store resets as steps, or drop real ones.
        raise TypeError(
            f"{type(env).__name__} must say how it resets: set its metadata['autoreset_mode'] "
            f"to a gymnasium.vector.AutoresetMode, got {mode!r}"
        )
    return mode


def _is_sync_in_same_step_mode(env: Any) -> bool:
    return gym_compat.is_sync_vector_env(env) and env.autoreset_mode.value == SAME_STEP


def _check_final_observations(env: Env | VectorEnv) -> None:
    if (wrapper := gym_compat.wrapper_skipping_final_observations(env)) is not None:
        raise TypeError(
            f"{type(wrapper).__name__} does not change the final observations that the environment "
            "under it puts in info as it resets; wrap each single environment in it first"
        )


def _can_reset_early(env: VectorEnv) -> bool:
    """Whether a masked reset is known to cancel the reset that the next step would make.

    Other environments may ignore the mask, and wrappers may refuse it. An async worker without
    shared memory resets a second time.
    """
    if not gym_compat.has_masked_resets():
        return False
    if type(env) is AsyncVectorEnv:
        return bool(env.shared_memory) and env.worker is None
    return gym_compat.is_sync_vector_env(env)


def _final_observation(info: Any, lane: int) -> Any:
    key = gym_compat.final_observation_key()
    try:
        # The wrapper DictInfoToList gives each lane its own dict.
        return info[lane][key] if isinstance(info, list) else info[key][lane]
    except KeyError:
        raise ValueError(
            "an episode ended in same-step autoreset mode, but the environment's info has no "
            f"{key!r}; check its metadata['autoreset_mode']"
        ) from None


def _equals_current(final: Any, observation: Any, lane: int) -> bool:
    """Whether a lane's final observation equals its current one. Integers may by chance."""
    if isinstance(final, dict):
        return all(_equals_current(entry, observation[name], lane) for name, entry in final.items())
    return bool(final.dtype.kind == "f" and np.array_equal(final, observation[lane]))
