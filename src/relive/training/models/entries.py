"""Describes the arrays that an observation is made of, in a form that a policy file can hold."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from relive.training.keys import Key

Path: TypeAlias = tuple[str | int, ...]
#: What networks are built for: a vector's or an image's shape, or a ``Dict``'s entries as JSON.
ObservationShape: TypeAlias = Sequence[int] | Sequence[Mapping[str, Any]]


@dataclasses.dataclass(frozen=True)
class Entry:
    """One array of an observation.

    Attributes:
        path: the keys and positions that lead to it. Empty if it is the whole observation.
        kind: how a network takes it.
        shape: in one observation.
        dtype: NumPy's name for it, or None if it is not known.
        counts: for each number of a discrete entry, how many values it can have.
        starts: the least of those values.
    """

    path: Path
    kind: Literal["image", "discrete", "vector"]
    shape: tuple[int, ...]
    dtype: str | None = None
    counts: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()

    @property
    def flat_size(self) -> int:
        return sum(self.counts) if self.kind == "discrete" else math.prod(self.shape)

    def flatten(self, values: Tensor) -> Tensor:
        """``[..., *shape]`` as float32 ``[..., flat_size]``, laid out as Gymnasium flattens it."""
        rows = values.shape[: values.ndim - len(self.shape)]
        values = values.reshape(*rows, math.prod(self.shape))
        if self.kind != "discrete":
            return values.float()
        values = values.long()
        offsets = itertools.accumulate(self.counts, initial=0)
        shifts = [offset - start for offset, start in zip(offsets, self.starts, strict=False)]
        one_hot = values.new_zeros((*rows, self.flat_size), dtype=torch.float32)
        return one_hot.scatter_(-1, values + values.new_tensor(shifts), 1.0)

    def unflatten(self, flat: Tensor) -> Tensor:
        """The inverse of ``flatten``."""
        if self.kind == "discrete":
            choices = [part.argmax(-1) for part in flat.split_with_sizes(self.counts, -1)]
            flat = torch.stack(choices, -1) + choices[0].new_tensor(self.starts)
        values = flat.reshape((*flat.shape[:-1], *self.shape))
        return values.to(torch.uint8) if self.dtype == "uint8" else values


def entries_of(space: gym.Space[Any]) -> list[Entry]:
    """In the order in which Gymnasium flattens them. Empty if a part, such as text, is no array."""
    entries = list(_walk(space, ()))
    return [] if None in entries else [entry for entry in entries if entry is not None]


def _walk(space: gym.Space[Any], path: tuple[Any, ...]) -> Iterator[Entry | None]:
    shape, dtype = tuple(map(int, space.shape or ())), str(space.dtype)
    if not all(isinstance(part, str | int) for part in path):
        yield None
    elif isinstance(space, gym.spaces.Dict):
        for key, part in space.spaces.items():
            yield from _walk(part, (*path, key))
    elif isinstance(space, gym.spaces.Tuple):
        for position, part in enumerate(space.spaces):
            yield from _walk(part, (*path, position))
    elif isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        counts = space.n if isinstance(space, gym.spaces.Discrete) else space.nvec
        yield Entry(path, "discrete", shape, dtype, _numbers(counts), _numbers(space.start))
    elif isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary):
        yield Entry(path, "image" if is_image(space) else "vector", shape, dtype)
    else:
        yield None


def _numbers(array: Any) -> tuple[int, ...]:
    return tuple(np.ravel(array).tolist())


def is_image(space: gym.Space[Any]) -> bool:
    """Whether it is a ``Box`` with three dimensions, or with two of uint8."""
    if not isinstance(space, gym.spaces.Box):
        return False
    return len(space.shape) == 3 or (len(space.shape) == 2 and space.dtype == np.uint8)


def entries_to_json(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    return [dataclasses.asdict(entry) for entry in entries]


def entries_from_json(described: Sequence[Any]) -> list[Entry]:
    def frozen(value: Any) -> Any:
        return tuple(value) if isinstance(value, list) else value

    return [Entry(**{name: frozen(entry[name]) for name in entry}) for entry in described]


def is_dict_shape(shape: ObservationShape) -> bool:
    return isinstance(shape[0], Mapping)


def entries_in(shape: ObservationShape) -> list[Entry]:
    """The inputs of a network that is built for ``shape``."""
    if is_dict_shape(shape):
        return entries_from_json(shape)
    sides = tuple(side for side in shape if isinstance(side, int))
    return [Entry((), "image" if len(sides) > 1 else "vector", sides)]


def in_keys_for(shape: ObservationShape) -> list[Key]:
    """Where collected steps have those inputs."""
    return [tuple(map(str, entry.path)) or "observation" for entry in entries_in(shape)]
