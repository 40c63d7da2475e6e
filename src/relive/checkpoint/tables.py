"""A table is tensors of one length, cut into pieces by rows.

A piece is a chunk, and perhaps a patch: a chunk with the rows that differ from it, and their
positions as its last tensor. So a save writes little even if a few rows changed everywhere.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.checkpoint.chunks import describe_tensor, load, mapped, pack, unpack
from relive.checkpoint.folder import CheckpointError, FolderReader, chunk_name
from relive.checkpoint.folder_writer import ChunkWriter
from relive.checkpoint.sizes import GROWTH_BEFORE_RECUT, LARGEST_PIECE, PIECES, doubled_to
from relive.records.convert import dtype_named
from relive.runtime.devices import CPU
from relive.runtime.refusals import is_refusal

Pieces = dict[tuple[int, int], tuple[str, str | None]]  # chunk and patch, by range of rows

_LARGEST_PATCH = 1 / 8  # of a piece's rows; a patch is written again whenever it grows
_LEAST_PER_COLUMN = 2 << 10  # bytes of a piece; each column takes about 70 in the chunk's header


class TableWriter:
    def __init__(self, folder: ChunkWriter, piece_bytes: int, earlier: object) -> None:
        """`earlier` is what the previous checkpoint made of the state that is to be saved."""
        self.piece_bytes = piece_bytes
        self._folder = folder
        # The previous checkpoint's tables of each layout. Only a hint: bytes decide.
        self._earlier: dict[str, list[dict[tuple[int, int], str]]] = defaultdict(list)
        self._places: dict[object, int] = {}  # of this save's tables, among those of their layout
        self._counts: Counter[str] = Counter()
        try:
            for table in _tables_in(earlier):
                begin, names = 0, {}
                for name, rows, _ in table["pieces"]:
                    names[begin, begin + rows] = str(name)
                    begin += rows
                self._earlier[_layout(table["columns"])].append(names)
        except Exception as error:
            if not is_refusal(error):
                raise

    def write(
        self,
        columns: Sequence[Tensor],
        known: Pieces,
        *,
        piece_bytes: int = 0,
        owner: object = None,
    ) -> Pieces:
        """Store the ranges of rows that are not `known` already.

        A table that one save writes twice has the same `owner` both times.
        """
        length, layout = len(columns[0]), _layout([describe_tensor(c) for c in columns])
        row_bytes = sum(math.prod(column.shape[1:]) * column.element_size() for column in columns)
        size = min(max(piece_bytes, self.piece_bytes), LARGEST_PIECE)
        share = length * row_bytes // (PIECES * (GROWTH_BEFORE_RECUT + 1))
        size = doubled_to(size, max(share, len(columns) * _LEAST_PER_COLUMN))
        step = max(1, size // row_bytes) if row_bytes else max(1, length)
        earlier = self._likely_earlier(layout, owner)
        pieces: Pieces = {}
        for begin in range(0, length, step):
            rows = begin, min(begin + step, length)
            pieces[rows] = known.get(rows) or self._piece(
                [column[begin : begin + step] for column in columns],
                [table[rows] for table in earlier if rows in table],
            )
        return pieces

    def count(self, tree: object) -> None:
        """Another writer stored the tables in `tree`, which are next in this save's order."""
        self._counts.update(_layout(table["columns"]) for table in _tables_in(tree))

    def _likely_earlier(self, layout: str, owner: object) -> list[dict[tuple[int, int], str]]:
        """Not all of them: a model has many tensors of one shape, and each try reads a piece."""
        key = (layout, object() if owner is None else owner)
        if key not in self._places:
            self._places[key] = self._counts[layout]
            self._counts[layout] += 1
        place, tables = self._places[key], self._earlier[layout]
        return [tables[n] for n in (place, place - 1, place + 1) if 0 <= n < len(tables)]

    def _piece(self, columns: list[Tensor], earlier: list[str]) -> tuple[str, str | None]:
        data, rows = pack(columns), len(columns[0])
        if earlier and chunk_name(data) not in earlier:
            new = load(data)  # the rows may have changed again since
            for name in earlier:
                try:
                    old = load(self._folder.reuse(name))
                except CheckpointError:
                    continue
                changed = _differing_rows(old, new, rows)
                if len(changed) <= rows * _LARGEST_PATCH:
                    values = [unpack(new[str(n)], c.dtype, c.shape) for n, c in enumerate(columns)]
                    patch = pack([*(_rows(v)[changed] for v in values), changed])
                    return name, self._folder.add(patch)
        return self._folder.add(data), None


