"""What the built-in storages share: their records are the columns of their store."""

from __future__ import annotations

from typing import Any

import torch

from relive.api.adapters.storages import records_of
from relive.api.arguments import ABSENT, Argument, either
from relive.api.parts import describe_part
from relive.api.storages.base import Storage
from relive.api.storages.live import all_slots, set_length
from relive.engine.columns import Columns
from relive.engine.memory import Memory
from relive.engine.store import Store
from relive.records.items import private_copy
from relive.records.structure import Branch, leaves
from relive.runtime.numbers import whole_number

_MAX_NDIM = 6


class BuiltinStorage(Storage):
    # TorchRL's private names, which its users' programs rely on.
    _storage = Argument(
        lambda self: all_slots(records_of(self)), lambda self, _: self._refuse_slots()
    )
    _len = Argument(
        lambda self: self._engine.stored(), lambda self, n: set_length(records_of(self), n)
    )
    _is_full = Argument(lambda self: self._len >= self.max_size)

    def _start(
        self, max_size: int, ndim: int, columns: Columns, memory: Memory | None = None
    ) -> None:
        self._check_size(max_size, ndim)
        self._engine = Store(self.max_size, self.ndim, columns, memory)

    def _check_size(self, max_size: int, ndim: int) -> None:
        self.max_size = whole_number("max_size", max_size)
        self.ndim = whole_number("ndim", ndim)
        if self.ndim > _MAX_NDIM:
            raise ValueError(f"ndim must be at most {_MAX_NDIM}; got {ndim}")

    def __len__(self) -> int:
        return self._engine.stored()

    @property
    def shape(self) -> torch.Size:
        return torch.Size(self._engine.shape())

    def get(self, index: Any = ABSENT, *, indices: Any = ABSENT) -> Any:
        """Read records.

        Args:
            index: whatever indexes a tensor.
            indices: another name for `index`. Give one of the two.

        Returns:
            One record for an integer, or else a batch. In a tensor storage, slices give writable
            views and all else gives copies.

        Raises:
            IndexError: if an index is past the stored records.
        """
        return self._engine_records.select(either("index", index, "indices", indices), 0)

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        """Write new records: over stored ones, or into the free slots right after them.

        Args:
            cursor: where they go; whatever indexes a tensor.
            data: one record for an integer, or else a batch or a list of records.
            set_cursor: if false, this edits stored records instead, and `data` may lack keys.
        """
        if set_cursor:  # a writer holds the lock
            self._engine_records.put(cursor, data, moves_cursor=self._engine.is_held())
        else:
            self._engine_records.edit(cursor, data)

    def state_dict(self) -> dict[str, Any]:
        """Copy the stored records and the cursor.

        Returns:
            What `load_state_dict` takes.
        """
        store = self._engine
        return store.atomically(lambda: {**private_copy(store.snapshot()), "_len": store.stored()})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take over saved records. Ones that do not fit raise and change nothing.

        Args:
            state_dict: what `state_dict` returned.

        Raises:
            ValueError: if it is that of a storage of another kind or size.
        """
        self._engine.restore(state_dict)

    def __repr__(self) -> str:
        facts: dict[str, Any] = {"len": self._engine.stored()}
        if isinstance(schema := self._engine.columns.schema, Branch):
            facts["keys"] = [path if len(path) > 1 else path[0] for path, _ in leaves(schema)]
        return describe_part(self, **facts)

    def _empty(self) -> None:
        self._engine.clear(keep_write_count=True)

    def _refuse_slots(self) -> None:
        raise AttributeError("_storage cannot be replaced; write to it, or call extend")
