"""A storage's records as TorchRL's programs reach for them, under `storage._storage`."""

from __future__ import annotations

from collections.abc import MutableMapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from relive.api.storages.records import StorageRecords
from relive.engine.store import atomic
from relive.records.convert import cast, to_tensor
from relive.records.items import private_copy
from relive.records.schema import INDEX_KEY, Leaf
from relive.records.structure import (
    MAPPING_KINDS,
    Key,
    Path,
    builder,
    describe,
    find_class,
    leaves,
    take,
)
from relive.records.tensordicts import new_tensordict
from relive.runtime.devices import CPU
from relive.runtime.errors import BadShape
from relive.runtime.numbers import whole_number


def all_slots(records: StorageRecords) -> Any:
    """Views of every slot if the columns have them, but None before the first write."""
    store = records.store
    if not store.columns.has_views:
        return LiveList(records)
    return store.atomically(lambda: None if store.columns.schema is None else _live_view(records))


def set_length(records: StorageRecords, length: int) -> None:
    """Forget records, or count as stored those that were written through `all_slots`."""
    records.store.atomically(_set_length, records, whole_number("_len", length, 0))


def _set_length(records: StorageRecords, length: int) -> None:
    store, ring = records.store, records.store.ring
    rows, odd = divmod(length, ring.lanes)
    most = ring.rows if store.columns.has_views else ring.length if store.columns.schema else 0
    if length == ring.stored():
        return
    if not length:
        records.clear(keep_write_count=True)
    elif odd or rows > most:
        raise ValueError(
            f"_len can be 0, or whole rows that a tensor storage has room for; got {length}"
        )
    elif rows < ring.length:
        store.move_head(rows)
    else:
        store.append(private_copy(take(_live_view(records), slice(ring.length, rows))), 0)


class LiveList(Sequence[Any]):
    """The stored records, of a storage that has no tensors to view."""

    def __init__(self, records: StorageRecords) -> None:
        self._records, self._storage = records, records.storage  # which they hold only weakly

    def __len__(self) -> int:
        return len(self._storage)

    def __getitem__(self, index: object) -> Any:
        return self._records.select(index, 0)

    def __setitem__(self, index: object, value: object) -> None:
        self._records.edit(index, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | LiveList) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))


def _live_view(records: StorageRecords, path: Path = ()) -> Any:
    """Held. Views of every slot, filled or not, in the records' structure."""
    columns = records.store.columns
    tree, ring = columns.schema, columns.ring
    for key in path:
        tree = tree.children[key]
    shape = torch.Size([ring.rows, *ring.lane_shape])
    if isinstance(tree, Leaf):
        return columns.view_of_capacity(path)
    if tree.kind not in MAPPING_KINDS:
        views = [columns.view_of_capacity((*path, *rest)) for rest, _ in leaves(tree)]
        return builder(tree, columns.device)(views, shape)
    views_by_key = {key: _live_view(records, (*path, key)) for key in tree.children}
    is_indexed = not path and records.store.indexed and tree.kind == "tensordict"
    if is_indexed and INDEX_KEY not in views_by_key:
        rows = torch.arange(ring.rows, device=columns.device or CPU)
        views_by_key[INDEX_KEY] = rows.view(-1, *[1] * (len(shape) + len(tree.batch) - 1)).expand(
            shape + tree.batch
        )
    entries = _WriteThrough(records, path, views_by_key)
    if tree.kind == "dict":
        return entries
    made = new_tensordict(entries, shape + tree.batch, columns.device)
    return made if tree.kind == "tensordict" else find_class(tree.class_name).from_tensordict(made)


class _WriteThrough(dict[Key, Any]):
    """Entries of which assigning one changes the storage, where a dict would only forget it."""

    def __init__(self, records: StorageRecords, path: Path, entries: dict[Key, Any]) -> None:
        super().__init__(entries)
        self._records, self._path, self.store = records, path, records.store

    @atomic
    def __setitem__(self, key: Key, value: Any) -> None:
        path, old = (*self._path, key), self.get(key)
        if value is old:  # as after `entries[key] += 1`
            return
        if old is None:
            self._records.patch_key(path, slice(None), take(value, slice(self.store.ring.length)))
            super().__setitem__(key, _live_view(self._records, path))
        elif isinstance(old, Tensor):
            self.store.flush()
            tensor = to_tensor(value, path)
            if tensor.shape != old.shape:
                raise BadShape(f"{describe(path)} has shape {[*old.shape]}; got {[*tensor.shape]}")
            old.copy_(cast(tensor, old.dtype, path).clone())
        else:
            for inner, entry in value.items():
                old[inner] = entry

    def _refuse_removal(self, *_: object) -> NoReturn:
        raise TypeError("a storage keeps its fields, so none can be removed")

    __delitem__ = pop = popitem = clear = _refuse_removal
    # Those of `dict` would bypass `__setitem__`.
    update, setdefault = MutableMapping.update, MutableMapping.setdefault

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
