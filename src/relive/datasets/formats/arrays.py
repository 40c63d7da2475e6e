"""Arrays in files, as every format but LeRobot's describes them."""

from __future__ import annotations

import itertools
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from relive.records.convert import is_numeric

Rows = NDArray[np.int64]
Values = NDArray[Any]

TEXT = np.dtype(np.str_)  # the dtype of any array whose values are `str` or UTF-8 `bytes`
LARGE = 1024  # numbers in a step, as in a grey image of 32 by 32


@dataclass(frozen=True, eq=False)
class Array(ABC):
    """Where an array is. It holds no open file, so it survives pickling and forks."""

    file: Path
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    block: int  # how many rows are decoded together; 0 if the whole array has to be

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def is_large(self) -> bool:
        return self.width >= LARGE

    @property
    def is_text(self) -> bool:
        return self.dtype.kind in "SUT" and self.width == 1

    @property
    def is_numeric(self) -> bool:
        return is_numeric(self)

    def open(self) -> AbstractContextManager[Any]:
        """A handle for `take`. Threads share it, as do the arrays of one `handle_key`."""
        return nullcontext()

    @property
    def handle_key(self) -> object:
        return self.file, type(self)

    @abstractmethod
    def take(self, handle: Any, rows: Rows) -> Values:
        """These rows, which ascend. There is at least one."""

    def read(self, rows: Rows | None = None) -> Values:
        """Open the file, and take the `rows`; by default, all."""
        if not self.shape[0]:
            return np.empty(self.shape, self.dtype)
        with self.open() as handle:
            return self.take(handle, np.arange(self.shape[0]) if rows is None else rows)


@dataclass(frozen=True, eq=False)
class InMemory(Array):
    values: Values

    @classmethod
    def of(cls, values: Values, file: Path, name: str) -> InMemory:
        return cls(file, name, values.dtype, values.shape, 1, values)

    def take(self, handle: None, rows: Rows) -> Values:
        return self.values[rows]


@dataclass(frozen=True, eq=False)
class Contiguous(Array):
    """Rows that lie end to end in a file. They are read with no library, lock or GIL."""

    offset: int

    def open(self) -> AbstractContextManager[Any]:
        return self.file.open("rb", buffering=0)

    def take(self, handle: Any, rows: Rows) -> Values:
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        data, size = values.reshape(-1).view(np.uint8).data, values[:1].nbytes
        for start, stop in runs(rows - np.arange(len(rows))):
            read_into(data[start * size : stop * size], handle, self.offset + rows[start] * size)
        return values


@dataclass(frozen=True, eq=False)
class View(Array):
    """Another array's rows, each changed by `convert`."""

    stored: Array
    convert: Callable[[Values], Values]

    def open(self) -> AbstractContextManager[Any]:
        return self.stored.open()

    @property
    def handle_key(self) -> object:
        return self.stored.handle_key

    def take(self, handle: Any, rows: Rows) -> Values:
        return self.convert(self.stored.take(handle, rows)).reshape(len(rows), *self.shape[1:])


def view(array: Array, dtype: Any, shape: tuple[int, ...], convert: Callable[..., Values]) -> View:
    """`convert` makes rows of that `dtype` and `shape`, and can be pickled."""
    whole = (array.shape[0], *shape)
    return View(array.file, array.name, np.dtype(dtype), whole, array.block, array, convert)


def torch_dtype(dtype: Any) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype


def read_into(data: memoryview, file: Any, offset: int) -> None:
    while data:
        if not (count := os.preadv(file.fileno(), [data], offset)):
            raise ValueError(f"the file is cut short: it has no byte {offset}")
        data, offset = data[count:], offset + count


def read_bytes(file: Any, offset: int, count: int) -> bytes:
    if len(data := os.pread(file.fileno(), count, offset)) < count:
        raise ValueError(f"the file is cut short: it has no byte {offset + len(data)}")
    return data


def runs(*labels: NDArray[Any]) -> Iterator[tuple[int, int]]:
    """The start and stop of each stretch in which no label changes."""
    changes = np.logical_or.reduce([each[1:] != each[:-1] for each in labels])
    edges = [0, *(np.flatnonzero(changes) + 1).tolist(), len(labels[0])]
    return itertools.pairwise(edges if edges[-1] else ())


def from_chunks(
    array: Array,
    chunk: tuple[int, ...],
    rows: Rows,
    read: Callable[[tuple[int, ...], Rows], Values],
) -> Values:
    """The `rows` of an array that is cut into a grid of chunks of one shape.

    `read(corner, rows)` gives some rows of the chunk that starts at `corner`.
    """
    values = np.empty((len(rows), *array.shape[1:]), object if array.is_text else array.dtype)
    sides = [
        [slice(start, start + side) for start in range(0, size, side)]
        for size, side in zip(array.shape[1:], chunk[1:], strict=True)
    ]
    for start, stop in runs(rows // chunk[0]):
        first = int(rows[start]) // chunk[0] * chunk[0]
        within = rows[start:stop] - first
        for tile in itertools.product(*sides):
            part = values[(slice(start, stop), *tile)]
            found = read((first, *(side.start for side in tile)), within)
            part[...] = found[tuple(map(slice, part.shape))]  # those at an edge are padded
    return values
