"""The datasets of an HDF5 file, as arrays. None of them may be stored outside it."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from relive.datasets.formats.arrays import TEXT, Array, Contiguous, Rows, Values, from_chunks
from relive.datasets.formats.columns import Arrays, Key
from relive.runtime.extras import library

_MAX_LINKS = 16  # followed in a row, as in HDF5 itself
_DEFLATE, _SHUFFLE = 1, 2  # HDF5's numbers for these filters


def h5py() -> Any:
    return library("h5py", "robots", "HDF5")


def open_file(path: Path) -> AbstractContextManager[Any]:
    file: AbstractContextManager[Any] = h5py().File(path, "r")
    return file


@dataclass(frozen=True, eq=False)
class Hdf5Array(Array):
    """Read by HDF5, which serves one thread at a time."""

    def open(self) -> AbstractContextManager[Any]:
        return open_file(self.file)

    def take(self, handle: Any, rows: Rows) -> Values:
        dataset = h5py().Dataset(h5py().h5d.open(handle.id, self.name.encode()), readonly=True)
        if not dataset.shape:
            return np.array([dataset[()]])
        start, stop = int(rows[0]), int(rows[-1]) + 1
        if stop - start == len(rows):
            values: Values = dataset[start:stop]
        elif self.block == 1 and (self.is_large or self.dtype.hasobject):
            values = np.concatenate([dataset[row : row + 1] for row in rows.tolist()])
        else:
            values = dataset[start:stop][rows - start]
        return values


@dataclass(frozen=True, eq=False)
class DeflatedArray(Hdf5Array):
    """HDF5 only fetches its chunks, so that threads inflate them at the same time."""

    chunk: tuple[int, ...]
    filters: tuple[int, ...]

    def take(self, handle: Any, rows: Rows) -> Values:
        dataset = h5py().h5d.open(handle.id, self.name.encode())
        return from_chunks(self, self.chunk, rows, partial(self._inflate, dataset))

    def _inflate(self, dataset: Any, corner: tuple[int, ...], rows: Rows) -> Values:
        skipped, data = dataset.read_direct_chunk(corner)
        applied = [each for place, each in enumerate(self.filters) if not skipped >> place & 1]
        if _DEFLATE in applied:
            data = zlib.decompress(data, bufsize=int(np.prod(self.chunk)) * self.dtype.itemsize)
        if _SHUFFLE in applied:
            data = np.frombuffer(data, np.uint8).reshape(self.dtype.itemsize, -1).T.tobytes()
        return np.frombuffer(data, self.dtype).reshape(self.chunk)[rows]


def child(group: Any, name: str, links: int = _MAX_LINKS) -> Any:
    """`group[name]`. HDF5 would follow a link to any file, so soft links are followed here."""
    link = group.get(name, getlink=True)
    if link is None:
        raise ValueError(f"it has no {group.name.rstrip('/')}/{name}")
    if isinstance(link, h5py().HardLink):
        return group[name]
    where = f"{group.name.rstrip('/')}/{name}"
    if isinstance(link, h5py().ExternalLink):
        raise ValueError(f"{where} is a link to another file, {link.filename!r}")
    if not links:
        raise ValueError(f"{where} is in a circle of links")
    return descend(group.file if link.path.startswith("/") else group, link.path, links - 1)


def descend(group: Any, path: str, links: int = _MAX_LINKS) -> Any:
    for name in path.split("/"):
        if name not in ("", "."):
            group = child(group, name, links)
    return group


def arrays_in(group: Any) -> Arrays:
    """Every dataset below `group`. A scalar is one row."""
    return dict(_walk(group, Path(group.file.filename), (), ()))


def _walk(group: Any, file: Path, key: Key, above: tuple[Any, ...]) -> Iterator[tuple[Key, Array]]:
    if group.id in above:
        raise ValueError(f"{group.name} contains itself")
    for name in group:
        node = child(group, name)
        if isinstance(node, h5py().Group):
            yield from _walk(node, file, (*key, name), (*above, group.id))
        elif isinstance(node, h5py().Dataset):
            yield (*key, name), _array(node, file)


def _array(dataset: Any, file: Path) -> Array:
    h5, stored, name, dtype = h5py(), dataset.id, dataset.name, dataset.dtype
    creation = stored.get_create_plist()
    layout = creation.get_layout()
    if layout == h5.h5d.VIRTUAL or creation.get_external_count():
        raise ValueError(f"{name} keeps its values in other files")
    shape = (0,) if dataset.shape is None else dataset.shape or (1,)
    chunk = creation.get_chunk() if layout == h5.h5d.CHUNKED else (1,)
    described = (file, name, TEXT if h5.check_string_dtype(dtype) else dtype, shape, chunk[0])
    array = Hdf5Array(*described)
    filters = tuple(creation.get_filter(place)[0] for place in range(creation.get_nfilters()))
    deflated = array.is_large and filters in ((_DEFLATE,), (_SHUFFLE, _DEFLATE))
    if (
        (deflated or layout == h5.h5d.CONTIGUOUS)
        and array.is_numeric
        and stored.get_type() == h5.h5t.py_create(dtype, logical=True)  # its bytes are NumPy's
        and stored.get_space_status() == h5.h5d.SPACE_STATUS_ALLOCATED
    ):
        if deflated:
            return DeflatedArray(*described, chunk, filters)
        return Contiguous(*described, stored.get_offset())
    return array
