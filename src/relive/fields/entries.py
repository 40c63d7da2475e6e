"""Some entries of stored records as tensors, whatever kind of columns holds them."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from relive.engine.columns import Columns
from relive.records.convert import natural_dtype, to_tensor
from relive.records.items import stack
from relive.records.structure import Path, describe, lookup
from relive.records.trees import KEYED


def as_tensor(values: object, path: Path) -> Tensor:
    """A batch of values, or a list with each record's, as a tensor that stays on their device."""
    if isinstance(values, list):
        values = stack(values)
    tensor = to_tensor(values, path)
    return tensor.to(natural_dtype(values, tensor))


def leaves(value: object, path: Path = ()) -> dict[Path, Any]:
    """What is nested in `value`, by its path; `value` itself if nothing is."""
    return {(*path, *inner): leaf for inner, leaf in KEYED.items(value) if leaf is not None}


def read_leaves(columns: Columns, path: Path, slots: Tensor) -> dict[Path, Tensor]:
    """The tensor at `path`, or those nested there, by their paths from it. Empty if none is."""
    values = columns.read_key(path, slots)
    if values is None:  # a table has a column only for each leaf
        nested = leaves(lookup(columns.read(slots[:1]), path))
        found = {inner: columns.read_key((*path, *inner), slots) for inner in nested}
    else:
        if isinstance(values, list) and not columns.lists_records:
            raise TypeError(f"{describe(path)} is text, JSON or ragged, and must be a dense tensor")
        found = leaves(stack(values) if isinstance(values, list) else values)
    return {inner: as_tensor(leaf, (*path, *inner)) for inner, leaf in found.items()}
