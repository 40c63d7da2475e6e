"""Some entries of stored records as tensors, whatever kind of columns holds them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensordict import is_non_tensor
from torch import Tensor

from relive.engine.columns import Columns
from relive.records.convert import natural_dtype, to_tensor
from relive.records.items import stack
from relive.records.structure import Path, is_batched, lookup


def as_tensor(values: Any, path: Path) -> Tensor:
    """A batch of values, or a list with each record's, as a tensor that stays on their device."""
    if isinstance(values, list):
        values = stack(values)
    tensor = to_tensor(values, path)
    return tensor.to(natural_dtype(values, tensor))


def leaves(value: Any, path: Path = ()) -> dict[Path, Any]:
    """What is nested in `value`, by its path; `value` itself if nothing is."""
    if is_non_tensor(value) or not (isinstance(value, Mapping) or is_batched(value)):
        return {} if value is None else {path: value}
    return {
        inner: leaf
        for key, entry in value.items()
        for inner, leaf in leaves(entry, (*path, key)).items()
    }


def read_leaves(columns: Columns, path: Path, slots: Tensor) -> dict[Path, Tensor]:
    """The tensor at `path`, or those nested there, by their paths from it. Empty if none is."""
    values = columns.read_key(path, slots)
    if values is None:  # a table has a column only for each leaf
        nested = leaves(lookup(columns.read(slots[:1]), path))
        found = {inner: columns.read_key((*path, *inner), slots) for inner in nested}
    else:
        found = leaves(stack(values) if isinstance(values, list) else values)
    return {inner: as_tensor(leaf, (*path, *inner)) for inner, leaf in found.items()}
