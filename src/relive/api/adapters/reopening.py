"""The storage whose file is in a directory, whichever kind it is."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from relive.api.storages.frames import FrameStorage
from relive.api.storages.tensors import LazyMemmapStorage
from relive.engine.files import opening
from relive.engine.store import Store
from relive.fields.kinds import Kinds
from relive.fields.tensor_columns import TensorColumns
from relive.runtime.devices import CPU


def reopen_storage(directory: Path) -> FrameStorage | LazyMemmapStorage:
    with opening(directory) as (memory, alone):
        store = Store.join(memory, _columns_for, alone=alone)
        if alone:
            store.drop_indexes_without_recipe()
    assert isinstance(store.columns, TensorColumns)
    storage = (
        FrameStorage.__new__(FrameStorage)
        if store.columns.kinds.is_preset
        else LazyMemmapStorage.__new__(LazyMemmapStorage)
    )
    storage._engine, storage.scratch_dir = store, directory
    storage._check_size(store.ring.max_size, store.ring.ndim)
    return storage


def _columns_for(meta: dict[str, Any]) -> TensorColumns:
    return TensorColumns(CPU, Kinds.described_in(meta))
