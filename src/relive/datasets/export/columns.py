"""A key's values as the writers get them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import is_non_tensor
from torch import Tensor

from relive.records.structure import Path, leaves, take_apart

Array = NDArray[Any]  # of numbers, or of `str` objects
_FLOATS_OF_NUMPY = (torch.float16, torch.float32, torch.float64)


class Column(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # of one step's value

    @classmethod
    def of(cls, array: Array) -> Column:
        return cls(array.dtype, array.shape[1:])

    @property
    def is_text(self) -> bool:
        return self.dtype.kind == "O"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return "text" if self.is_text else f"{self.dtype} {[*self.shape]}"


TEXT = Column(np.dtype(object), ())


def arrays_in(batch: Any) -> dict[Path, Array | None]:
    """Each key's values, or None for one that holds neither real numbers of one shape nor text."""
    tree = take_apart(batch, special=lambda value, _: _array(value) if _is_list(value) else None)
    return {path: _usable(leaf) for path, leaf in leaves(tree)}


def _is_list(value: object) -> bool:
    return isinstance(value, list) or is_non_tensor(value)


def _array(values: Any) -> Array:
    return np.fromiter(values if isinstance(values, list) else values.tolist(), object)


def _usable(leaf: object) -> Array | None:
    if isinstance(leaf, Tensor) and not leaf.is_nested and leaf.layout == torch.strided:
        widen = leaf.is_floating_point() and leaf.dtype not in _FLOATS_OF_NUMPY
        leaf = (leaf.float() if widen else leaf).numpy(force=True)
    if not isinstance(leaf, np.ndarray):
        return None
    if leaf.dtype.kind in "biuf":
        return leaf
    leaf = leaf.astype(object)
    return leaf if all(isinstance(value, str) for value in leaf) else None