def describe_table(columns: Sequence[Tensor], pieces: Pieces) -> dict[str, Any]:
    return {
        "columns": [describe_tensor(column) for column in columns],
        "pieces": [[name, end - begin, patch] for (begin, end), (name, patch) in pieces.items()],
    }


class StoredTable:
    """A table on disk. Iterating gives its columns' shapes and dtypes, as meta tensors."""

    def __init__(self, folder: FolderReader, description: dict[str, Any]) -> None:
        self.folder = folder
        self._pieces = [(name, rows, patch) for name, rows, patch in description["pieces"]]
        self._columns = [
            torch.empty(column["shape"], dtype=dtype_named(column["dtype"]), device="meta")
            for column in description["columns"]
        ]
        lengths = [rows for _, rows, _ in self._pieces]
        if any(len(c) != sum(lengths) for c in self._columns) or min(lengths, default=1) < 1:
            raise ValueError("a table's pieces do not add up to its rows")
        stored_bytes = sum(folder.chunks[name] for name, _, _ in self._pieces)
        if sum(column.nbytes for column in self._columns) > stored_bytes:
            raise ValueError("a table is larger than its chunks")

    def __len__(self) -> int:
        return len(self._columns)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._columns)

    def copy_into(self, targets: Sequence[Tensor]) -> None:
        begin = 0
        for name, rows, patch_name in self._pieces:
            stored = load(self.folder.chunk(name))
            patch = patch_name and load(self.folder.chunk(patch_name))
            for number, target in enumerate(targets):
                part = target[begin : begin + rows]
                values = unpack(stored[str(number)], part.dtype, part.shape)
                if patch:
                    _rows(values)[patch[str(len(targets))]] = patch[str(number)]
                part.copy_(values)
            begin += rows

    def read(self) -> list[Tensor]:
        tensors = [torch.empty_like(column, device="cpu") for column in self._columns]
        self.copy_into(tensors)
        return tensors

    # These read only the bytes that they need, so they cannot check a chunk's checksum.

    def column(self, number: int) -> Tensor:
        return torch.cat([self._mapped_piece(number, *piece) for piece in self._pieces])

    def take(self, number: int, ndim: int, slots: NDArray[np.int64]) -> Tensor:
        """Values of one column, whose first `ndim` dimensions count as one."""
        column = self._columns[number]
        shape, lanes = column.shape[ndim:], math.prod(column.shape[1:ndim])
        values = torch.empty(len(slots), *shape, dtype=column.dtype, device=CPU)
        starts = np.cumsum([0, *(rows for _, rows, _ in self._pieces)]) * lanes
        owners = starts.searchsorted(slots, "right") - 1
        for owner in np.unique(owners):
            piece = self._mapped_piece(number, *self._pieces[owner]).view(-1, *shape)
            for place in np.flatnonzero(owners == owner):
                values[place] = piece[slots[place] - starts[owner]]
        return values

    def _mapped_piece(self, number: int, name: str, rows: int, patch: str | None) -> Tensor:
        column = self._columns[number]
        stored = mapped(self.folder.directory / name, number)
        values = unpack(stored, column.dtype, (rows, *column.shape[1:]))
        if patch:  # which changes only this process's pages
            file = self.folder.directory / patch
            _rows(values)[mapped(file, len(self._columns))] = mapped(file, number)
        return values


def _rows(tensor: Tensor, rows: int | None = None) -> Tensor:
    """A contiguous tensor's bytes, as `[rows, bytes of a row]`."""
    rows = rows or len(tensor)
    if not tensor.numel():
        return torch.empty(rows, 0, dtype=torch.uint8, device=CPU)
    return tensor.view(-1).view(torch.uint8).view(rows, -1)


def _differing_rows(old: dict[str, Tensor], new: dict[str, Tensor], rows: int) -> Tensor:
    differs = np.zeros(rows, bool)
    for name, values in new.items():
        if name not in old or (old[name].shape, old[name].dtype) != (values.shape, values.dtype):
            return torch.arange(rows, device=CPU)
        differs |= (_rows(old[name], rows).numpy() != _rows(values, rows).numpy()).any(1)
    return torch.from_numpy(np.flatnonzero(differs))


def _layout(columns: list[dict[str, Any]]) -> str:
    return repr([(column["dtype"], column["shape"][1:]) for column in columns])


def _tables_in(node: object) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict) and "table" in node:
        yield node["table"]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _tables_in(child)


def folder_of(value: object) -> FolderReader | None:
    """The checkpoint that the tables in a loaded state refer to, if it has any."""
    if type(value) is dict:
        value = list(value.values())
    if type(value) is list:
        return next(filter(None, map(folder_of, value)), None)
    return value.folder if isinstance(value, StoredTable) else None
