"""What the built-in storages share: their records are the columns of their store."""

from __future__ import annotations

from typing import Any, ClassVar

import torch
from tensordict import TensorDictBase
from torch import Tensor

from relive.api.arguments import ABSENT, Argument, either
from relive.api.parts import describe_part
from relive.api.storages import indexing
from relive.api.storages.base import Storage
from relive.api.storages.live import LiveList
from relive.engine.columns import ONE_STEP, Columns
from relive.engine.memory import Memory
from relive.engine.ring import Ring
from relive.engine.store import Store
from relive.records.items import private_copy
from relive.records.schema import INDEX_KEY
from relive.records.structure import Branch, leaves, take
from relive.records.tensordicts import put_entries
from relive.runtime.devices import CPU
from relive.runtime.numbers import whole_number
from relive.runtime.origins import is_custom

_MAX_NDIM = 6


class BuiltinStorage(Storage):
    _custom_set: ClassVar[bool] = False
    _custom_get: ClassVar[bool] = False
    # TorchRL's private names, which its users' programs rely on.
    _storage = Argument(lambda self: self._all_slots(), lambda self, _: self._refuse_slots())
    _len = Argument(lambda self: BuiltinStorage.__len__(self), lambda self, n: self._set_length(n))
    _is_full = Argument(lambda self: self._len >= self.max_size)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._custom_set, cls._custom_get = is_custom(cls, "set"), is_custom(cls, "get")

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
        with self._engine.lock:
            return self._engine.ring.stored()

    @property
    def shape(self) -> torch.Size:
        with self._engine.lock:
            return torch.Size(self._engine.ring.shape)

    def get(self, index: Any = ABSENT, *, indices: Any = ABSENT) -> Any:
        """The records at `index` (also named `indices`), which may be whatever indexes a tensor.

        Slices give writable views; all else gives copies.
        """
        return self._select(either("index", index, "indices", indices), 0)

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        """Write new records: over stored ones, or into the free slots right after them.

        With `set_cursor=False` this edits stored records instead, and `data` may lack keys.
        """
        if not set_cursor:
            return self._edit(cursor, data, 0)
        index = indexing.normalise(cursor)
        by_writer = self._engine.is_held()  # otherwise, a full ring's cursor stays where it is
        with self._engine.lock:
            ring = self._engine.ring
            rows = self._rows_at(index)
            if (
                rows is not None
                and rows.ndim <= 1
                and rows.numel()
                and (by_writer or ring.length < ring.period)
            ):
                upcoming = (ring.cursor + torch.arange(rows.numel(), device=CPU)) % ring.period
                if torch.equal(rows.view(-1), upcoming):
                    self._engine.append(data, 0 if rows.ndim else ONE_STEP)
                    return None
            self._engine.replace(self._slots_to_fill(index, rows), data)

    def state_dict(self) -> dict[str, Any]:
        """A copy of the stored records and the cursor."""
        with self._engine.lock:
            state: dict[str, Any] = private_copy(self._engine.snapshot())
            return state | {"_len": self._engine.ring.stored()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take over saved records. Ones that do not fit raise and change nothing."""
        self._engine.restore(state_dict)

    def __repr__(self) -> str:
        with self._engine.lock:
            schema = self._engine.columns.schema
            facts: dict[str, Any] = {"len": self._engine.ring.stored()}
        if isinstance(schema, Branch):
            facts["keys"] = [path if len(path) > 1 else path[0] for path, _ in leaves(schema)]
        return describe_part(self, **facts)

    def _empty(self) -> None:
        self._engine.clear(keep_write_count=True)

    def _all_slots(self) -> Any:
        return LiveList(self)

    def _refuse_slots(self) -> None:
        raise AttributeError("_storage cannot be replaced; write to it, or call extend")

    def _set_length(self, length: int) -> None:
        """Forget records, or count as stored those that were written through `_storage`."""
        length = whole_number("_len", length, 0)
        with self._engine.lock:
            ring, slots = self._engine.ring, self._all_slots()
            rows, odd = divmod(length, ring.lanes)
            if length == ring.stored():
                return
            if not length:
                self._clear(keep_write_count=True)
            elif odd or isinstance(slots, LiveList) or rows > ring.rows:
                raise ValueError(
                    f"_len can be 0, or whole rows that a tensor storage has room for; got {length}"
                )
            elif rows < ring.length:
                self._engine.move_head(rows)
            else:
                written = private_copy(take(slots, slice(ring.length, rows)))
                self._engine.append(written, 0)

    def _ring(self) -> Ring:
        return self._engine.ring

    def _append(self, data: Any, step_axis: int) -> tuple[int, int]:
        if self._custom_set:
            return super()._append(data, step_axis)
        return self._engine.append(data, step_axis)

    def _replace(self, slots: Tensor, data: Any, writes: int) -> None:
        if self._custom_set:
            return super()._replace(slots, data, writes)
        self._engine.replace(slots, data, writes)

    def _write_at(self, index: Any, data: Any) -> None:
        if self._custom_set:
            return super()._write_at(index, data)
        index = indexing.normalise(index)
        with self._engine.lock:
            ring, rows = self._engine.ring, self._rows_at(index)
            if self.ndim > 1 and rows is not None and (rows >= ring.length).any():
                return self.set(index, data)  # only an append adds rows of several lanes
            self._engine.replace(self._slots_to_fill(index, rows), data)

    def _slots_to_fill(self, index: tuple[Any, ...], rows: Tensor | None) -> Tensor:
        if rows is not None and self.ndim == 1:
            return rows
        return indexing.select(index, self._engine.ring.shape)

    def _read(
        self, slots: Tensor, next_slots: Tensor | None = None, with_index: bool = True
    ) -> Any:
        if self._custom_get:
            return super()._read(slots, next_slots)
        store = self._engine
        data = store.columns.read(slots, next_slots)
        return self._with_index(data, slots) if with_index and store.indexed else data

    def _get(self, index: Any, swap: int) -> Any:
        if self._custom_get or swap >= self.ndim:
            return super()._get(index, swap)
        return self._select(index, swap)

    def _patch(self, index: Any, value: Any, swap: int = 0) -> None:
        if self._custom_set and not swap:
            return self.set(index, value, set_cursor=False)
        self._edit(index, value, swap)

    def _clear(self, *, keep_write_count: bool) -> None:
        if is_custom(type(self), "_empty"):
            return super()._clear(keep_write_count=keep_write_count)
        self._engine.clear(keep_write_count=keep_write_count)

    def _snapshot(self) -> dict[str, Any]:
        return self.state_dict() if is_custom(type(self), "state_dict") else self._engine.snapshot()

    def _saved_store(self) -> Store | None:
        own_format = self._hooks.on_save or is_custom(type(self), "state_dict", "load_state_dict")
        return None if own_format else self._engine

    def _restore(self, saved: dict[str, Any]) -> None:
        self.load_state_dict(saved)

    def _view(self, index: tuple[Any, ...], swap: int) -> Any:
        """Views of the records at an index of integers and slices; None if there can be none."""
        return None

    def _select(self, index: Any, swap: int) -> Any:
        outer, inner = indexing.split_at(indexing.normalise(index), self.ndim)
        store = self._engine
        with store.lock:
            data = self._view(outer, swap) if indexing.gives_views(outer) else None
            if data is None or store.indexed or inner:
                slots = indexing.select(outer, store.ring.shape, swap)
            if data is None:
                data = store.columns.read(slots)
            if store.indexed:
                data = self._with_index(data, slots)
            if self.ndim > 1 and (names := getattr(store.columns.schema, "lead_names", ())):
                kept = indexing.names_at(outer, names, swap)
                data.names = kept + data.names[len(kept) :]
        if not inner:
            return data
        inner = (slice(None),) * slots.ndim + inner
        return take(data, inner)

    def _edit(self, index: Any, value: Any, swap: int) -> None:
        if swap >= self.ndim:
            raise IndexError(
                f"dim_extend={swap} lies inside the records; edit buffer.storage instead"
            )
        with self._engine.lock:
            slots = indexing.select(indexing.normalise(index), self._engine.ring.shape, swap)
            self._engine.patch(slots, self._fitted(value, tuple(slots.shape)))

    def _fitted(self, value: Any, lead: tuple[int, ...]) -> Any:
        """`value` as an edit of `lead` records."""
        return value

    def _rows_at(self, index: tuple[Any, ...]) -> Tensor | None:
        """The rows, stored or not, that an index of the first dimension alone names."""
        if len(index) != 1 or index[0] is None or index[0] is Ellipsis:
            return None
        (part,), ring = index, self._engine.ring
        if isinstance(part, slice):
            if part.stop is None or not ring.length < part.stop:
                return indexing.select(index, (ring.length,))
            return indexing.select(index, (min(part.stop, ring.period),))
        rows = torch.as_tensor(part, device=CPU)
        if rows.dtype == torch.bool:
            return None
        if (rows < -ring.length).any():
            raise IndexError(f"index {int(rows.min())} is outside the {ring.length} stored rows")
        return rows + ring.length * (rows < 0)

    def _with_index(self, data: Any, slots: Tensor) -> Any:
        """Records that carry their row under "index", which is computed rather than stored."""
        if isinstance(data, TensorDictBase):
            lanes = self._engine.ring.lanes
            put_entries(data, {INDEX_KEY: slots if lanes == 1 else slots // lanes}, slots.ndim)
        return data
