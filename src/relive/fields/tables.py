"""Tensors that hold a schema's fields, and copying records in and out of them."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive import _native
from relive.engine.ring import Ring
from relive.fields.torch_table import TorchTable
from relive.records.schema import INDEX_KEY, Leaf
from relive.records.structure import MAPPING_KINDS, Branch, known_class, leaves, map_tree
from relive.records.tensordicts import DICT_HOLDER, ENTRIES_ATTRIBUTE

# Fields up to this size share a row, so that a record costs few cache misses. Larger ones
# keep an array each, so that their views are contiguous.
PACKED_BYTES = 256


def pack(columns: list[Leaf]) -> list[tuple[int, dict[int, int]]]:
    """Group leaves into blocks: each block's row length, and its leaves' offsets by number."""
    blocks = [(f.nbytes, {n: 0}) for n, f in enumerate(columns) if f.nbytes > PACKED_BYTES]
    small = [n for n, leaf in enumerate(columns) if leaf.nbytes <= PACKED_BYTES]
    small.sort(key=lambda n: -columns[n].dtype.itemsize)  # so that each one is aligned
    if small:
        ends = np.cumsum([0, *(columns[n].nbytes for n in small)]).tolist()
        alignment = columns[small[0]].dtype.itemsize
        row = -(-max(ends[-1], 1) // alignment) * alignment
        blocks.append((row, dict(zip(small, ends, strict=False))))
    return blocks


def column_in(block: Any, offset: int, leaf: Leaf, ring: Ring) -> Tensor:
    """A leaf's `[rows, *lanes, *shape]` tensor within a block of bytes."""
    rows = torch.from_numpy(block).view(ring.capacity, -1)[:, offset : offset + leaf.nbytes]
    return rows.view(leaf.dtype).view(ring.rows, *ring.lane_shape, *leaf.shape)


def make_table(
    schema: Any, tensors: list[Tensor], ring: Ring, *, movable: bool, on_disk: bool, indexed: bool
) -> Any:
    """The native table if it can address the tensors, else the general one."""
    if not all(_flattens(tensor, ring.ndim) for tensor in tensors):
        return TorchTable(tensors, ring)
    flat = [tensor.view(ring.capacity, *tensor.shape[ring.ndim :]) for tensor in tensors]
    if not all(tensor.is_cpu and tensor[0].is_contiguous() for tensor in flat):
        return TorchTable(tensors, ring)
    return _native_table(schema, flat, ring, movable, on_disk, indexed)


def model_table(schema: Any, ring: Ring, *, indexed: bool) -> _native.Table:
    """One that is never written, and only tells whether data fits `schema` as it is."""
    rows = [
        torch.empty(1, *leaf.shape, dtype=leaf.dtype, device="cpu") for _, leaf in leaves(schema)
    ]
    return _native_table(schema, rows, ring, False, False, indexed)


def _native_table(
    schema: Any, columns: list[Tensor], ring: Ring, movable: bool, on_disk: bool, indexed: bool
) -> _native.Table:
    numbers = {path: number for number, (path, _) in enumerate(leaves(schema))}
    description = _describe(map_tree(schema, lambda path, _: numbers[path]))
    if indexed:
        description.setdefault(INDEX_KEY, -1)
    if ring.ndim > 2:
        description = {}  # matches nothing: the native walk knows only one lane dimension
    pattern = _native.Pattern(description, DICT_HOLDER, ENTRIES_ATTRIBUTE)
    optional = [leaf.optional for _, leaf in leaves(schema)]
    lanes = ring.lanes if ring.ndim > 1 else 0
    return _native.Table(columns, optional, lanes, movable, on_disk, pattern)


def _flattens(tensor: Tensor, ndim: int) -> bool:
    """Whether its first `ndim` dimensions can be viewed as one."""
    lead = zip(tensor.shape[:ndim], tensor.stride()[:ndim], strict=True)
    pairs = pairwise((size, stride) for size, stride in lead if size > 1)
    return not tensor.numel() or all(outer == size * inner for (_, outer), (size, inner) in pairs)


def _describe(tree: Any) -> Any:
    if not isinstance(tree, Branch):
        return tree
    children = {key: _describe(child) for key, child in tree.children.items()}
    if tree.kind in MAPPING_KINDS:
        return children
    named: Any = known_class(tree.class_name) if tree.class_name else None
    fits = len(getattr(named, "_fields", ())) == len(children) > 0
    return named._make(children.values()) if fits else tuple(children.values())
