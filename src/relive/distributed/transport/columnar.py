"""Sends lists of records or of ragged values by column, with each key's tensors concatenated.

That makes a few large arrays, where each record's small ones would be copied into the message.
"""

from __future__ import annotations

import operator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from tensordict import LazyStackedTensorDict, NonTensorData, NonTensorStack
from torch import Tensor

from relive.distributed.transport.wire import outline_of, tensordict_from
from relive.records.convert import without_autocast
from relive.records.tensordicts import (
    DICT_HOLDER,
    entries_of_each,
    entries_of_tensordict,
    name_of_stack,
    non_tensor,
    unwrapped,
)
from relive.runtime.devices import CPU
from relive.runtime.pickling import ArrivesAs

_DEEPEST = 8  # so that a dict which holds itself ends the search
_LARGE_BYTES = 1 << 20  # a value this large is faster sent alone than concatenated


def packed(data: Any, depth: int = 0) -> object:
    """A stand-in that unpickles as a copy of `data`, with each key's tensors views of one."""
    if depth > _DEEPEST:
        return data
    if type(data) is list:
        return _column(data, depth) if data else data
    if type(data) is dict:
        return {key: packed(value, depth + 1) for key, value in data.items()}
    if type(data) is LazyStackedTensorDict and len(data.tensordicts) > 1:
        members = _column([*data.tensordicts], depth)
        return ArrivesAs(_lazy_stack, members, data.stack_dim, name_of_stack(data))
    return data


def with_rows_packed(batch: Any) -> object:
    """A stand-in that unpickles as `batch`, whose ragged values may be in nested lists."""
    kind = type(batch)
    if kind is NonTensorStack and batch.ndim > 1 and batch.numel():
        return ArrivesAs(non_tensor, packed(unwrapped(batch)), tuple(batch.batch_size))
    if kind is list and _holds_tensors(batch):
        return packed(batch)
    if kind is DICT_HOLDER:
        entries = with_rows_packed(own := entries_of_tensordict(batch))
        return batch if entries is own else ArrivesAs(tensordict_from, entries, *outline_of(batch))
    if not (kind in (dict, list) or isinstance(batch, tuple)):
        return batch
    given = [*(batch.values() if kind is dict else batch)]
    parts = [*map(with_rows_packed, given)]
    if all(map(operator.is_, parts, given)):
        return batch
    if kind is dict:
        return dict(zip(batch, parts, strict=True))
    return ArrivesAs(getattr(kind, "_make", kind), parts)


def _holds_tensors(value: object) -> bool:
    if type(value) is list:
        return bool(value) and _holds_tensors(value[0])
    return type(value) is Tensor


def _column(values: list[Any], depth: int) -> object:
    """A stand-in that unpickles as `values`."""
    first, kind = values[0], type(values[0])
    if depth > _DEEPEST or any(type(value) is not kind for value in values):
        return values
    if kind is dict and first and len({*map(tuple, values)}) == 1:
        columns = {key: _column([value[key] for value in values], depth + 1) for key in first}
        return ArrivesAs(_dicts, columns)
    if kind is DICT_HOLDER and all(value.device in (None, CPU) for value in values):
        entries = _column(entries_of_each(values), depth)
        return ArrivesAs(_tensordicts, entries, [*map(outline_of, values)])
    if kind is list and first and type(first[0]) in (Tensor, list, dict, DICT_HOLDER):
        items = _column([item for value in values for item in value], depth + 1)
        return ArrivesAs(_split, items, [*map(len, values)])
    if kind is NonTensorData and not any(value.batch_size for value in values):
        return ArrivesAs(_non_tensors, [value.data for value in values])
    is_tensor = kind is Tensor and all(
        v.layout is torch.strided and not v.is_nested for v in values
    )
    if not (is_tensor or (kind is np.ndarray and first.ndim and first.dtype.kind in "biuf")):
        return values
    if len({(v.dtype, v.ndim, v.shape[1:], is_tensor and v.device) for v in values}) > 1:
        return values
    if sum(value.nbytes for value in values) > _LARGE_BYTES * len(values):
        return values
    if not first.ndim:
        return ArrivesAs(list, without_autocast(torch.stack, values))
    joined = without_autocast(torch.cat, values) if is_tensor else np.concatenate(values)
    return ArrivesAs(_split, joined, [value.shape[0] for value in values])


def _split(joined: Any, lengths: list[int]) -> list[Any]:
    if isinstance(joined, Tensor):
        return [*joined.split_with_sizes(lengths)]
    return [joined[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]


def _dicts(columns: dict[Any, list[Any]]) -> list[dict[Any, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _tensordicts(entries: list[Any], outlines: list[Any]) -> list[Any]:
    return [tensordict_from(own, *rest) for own, rest in zip(entries, outlines, strict=True)]


def _non_tensors(values: list[Any]) -> list[Any]:
    return [*non_tensor(values, (len(values),)).tensordicts]


def _lazy_stack(members: list[Any], dim: int, name: str | None) -> LazyStackedTensorDict:
    return LazyStackedTensorDict(*members, stack_dim=dim, stack_dim_name=name)
