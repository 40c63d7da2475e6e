"""A storage's records as TorchRL's programs reach for them, under `storage._storage`."""

from __future__ import annotations

from collections.abc import MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import Tensor

from relive.records.convert import cast, to_tensor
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

if TYPE_CHECKING:
    from relive.api.storages.builtin import BuiltinStorage
    from relive.api.storages.tensors import TensorStorage


class LiveList(Sequence[Any]):
    """The stored records, of a storage that has no tensors to view."""

    def __init__(self, storage: BuiltinStorage) -> None:
        self._storage = storage

    def __len__(self) -> int:
        return len(self._storage)

    def __getitem__(self, index: Any) -> Any:
        return self._storage._select(index, 0)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._storage._edit(index, value, 0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | LiveList) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))


def live_view(storage: TensorStorage, path: Path = ()) -> Any:
    """With the lock held: views of every slot, filled or not, in the records' structure."""
    columns = storage._columns
    tree, ring = columns.schema, columns.ring
    for key in path:
        tree = tree.children[key]
    shape = torch.Size([ring.rows, *ring.lane_shape])
    if isinstance(tree, Leaf):
        return columns.view_of_capacity(path)
    if tree.kind not in MAPPING_KINDS:
        views = [columns.view_of_capacity((*path, *rest)) for rest, _ in leaves(tree)]
        return builder(tree, columns.device)(views, shape)
    views_by_key = {key: live_view(storage, (*path, key)) for key in tree.children}
    is_indexed = not path and storage._engine.indexed and tree.kind == "tensordict"
    if is_indexed and INDEX_KEY not in views_by_key:
        rows = torch.arange(ring.rows, device=columns.device or CPU)
        views_by_key[INDEX_KEY] = rows.view(-1, *[1] * (len(shape) + len(tree.batch) - 1)).expand(
            shape + tree.batch
        )
    entries = _WriteThrough(storage, path, views_by_key)
    if tree.kind == "dict":
        return entries
    made = new_tensordict(entries, shape + tree.batch, columns.device)
    return made if tree.kind == "tensordict" else find_class(tree.class_name).from_tensordict(made)


class _WriteThrough(dict[Key, Any]):
    """Entries of which assigning one changes the storage, where a dict would only forget it."""

    def __init__(self, storage: TensorStorage, path: Path, entries: dict[Key, Any]) -> None:
        super().__init__(entries)
        self._storage, self._path = storage, path

    def __setitem__(self, key: Key, value: Any) -> None:
        storage, path, old = self._storage, (*self._path, key), self.get(key)
        if value is old:  # as after `entries[key] += 1`
            return
        with storage._engine.lock:
            if old is None:
                length = storage._engine.ring.length
                storage._patch_key(path, slice(None), take(value, slice(length)))
                super().__setitem__(key, live_view(storage, path))
            elif isinstance(old, Tensor):
                storage._engine.flush()
                tensor = to_tensor(value, path)
                if tensor.shape != old.shape:
                    raise BadShape(
                        f"{describe(path)} has shape {[*old.shape]}; got {[*tensor.shape]}"
                    )
                old.copy_(cast(tensor, old.dtype, path).clone())
            else:
                for inner, entry in value.items():
                    old[inner] = entry

    def _refuse_removal(self, *_: Any) -> NoReturn:
        raise TypeError("a storage keeps its fields, so none can be removed")

    __delitem__ = pop = popitem = clear = _refuse_removal
    # Those of `dict` would bypass `__setitem__`.
    update, setdefault = MutableMapping.update, MutableMapping.setdefault

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
