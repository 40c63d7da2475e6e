"""Tensors that hold a schema's fields, and copying records in and out of them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive import _native
from relive.engine.ring import Ring
from relive.engine.schema import INDEX_KEY, Field
from relive.engine.structure import MAPPING_KINDS, Branch, builder, leaves, map_tree
from relive.engine.tensordicts import DICT_HOLDER, ENTRIES_ATTRIBUTE

# Fields up to this size share a row, so that a record costs few cache misses. Larger ones
# keep an array each, so that their views are contiguous.
PACKED_BYTES = 256


def pack(fields: list[Field]) -> list[tuple[int, dict[int, int]]]:
    """Group fields into blocks: each block's row length, and its fields' offsets by number."""
    blocks = [(f.nbytes, {n: 0}) for n, f in enumerate(fields) if f.nbytes > PACKED_BYTES]
    small = [n for n, field in enumerate(fields) if field.nbytes <= PACKED_BYTES]
    small.sort(key=lambda n: -fields[n].dtype.itemsize)  # so that each one is aligned
    if small:
        ends = np.cumsum([0, *(fields[n].nbytes for n in small)]).tolist()
        alignment = fields[small[0]].dtype.itemsize
        row = -(-max(ends[-1], 1) // alignment) * alignment
        blocks.append((row, dict(zip(small, ends, strict=False))))
    return blocks


def column_in(block: Any, offset: int, field: Field, ring: Ring) -> Tensor:
    """A field's `[rows, *lanes, *shape]` tensor within a block of bytes."""
    rows = torch.from_numpy(block).view(ring.capacity, -1)[:, offset : offset + field.nbytes]
    return rows.view(field.dtype).view(ring.rows, *ring.lane_shape, *field.shape)


def copy_fields(fields: Any, targets: list[Tensor]) -> None:
    """`fields` is a list of tensors, or a checkpoint's table that streams itself."""
    if not isinstance(fields, list):
        fields.copy_into(targets)
        return
    for target, values in zip(targets, fields, strict=True):
        target.copy_(values)


def make_table(
    schema: Any, tensors: list[Tensor], ring: Ring, *, movable: bool, indexed: bool
) -> Any:
    """The native table if it can address the tensors, else the general one."""
    try:
        flat = [tensor.view(ring.capacity, *tensor.shape[ring.ndim :]) for tensor in tensors]
    except RuntimeError:
        return TorchTable(tensors, ring)
    if not all(tensor.is_cpu and tensor[0].is_contiguous() for tensor in flat):
        return TorchTable(tensors, ring)
    numbers = {path: number for number, (path, _) in enumerate(leaves(schema))}
    description = _describe(map_tree(schema, lambda path, _: numbers[path]))
    if indexed:
        description.setdefault(INDEX_KEY, -1)
    if ring.ndim > 2:
        description = {}  # matches nothing: the native walk knows only one lane dimension
    pattern = _native.Pattern(description, DICT_HOLDER, ENTRIES_ATTRIBUTE)
    optional = [field.optional for _, field in leaves(schema)]
    return _native.Table(flat, optional, ring.lanes if ring.ndim > 1 else 0, movable, pattern)


def _describe(tree: Any) -> Any:
    if not isinstance(tree, Branch):
        return tree
    children = {key: _describe(child) for key, child in tree.children.items()}
    return children if tree.kind in MAPPING_KINDS else tuple(children.values())


class Reader:
    """Builds batches from a table. It never changes, so it can be used without the lock."""

    def __init__(self, table: Any, schema: Any, device: torch.device | None) -> None:
        self.build = builder(schema, device)
        self.numbers = {path: number for number, (path, _) in enumerate(leaves(schema))}
        self._table = table
        self._later = [number for path, number in self.numbers.items() if path[:1] == ("next",)]
        self._others = [number for number in self.numbers.values() if number not in self._later]

    def read(self, slots: Tensor, next_slots: Tensor | None, stored: int) -> Any:
        if next_slots is None or not self._later:
            return self.build(self._table.read(slots, stored), slots.shape)
        values, at = self._table.read_some(slots, stored, self._others), self._later[0]
        values[at:at] = self._table.read_some(next_slots, stored, self._later)
        return self.build(values, slots.shape)


class _TorchRows:
    def __init__(self, values: list[Tensor | None], records: int, patch: bool) -> None:
        self.values, self.records, self.patch = values, records, patch

    def __len__(self) -> int:
        return self.records


class TorchTable:
    """`_native.Table` in torch operations, for accelerators and for unusual strides."""

    def __init__(self, tensors: list[Tensor], ring: Ring) -> None:
        self._tensors = tensors
        self._ring = ring

    def match(self, data: Any, step_axis: int) -> None:
        return None

    def match_fields(self, fields: list[Tensor | None], records: int, patch: bool) -> _TorchRows:
        pairs = zip(fields, self._tensors, strict=True)
        values = [None if v is None else v.to(tensor.device, copy=True) for v, tensor in pairs]
        return _TorchRows(values, records, patch)

    def write(self, rows: _TorchRows, first: int) -> None:
        self.write_at(rows, _native.consecutive(first, len(rows), self._ring.capacity))

    def write_at(self, rows: _TorchRows, slots: Tensor) -> None:
        # torch leaves open which of several writes to one slot wins.
        unique, from_end = np.unique(slots.numpy().ravel()[::-1], return_index=True)
        records = torch.from_numpy(len(rows) - 1 - from_end[unique >= 0])
        places = self._places(torch.from_numpy(unique[unique >= 0]))
        for tensor, value in zip(self._tensors, rows.values, strict=True):
            target = tensor.data  # so that our own writes do not count as edits of a view
            if value is not None:
                target[places] = value[records]
            elif not rows.patch:
                target[places] = 0

    def read(self, slots: Tensor, stored: int) -> list[Tensor]:
        return self.read_some(slots, stored, range(len(self._tensors)))

    def read_some(self, slots: Tensor, stored: int, chosen: Iterable[int]) -> list[Tensor]:
        tensors = [self._tensors[number] for number in chosen]
        outside = slots[(slots < 0) | (slots >= stored)]
        if len(outside):
            raise IndexError(f"index {int(outside[0])} is outside the {stored} stored records")
        places, ndim = self._places(slots.reshape(-1)), self._ring.ndim
        return [t[places].contiguous().view((*slots.shape, *t.shape[ndim:])) for t in tensors]

    def _places(self, slots: Tensor) -> tuple[Tensor, ...]:
        coordinates = _native.unravel(slots, self._ring.lane_shape)
        return coordinates.to(self._tensors[0].device).unbind(-1)
