"""Values that have no fixed size: ragged tensors, text and JSON, as users give and get them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tensordict import NonTensorData, is_non_tensor
from torch import Tensor

from relive.records.jagged import rows_of
from relive.records.structure import MAX_DEPTH, Path, describe, is_batched
from relive.runtime.compat import new_jagged
from relive.runtime.errors import BadShape

# The forms of a leaf that is not dense. Text is `str`, `bytes` or None.
RAGGED, TEXT, JSON = FORMS = "ragged", "text", "json"
Text = str | bytes | None


@dataclass(frozen=True)
class Objects:
    """A leaf of the input with a Python object, or a tensor, in each place of `array`."""

    form: str
    array: NDArray[np.object_]
    repeats: bool = False  # whether it lacks the records' dimensions, and stands for all of them

    def for_records(self, lead: tuple[int, ...]) -> Objects:
        if not self.repeats:
            return self
        return Objects(self.form, np.broadcast_to(self.array, lead + self.array.shape))


class Packed(NamedTuple):
    """A tensor for each place of `shape`, laid end to end along their first dimension."""

    shape: Sequence[int]
    values: Tensor
    offsets: Tensor  # where each starts, and then the total
    shortest: int
    longest: int

    def jagged(self) -> Tensor:
        return new_jagged(self.values, self.offsets, self.shortest, self.longest)

    def rows(self) -> Any:
        """In nested lists."""
        return nested([*self.values.split_with_sizes(self.offsets.diff().tolist())], self.shape)


def form_of(value: object) -> str | None:
    """That of a value for which no kind was declared."""
    if isinstance(value, Tensor):
        return RAGGED if value.is_nested else None
    if isinstance(value, np.ndarray):
        is_text = value.dtype.kind in "SU" or (value.dtype == object and _is_text(value.tolist()))
        return TEXT if is_text else None
    return TEXT if is_non_tensor(value) or _is_text(value) else None


def _is_text(value: object, depth: int = 0) -> bool:
    if isinstance(value, list) and depth < MAX_DEPTH:
        return len(value) > 0 and all(_is_text(item, depth + 1) for item in value)
    return isinstance(value, Text)


def objects_of(form: str, value: Any, dims: int, path: Path) -> Objects:
    """`value`, whose first `dims` dimensions count records."""
    if isinstance(value, NonTensorData):
        return Objects(form, objects_of(form, value.data, 0, path).array, True).for_records(
            tuple(value.batch_size)
        )
    if is_non_tensor(value):  # a stack of them
        value, dims = value.tolist(), value.ndim if form == JSON else dims
    if form == JSON and (isinstance(value, Tensor) or is_batched(value)):
        raise TypeError(
            f"{describe(path)} holds JSON, and a TensorDict has made tensors of it; "
            "give the records as dicts, or wrap it in NonTensorData"
        )
    if form == TEXT:
        return _texts(value, dims, path)
    if form == JSON and dims and not isinstance(value, list | np.ndarray):
        return Objects(form, _array([value], ()), True)
    items = [value]
    shape: tuple[int, ...] = ()
    for _ in range(dims):
        rows = [_rows(item, path) for item in items]
        if len(sizes := set(map(len, rows))) > 1:
            raise BadShape(f"{describe(path)} has rows of {min(sizes)} and {max(sizes)} records")
        items, shape = [item for row in rows for item in row], (*shape, max(sizes, default=0))
    return Objects(form, _array(items, shape))


def _texts(value: Any, dims: int, path: Path) -> Objects:
    items = [value.tolist() if isinstance(value, np.ndarray) else value]
    shape: list[int] = []
    while len(shape) < MAX_DEPTH and items and all(isinstance(item, list) for item in items):
        if len(sizes := set(map(len, items))) > 1:
            break
        items = [item for row in items for item in row]
        shape += sizes
    array = _array(items, tuple(shape))
    if odd := [item for item in array.flat if not isinstance(item, Text)]:
        raise not_text(odd[0], path)
    return Objects(TEXT, array, dims > 0 and not array.ndim)


def not_text(value: object, path: Path) -> TypeError:
    return TypeError(
        f"{describe(path)} holds text, bytes or None; got {type(value).__name__}. "
        "Other values need a kind in fields=, such as Json() or Ragged()"
    )


def _rows(value: object, path: Path) -> Sequence[Any] | NDArray[Any]:
    if isinstance(value, Tensor) and value.ndim:
        return rows_of(value.detach().cpu())
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return value
    raise BadShape(f"{describe(path)} needs a value for each record; got {type(value).__name__}")


def _array(items: Sequence[object], shape: tuple[int, ...]) -> NDArray[np.object_]:
    """Unlike `np.array`, this looks into no item."""
    return np.fromiter(items, object, math.prod(shape)).reshape(shape)


def nested(items: list[Any], shape: Sequence[int]) -> Any:
    """Lists with this shape, or without dimensions the one item."""
    return items if len(shape) == 1 else _array(items, tuple(shape)).tolist()
