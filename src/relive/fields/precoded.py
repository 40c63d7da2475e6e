"""Writing for another process: the frames are encoded here, and stored there as they come."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from tensordict import LazyStackedTensorDict
from torch import Tensor

from relive.fields.base import Field, Write
from relive.heap.copies import Copies
from relive.records.schema import SplitRecords
from relive.records.selecting import with_entry
from relive.records.structure import Path, describe, lookup, map_tree
from relive.records.tensordicts import name_of_stack


@dataclass(frozen=True)
class Precoded:
    """Stands for `data` in an `add` or `extend`, where it is checked as any other."""

    data: Any  # with no pixels: each observation that `frames` has is an empty tensor
    frames: dict[tuple[Path, ...], Copies]  # of a key and its twin, with a column for each

    def completed(self, records: SplitRecords) -> SplitRecords:
        """Those of `data`, with the schema that it had before it lost its pixels."""
        had = {path: each.stacks.leaf for paths, each in self.frames.items() for path in paths}
        schema = map_tree(records.schema, lambda path, leaf: had.get(path, leaf))
        return replace(records, schema=schema)

    def handed_to(self, fields: list[Field], values: dict[Path, Any]) -> dict[Path, Copies]:
        """The frames that `fields` take as they are. The others are decoded into `values`."""
        taken = {}
        for paths, copies in self.frames.items():
            if any(paths[0] in field.paths and field.takes(copies) for field in fields):
                taken[paths[0]] = copies
            decoded = copies.blanks() if paths[0] in taken else copies()
            values.update(zip(paths, decoded, strict=True))
        return taken


def without_frames(data: Any) -> Any:
    """All of a write's data that is not encoded, for those who need no pixels."""
    return data.data if type(data) is Precoded else data


def precoded(data: Any, records: SplitRecords, fields: list[Field], write: Write) -> Any:
    """`data`, which splits into `records`; as `Precoded` if any of `fields` can encode ahead."""
    frames = {}
    for field in fields:
        if any(records.integers.get(path) for path in field.paths):
            continue  # only the storage's dtype tells whether those are rounded
        if (copies := field.precode([records.values[p] for p in field.paths], write)) is not None:
            frames[field.paths] = copies
            for path in field.paths:
                data = _without_pixels(data, path, 0, len(copies.stacks.shape))
    return Precoded(data, frames) if frames else data


def _without_pixels(data: Any, path: Path, depth: int, dims: int) -> Any:
    """A copy of the containers, in which the last `dims` dimensions at `path` are one of size 0."""
    if type(data) is list:
        return [_without_pixels(item, path, depth, dims) for item in data]
    if type(data) is LazyStackedTensorDict:
        members = _without_pixels([*data.tensordicts], path, depth, dims)
        name = name_of_stack(data)
        return LazyStackedTensorDict(*members, stack_dim=data.stack_dim, stack_dim_name=name)
    if key := path[depth : depth + 1]:
        return with_entry(data, key, _without_pixels(lookup(data, key), path, depth + 1, dims))
    if not isinstance(data, Tensor | np.ndarray) or data.ndim < dims:
        raise TypeError(f"{describe(path)} is not given as whole observations")
    return torch.empty((*data.shape[: data.ndim - dims], 0), dtype=torch.uint8, device="cpu")


def lanes_of(lead: tuple[int, ...], ndim: int) -> int:
    """Of a write whose records have the shape `lead`, to a storage of `ndim` dimensions."""
    return math.prod(lead[1 - ndim :]) if ndim > 1 else 1
