"""NumPy's npz files: OGBench's, and those that we export."""

from __future__ import annotations

import math
import zipfile
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from relive.datasets.formats import flat
from relive.datasets.formats.archives import data_offset, members_of
from relive.datasets.formats.arrays import Array, Contiguous, Rows, Values
from relive.datasets.formats.errors import checked_read
from relive.datasets.formats.steps import Recording

_PIECE_BYTES = 1 << 22


def find(path: Path) -> Recording | None:
    if not (names := [name for name in members_of(path) if name.endswith(".npy")]):
        return None
    with zipfile.ZipFile(path) as archive:
        arrays = {
            tuple(name.removesuffix(".npy").split("/")): checked_read(
                f"{name} in {path}", partial(_array, path, archive, name)
            )
            for name in names
        }
    return flat.recording_of(path, arrays, "npz")


@dataclass(frozen=True, eq=False)
class Member(Array):
    """Read from its start to its end, where its checksum is tested."""

    header: int  # bytes
    fortran_order: bool

    def open(self) -> AbstractContextManager[Any]:
        return zipfile.ZipFile(self.file)

    def take(self, handle: Any, rows: Rows) -> Values:
        with handle.open(self.name) as stream:
            if self.fortran_order:
                whole: Values = npy.read_array(stream, allow_pickle=False)
                return np.ascontiguousarray(whole[rows])
            stream.read(self.header)
            values = np.empty((len(rows), *self.shape[1:]), self.dtype)
            if size := values[:1].nbytes:
                count = _PIECE_BYTES // size + 1
                for start in range(0, self.shape[0], count):
                    piece = np.frombuffer(stream.read(count * size), self.dtype)
                    first, stop = np.searchsorted(rows, [start, start + count])
                    values[first:stop] = piece.reshape(-1, *self.shape[1:])[
                        rows[first:stop] - start
                    ]
        return values


def _array(path: Path, archive: zipfile.ZipFile, name: str) -> Array:
    member = archive.getinfo(name)
    with archive.open(member) as stream:
        first = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(stream)
        header = stream.tell()
    if not dtype.hasobject and header + math.prod(shape) * dtype.itemsize != member.file_size:
        raise ValueError(f"its {member.file_size} bytes are not an array of shape {[*shape]}")
    array = Member(path, name, dtype, shape or (1,), 0, header, fortran_order)
    if not array.is_large or fortran_order or member.compress_type != zipfile.ZIP_STORED:
        return array
    with path.open("rb") as file:
        offset = data_offset(file, member.header_offset) + header
    return Contiguous(path, name, dtype, shape, 1, offset)
