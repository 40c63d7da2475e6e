"""A storage for any Python objects."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Number
from typing import Any, ClassVar

import torch
from tensordict import TensorDictBase
from torch import Tensor

from relive.api.storages import indexing
from relive.api.storages.builtin import BuiltinStorage
from relive.api.storages.checkpointers import ListStorageCheckpointer, StorageCheckpointerBase
from relive.fields.object_columns import ObjectColumns, with_entry
from relive.records.convert import cast, to_tensor
from relive.records.items import private_copy, unstack
from relive.records.patching import patched
from relive.records.structure import Path, lookup
from relive.runtime.numbers import UNBOUNDED


class ListStorage(BuiltinStorage):
    """Holds references to any objects, with no limit if `max_size` is None.

    A batch is read as a list, which the buffer's `collate_fn` then stacks.

    >>> storage = ListStorage(10)
    >>> storage.set(range(2), ["a", {"b": 1}])
    >>> storage.get([1, 0])
    [{'b': 1}, 'a']
    """

    _default_checkpointer: ClassVar[type[StorageCheckpointerBase]] = ListStorageCheckpointer

    def __init__(
        self,
        max_size: int | None = None,
        *,
        compilable: bool = False,
        device: torch.device | str | int | None = None,
    ) -> None:
        self.device = None if device is None else torch.device(device)
        self._start(UNBOUNDED if max_size is None else max_size, 1, ObjectColumns(self.device))

    def _replace(self, slots: Tensor, data: Any, writes: int) -> None:
        if not (self._custom_set or isinstance(data, list)):
            # As a view of its batch, one record that stays would keep the whole batch in memory.
            kept = (slots >= 0).tolist()
            data = [private_copy(r) if k else r for r, k in zip(unstack(data), kept, strict=True)]
        super()._replace(slots, data, writes)

    def _edit(self, index: Any, value: Any, swap: int) -> None:
        if swap:
            raise IndexError(
                f"dim_extend={swap} lies inside the records; edit buffer.storage instead"
            )
        self._change(index, value, patched)

    def _patch_key(self, path: Path, index: Any, value: Any, swap: int = 0) -> None:
        def edited(old: Any, entry: Any) -> Any:
            if isinstance(value, Number) and isinstance(stored := lookup(old, path), Tensor):
                entry = cast(to_tensor(entry, path), stored.dtype, path).to(stored.device)
                entry = entry.expand(stored.shape).clone()
            return with_entry(old, path, entry)

        self._change(index, value, edited, swap)

    def _change(
        self, index: Any, values: Any, change: Callable[[Any, Any], Any], swap: int = 0
    ) -> None:
        """Edit each record at `index` to `change(record, value)`, with its own value."""
        store = self._engine
        with store.lock:
            slots = indexing.select(indexing.normalise(index), store.ring.shape)
            if slots.ndim > 1:
                raise IndexError("a list of records takes an index of one dimension")
            items = store.columns.read(slots.view(-1))
            is_one = not slots.ndim or isinstance(values, Number)
            values = [values] * len(items) if is_one else unstack(values, swap)
            if len(values) != len(items):
                raise ValueError(f"the index selects {len(items)} records; got {len(values)}")
            store.patch(slots.view(-1), [*map(change, items, values)])

    def _with_index(self, data: Any, slots: Tensor) -> Any:
        if slots.ndim:
            return [self._with_index(item, slot) for item, slot in zip(data, slots, strict=True)]
        return super()._with_index(data.copy(), slots) if isinstance(data, TensorDictBase) else data
