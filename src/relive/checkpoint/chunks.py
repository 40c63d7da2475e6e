"""Tensors in safetensors chunks. A table is tensors of one length, cut into ranges of rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from relive.checkpoint.folder import FolderReader, FolderWriter
from relive.engine.convert import dtype_name, dtype_named

Pieces = dict[tuple[int, int], str]  # the chunk that holds each range of rows

# Other dtypes are stored as their bytes.
_STANDARD_DTYPES = {
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
}


def describe_tensor(tensor: Tensor) -> dict[str, Any]:
    return {"dtype": dtype_name(tensor.dtype), "shape": list(tensor.shape)}


def pack(tensors: Sequence[Tensor]) -> bytes:
    """One chunk, whose tensors are named "0", "1", and so on."""
    named = {}
    for number, tensor in enumerate(tensors):
        # A copy of its own: safetensors refuses tensors that share memory.
        dense = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
        standard = dense.dtype in _STANDARD_DTYPES
        named[str(number)] = dense if standard else dense.view(-1).view(torch.uint8)
    return safetensors.torch.save(named)


def unpack(stored: Tensor, dtype: torch.dtype, shape: Sequence[int]) -> Tensor:
    if dtype not in _STANDARD_DTYPES and stored.dtype == torch.uint8:
        stored = (stored.view(dtype) if stored.numel() else torch.empty(0, dtype=dtype)).view(shape)
    if stored.dtype != dtype or list(stored.shape) != list(shape):
        raise ValueError(
            f"expected {dtype} {list(shape)}; a chunk has {stored.dtype} {list(stored.shape)}"
        )
    return stored


def read_chunk(folder: FolderReader, name: str) -> dict[str, Tensor]:
    return safetensors.torch.load(folder.chunk(name))


def write_table(
    folder: FolderWriter,
    columns: Sequence[Tensor],
    piece_bytes: int,
    known: Mapping[tuple[int, int], str],
) -> Pieces:
    """Store the ranges of rows that are not `known` already."""
    rows = len(columns[0])
    row_bytes = sum(math.prod(column.shape[1:]) * column.element_size() for column in columns)
    step = max(1, piece_bytes // max(row_bytes, 1))
    ranges = ((begin, min(begin + step, rows)) for begin in range(0, rows, step))
    return {
        (begin, end): known.get((begin, end)) or folder.add(pack([c[begin:end] for c in columns]))
        for begin, end in ranges
    }


def describe_table(columns: Sequence[Tensor], pieces: Pieces) -> dict[str, Any]:
    return {
        "columns": [describe_tensor(column) for column in columns],
        "pieces": [[name, end - begin] for (begin, end), name in pieces.items()],
    }


class StoredTable:
    """A table on disk. Iterating gives its columns' shapes and dtypes, as meta tensors."""

    def __init__(self, folder: FolderReader, description: dict[str, Any]) -> None:
        self._folder = folder
        self._pieces: list[tuple[str, int]] = [(name, rows) for name, rows in description["pieces"]]
        self._columns = [
            torch.empty(column["shape"], dtype=dtype_named(column["dtype"]), device="meta")
            for column in description["columns"]
        ]
        rows = sum(rows for _, rows in self._pieces)
        if any(len(column) != rows for column in self._columns) or any(
            n < 1 for _, n in self._pieces
        ):
            raise ValueError("a table's pieces do not add up to its rows")
        if sum(c.nbytes for c in self._columns) > sum(
            folder.chunks[name] for name, _ in self._pieces
        ):
            raise ValueError("a table is larger than its chunks")

    def __len__(self) -> int:
        return len(self._columns)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._columns)

    def copy_into(self, targets: Sequence[Tensor]) -> None:
        begin = 0
        for name, rows in self._pieces:
            stored = read_chunk(self._folder, name)
            for number, target in enumerate(targets):
                part = target[begin : begin + rows]
                part.copy_(unpack(stored[str(number)], part.dtype, part.shape))
            begin += rows

    def read(self) -> list[Tensor]:
        tensors = [torch.empty_like(column, device="cpu") for column in self._columns]
        self.copy_into(tensors)
        return tensors
