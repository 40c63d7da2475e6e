"""How a key's values are cut into frames, and put together again."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
from torch import Tensor

from relive.records.convert import as_bits
from relive.records.schema import Leaf

Frame = NDArray[Any]  # of integers as wide as its values, since NumPy lacks some of torch's dtypes


@dataclass(frozen=True)
class Stacks:
    """How a leaf is cut into frames. Its shape is `batch`, and then one observation's."""

    leaf: Leaf
    batch: tuple[int, ...]
    dim: int | None  # of the observation, along which its frames are stacked

    @property
    def shape(self) -> tuple[int, ...]:
        return self.leaf.shape[len(self.batch) :]

    @property
    def depth(self) -> int:
        return 1 if self.dim is None else self.shape[self.dim]

    @property
    def frame_shape(self) -> tuple[int, ...]:
        stacked = None if self.dim is None else self.dim % len(self.shape)
        return tuple(size for dim, size in enumerate(self.shape) if dim != stacked)

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape) * self.leaf.dtype.itemsize if self.depth else 0

    def by_frame(self, value: Tensor) -> Tensor:
        """A view of `[..., *shape]` in which the frames come whole, one after another."""
        if self.dim is None:
            return value
        return value.movedim(self.dim % len(self.shape) - len(self.shape), -len(self.shape))

    def frames(self, value: Tensor) -> list[Frame]:
        """Views of each frame of a contiguous `[..., *shape]`, in the order of their references."""
        array = as_frame(self.by_frame(value.view(-1, *self.shape)))
        if self.dim is None:
            return [array[n, ...] for n in range(len(array))]
        return [array[n, place, ...] for n in range(len(array)) for place in range(self.depth)]


def as_frame(tensor: Tensor) -> Frame:
    return as_bits(tensor).numpy()


def digest(frame: Frame | bytes) -> bytes:
    return xxhash.xxh3_128_digest(
        frame if isinstance(frame, bytes) else np.ascontiguousarray(frame).data
    )
