"""A storage as the pipeline's `Records`."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from relive.api.storages.base import Storage
from relive.api.storages.builtin import BuiltinStorage
from relive.engine.columns import Keys, Sources
from relive.engine.store import NewPriorities


class StorageRecords:
    def __init__(self, storage: Storage) -> None:
        self._storage, self.store = storage, storage._engine
        self.storage = storage
        self.lists_records = storage._lists_records
        built_in = isinstance(storage, BuiltinStorage)
        self._sets_directly = built_in and not getattr(storage, "_custom_set", False)
        self.is_direct = self._sets_directly and not getattr(storage, "_custom_get", False)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._storage, f"_{name}")

    def read(
        self,
        slots: Tensor,
        sources: Sources | None = None,
        keys: Keys | None = None,
        with_index: bool = True,
    ) -> Any:
        return self._storage._read(slots, sources and sources[("next",)], with_index)  # type: ignore[arg-type]

    def unlocked_reader(self, slots: Tensor, sources: Sources | None, keys: Keys | None) -> Any:
        return self._storage._unlocked_reader(slots, sources and sources[("next",)])  # type: ignore[arg-type]

    def append(
        self, data: Any, step_axis: int, priorities: NewPriorities | None = None
    ) -> tuple[int, int]:
        if self._sets_directly:
            return self.store.append(data, step_axis, priorities)
        assert priorities is None
        return self._storage._append(data, step_axis)

    def replace(
        self, slots: Tensor, data: Any, writes: int, priorities: NewPriorities | None = None
    ) -> None:
        assert priorities is None
        self._storage._replace(slots, data, writes)


def records_of(storage: Storage) -> StorageRecords:
    return StorageRecords(storage)
