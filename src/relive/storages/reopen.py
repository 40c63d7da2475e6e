"""The storage whose file is in a directory, whichever kind it is."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from relive.engine.devices import CPU
from relive.engine.files import opening
from relive.engine.frame_columns import OPTIONS_KEY, FrameColumns
from relive.engine.store import Store
from relive.engine.tensor_columns import TensorColumns
from relive.storages.frames import FrameStorage
from relive.storages.tensors import LazyMemmapStorage


def reopen_storage(directory: Path) -> FrameStorage | LazyMemmapStorage:
    with opening(directory) as (memory, alone):
        store = Store.join(memory, _columns_for, alone=alone)
        if alone:
            store.drop_states_without_recipe()
    storage = (
        FrameStorage.__new__(FrameStorage)
        if isinstance(store.columns, FrameColumns)
        else LazyMemmapStorage.__new__(LazyMemmapStorage)
    )
    storage._engine, storage.scratch_dir = store, directory
    storage._check_size(store.ring.max_size, store.ring.ndim)
    return storage


def _columns_for(meta: dict[str, Any]) -> TensorColumns:
    return FrameColumns(meta[OPTIONS_KEY]) if OPTIONS_KEY in meta else TensorColumns(CPU)
