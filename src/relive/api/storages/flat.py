"""A storage of several dimensions, seen as one."""

from __future__ import annotations

from typing import Any

from relive.api.storages import indexing
from relive.api.storages.base import Storage
from relive.engine.store import Store


class FlatStorage(Storage):
    """Follows `source`, step by step and lane by lane. Reads are copies; writes only edit."""

    def __init__(self, source: Storage) -> None:
        super().__init__(source.max_size)
        self.source = source
        self._lists_records = source._lists_records

    def __len__(self) -> int:
        return len(self.source)

    def get(self, index: Any) -> Any:
        with self.source._engine.lock:
            return self.source._read(self._slots(index))

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        with self.source._engine.lock:
            self.source._engine.patch(self._slots(cursor), data)

    def _slots(self, index: Any) -> Any:
        return indexing.select(indexing.normalise(index), (len(self),))

    def _records_store(self) -> Store:
        return self.source._records_store()
