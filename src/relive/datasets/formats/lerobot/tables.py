"""Columns of parquet files, as `LeRobotDataset` gives them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.datasets.formats.lerobot.files import (
    INDEXES,
    FileCache,
    Layout,
    Numbers,
    episode_read,
    grouped,
)
from relive.datasets.formats.libraries import pyarrow
from relive.runtime.threads import in_threads

T = TypeVar("T")
_ROW_GROUPS = FileCache(256 << 20)


def open_parquet(file: Path) -> Any:
    return pyarrow("pyarrow.parquet").ParquetFile(file, pre_buffer=False)


def as_numbers(column: Any) -> NDArray[Any]:
    """Nested lists become dimensions, floats float32, and integers int64."""
    array, shape = column.combine_chunks(), [len(column)]
    while True:
        array = getattr(array, "storage", array)  # of an extension type
        if array.null_count:
            raise ValueError("it has missing values")
        if not hasattr(array, "value_lengths"):
            break
        lengths = _numbers(array.value_lengths())
        if lengths.min() != lengths.max():
            raise ValueError("its rows differ in length")
        array, shape = array.flatten(), [*shape, int(lengths[0])]
    return _numbers(array).reshape(shape)


def _numbers(array: Any) -> NDArray[Any]:
    """Its own `to_numpy` imports pandas, which takes longer than opening a dataset."""
    types = pyarrow().types
    if types.is_boolean(array.type):
        return _numbers(array.cast("uint8")).astype(np.bool_)
    if types.is_floating(array.type):
        kind, read_as = "f", "float32"
    elif types.is_integer(array.type):
        kind, read_as = "i" if types.is_signed_integer(array.type) else "u", "int64"
    else:
        raise ValueError(f"it holds {array.type}, and not numbers")
    size = array.type.bit_width // 8
    stored = np.frombuffer(array.buffers()[1], f"{kind}{size}", len(array), array.offset * size)
    return stored.astype(read_as)


def as_objects(column: Any) -> NDArray[np.object_]:
    """Text, or values such as lists of language annotations. A run of equal ones shares one."""
    runs = itertools.groupby(column.to_pylist())
    return np.fromiter((value for value, run in runs for _ in run), object, len(column))


class Chunk(NamedTuple):
    """The pages that hold the bytes of a row group's images."""

    offset: int
    cells: int
    compression: str
    encodings: tuple[str, ...]
    full_level: int  # the definition level of a cell that is not null


class Footer:
    """What a file's metadata says of one column."""

    def __init__(self, file: Path, name: str) -> None:
        with open_parquet(file) as parquet:
            metadata = parquet.metadata
        groups = [*map(metadata.row_group, range(metadata.num_row_groups))]
        self.starts = np.cumsum([0, *(group.num_rows for group in groups)])
        self.chunks = [
            Chunk(
                chunk.dictionary_page_offset or chunk.data_page_offset,
                chunk.num_values,
                chunk.compression,
                chunk.encodings,
                leaf.max_definition_level,
            )
            for number, leaf in enumerate(map(metadata.schema.column, range(metadata.num_columns)))
            if leaf.path == f"{name}.bytes"
            for chunk in (group.column(number) for group in groups)
        ]
        self.nbytes = 400 * len(groups)  # roughly


class RowGroup(NamedTuple):
    """One column of it, in an open file."""

    file: Path
    source: BinaryIO
    footer: Footer
    number: int
    column: str

    def whole(self, convert: Callable[[Any], T]) -> T:
        def read() -> T:
            with open_parquet(self.file) as parquet:
                table = parquet.read_row_group(self.number, [self.column], use_threads=False)
            if len(table) != np.diff(self.footer.starts)[self.number]:
                raise ValueError(f"a page of {self.column!r} is damaged")
            return convert(table[0])

        return _ROW_GROUPS.get(self.source.fileno(), (self.column, self.number), read)


class Column:
    """One that stays in its files. `rows` has each step's row in its file."""

    def __init__(self, name: str, layout: Layout, rows: Numbers) -> None:
        self._name, self.layout, self._rows = name, layout, rows

    def read(self, positions: Numbers, take: Callable[[RowGroup, Numbers], Iterable[T]]) -> list[T]:
        """The value at each position. `take` gives those of some rows of a row group."""
        values: list[Any] = [None] * len(positions)
        rows = self._rows[positions]

        def read_file(file: Path, places: Numbers) -> None:
            with file.open("rb") as source:
                footer = INDEXES.get(source.fileno(), self._name, lambda: Footer(file, self._name))
                if rows[places].max() >= footer.starts[-1]:
                    raise ValueError("it has lost rows since it was opened")
                for number, some in grouped(footer.starts.searchsorted(rows[places], "right") - 1):
                    group = RowGroup(file, source, footer, number, self._name)
                    found = take(group, rows[places[some]] - footer.starts[number])
                    for place, value in zip(places[some].tolist(), found, strict=True):
                        values[place] = value

        in_threads(
            lambda part: episode_read(
                part.file, part.episodes[0], read_file, part.file, part.places
            ),
            self.layout.split(positions),
        )
        return values


class WideArray:
    """An `ExternalArray` of numbers, such as point clouds, that is read by the row group."""

    def __init__(self, column: Column) -> None:
        self._column = column
        first = self.read(np.zeros(1, np.int64))
        self.dtype, self.shape = first.dtype, (*first.shape[1:],)

    def read(self, positions: Numbers) -> Tensor:
        if not len(positions):
            return torch.empty(0, *self.shape, dtype=self.dtype)
        rows = self._column.read(positions, lambda group, rows: group.whole(as_numbers)[rows])
        return torch.from_numpy(np.stack(rows))
