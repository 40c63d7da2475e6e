"""What the two formats that are HDF5 need of h5py."""

from __future__ import annotations

from pathlib import Path as FilePath
from typing import Any

from relive.datasets.export.columns import Column
from relive.records.structure import Path
from relive.runtime.extras import library


def h5py() -> Any:
    return library("h5py", "robots", "writing HDF5")


def new_file(path: FilePath) -> Any:
    return h5py().File(path, "x", locking=False)


def new_array(group: Any, place: Path, column: Column, rows: int) -> Any:
    """Contiguous and uncompressed, so that it can be read in place."""
    dtype = h5py().string_dtype() if column.is_text else column.dtype
    return group.create_dataset("/".join(map(str, place)), (rows, *column.shape), dtype)
