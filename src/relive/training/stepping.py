"""The border between a Gymnasium environment (NumPy) and a policy (TensorDict)."""

from collections.abc import Callable
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import TensorDict, TensorDictBase

Env: TypeAlias = gym.Env[Any, Any]
Policy: TypeAlias = Callable[[TensorDictBase], TensorDictBase]

_ARRAY_SPACES = (
    gym.spaces.Box,
    gym.spaces.Discrete,
    gym.spaces.MultiBinary,
    gym.spaces.MultiDiscrete,
)


def check_env(env: object) -> None:
    """Refuse anything but one environment whose observations and actions are arrays."""
    if isinstance(env, gym.vector.VectorEnv):
        raise TypeError(
            "vector environments are not supported: use a single one, as from gymnasium.make"
        )
    if not isinstance(env, gym.Env):
        raise TypeError(f"expected a Gymnasium environment, got {type(env).__name__}")
    for role, space, wrapper in (
        ("observation", env.observation_space, "FlattenObservation"),
        ("action", env.action_space, "TransformAction"),
    ):
        if not isinstance(space, _ARRAY_SPACES):
            raise TypeError(
                f"the {role} space must be Box, Discrete, MultiBinary or MultiDiscrete, "
                f"got {type(space).__name__}; gymnasium.wrappers.{wrapper} can convert it"
            )


def empty_rows(space: gym.Space[Any], count: int) -> NDArray[Any]:
    return np.empty((count, *(space.shape or ())), dtype=space.dtype)


class PolicyRunner:
    """Asks a policy for one environment's next action."""

    def __init__(self, policy: Policy, env: Env) -> None:
        if not callable(policy):
            raise TypeError(f"policy must be callable, got {type(policy).__name__}")
        self._policy = policy
        self._observation_dtype = env.observation_space.dtype
        self._action_space = env.action_space
        self._discrete = isinstance(env.action_space, gym.spaces.Discrete)

    def __call__(self, observation: Any) -> tuple[Any, TensorDictBase]:
        """Return the action as the environment takes it, and all that the policy wrote."""
        # A copy, since the environment may reuse its array and the policy may edit it.
        copy = torch.from_numpy(np.array(observation, dtype=self._observation_dtype))
        output = self._policy(TensorDict({"observation": copy}, batch_size=()))
        action = output.get("action", None) if isinstance(output, TensorDictBase) else None
        if action is None:
            raise ValueError("the policy must return a TensorDict with the key 'action'")
        space = self._action_space
        if action.shape != space.shape:
            raise ValueError(
                f"the policy's 'action' must have shape {space.shape} for {space}, "
                f"got {tuple(action.shape)}"
            )
        if action.is_floating_point() and not np.issubdtype(space.dtype, np.floating):
            raise ValueError(
                f"the policy's 'action' must hold integers for {space}, got {action.dtype}"
            )
        if self._discrete:
            return int(action), output
        return action.numpy(force=True).astype(space.dtype), output
