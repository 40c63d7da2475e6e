"""Minari's storages: one HDF5 file, or a folder for each episode with an Arrow or Parquet file."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from relive.datasets.formats.arrays import TEXT, Array, Rows, Values
from relive.datasets.formats.columns import Arrays, Key
from relive.datasets.formats.hdf5_arrays import (
    arrays_in,
    attribute,
    child,
    descend,
    open_file,
)
from relive.datasets.formats.libraries import h5py, pyarrow
from relive.datasets.formats.paths import inside
from relive.runtime.interrupts import contextmanager

MAIN_FILE = "main_data.hdf5"
_BYTES = np.dtype(object)


class Storage(Protocol):
    def file(self, episode: int) -> Path: ...

    def open(self) -> AbstractContextManager[Any]:
        """A handle for the other methods."""

    def length(self, handle: Any, episode: int) -> int: ...

    def arrays(self, handle: Any, episode: int) -> Arrays:
        """As they are stored, but for a tuple's parts, which are named "0", "1" and so on."""


@dataclass(frozen=True)
class Hdf5Storage:
    folder: Path

    def file(self, episode: int) -> Path:
        return self.folder / MAIN_FILE

    def open(self) -> AbstractContextManager[Any]:
        return open_file(self.folder / MAIN_FILE)

    def length(self, handle: Any, episode: int) -> int:
        with self._group(handle, episode) as group:
            return int(attribute(group, "total_steps") or child(group, "rewards").shape[0])

    def arrays(self, handle: Any, episode: int) -> Arrays:
        with self._group(handle, episode) as group:
            found = arrays_in(group)
        return {(*(part.removeprefix("_index_") for part in key),): found[key] for key in found}

    @contextmanager
    def _group(self, main: Any, episode: int) -> Iterator[Any]:
        """An episode of datasets that were combined may be a link to a file beside the main one."""
        name = f"episode_{episode}"
        if isinstance(link := main.get(name, getlink=True), h5py().ExternalLink):
            with open_file(inside(self.folder, link.filename)) as other:
                yield descend(other.id, f"/{link.path}")
        else:
            yield descend(main.id, f"/{name}")


@dataclass(frozen=True)
class ArrowStorage:
    folder: Path
    suffix: str  # "arrow" or "parquet"

    def file(self, episode: int) -> Path:
        return self.folder / str(episode) / f"part-0.{self.suffix}"

    def open(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def length(self, handle: None, episode: int) -> int:
        metadata = json.loads(self.file(episode).with_name("metadata.json").read_bytes())
        return int(metadata.get("total_steps") or _layout(self.file(episode))[1] - 1)

    def arrays(self, handle: None, episode: int) -> Arrays:
        file = self.file(episode)
        schema, rows = _layout(file)
        return dict(_columns(file, schema, rows, ()))


@dataclass(frozen=True, eq=False)
class ArrowColumn(Array):
    """Arrow files are mapped, so that only the rows taken are read."""

    key: Key

    def open(self) -> AbstractContextManager[Any]:
        source: AbstractContextManager[Any] = pyarrow().memory_map(str(self.file))
        return source

    def take(self, handle: Any, rows: Rows) -> Values:
        if self.file.suffix == ".parquet":
            table = _parquet(handle).read([".".join(self.key)], use_threads=False)
        else:
            table = pyarrow().ipc.open_file(handle).read_all()
        found, start = [], 0
        for cells in table.column(self.key[0]).chunks:
            for name in self.key[1:]:
                cells = cells.field(name)
            cells.validate(full=True)  # Arrow would follow a damaged offset out of the file
            first, stop = np.searchsorted(rows, [start, start + len(cells)])
            found.append(_to_numpy(cells.take(pyarrow().array(rows[first:stop] - start))))
            start += len(cells)
        return np.concatenate(found).reshape(len(rows), *self.shape[1:])


def _parquet(source: Any) -> Any:
    return pyarrow("pyarrow.parquet").ParquetFile(source)


def _layout(file: Path) -> tuple[Any, int]:
    """Its schema, and how many rows it has."""
    with pyarrow().memory_map(str(file)) as source:
        if file.suffix == ".parquet":
            parquet = _parquet(source)
            return parquet.schema_arrow, parquet.metadata.num_rows
        table = pyarrow().ipc.open_file(source).read_all()
        return table.schema, table.num_rows


def _columns(file: Path, fields: Any, rows: int, above: Key) -> Iterator[tuple[Key, Array]]:
    types = pyarrow().types
    for field in fields:
        key, kind = (*above, field.name), field.type
        if types.is_struct(kind):
            yield from _columns(file, kind, rows, key)
            continue
        shape: tuple[int, ...] = ()
        if types.is_fixed_size_list(kind):
            sides = (field.metadata or {}).get(b"shape", b"%d" % kind.list_size)
            shape, kind = tuple(int(side) for side in sides.split(b",") if side), kind.value_type
        if types.is_string(kind) or types.is_binary(kind):
            dtype = TEXT if types.is_string(kind) else _BYTES
        else:
            dtype = pyarrow().array([], kind).to_numpy(zero_copy_only=False).dtype
        # The last row only has the final observation and info; the other columns are padded.
        length = rows if key[0] in ("observations", "infos") else rows - 1
        block = rows if file.suffix == ".parquet" else 1
        yield key, ArrowColumn(file, "/".join(key), dtype, (length, *shape), block, key)


def _to_numpy(cells: Any) -> Values:
    if pyarrow().types.is_fixed_size_list(cells.type) and not cells.null_count:
        cells = cells.flatten()
    if cells.null_count:
        raise ValueError("some of its values are null")
    values: Values = cells.to_numpy(zero_copy_only=False)
    return values
