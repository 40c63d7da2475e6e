"""Some records of a batch, also of its text and of jagged tensors, which torch cannot index."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from tensordict import NonTensorStack, TensorDict
from torch import Tensor

from relive.records.items import stack
from relive.records.jagged import Packer, is_packed, rows_of
from relive.records.structure import Path, names_of
from relive.records.tensordicts import name_dims, new_tensordict, non_tensor, unwrapped
from relive.records.trees import BATCHES, COLUMNS, RECORDS
from relive.records.variable import Text, nested


def at_rows(batch: Any, rows: Tensor, packer: Packer | None = None) -> Any:
    """The records at the integers `rows`, in that shape. A list has an item for each record."""
    pack = packer or Packer()

    def picked(items: Any) -> list[Any]:
        return [items[row] for row in rows.reshape(-1).tolist()]

    def entry(value: Any) -> Any:
        taken = column(value)
        return non_tensor(taken, rows.shape) if is_packed(value) and rows.ndim > 1 else taken

    def column(value: Any) -> Any:
        if isinstance(value, Text):  # one that stands for every record
            return value
        if isinstance(value, list | range):  # only the storage knows the dtype of its numbers
            return nested(picked(value), rows.shape)
        if isinstance(value, np.ndarray):
            return value[rows.numpy()]
        if is_packed(value):
            own = picked(rows_of(value))
            return pack(own, value) if rows.ndim == 1 else nested(own, rows.shape)
        if type(value) is NonTensorStack:
            shape = (*rows.shape, *value.batch_size[1:])
            return non_tensor(nested(picked(unwrapped(value)), rows.shape), shape)
        if type(value) is TensorDict and has_jagged(value):
            entries = {key: entry(each) for key, each in value.items()}
            made = new_tensordict(entries, rows.shape + value.batch_size[1:], value.device)
            if rows.ndim == 1:
                name_dims(made, [*names_of(value)])
            return made
        return value[rows]

    return COLUMNS.map(column, batch)


def indexed(batch: Any, index: Any) -> Any:
    """`batch[index]`, of a TensorDict. Its ragged keys of equal lengths still combine."""
    if isinstance(index, tuple) or index is None or not has_jagged(batch):
        return batch[index]
    return at_rows(batch, torch.arange(len(batch), device="cpu")[index])


def has_jagged(batch: Any) -> bool:
    return any(map(is_packed, BATCHES.flatten(batch)[0]))


def stacked_batches(batches: Sequence[Any]) -> Any:
    """`stack`, with text and ragged values in nested lists, as a storage gives them."""
    if not all(type(batch) is dict for batch in batches):
        return stack([_with_listed_rows(b) if has_jagged(b) else b for b in batches])
    if any(batch.keys() != batches[0].keys() for batch in batches):
        return stack(batches)
    return {key: _stacked_column([b[key] for b in batches], (key,)) for key in batches[0]}


def _stacked_column(parts: list[Any], path: Path) -> Any:
    if all(map(is_packed, parts)):
        return [[*rows_of(part)] for part in parts]
    if all(type(part) is list and not _is_structure(part) for part in parts):
        return parts
    return stacked_batches(parts) if type(parts[0]) is dict else stack(parts, path)


def _is_structure(items: list[Any]) -> bool:
    """Whether it is a list within each record, whose items are columns."""
    return any(isinstance(leaf, Tensor | np.ndarray) for leaf in RECORDS.flatten(items)[0])


def _with_listed_rows(batch: Any) -> Any:
    if type(batch) is not TensorDict:
        return batch
    return BATCHES.map(lambda c: non_tensor([*rows_of(c)], (len(c),)) if is_packed(c) else c, batch)


def map_listed(batch: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """Change the ragged values that a TensorDict of several dimensions has as non-tensor data."""
    columns, spec = BATCHES.flatten(batch)
    if NonTensorStack not in map(type, columns):
        return batch

    def changed(column: Any) -> Any:
        if type(column) is not NonTensorStack or not _starts_with_tensor(column):
            return column
        return RECORDS.map(lambda v: change(v) if isinstance(v, Tensor) else v, column)

    return spec.unflatten(map(changed, columns))


def _starts_with_tensor(column: Any) -> bool:
    while type(column) is NonTensorStack and column.tensordicts:
        column = column.tensordicts[0]
    value = unwrapped(column)
    while type(value) is list and value:
        value = value[0]
    return isinstance(value, Tensor)
