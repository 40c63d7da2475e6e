"""Moves the values of Gymnasium spaces between NumPy and torch."""

from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import TensorDictBase

Space: TypeAlias = gym.Space[Any]
Tensors: TypeAlias = "torch.Tensor | dict[str, Tensors]"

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


def as_tensors(rows: Rows) -> Tensors:
    if isinstance(rows, DictRows):
        return {key: as_tensors(entry) for key, entry in rows.entries.items()}
    return torch.from_numpy(rows)


class Converter:
    """Converts one space's values. What it needs of the space is looked up once, for speed."""

    def __init__(self, space: Space, key: tuple[str, ...]) -> None:
        self._space = space
        self._label = repr(key[0] if len(key) == 1 else key)
        self._discrete = isinstance(space, gym.spaces.Discrete)
        self._entries = (
            {name: Converter(entry, (*key, name)) for name, entry in space.spaces.items()}
            if isinstance(space, gym.spaces.Dict)
            else None
        )

    def to_policy(self, value: Any) -> Tensors:
        if self._entries is not None:
            return {name: entry.to_policy(value[name]) for name, entry in self._entries.items()}
        # A copy, since the environment may reuse its array and the policy may edit it.
        return torch.from_numpy(np.array(value, dtype=self._space.dtype))

    def from_policy(self, value: Any) -> Any:
        """Check what the policy wrote, and return it as the environment takes it."""
        space = self._space
        if value is None:
            raise ValueError(f"the policy must return a TensorDict with the key {self._label}")
        if self._entries is not None:
            if not isinstance(value, TensorDictBase):
                raise ValueError(
                    f"the policy's {self._label} must be a TensorDict with the keys "
                    f"{list(self._entries)}, got {type(value).__name__}"
                )
            return {
                name: entry.from_policy(value.get(name, None))
                for name, entry in self._entries.items()
            }
        if not isinstance(value, torch.Tensor):
            raise ValueError(
                f"the policy's {self._label} must be a tensor for {space}, "
                f"got {type(value).__name__}"
            )
        if value.shape != space.shape:
            raise ValueError(
                f"the policy's {self._label} must have shape {space.shape} for {space}, "
                f"got {tuple(value.shape)}"
            )
        if value.is_floating_point() and not np.issubdtype(space.dtype, np.floating):
            raise ValueError(
                f"the policy's {self._label} must hold integers for {space}, got {value.dtype}"
            )
        return int(value) if self._discrete else value.numpy(force=True).astype(space.dtype)
