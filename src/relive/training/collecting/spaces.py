"""Moves the values of Gymnasium spaces between NumPy and torch."""

import math
import warnings
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import TensorDictBase

from relive.training.collecting.casting import cast

Space: TypeAlias = gym.Space[Any]
Tensors: TypeAlias = "torch.Tensor | dict[str, Tensors]"
Path: TypeAlias = tuple[str, ...]

_ARRAY_SPACES = (
    gym.spaces.Box,
    gym.spaces.Discrete,
    gym.spaces.MultiBinary,
    gym.spaces.MultiDiscrete,
)


def check_space(space: Space, name: str, wrapper: str) -> None:
    """Refuse a space whose values are not arrays, or dicts of them."""
    if isinstance(space, gym.spaces.Dict):
        for key, entry in space.spaces.items():
            if not isinstance(key, str):
                raise TypeError(f"the keys of {name} must be strings, got {key!r}")
            check_space(entry, f"{name}[{key!r}]", wrapper)
    elif not isinstance(space, _ARRAY_SPACES):
        raise TypeError(
            f"{name} must be Box, Discrete, MultiBinary, MultiDiscrete or a Dict of these, "
            f"got {type(space).__name__}; gymnasium.wrappers.{wrapper} can convert it"
        )


class DictRows:
    """Rows of a ``Dict`` space, which are assigned to like those of an array."""

    def __init__(self, space: gym.spaces.Dict, count: int) -> None:
        self.entries = {key: empty_rows(entry, count) for key, entry in space.spaces.items()}

    def __setitem__(self, index: int | tuple[int, int], value: dict[str, Any]) -> None:
        for key, rows in self.entries.items():
            rows[index] = value[key]


Rows: TypeAlias = NDArray[Any] | DictRows


def empty_rows(space: Space, count: int) -> Rows:
    if isinstance(space, gym.spaces.Dict):
        return DictRows(space, count)
    return np.empty((count, *(space.shape or ())), dtype=space.dtype)


def arrays_of(rows: Rows, path: Path) -> dict[Path, NDArray[Any]]:
    """Each array of ``rows``, by its key under ``path``."""
    if not isinstance(rows, DictRows):
        return {path: rows}
    entries = (arrays_of(entry, (*path, name)) for name, entry in rows.entries.items())
    return {key: array for entry in entries for key, array in entry.items()}


def as_tensors(value: Any) -> Tensors:
    if isinstance(value, dict):
        return {name: as_tensors(entry) for name, entry in value.items()}
    return torch.from_numpy(value)


def label_of(key: Path) -> str:
    return repr(key[0] if len(key) == 1 else key)


class ObservationReader:
    """Copies what an environment returns, since it may reuse its arrays, into its space's dtype."""

    def __init__(self, space: Space, key: Path = ("observation",)) -> None:
        self._space, self._dtype, self._size = space, space.dtype, math.prod(space.shape or ())
        self._label = f"the environment's {label_of(key)}"
        self._entries = (
            {name: ObservationReader(entry, (*key, name)) for name, entry in space.spaces.items()}
            if isinstance(space, gym.spaces.Dict)
            else None
        )

    def read(self, value: Any) -> Any:
        if self._entries is not None:
            if len(value) > len(self._entries):
                warnings.warn(
                    f"{self._label} has the keys {[k for k in value if k not in self._entries]}, "
                    "which are not collected since its observation_space lacks them",
                    stacklevel=1,
                )
            return {name: entry.read(value[name]) for name, entry in self._entries.items()}
        array = np.asarray(value)
        if array.size != self._size:
            raise ValueError(
                f"{self._label} must have shape {self._space.shape} for {self._space}, "
                f"got {array.shape}"
            )
        return array.copy() if array.dtype == self._dtype else cast(array, self._dtype, self._label)


class ActionReader:
    """Checks what a policy wrote, and copies it into what the environment takes.

    The space's attributes are cached, for speed.

    Args:
        single: the space of one lane. A vector environment calls some discrete spaces a ``Box``.
    """

    def __init__(self, space: Space, single: Space, key: Path = ("action",)) -> None:
        self._space, self._single, self._shape, self._dtype = (
            space,
            single,
            space.shape,
            space.dtype,
        )
        self._key, self._label = label_of(key), f"the policy's {label_of(key)}"
        self._discrete = isinstance(space, gym.spaces.Discrete)
        self._takes_floats = space.dtype is not None and space.dtype.kind == "f"
        self._range = _discrete_range(space, single)
        self._entries = None
        if isinstance(space, gym.spaces.Dict):
            singles = single.spaces if isinstance(single, gym.spaces.Dict) else {}
            self._entries = {
                name: ActionReader(entry, singles.get(name, entry), (*key, name))
                for name, entry in space.spaces.items()
            }

    def read(self, value: Any) -> Any:
        if value is None:
            raise ValueError(f"the policy must return a TensorDict with the key {self._key}")
        if self._entries is not None:
            if not isinstance(value, TensorDictBase):
                raise ValueError(
                    f"{self._label} must be a TensorDict with the keys {list(self._entries)}, "
                    f"got {type(value).__name__}"
                )
            return {
                name: entry.read(value.get(name, None)) for name, entry in self._entries.items()
            }
        if not isinstance(value, torch.Tensor):
            raise ValueError(
                f"{self._label} must be a tensor for {self._space}, got {type(value).__name__}"
            )
        if value.shape != self._shape:
            raise ValueError(
                f"{self._label} must have shape {self._shape} for {self._space}, "
                f"got {tuple(value.shape)}"
            )
        if value.is_floating_point() and not self._takes_floats:
            raise ValueError(
                f"{self._label} must hold integers for {self._space}, got {value.dtype}"
            )
        if self._discrete:
            if not self._range[0] <= (choice := int(value)) <= self._range[1]:
                raise self._out_of_range(choice)
            return choice
        # NumPy has no bfloat16, which autocast makes.
        array = (value.float() if value.dtype is torch.bfloat16 else value).numpy(force=True)
        if self._range and np.count_nonzero((array < self._range[0]) | (array > self._range[1])):
            raise self._out_of_range(array.tolist())
        return array.copy() if array.dtype == self._dtype else cast(array, self._dtype, self._label)

    def _out_of_range(self, action: object) -> ValueError:
        hint = ""
        if np.any(getattr(self._single, "start", 0)):
            hint = "; add the space's start to an index, as QValueActor.for_space does"
        return ValueError(
            f"{self._label} is {action}, which is outside the action space {self._single}{hint}"
        )


def _discrete_range(space: Space, single: Space) -> tuple[Any, ...]:
    """The least and the greatest action of a discrete space. Nothing for any other."""
    if isinstance(space, gym.spaces.Discrete):
        return int(space.start), int(space.start) + int(space.n) - 1
    if isinstance(space, gym.spaces.MultiDiscrete):
        return space.start, space.start + (space.nvec - 1)
    if isinstance(space, gym.spaces.MultiBinary):
        return 0, 1
    if isinstance(space, gym.spaces.Box) and not isinstance(single, gym.spaces.Box):
        return space.low, space.high
    return ()
