"""The records of a resident storage, as its facade and its buffers index them."""

from __future__ import annotations

from typing import Any, NoReturn

import torch
from tensordict import TensorDictBase
from torch import Tensor

from relive.api.storages import indexing
from relive.checkpoint.hooks import Hooks
from relive.checkpoint.saves import Save
from relive.device.store import DeviceStore
from relive.engine.columns import Keys, Snapshot
from relive.records.schema import INDEX_KEY, broadcast
from relive.records.structure import Path, nest, take
from relive.records.tensordicts import put_entries
from relive.runtime.devices import CPU, send


class ResidentRecords:
    """`Saveable`, and what a storage's facade asks of `StorageRecords`. All of it waits."""

    def __init__(self, store: DeviceStore) -> None:
        self.store, self.hooks = store, Hooks(None)

    def select(self, index: object, swap: int, keys: Keys | None = None) -> Any:
        """Copies of the records at `index`, which sees dimension `swap` as the first."""
        return self.store.atomically(self._select, indexing.normalise(index), swap, keys)

    def _select(self, index: indexing.Parts, swap: int, keys: Keys | None) -> Any:
        store = self.store
        outer, inner = indexing.split_at(index, store.ndim)
        slots = self._slots(outer, swap)
        data = store.columns.read(slots, {}, keys, {})
        if store.indexed and isinstance(data, TensorDictBase):
            put_entries(data, {INDEX_KEY: slots // store.written_ring().lanes}, slots.ndim)
        if store.ndim > 1 and (names := getattr(store.columns.schema, "lead_names", ())):
            kept = indexing.names_at(outer, names, swap)
            data.names = kept + data.names[len(kept) :]
        return take(data, (slice(None),) * slots.ndim + inner) if inner else data

    def edit(self, index: object, value: object, swap: int = 0, path: Path = ()) -> None:
        self.store.atomically(self._edit, indexing.normalise(index), nest(path, value), swap)

    patch = edit

    def patch_key(self, path: Path, index: object, value: object, swap: int = 0) -> None:
        self.edit(index, value, swap, path)

    def _edit(self, index: indexing.Parts, value: object, swap: int) -> None:
        store, slots = self.store, self._slots(index, swap)
        data = broadcast(store.columns.schema, value, tuple(slots.shape))
        store.patch(slots.reshape(-1), store.admit_edit(data, tuple(slots.shape)))
        store.wait()

    def _slots(self, index: indexing.Parts, swap: int) -> Tensor:
        """Integers and tensors name slots, as `sample` does. Slices pass over evicted ones."""
        (tail, head), ring = self.store.wait(), self.store.written_ring()
        length = min(head, ring.rows)
        if head - tail == length:
            return send(indexing.select(index, (length, *ring.lane_shape), swap), ring.device)
        rows = self.rows()
        if any(isinstance(part, slice) for part in index[swap : swap + 1] or [slice(None)]):
            places = indexing.select(index, (len(rows), *ring.lane_shape), swap)
            slots = rows[places // ring.lanes] * ring.lanes + places % ring.lanes
        else:
            slots = indexing.select(index, (length, *ring.lane_shape), swap)
            if not torch.isin(slots // ring.lanes, rows).all():
                raise IndexError("the index names a record that share_next's full pool has evicted")
        return send(slots, ring.device)

    def rows(self) -> Tensor:
        """Those that are stored, in order."""
        (tail, head), ring = self.store.wait(), self.store.ring
        return (torch.arange(tail, head, device=CPU) % (ring.rows if ring else 1)).sort().values

    def put(self, index: object, data: object, *, moves_cursor: bool) -> NoReturn:
        raise TypeError("a resident storage takes new records only from a buffer's add and extend")

    def listen(self, listener: object) -> NoReturn:
        raise TypeError("a resident storage announces no writes, since a graph may make them")

    # Saving

    def saved_store(self) -> None:
        return None

    def row_bytes(self) -> int:
        """Of a full storage, so that asking raises no earlier call's error."""
        return sum(column.values.nbytes for column in self.store.columns.columns.values())

    def snapshot_for(self, save: Save) -> Snapshot:
        """Held. Its recipe says `resident`, which format 1 cannot."""
        return save.with_rows_written(self.store.snapshot() | {"format": 2})

    def save(self, save: Save) -> None:
        self.store.atomically(lambda: save.encode(self.snapshot_for(save)))

    def load(self, state: Snapshot) -> None:
        self.store.restore(state)
