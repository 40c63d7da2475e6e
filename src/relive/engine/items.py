"""Between a batch and the list of its records, for storages that hold Python objects."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from tensordict import LazyStackedTensorDict, TensorDictBase
from torch import Tensor

from relive.engine.structure import is_batched, map_tensors


def unstack(data: Any, dim: int = 0) -> list[Any]:
    """A list is a sequence of records; tuples and mappings are batches of one structure."""
    if isinstance(data, Tensor | np.ndarray) or is_batched(data):
        if data.ndim <= dim:
            raise ValueError(f"expected {dim + 1} batch dimension(s); got shape {[*data.shape]}")
        # Copied, or the records would change when the caller reuses the batch.
        if isinstance(data, np.ndarray):
            return list(np.swapaxes(data, 0, dim).copy())
        return list((data.transpose(0, dim) if dim else data).detach().clone().unbind(0))
    if isinstance(data, Mapping | tuple):
        keys = list(data) if isinstance(data, Mapping) else range(len(data))
        parts = [unstack(data[key], dim) for key in keys]
        if len({len(part) for part in parts}) > 1:
            lengths = {key: len(part) for key, part in zip(keys, parts, strict=True)}
            raise ValueError(f"the entries hold different numbers of records: {lengths}")
        return [_like(data, values) for values in zip(*parts, strict=True)]
    if isinstance(data, Iterable) and not isinstance(data, str | bytes):
        return list(data)
    raise TypeError(f"expected a batch, or a list of records; got {type(data).__name__}")


def count_records(data: Any) -> int:
    while isinstance(data, Mapping | tuple) and not is_batched(data) and data:
        data = next(iter(data.values() if isinstance(data, Mapping) else data))
    if len(data) == 0:
        raise ValueError("cannot write an empty batch")
    return len(data)


def stack(items: Sequence[Any]) -> Any:
    """One batch of the records' structure. What cannot be stacked stays a list."""
    if not items:
        return items
    first = items[0]
    if all(isinstance(item, TensorDictBase) for item in items):
        stacked = LazyStackedTensorDict.maybe_dense_stack(list(items))
        # A lazy stack holds the records themselves, which a batch must not let anyone change.
        return stacked.clone() if _holds_lazy(stacked) else stacked
    if all(isinstance(item, Tensor | np.ndarray | np.number | np.bool_ | Number) for item in items):
        tensors = [torch.as_tensor(item) for item in items]
        if odd := [tensor for tensor in tensors if tensor.shape != tensors[0].shape]:
            raise ValueError(
                f"cannot stack records of shapes {[*tensors[0].shape]} and {[*odd[0].shape]}; "
                "pass a collate_fn that pads them"
            )
        return torch.stack(tensors)
    if any(type(item) is not type(first) for item in items):
        return list(items)
    if is_batched(first):
        return torch.stack(list(items))
    if isinstance(first, Mapping) and all(item.keys() == first.keys() for item in items):
        return _like(first, [stack([item[key] for item in items]) for key in first])
    if isinstance(first, tuple | list) and all(len(item) == len(first) for item in items):
        return _like(first, [stack(parts) for parts in zip(*items, strict=True)])
    return list(items)


def _holds_lazy(value: Any) -> bool:
    if isinstance(value, LazyStackedTensorDict):
        return True
    return isinstance(value, TensorDictBase) and any(map(_holds_lazy, value.values()))


def _like(model: Any, values: Sequence[Any]) -> Any:
    if isinstance(model, Mapping):
        return dict(zip(model, values, strict=True))
    return getattr(model, "_make", list if isinstance(model, list) else tuple)(values)


def private_copy(data: Any) -> Any:
    """A copy of the containers, tensors and arrays in `data`; other objects stay shared."""
    return map_tensors(data, _cloned, np.copy)


def _cloned(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def detached(item: Any) -> Any:
    """`item` itself, unless it holds a tensor that requires grad."""
    return map_tensors(item, Tensor.detach) if _requires_grad(item) else item


def _requires_grad(item: Any, depth: int = 0) -> bool:
    if isinstance(item, Tensor):
        return item.requires_grad
    if is_batched(item):  # a ragged lazy stack has no values of its own
        item = list(item.tensordicts if isinstance(item, LazyStackedTensorDict) else item.values())
    values = (
        item.values() if isinstance(item, dict) else item if isinstance(item, tuple | list) else ()
    )
    return depth < 32 and any(_requires_grad(value, depth + 1) for value in values)
