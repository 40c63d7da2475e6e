"""The storage whose file is in a directory, whichever kind it is."""

from __future__ import annotations

from pathlib import Path

from relive.api.storages.frames import FrameStorage
from relive.api.storages.tensors import LazyMemmapStorage
from relive.engine.store import Store
from relive.fields.reopening import reopen_store
from relive.fields.tensor_columns import TensorColumns


def reopen_storage(directory: Path) -> FrameStorage | LazyMemmapStorage:
    return storage_on(reopen_store(directory), directory)


def storage_on(store: Store, directory: Path) -> FrameStorage | LazyMemmapStorage:
    assert isinstance(store.columns, TensorColumns)
    storage = (
        FrameStorage.__new__(FrameStorage)
        if store.columns.kinds.is_preset
        else LazyMemmapStorage.__new__(LazyMemmapStorage)
    )
    storage._engine, storage.scratch_dir = store, directory
    storage._check_size(store.ring.max_size, store.ring.ndim)
    return storage
