"""Tables, which copy records in and out of a schema's columns."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from relive import _native
from relive.engine.ring import Ring
from relive.fields.torch_table import TorchTable
from relive.records.schema import INDEX_KEY, Schema
from relive.records.structure import MAPPING_KINDS, Branch, known_class, leaves, numbered
from relive.records.tensordicts import DICT_HOLDER, ENTRIES_ATTRIBUTE

Table = _native.Table | TorchTable


def make_table(
    schema: Schema,
    tensors: list[Tensor],
    ring: Ring,
    *,
    movable: bool,
    on_disk: bool,
    indexed: bool,
) -> Table:
    """The native table if it can address the tensors, else the general one."""
    if not all(_flattens(tensor, ring.ndim) for tensor in tensors):
        return TorchTable(tensors, ring)
    flat = [tensor.view(ring.capacity, *tensor.shape[ring.ndim :]) for tensor in tensors]
    if not all(tensor.is_cpu and tensor[0].is_contiguous() for tensor in flat):
        return TorchTable(tensors, ring)
    return _native_table(schema, flat, ring, movable, on_disk, indexed)


def model_table(schema: Schema, ring: Ring, *, indexed: bool) -> _native.Table:
    """One that is never written, and only tells whether data fits `schema` as it is."""
    rows = [
        torch.empty(1, *leaf.shape, dtype=leaf.dtype, device="cpu") for _, leaf in leaves(schema)
    ]
    return _native_table(schema, rows, ring, False, False, indexed)


def _native_table(
    schema: Schema, columns: list[Tensor], ring: Ring, movable: bool, on_disk: bool, indexed: bool
) -> _native.Table:
    description = _describe(numbered(schema))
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


def _describe(tree: Branch | int) -> Any:
    if not isinstance(tree, Branch):
        return tree
    children = {key: _describe(child) for key, child in tree.children.items()}
    if tree.kind in MAPPING_KINDS:
        return children
    named: Any = known_class(tree.class_name) if tree.class_name else None
    fits = len(getattr(named, "_fields", ())) == len(children) > 0
    return named._make(children.values()) if fits else tuple(children.values())
