"""Between a batch and the list of its records, for storages that hold Python objects."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.lib import recfunctions
from tensordict import LazyStackedTensorDict, NonTensorData, TensorDict, TensorDictBase
from torch import Tensor

from relive.records.convert import (
    common_dtype,
    is_numeric,
    stack_exactly,
    to_natural,
    to_tensor,
    without_autocast,
)
from relive.records.structure import (
    MAX_DEPTH,
    Path,
    describe,
    holds_numbers,
    is_batched,
    map_tensors,
)
from relive.records.tensordicts import (
    DICT_HOLDER,
    entries_of_tensordict,
)
from relive.records.trees import COLUMNS, RECORDS, stacked_if_alike
from relive.records.variable import Text
from relive.runtime.compat import stack_batches
from relive.runtime.errors import BadShape, EmptyBatch
from relive.runtime.torch_modes import ordinary_tensors

_STACKED_LAYOUTS = (torch.strided, torch.sparse_coo)
_IMMUTABLE = frozenset((str, bytes, int, float, bool, type(None), torch.dtype))


def unstack(data: Any, dim: int = 0) -> list[Any]:
    """A list is a sequence of records; tuples and mappings are batches of one structure."""
    if isinstance(data, Tensor | np.ndarray | TensorDictBase) or is_batched(data):
        if data.ndim <= dim:
            raise BadShape(f"expected {dim + 1} batch dimension(s); got shape {[*data.shape]}")
        # Copied, or the records would change when the caller reuses the batch.
        if isinstance(data, np.ndarray):
            rows = data.swapaxes(0, dim).copy()
            masked = isinstance(data, np.ma.MaskedArray)  # whose scalars have no mask
            return [rows[number, ...] for number in range(len(rows))] if masked else list(rows)
        return list((data.transpose(0, dim) if dim else data).detach().clone().unbind(0))
    if isinstance(data, Mapping | tuple):
        columns, spec = COLUMNS.flatten(data)
        pairs = zip(spec.paths(), columns, strict=True)
        parts = {path: unstack(column, dim) for path, column in pairs if column is not None}
        if len({len(part) for part in parts.values()}) > 1:
            lengths = {path if path[1:] else path[0]: len(part) for path, part in parts.items()}
            raise BadShape(f"the entries hold different numbers of records: {lengths}")
        nones = [None] * min(map(len, parts.values()), default=0)
        filled = (parts.get(path, nones) for path in spec.paths())
        return [*map(spec.unflatten, zip(*filled, strict=True))]
    if isinstance(data, Iterable) and not isinstance(data, str | bytes):
        return list(data)
    raise TypeError(f"expected a batch, or a list of records; got {type(data).__name__}")


def count_records(data: object) -> int:
    columns = (column for column in COLUMNS.flatten(data)[0] if not isinstance(column, Text))
    if (count := len(next(columns, ()))) == 0:
        raise EmptyBatch("cannot write an empty batch")
    return count


def stack(items: Sequence[Any], path: Path = ()) -> Any:
    """A copy of the records, as one batch of their structure. What does not stack stays a list."""
    if not items:
        return items
    if (alike := without_autocast(stacked_if_alike, items)) is not None:
        return alike
    first, kinds = items[0], set(map(type, items))
    if all(issubclass(kind, TensorDictBase) for kind in kinds) or (
        len(kinds) == 1 and is_batched(first)
    ):
        return _stack_batched(list(items), path)
    if kinds <= {bool, int, float} and all(map(_is_numbers, items)):
        return to_natural(list(items), path)
    if (tensors := _as_tensors(items, kinds, path)) is not None:
        if odd := [tensor for tensor in tensors if tensor.shape != tensors[0].shape]:
            raise ValueError(
                f"cannot stack records of shapes {[*tensors[0].shape]} and {[*odd[0].shape]}"
                f"{f' under {describe(path)}' if path else ''}; pass a collate_fn that pads them"
            )
        return stack_exactly(tensors, path=path)
    if all(issubclass(kind, np.ndarray) for kind in kinds) and _arrays_are_alike(items):
        masked = any(issubclass(kind, np.ma.MaskedArray) for kind in kinds)
        return np.ma.stack(items) if masked else np.stack(items)
    if len(kinds) == 1 or all(issubclass(kind, dict) for kind in kinds):
        if isinstance(first, Mapping) and all(item.keys() == first.keys() for item in items):
            return {key: stack([item[key] for item in items], (*path, key)) for key in first}
        if isinstance(first, tuple | list) and all(len(item) == len(first) for item in items):
            columns = enumerate(zip(*items, strict=True))
            make = getattr(first, "_make", list if isinstance(first, list) else tuple)
            return make([stack(parts, (*path, place)) for place, parts in columns])
    return private_copy(list(items))


def _as_tensors(items: Sequence[Any], kinds: set[type], path: Path) -> Sequence[Tensor] | None:
    """The items as tensors that can be stacked but for their shapes, or None."""
    if all(issubclass(kind, Tensor) for kind in kinds):
        return items if can_stack(items) else None
    if not all(map(_is_numbers, items)):
        return None
    # A Python float is rounded no more than the others are.
    wide = float not in kinds or any("float64" in str(getattr(i, "dtype", "")) for i in items)
    convert = to_tensor if wide else to_natural
    tensors = [item if isinstance(item, Tensor) else convert(item, path) for item in items]
    return tensors if can_stack(tensors) else None


def _is_numbers(value: object) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return is_numeric(value) and not np.ma.is_masked(value)
    if isinstance(value, int):
        return -(2**63) <= value < 2**64
    return isinstance(value, Tensor | float | complex)


def can_stack(tensors: Sequence[Tensor]) -> bool:
    """Whether torch stacks tensors of these layouts."""
    layouts = {None if tensor.is_nested else tensor.layout for tensor in tensors}
    return len(layouts) == 1 and layouts.pop() in _STACKED_LAYOUTS


def _arrays_are_alike(arrays: Sequence[Any]) -> bool:
    """Text may differ in its width, as NumPy then takes the widest."""
    return len({(a.shape, a.dtype.kind if a.dtype.kind in "SU" else a.dtype) for a in arrays}) == 1


def _stack_batched(items: list[Any], path: Path) -> Any:
    lazily = False
    for key, parts in list(_odd_entries(items)):
        if isinstance(parts[0], NonTensorData):
            parts = [NonTensorData(private_copy(p.data), batch_size=p.batch_size) for p in parts]
        elif can_stack(parts):
            dtype = common_dtype(parts, path + key)
            parts = [part.to(dtype) for part in parts]
        else:
            lazily = True
            continue
        items = [item.copy().set(key, part) for item, part in zip(items, parts, strict=True)]
    if not isinstance(items[0], TensorDictBase):
        return (
            private_copy(items) if lazily else without_autocast(stack_batches, torch.stack, items)
        )
    if lazily:
        return LazyStackedTensorDict(*private_copy(items))
    stacked = without_autocast(stack_batches, LazyStackedTensorDict.maybe_dense_stack, items)
    # A lazy stack holds the records themselves, which a batch must not let anyone change.
    return stacked.clone() if _holds_lazy(stacked) else stacked


def _odd_entries(items: list[Any], path: Path = ()) -> Iterator[tuple[Path, list[Any]]]:
    """The entries that tensordict would round, fail to stack, or stack without a copy."""
    rows = [
        entries_of_tensordict(item) if item.__class__ is DICT_HOLDER else _entries(item)
        for item in items
    ]
    for key, first in rows[0].items():
        parts: list[Any] = [row.get(key) for row in rows]
        kinds = set(map(type, parts))
        if all(issubclass(kind, Tensor) for kind in kinds):
            dense = first.layout is torch.strided and not first.is_nested
            if not dense or len({part.dtype for part in parts}) > 1:
                yield (*path, key), parts
        elif kinds == {NonTensorData}:
            if any(isinstance(part.data, np.ndarray | list | dict) for part in parts):
                yield (*path, key), parts
        elif len(kinds) == 1 and is_batched(first):
            yield from _odd_entries(parts, (*path, key))


def _entries(item: Any) -> dict[Any, Any]:
    """A ragged lazy stack has no values of its own."""
    return {} if hasattr(item, "tensordicts") else dict(item.items())


def _holds_lazy(value: object) -> bool:
    if isinstance(value, LazyStackedTensorDict):
        return True
    return isinstance(value, TensorDictBase) and any(map(_holds_lazy, value.values()))


def as_tensordict(data: Mapping[Any, Any], dims: int = 0) -> Any:
    """A TensorDict whose batch size is the first `dims` dimensions of the entries."""
    entries = _as_entries(data, ())
    made = TensorDict(entries)
    if dims:
        shapes = {
            key: value.shape[:dims]
            for key, value in made.items(include_nested=True, leaves_only=True)
            if isinstance(value, Tensor)
        }
        if len(set(shapes.values())) != 1 or len(size := next(iter(shapes.values()))) < dims:
            found = {key: [*shape] for key, shape in shapes.items()}
            raise ValueError(f"the entries must share {dims} leading dimension(s); got {found}")
        made = TensorDict(entries, size)
    return made


def _as_entries(value: object, path: Path) -> Any:
    """Numbers become tensors here, as tensordict would change some of them."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Mapping) and not is_batched(value):
        if len(path) > MAX_DEPTH:
            raise ValueError(f"{describe(path[:3])} is nested more than {MAX_DEPTH} levels deep")
        if odd := [key for key in value if not isinstance(key, str | tuple)]:
            raise TypeError(f"a record's keys must be strings; got {odd[0]!r}")
        return {key: _as_entries(entry, (*path, key)) for key, entry in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        if isinstance(value, np.ndarray) and value.dtype.names:  # torch views only aligned fields
            return recfunctions.repack_fields(value, align=True, recurse=True)
        return to_tensor(value, path) if value.dtype.kind in "biufc" else value
    numbers = list(value) if isinstance(value, tuple) else value
    if isinstance(numbers, list) and holds_numbers(numbers):
        dense = all(map(_is_numbers, np.array(numbers, object).ravel()))
        return to_natural(numbers, path) if dense else value
    return to_natural(value, path) if isinstance(value, int | float | complex) else value


def private_copy(data: object) -> Any:
    """A copy of the containers, tensors and arrays in `data`; other objects stay shared."""
    return map_tensors(data, _cloned, _copied)


def _cloned(tensor: Tensor) -> Tensor:
    if tensor.layout is not torch.strided:
        return tensor.detach().clone()
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def _copied(array: Any) -> Any:
    return array.copy(order="K")  # unlike `np.copy`, this keeps a mask


def independent_copy(value: object, keep_tensors: bool = False) -> Any:
    """A copy that shares nothing mutable with `value`, and is outside any autograd graph."""

    if type(value) in _IMMUTABLE:
        return value

    def copied(leaf: object) -> Any:
        if isinstance(leaf, Tensor):
            return leaf if keep_tensors else (leaf.detach() if leaf.requires_grad else leaf).clone()
        return leaf if type(leaf) in _IMMUTABLE else copy.deepcopy(leaf)

    return RECORDS.map(copied, value)


def detached(item: object) -> Any:
    """`item` itself, unless it holds a tensor that requires grad or was made in inference mode."""
    try:
        leaves = RECORDS.flatten(item)[0]
    except RecursionError:  # it refers to itself
        return item
    if not [t for t in leaves if isinstance(t, Tensor) and (t.requires_grad or t.is_inference())]:
        return item
    with ordinary_tensors():
        return map_tensors(item, lambda t: t.detach().clone() if t.is_inference() else t.detach())
