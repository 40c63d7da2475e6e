"""Which shard a rollout belongs to, and cutting puts and fills accordingly."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.indexes.ledger import Integers
from relive.records.convert import to_tensor
from relive.records.jagged import is_packed
from relive.records.rows import at_rows
from relive.records.structure import Path, describe, is_batched
from relive.records.tensordicts import unwrapped
from relive.records.trees import COLUMNS
from relive.records.variable import Text
from relive.rollouts.intake import hash_of, hashes_of
from relive.rollouts.settings import GROUP_NAME, ID
from relive.runtime.errors import BadShape


def shard_of(hashes: Any, count: int) -> Any:
    """By the hash of a group's name, or without groups of an id. Files on disk depend on it."""
    return hashes % count


def owners_of(run: Any, count: int, otherwise: int) -> Integers:
    """The shard of each rollout in one of `runs_of`. Those with no name go to `otherwise`."""
    size, first = (len(run), run[0]) if isinstance(run, list) else (_size_of(run), run)
    keys = first.keys()
    if (path := next((path for path in (GROUP_NAME, ID) if path[0] in keys), None)) is None:
        return np.full(size, otherwise)
    if isinstance(run, list):
        hashes = [hash_of(_plain(rollout.get(path[0])), path) for rollout in run]
    elif isinstance(names := unwrapped(run.get(path[0])), Text):
        hashes = [hash_of(names, path)] * size
    else:
        is_numbers = isinstance(names, np.ndarray) and names.dtype.kind in "iub"
        hashes = hashes_of(to_tensor(names, path) if is_numbers else names, path)
    owners: Integers = shard_of(np.array(hashes, np.int64), count)
    return owners


def parts_by_owner(
    batch: Any, owners: Integers, json_paths: Collection[Path]
) -> Iterator[tuple[int, Integers, Any]]:
    """Each shard that has some of its rows, those rows, and their part of the batch."""
    if len(shards := np.unique(owners).tolist()) == 1:
        yield shards[0], np.arange(len(owners)), batch
        return
    if isinstance(batch, Mapping) and not is_batched(batch):
        batch = _checked_columns(_with_json_rows(batch, len(owners), json_paths), len(owners))
    for shard in shards:
        rows = np.flatnonzero(owners == shard)
        yield shard, rows, at_rows(batch, torch.from_numpy(rows))


def _size_of(run: Any) -> int:
    return len(run) if is_batched(run) else len(run[ID[0]])


def _plain(name: object) -> object:
    return name.item() if isinstance(name, np.ndarray) and name.size == 1 else name


def _with_json_rows(value: Any, count: int, json_paths: Collection[Path], path: Path = ()) -> Any:
    """A dict for a `Json` key is the value of every rollout, and no further columns."""
    if not isinstance(value, Mapping) or is_batched(value):
        return value
    if path in json_paths:
        return [value] * count
    return {k: _with_json_rows(v, count, json_paths, (*path, k)) for k, v in value.items()}


def _checked_columns(columns: Any, count: int) -> Any:
    """No shard sees a column whole, so none would notice that it is too long."""
    for path, column in COLUMNS.items(columns):
        if not isinstance(column, Text) and (found := _length_of(column)) != count:
            raise BadShape(
                f"{describe(path)} needs a value for each of the {count} rollouts; "
                f"got {found or 'a single one'}"
            )
    return COLUMNS.map(_indexable, columns)


def _length_of(column: Any) -> int:
    if isinstance(column, Tensor | np.ndarray) and not column.ndim:
        return 0
    if isinstance(column, Tensor):  # a strided nested one has no `len`
        return column.size(0)
    return len(column) if hasattr(column, "__len__") else 0


def _indexable(column: Any) -> Any:
    if isinstance(column, Tensor) and column.is_nested and not is_packed(column):
        return torch.nested.as_nested_tensor([*column.unbind()], layout=torch.jagged)
    return column
