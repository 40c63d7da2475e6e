"""Collected steps as columns: for each key, an array or a tensor with a row for each step.

Text and other objects are kept in NumPy arrays of objects, which are cut and joined like the rest.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import NonTensorData, NonTensorStack, TensorDict, TensorDictBase
from torch import Tensor

from relive.training.collecting.spaces import Path, label_of
from relive.training.modes import outside_inference

Columns: TypeAlias = dict[Path, Any]


def with_time_last(columns: Columns) -> Columns:
    """``[T, lanes]`` steps as ``[lanes, T]``."""
    return {
        key: rows.transpose(0, 1).contiguous()
        if isinstance(rows, Tensor)
        else rows.swapaxes(0, 1).copy()
        for key, rows in columns.items()
    }


def take(columns: Columns, index: NDArray[Any]) -> Columns:
    tensor = torch.from_numpy(index)
    return {
        key: rows[tensor if isinstance(rows, Tensor) else index] for key, rows in columns.items()
    }


def join(chunks: list[Columns]) -> Columns:
    """Concatenate, with placeholders where a chunk lacks a key, as random steps do."""
    if len(chunks) == 1:
        return chunks[0]
    latest = {key: rows for chunk in chunks for key, rows in chunk.items()}
    return {key: _join_key(key, chunks, like) for key, like in latest.items()}


def _join_key(key: Path, chunks: list[Columns], like: Any) -> Any:
    is_tensor, parts = isinstance(like, Tensor), []
    for chunk in chunks:
        part = chunk.get(key)
        if part is None or isinstance(part, Tensor) != is_tensor:
            check_all_none(key, () if part is None else [part])
            part = placeholder(like, (len(chunk["next", "done"]), *like.shape[1:]))
        parts.append(part)
    return torch.cat(parts) if is_tensor else np.concatenate(parts)


def check_all_none(key: Path, objects: Iterable[NDArray[Any]]) -> None:
    """Where a key holds tensors, None is the only other value that it may have."""
    if any(one is not None for array in objects for one in array.flat):
        raise ValueError(f"the policy's {label_of(key)} is a tensor at only some steps")


def placeholder(like: Any, shape: tuple[int, ...]) -> Any:
    """Zeros, or None for objects."""
    if isinstance(like, Tensor):
        return torch.zeros(shape, dtype=like.dtype, device=like.device)
    return np.full(shape, None) if like.dtype == object else np.zeros(shape, like.dtype)


def as_batch(columns: Columns, shape: tuple[int, ...]) -> TensorDictBase:
    """A TensorDict of ordinary tensors, even if the steps were collected in inference mode."""
    fields: dict[str, Any] = {}
    with outside_inference():
        for key, rows in columns.items():
            if isinstance(rows, Tensor):
                value = rows.clone() if rows.is_inference() else rows
            else:
                value = _stacked(rows) if rows.dtype.hasobject else torch.from_numpy(rows)
            parent = fields
            for name in key[:-1]:
                parent = parent.setdefault(name, {})
                if not isinstance(parent, dict):
                    raise _key_conflict(key)
            if parent.setdefault(key[-1], value) is not value:
                raise _key_conflict(key)
        return TensorDict(fields, batch_size=shape)


def _stacked(objects: NDArray[Any]) -> Any:
    stack = _stacked if objects.ndim > 1 else lambda one: NonTensorData(one, batch_size=())
    return NonTensorStack(*map(stack, objects))


def _key_conflict(key: Path) -> ValueError:
    return ValueError(
        f"the policy's {label_of(key)} clashes with another key of the steps: one name cannot "
        "hold both a value and nested keys"
    )
