"""What the two formats that are HDF5 need of h5py."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path as FilePath
from typing import Any

from relive.datasets.export.columns import Column
from relive.datasets.export.keys import slashed
from relive.datasets.formats.libraries import h5py
from relive.records.structure import Path
from relive.runtime.interrupts import contextmanager


@contextmanager
def new_file(path: FilePath) -> Iterator[Any]:
    """Without HDF5's buffer for small writes, which crashes if a full disk stops its flush."""
    h5 = h5py()
    access = h5.h5p.create(h5.h5p.FILE_ACCESS)
    access.set_sieve_buf_size(0)
    try:
        with h5.File(h5.h5f.create(os.fsencode(path), h5.h5f.ACC_EXCL, fapl=access)) as file:
            yield file
    except (OSError, RuntimeError) as error:  # h5py raises either, with the cause in its text
        if (cause := re.search(r"errno = (\d+)", str(error))) is None:
            raise
        raise OSError(int(cause[1]), os.strerror(int(cause[1])), str(path)) from error


def new_array(group: Any, place: Path, column: Column, rows: int) -> Any:
    """Contiguous and uncompressed, so that it can be read in place."""
    dtype = h5py().string_dtype() if column.is_text else column.dtype
    return group.create_dataset(slashed(place), (rows, *column.shape), dtype)
