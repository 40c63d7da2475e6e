"""The optional libraries that several formats are read and written with."""

from __future__ import annotations

from typing import Any

from relive.runtime.extras import library


def h5py() -> Any:
    return library("h5py", "robots", "HDF5")


def pyarrow(module: str = "pyarrow") -> Any:
    return library(module, "robots", "Parquet or Arrow")
