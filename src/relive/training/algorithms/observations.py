"""Makes an environment's observations fit the networks of the built-in algorithms."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym

from relive.training.collecting.stepping import Env
from relive.training.models.entries import (
    Entry,
    ObservationShape,
    entries_of,
    entries_to_json,
    is_image,
)
from relive.training.models.observation_format import ObservationFormat

# A `Dict`'s keys become keys of the step, where collectors, buffers and losses use these.
_RESERVED_KEYS = frozenset(
    {"action", "collector", "done", "next", "reward", "terminated", "truncated"}
    | {"episode", "gamma", "index", "priority_weight", "step_count", "steps_to_next_obs"}
    | {"action_log_prob", "advantage", "td_error", "traj_ids", "value_target"}
)


def fit_observations(env: Env, *, flatten_dicts: bool) -> Env:
    """``env``, with observations that are an image, a vector, or a ``Dict`` of arrays.

    Anything else is flattened to a vector, in which discrete values are one-hot.

    Args:
        flatten_dicts: flatten a ``Dict`` too, as the runs of release 1 did.
    """
    space = env.observation_space
    if isinstance(space, gym.spaces.Dict) and not flatten_dicts and (entries := entries_of(space)):
        return _with_step_keys(env, entries)
    dims = len(space.shape) if isinstance(space, gym.spaces.Box) else 0
    if dims == 1 or is_image(space):
        return env
    if dims > 3 or not space.is_np_flattenable:
        env.close()
        name = env.unwrapped.spec.id if env.unwrapped.spec else "the environment"
        found = f"arrays of shape {space.shape}" if dims else str(space)
        raise ValueError(
            f"observations must be images or flatten to a vector, but {name} gives {found}"
        )
    return _Flattened(env)


def has_images(env: Env) -> bool:
    """Whether the observation, or any entry of it, is an image."""
    return any(entry.kind == "image" for entry in entries_of(env.observation_space))


def observation_shape(env: Env) -> ObservationShape:
    """What to build networks for, given an environment from ``fit_observations``."""
    space = env.observation_space
    if isinstance(space, gym.spaces.Dict):
        return entries_to_json(entries_of(space))
    return [int(side) for side in space.shape or ()]


def describe_observations(env: Env) -> dict[str, Any]:
    """For a policy file: the observations as they were before ``fit_observations`` gave ``env``."""
    if isinstance(env, _Flattened | _Rekeyed) and (
        entries := entries_of(env.env.observation_space)
    ):
        return ObservationFormat(entries, flattened=isinstance(env, _Flattened)).to_json()
    return ObservationFormat(entries_of(env.observation_space)).to_json()


class _Flattened(gym.wrappers.FlattenObservation):
    """A class of its own, to tell it from a user's wrapper, which ``predict`` does not redo."""


def _with_step_keys(env: Env, entries: Sequence[Entry]) -> Env:
    clashes = any(entry.path[0] in _RESERVED_KEYS for entry in entries)
    if clashes or not all(isinstance(part, str) for entry in entries for part in entry.path):
        return _Rekeyed(env, entries, ("observation",) if clashes else ())
    return env


class _Rekeyed(gym.ObservationWrapper):
    """Puts a ``Dict``'s entries under ``prefix``, with text for every key and tuple position."""

    def __init__(self, env: Env, entries: Sequence[Entry], prefix: tuple[str, ...]) -> None:
        super().__init__(env)
        self._paths = {(*prefix, *map(str, entry.path)): entry.path for entry in entries}
        self.observation_space = _nested(self._leaves(env.observation_space), gym.spaces.Dict)

    def observation(self, observation: Any) -> Any:
        return _nested(self._leaves(observation), dict)

    def _leaves(self, tree: Any) -> dict[tuple[str, ...], Any]:
        return {
            key: functools.reduce(operator.getitem, path, tree) for key, path in self._paths.items()
        }


def _nested(leaves: dict[tuple[str, ...], Any], make: Callable[[list[Any]], Any]) -> Any:
    """``make`` gets a list of pairs, since ``gym.spaces.Dict`` would sort the keys of a dict."""
    if () in leaves:
        return leaves[()]
    branches: dict[str, dict[tuple[str, ...], Any]] = {}
    for key, leaf in leaves.items():
        branches.setdefault(key[0], {})[key[1:]] = leaf
    return make([(name, _nested(branch, make)) for name, branch in branches.items()])
