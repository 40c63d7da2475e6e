"""The datasets of an HDF5 file, as arrays. None of them may be stored outside it.

Groups and datasets are h5py's low-level ids, which cost less than its objects: a file may have
a hundred thousand.
"""

from __future__ import annotations

import os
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
from relive.datasets.formats.libraries import h5py

_MAX_LINKS = 16  # followed in a row, as in HDF5 itself
_DEFLATE, _SHUFFLE = 1, 2  # HDF5's numbers for these filters


def open_file(path: Path) -> AbstractContextManager[Any]:
    file: AbstractContextManager[Any] = h5py().File(path, "r")
    return file


@dataclass(frozen=True, eq=False)
class Hdf5Array(Array):
    """Read by HDF5, which serves one thread at a time."""

    def open(self) -> AbstractContextManager[Any]:
        return open_file(self.file)

    def take(self, handle: Any, rows: Rows) -> Values:
        h5 = h5py()
        stored = h5.h5d.open(handle.id, self.name.encode())
        if len(rows) == self.shape[0]:
            values: Values = np.zeros(self.shape, stored.dtype)
            stored.read(h5.h5s.ALL, h5.h5s.ALL, values)
            return values
        dataset, start, stop = h5.Dataset(stored, readonly=True), rows[0], rows[-1] + 1
        if self.block == 1 and (self.is_large or self.dtype.hasobject):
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
    """The id of `group[name]`. HDF5 would follow a link to any file, so links are followed here."""
    h5, encoded = h5py(), name.encode()
    kind = group.links.get_info(encoded).type if group.links.exists(encoded) else None
    if kind == h5.h5l.TYPE_HARD:
        return h5.h5o.open(group, encoded)
    where = f"{_name_of(group).rstrip('/')}/{name}"
    if kind is None:
        raise ValueError(f"it has no {where}")
    if kind != h5.h5l.TYPE_SOFT:
        raise ValueError(f"{where} is a link to another file")
    if not links:
        raise ValueError(f"{where} is in a circle of links")
    return descend(group, group.links.get_val(encoded).decode(), links - 1)


def descend(group: Any, path: str, links: int = _MAX_LINKS) -> Any:
    """The id at `path`, from that of a group, or of a file if the path starts with a slash."""
    node = h5py().h5g.open(group, b"/") if path.startswith("/") else group
    for name in path.split("/"):
        if name not in ("", "."):
            node = child(node, name, links)
    return node


def names_in(node: Any) -> list[str]:
    return [name.decode() for name in node] if isinstance(node, h5py().h5g.GroupID) else []


def attribute(group: Any, name: str) -> Any:
    """None if it has none."""
    return h5py().Group(group).attrs.get(name)


def arrays_in(group: Any) -> Arrays:
    """Every dataset below `group`. A scalar is one row."""
    return dict(_walk(group, Path(os.fsdecode(h5py().h5f.get_name(group))), (), ()))


def _name_of(node: Any) -> str:
    return str(h5py().h5i.get_name(node), "utf-8")


def _walk(group: Any, file: Path, key: Key, above: tuple[Any, ...]) -> Iterator[tuple[Key, Array]]:
    if group in above:
        raise ValueError(f"{_name_of(group)} contains itself")
    for name in names_in(group):
        if isinstance(node := child(group, name), h5py().h5d.DatasetID):
            yield (*key, name), _array(node, file)
        else:
            yield from _walk(node, file, (*key, name), (*above, group))


def _array(dataset: Any, file: Path) -> Array:
    h5, name, creation = h5py(), _name_of(dataset), dataset.get_create_plist()
    layout = creation.get_layout()
    if layout == h5.h5d.VIRTUAL or creation.get_external_count():
        raise ValueError(f"{name} keeps its values in other files")
    dtype, shape = dataset.dtype, dataset.shape
    shape = (0,) if shape is None else shape or (1,)
    chunk = creation.get_chunk() if layout == h5.h5d.CHUNKED else (1,)
    block = 1 if dtype.hasobject else chunk[0]  # values of varying length lie outside the chunks
    described = (file, name, TEXT if h5.check_string_dtype(dtype) else dtype, shape, block)
    array = Hdf5Array(*described)
    filters = tuple(creation.get_filter(place)[0] for place in range(creation.get_nfilters()))
    deflated = array.is_large and filters in ((_DEFLATE,), (_SHUFFLE, _DEFLATE))
    if (
        (deflated or layout == h5.h5d.CONTIGUOUS)
        and array.is_numeric
        and dataset.get_type() == h5.h5t.py_create(dtype, logical=True)  # its bytes are NumPy's
        and dataset.get_space_status() == h5.h5d.SPACE_STATUS_ALLOCATED
    ):
        if deflated:
            return DeflatedArray(*described, chunk, filters)
        return Contiguous(*described, dataset.get_offset())
    return array
