"""The parts of a batch that go to each shard."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from relive.engine.structure import (
    describe,
    is_batched,
    leaves,
    take,
    take_apart,
)


def groups_of(owners: Any) -> list[tuple[int, Any]]:
    return [(number, np.flatnonzero(owners == number)) for number in np.unique(owners).tolist()]


def rows_of(data: Any, rows: Any, count: int) -> Any:
    if len(rows) == count:
        return data
    if isinstance(data, list | range):
        return [data[row] for row in rows]
    for path, value in leaves(take_apart(data)) if not is_batched(data) else ():
        if not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0 or len(value) != count:
            raise ValueError(
                f"{describe(path)} does not hold {count} records, as the first entry does"
            )
    return take(_with_arrays(data), torch.from_numpy(rows))


def _with_arrays(data: Any) -> Any:
    """Lists of numbers within a batch as arrays, which can be indexed."""
    if isinstance(data, Mapping) and not is_batched(data):
        return {key: _with_arrays(value) for key, value in data.items()}
    if isinstance(data, tuple):
        return getattr(data, "_make", tuple)(map(_with_arrays, data))
    return torch.as_tensor(data) if isinstance(data, list | range) else data
