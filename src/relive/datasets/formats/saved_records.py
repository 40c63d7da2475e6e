"""The records in a checkpoint or in a disk-backed buffer's file, which nothing here changes."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path as FilePath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from relive.api.adapters.reopening import storage_on
from relive.api.adapters.storages import records_of
from relive.checkpoint.decoder import Decoder
from relive.checkpoint.folder import FolderReader, reading
from relive.checkpoint.saves import as_checkpoint_error
from relive.checkpoint.tables import StoredTable
from relive.engine.arena import Arena
from relive.engine.columns import DATASET_KEY, Snapshot
from relive.engine.copy_on_write import CopyOnWriteMemory
from relive.engine.files import FILE_NAME
from relive.engine.ring import Ring
from relive.engine.store import Store
from relive.fields.kinds import Kinds
from relive.fields.reopening import columns_for
from relive.indexes.ledger import Ledger
from relive.records.schema import Leaf, Schema, from_json, to_json
from relive.records.structure import Branch, Path, leaves, map_tree
from relive.runtime.devices import CPU

LARGE_BYTES = 2048  # a key with more for each step stays where it is
_UNUSED = ("_sampler", "_writer", "_transforms", "_prefetched", "items", "records", "hooked")


class SavedRecords(ABC):
    """No other object has its store, and that is never written, so reads need no lock.

    A copy, as for another process, opens the folder again.
    """

    version: object  # changes whenever the folder's records do

    def __init__(self, folder: FilePath, store: Store, schema: Schema, indexed: bool) -> None:
        self.folder, self.is_indexed = folder, indexed
        self.leaves: dict[Path, Leaf] = dict(leaves(schema))
        self._storage = storage_on(store, folder)
        self.records = records_of(self._storage)

    def read(self, path: Path, slots: NDArray[np.int64]) -> Any:
        return self.records.store.columns.read_key(path, torch.from_numpy(slots))

    @abstractmethod
    def check_unchanged(self) -> None:
        """Raise if what was just read may be of later records."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _opened_again, (type(self), self.folder, self.version)


def _opened_again(kind: Any, folder: FilePath, version: object) -> SavedRecords:
    saved: SavedRecords = kind(folder)
    if saved.version != version:
        raise _changed(folder)
    return saved


def _changed(folder: FilePath) -> RuntimeError:
    return RuntimeError(
        f"{folder} has been written since it was opened as a dataset; open it again, or use "
        "relive.attach for a buffer that is still in use"
    )


class FileRecords(SavedRecords):
    def __init__(self, folder: FilePath) -> None:
        file = folder / FILE_NAME
        with as_checkpoint_error(file, "open"):
            # The store may write to its own copy of the ring, and would then miss others' writes.
            watched = Arena(CopyOnWriteMemory(file), lambda: None, create=False)
            watched.reload()
            self._ring = Ring(watched)
            self.version = self._ring.now()
            store = Store.join(CopyOnWriteMemory(file), columns_for, alone=True)
            if any(isinstance(index, Ledger) for index in store.indexes.values()):
                raise ValueError("it is that of a queue, and a dataset is one buffer")
            if not store.stored():
                raise ValueError("it holds no records")
        super().__init__(folder, store, store.columns.schema, store.indexed)

    def check_unchanged(self) -> None:
        if self._ring.now() != self.version:
            raise _changed(self.folder)


class CheckpointRecords(SavedRecords):
    """Large dense columns are read from its chunks. All else is loaded, as compact as it is."""

    def __init__(self, folder: FilePath) -> None:
        with reading(folder) as files, as_checkpoint_error(files.manifest, "open"):
            self.version = sorted(files.chunks)
            saved, indexed = _storage_in(files)
            schema, self._table = from_json(saved["schema"]), saved["fields"]
            self._large = _large_columns(saved, schema)
            used = len(saved["stamps"]) * math.prod(saved["lane_shape"])  # of its capacity
            store = Store(used, saved["ndim"], columns_for(saved))
            store.restore(saved | {"max_size": used} | self._without_large(schema))
        super().__init__(folder, store, schema, indexed)

    def read(self, path: Path, slots: NDArray[np.int64]) -> Any:
        if path not in self._large:
            return super().read(path, slots)
        return self._table.take(self._large[path], self.records.ring().ndim, slots)

    def check_unchanged(self) -> None:
        """A chunk is named by its content, so a later save can only remove it."""

    def _without_large(self, schema: Schema) -> Snapshot:
        """The large columns have no values there. Classes, which may be absent, become dicts."""

        def emptied(path: Path, leaf: Leaf) -> Leaf:
            return replace(leaf, shape=(*leaf.shape, 0)) if path in self._large else leaf

        plain = map_tree(schema, emptied, lambda branch: Branch("dict", branch.children))
        if not self._large:
            return {"schema": to_json(plain)}
        columns = [
            torch.empty(*column.shape, 0, dtype=column.dtype, device=CPU)
            if number in self._large.values()
            else self._table.column(number)
            for number, column in enumerate(self._table)
        ]
        return {"schema": to_json(plain), "fields": columns}


class _RecordsOnly(Decoder):
    """Skips the rest of a buffer's state, which may hold pickles."""

    def _dict(self, pairs: list[Any]) -> dict[Any, Any]:
        return super()._dict([pair for pair in pairs if pair[0] not in _UNUSED])


def _storage_in(files: FolderReader) -> tuple[Snapshot, bool]:
    """The storage's snapshot, and whether a TensorDict buffer had it."""
    kind = files.body["kind"]
    if kind not in ("buffer", "storage"):
        raise ValueError(f"it is that of a {kind}, and a dataset is one buffer")
    state = _RecordsOnly(files, allow_pickle=False).page(files.body["state"])
    saved = state if kind == "storage" else state.get("_storage")
    if saved is None:
        raise ValueError("it holds several buffers, and a dataset is one; use relive.load")
    if DATASET_KEY in saved:
        path = saved[DATASET_KEY]["path"]
        raise ValueError(f"it only holds a sampler's place in the dataset {path}; use relive.load")
    if saved.get("fields") is None:
        raise ValueError(
            "its records are Python objects or a save hook's, and not columns; use relive.load"
        )
    if not saved["head"]:
        raise ValueError("it holds no records")
    return saved, "priority_key" in state.get("_recipe", {}).get("arguments", ())


def _large_columns(saved: Snapshot, schema: Schema) -> dict[Path, int]:
    if not isinstance(saved["fields"], StoredTable):
        return {}
    encoded = {path for field in Kinds.described_in(saved).fields(schema) for path in field.paths}
    return {
        path: number
        for number, (path, leaf) in enumerate(leaves(schema))
        if leaf.nbytes > LARGE_BYTES and path not in encoded
    }
