"""The store whose file is in a directory."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from relive.engine.files import opening
from relive.engine.store import Store
from relive.fields.kinds import Kinds
from relive.fields.tensor_columns import TensorColumns
from relive.runtime.devices import CPU


def reopen_store(directory: Path) -> Store:
    with opening(directory) as (memory, alone):
        store = Store.join(memory, columns_for, alone=alone)
        if alone:
            store.drop_indexes_without_recipe()
    return store


def columns_for(meta: dict[str, Any]) -> TensorColumns:
    """Those that a manifest or a snapshot describes."""
    return TensorColumns(CPU, Kinds.described_in(meta))
