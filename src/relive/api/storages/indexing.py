"""From anything that indexes a tensor to the slots that it selects."""

from __future__ import annotations

import math
from collections.abc import Sequence, Sized
from types import EllipsisType
from typing import SupportsIndex

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.records.convert import to_slots, to_tensor
from relive.runtime.errors import NotStored

Part = int | slice | Tensor | EllipsisType | None  # a tensor is of int64 or bool, on the CPU
Parts = tuple[Part, ...]


def normalise(index: object) -> Parts:
    return tuple(map(_normalise_one, index if isinstance(index, tuple) else (index,)))


def _normalise_one(part: object) -> Part:
    if type(part) is int and not -(2**63) <= part < 2**63:  # older torch and NumPy overflow
        raise IndexError(f"index {part} is outside the stored records")
    if part is None or part is Ellipsis or isinstance(part, slice) or type(part) is int:
        return part
    if isinstance(part, str | float | bool) or not isinstance(part, Sized | SupportsIndex):
        raise TypeError(f"cannot index records with {part!r}")
    tensor = to_tensor(part, ("index",))
    if tensor.dtype == torch.bool:
        return tensor.cpu()
    return to_slots(tensor) if tensor.ndim else int(to_slots(tensor))


def split_at(index: Parts, ndim: int) -> tuple[Parts, Parts]:
    """The part of an index that selects records, and the part that reaches inside them."""
    used = 0
    for position, part in enumerate(index):
        if used >= ndim and part is not Ellipsis:
            return index[:position], index[position:]
        used += _dims_of(part)
    return index, ()


def _dims_of(part: Part) -> int:
    if part is None or part is Ellipsis:
        return 0
    return part.ndim if isinstance(part, Tensor) and part.dtype == torch.bool else 1


def names_at(index: Parts, names: Sequence[str | None], swap: int = 0) -> list[str | None]:
    """For each dimension that `index` gives, the name of the one that it comes from, or None."""
    left = list(names)
    left[0], left[swap] = left[swap], left[0]
    spanned = len(left) - sum(map(_dims_of, index))
    result: list[str | None] = []
    gathered, places = [], []  # the names that each tensor gives; where it or an integer stands
    for place, part in enumerate(index):
        count = spanned if part is Ellipsis else _dims_of(part)
        used, left = left[:count], left[count:]
        if isinstance(part, Tensor | int):
            dims = 0 if isinstance(part, int) else 1 if part.dtype == torch.bool else part.ndim
            gathered += [used if dims == len(used) == 1 else [None] * dims] * (dims > 0)
            places.append((place, len(result)))
        else:
            result += [None] if part is None else used
    if gathered:
        # NumPy's rule: such indices broadcast, and go first unless they stand side by side.
        together = places[-1][0] - places[0][0] == len(places) - 1
        at = places[0][1] if together else 0
        result[at:at] = gathered[0] if len(gathered) == 1 else [None] * max(map(len, gathered))
    return result + left


def dims_at(index: object, ndim: int) -> int:
    """How many dimensions `index` gives of records that have `ndim`."""
    return len(names_at(normalise(index), [None] * ndim))


def gives_views(index: Parts) -> bool:
    """Slices do; integers alone give a copy, which no later write can change."""
    return (
        not any(isinstance(part, Tensor) for part in index)
        and not all(isinstance(part, int) for part in index)
        and all((part.step or 1) > 0 for part in index if isinstance(part, slice))
    )


def select(index: Parts, shape: tuple[int, ...], swap: int = 0) -> Tensor:
    """The slots at `index` of records of `shape`, seen with dimensions 0 and `swap` swapped."""
    if len(shape) == len(index) == 1 and _dims_of(index[0]):
        part = index[0]
        if isinstance(part, slice):
            positions = range(shape[0])[part]
            return torch.from_numpy(np.arange(positions.start, positions.stop, positions.step))
        if not isinstance(part, Tensor) or part.dtype != torch.bool:
            return _within(np.asarray(part), shape[0])
    # Each dimension's share of the slot number, broadcast so that no full grid is built.
    parts = tuple(part.numpy() if isinstance(part, Tensor) else part for part in index)
    slots = np.zeros((), np.int64)
    for dim, size in enumerate(shape):
        share = np.arange(size) * math.prod(shape[dim + 1 :])
        grid = np.broadcast_to(share.reshape(-1, *[1] * (len(shape) - dim - 1)), shape)
        slots = slots + grid.swapaxes(0, swap)[parts]
    return torch.from_numpy(np.asarray(slots, order="C"))


def rows_at(index: Parts, stored: int, capacity: int) -> Tensor | None:
    """The rows, stored or not, that an index of the first dimension alone names."""
    if len(index) != 1 or (part := index[0]) is None or part is Ellipsis:
        return None
    if isinstance(part, slice):
        reaches_on = part.stop is not None and part.stop > stored
        return select(index, (min(part.stop, capacity) if reaches_on else stored,))
    rows = torch.as_tensor(part, device="cpu")
    if rows.dtype == torch.bool:
        return None
    if (rows < -stored).any():
        raise IndexError(f"index {int(rows.min())} is outside the {stored} stored rows")
    return rows + stored * (rows < 0)


def _within(positions: NDArray[np.int64], length: int) -> Tensor:
    outside = positions[(positions < -length) | (positions >= length)]
    if outside.size:
        kind = IndexError if length else NotStored
        raise kind(f"index {outside[0]} is outside the {length} stored records")
    return torch.from_numpy(np.asarray(positions + length * (positions < 0), np.int64, order="C"))
