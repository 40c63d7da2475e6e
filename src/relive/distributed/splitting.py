"""The parts of a batch that go to each shard."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from tensordict.utils import is_non_tensor

from relive.records.structure import (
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
    return _taken(data, torch.from_numpy(rows))


def _taken(data: Any, rows: torch.Tensor) -> Any:
    """Lists stay lists, since only the shard knows which dtype their numbers are to have."""
    if isinstance(data, Mapping) and not is_batched(data) and not is_non_tensor(data):
        return {key: _taken(value, rows) for key, value in data.items()}
    if isinstance(data, tuple):
        return getattr(data, "_make", tuple)(_taken(value, rows) for value in data)
    if isinstance(data, list | range):
        return [data[row] for row in rows.tolist()]
    return data[rows] if is_non_tensor(data) else take(data, rows)
