"""The steps of one episode, as a query returns them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from relive.records.rows import indexed
from relive.records.structure import NestedKey, Path, as_path, describe, is_batched, is_key, lookup

# Their TensorDict is an entry, or is asked for as such, so it is not made a trajectory.
_PLAIN_RESULTS = ("get_at", "pop", "setdefault", "to_tensordict")


def places_of(key: NestedKey) -> list[Path]:
    """Where a query looks for an entry: a plain name may also be under "next"."""
    return [(key,), ("next", key)] if isinstance(key, str) else [as_path(key)]


class Trajectory:
    """Consecutive steps, such as an episode from `ReplayBuffer.query`.

    They read like their TensorDict. An attribute is an entry, or else that entry under "next", or
    else the TensorDict's own attribute, such as `keys`, `batch_size` or `to`. An index gives some
    of the steps, and `torch.cat` and `torch.stack` take trajectories too.

    Args:
        data: the TensorDict, whose first dimension counts the steps. It is not copied.

    Attributes:
        data: that TensorDict.

    Examples:
        >>> import torch
        >>> from tensordict import TensorDict
        >>> trajectory = Trajectory(TensorDict({("next", "reward"): torch.ones(3, 1)}, [3]))
        >>> trajectory.length, trajectory[1:].total_reward, list(trajectory.keys())
        (3, tensor(2.), ['next'])
    """

    def __init__(self, data: Any) -> None:
        self.data = data

    @property
    def length(self) -> int:
        """The number of steps."""
        return len(self)

    @property
    def total_reward(self) -> Any:
        """The sum of "reward", or else of `("next", "reward")`, as a tensor."""
        return entry_of(self, "reward").sum()

    def get(self, key: NestedKey, default: Any = None) -> Any:
        """Look an entry up.

        Args:
            key: its key. A plain name that is not there is also looked for under "next".
            default: what to return if there is no such entry.

        Returns:
            The entry, with one value for each step, or else `default`.
        """
        values = (lookup(self.data, path) for path in places_of(key))
        return next((value for value in values if value is not None), default)

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Trajectory]:
        return (self[step] for step in range(len(self)))

    def __contains__(self, key: NestedKey) -> bool:
        return lookup(self.data, as_path(key)) is not None

    def __getitem__(self, index: Any) -> Any:
        """The entry at a key, or some of the steps."""
        return self.data[index] if is_key(index) else Trajectory(indexed(self.data, index))

    def __setitem__(self, index: Any, value: Any) -> None:
        self.data[index] = _unwrapped(value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "data":
            raise AttributeError(name)
        if self.get(name) is not None or not hasattr(type(self.data), name):
            return entry_of(self, name, AttributeError)
        value = getattr(self.data, name)
        if callable(value) and not is_batched(value) and name not in _PLAIN_RESULTS:
            return functools.partial(_on_tensordicts, value)
        return value

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _on_tensordicts(function, *args, **kwargs or {})

    def __repr__(self) -> str:
        shape = self.data.shape
        size = f"length={shape[0]}" if len(shape) == 1 else f"batch_size={[*shape]}"
        return f"Trajectory({size}, keys={sorted(self.data.keys())})"


def entry_of(trajectory: Trajectory, key: NestedKey, missing: type[Exception] = KeyError) -> Any:
    if (value := trajectory.get(key)) is None:
        raise missing(f"the trajectory has no {' or '.join(map(describe, places_of(key)))}")
    return value


def _on_tensordicts(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` with TensorDicts for trajectories, and return trajectories for them."""
    result = function(*map(_unwrapped, args), **kwargs)
    if type(result) in (tuple, list) and all(map(is_batched, result)):
        return type(result)(map(Trajectory, result))
    return Trajectory(result) if is_batched(result) else result


def _unwrapped(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_unwrapped, value))
    return value.data if isinstance(value, Trajectory) else value
