"""Converts between a Gymnasium environment (NumPy) and a policy (TensorDict)."""

from collections.abc import Callable
from typing import Any, TypeAlias

import gymnasium as gym
from tensordict import TensorDict, TensorDictBase

from relive.training.collecting.spaces import ActionReader, as_tensors, check_space
from relive.training.gym_compat import is_vector_env, vector_attribute

Env: TypeAlias = gym.Env[Any, Any]
VectorEnv: TypeAlias = "gym.vector.VectorEnv[Any, Any, Any]"
Policy: TypeAlias = Callable[[TensorDictBase], TensorDictBase]

_STEP_KEYS = ("action", "collector", "done", "next", "reward", "terminated", "truncated")


def check_env(env: Any) -> None:
    """Refuse anything but an environment, single or vector, whose steps fit in a TensorDict."""
    if not (isinstance(env, gym.Env) or is_vector_env(env)):
        raise TypeError(f"expected a Gymnasium environment, got {type(env).__name__}")
    check_space(env.observation_space, "observation_space", "FlattenObservation")
    check_space(env.action_space, "action_space", "TransformAction")
    if isinstance(env.observation_space, gym.spaces.Dict):
        for key in _STEP_KEYS:
            if key in env.observation_space.spaces:
                raise TypeError(
                    f"observation_space has the key {key!r}, which a step uses for something "
                    "else; gymnasium.wrappers.TransformObservation can rename it"
                )


def check_single_env(env: object) -> None:
    if is_vector_env(env):
        raise TypeError(
            "evaluation takes a single environment, as from gymnasium.make, not a vector one"
        )
    check_env(env)


def lane_shape(env: "Env | VectorEnv") -> tuple[int, ...]:
    """The batch shape of one step. A lane is one environment of a vector environment."""
    return (vector_attribute(env, "num_envs"),) if is_vector_env(env) else ()


class PolicyRunner:
    """Asks a policy for an environment's next action."""

    def __init__(self, policy: Policy, env: "Env | VectorEnv") -> None:
        if not callable(policy):
            raise TypeError(f"policy must be callable, got {type(policy).__name__}")
        self._policy = policy
        self._lane_shape = lane_shape(env)
        single = env.action_space
        if self._lane_shape:
            single = vector_attribute(env, "single_action_space", single)
        self._actions = ActionReader(env.action_space, single)

    def __call__(self, observation: Any) -> tuple[Any, TensorDictBase]:
        """Return the action as the environment takes it, and all that the policy wrote.

        ``observation`` is a copy from an ``ObservationReader``, which the policy may edit.
        """
        # A ``Dict`` observation's entries are keys of the step itself, as in TorchRL.
        tensors = as_tensors(observation)
        fields = tensors if isinstance(tensors, dict) else {"observation": tensors}
        output = self._policy(TensorDict(fields, batch_size=self._lane_shape))
        action = output.get("action", None) if isinstance(output, TensorDictBase) else None
        return self._actions.read(action), output
