"""One batch from the parts that several shards gave."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import NonTensorStack
from torch import Tensor

from relive.datasets.concatenation import concatenated
from relive.records.items import count_records
from relive.records.structure import is_batched, map_tensors, take
from relive.records.tensordicts import (
    DICT_HOLDER,
    entries_of_tensordict,
    names_of_tensordict,
    new_tensordict,
)
from relive.runtime.devices import CPU


def joined(parts: Sequence[Any], order: NDArray[np.int64] | None) -> Any:
    """Batches end to end. That is then cut into `len(order)` equal groups, taken in `order`."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if all(type(part) is DICT_HOLDER for part in parts) and first.ndim:
        entries = joined([entries_of_tensordict(part) for part in parts], order)
        shape = torch.Size((sum(map(len, parts)), *first.shape[1:]))
        made = new_tensordict(entries, shape, first.device)
        if (names := next(filter(None, map(names_of_tensordict, parts)), None)) is not None:
            made.names = names
        return made
    if isinstance(first, Tensor) or is_batched(first):
        rows = torch.cat(_with_same_keys(parts)) if is_batched(first) else concatenated(parts)
        return rows if order is None else rows[torch.from_numpy(_rows_in(order, len(rows)))]
    if isinstance(first, dict):
        parts = _with_same_keys(parts)
        return {key: joined([part[key] for part in parts], order) for key in parts[0]}
    if isinstance(first, tuple):
        columns = [joined(column, order) for column in zip(*parts, strict=True)]
        return getattr(first, "_make", tuple)(columns)
    if isinstance(first, list) or hasattr(first, "tolist"):  # objects, or a TensorDict's text
        items = [
            item for part in parts for item in (part if isinstance(part, list) else part.tolist())
        ]
        items = items if order is None else [items[row] for row in _rows_in(order, len(items))]
        if isinstance(first, np.ndarray):
            return np.array(items, np.result_type(*parts))
        return items if isinstance(first, list) else NonTensorStack(*items)
    raise TypeError(f"cannot join the shards' batches, which hold a {type(first).__name__}")


def _rows_in(order: NDArray[np.int64], rows: int) -> NDArray[np.int64]:
    width, rest = divmod(rows, len(order))
    if rest:
        raise ValueError("with shards, a transform or collate_fn must keep the first dimension")
    return (order[:, None] * width + np.arange(width)).ravel()


def _with_same_keys(parts: Sequence[Any]) -> list[Any]:
    """A key that only some shards have met is zero in the others, as in rows that lack it."""
    if not isinstance(parts[0], Mapping):
        return list(parts)
    examples = {key: value for part in parts for key, value in part.items()}
    for part in parts:
        for key in examples.keys() - set(part.keys()):
            rows = len(part) if is_batched(part) else count_records(part)
            first_row = take(examples[key], torch.zeros(rows, dtype=torch.int64, device=CPU))
            part[key] = map_tensors(first_row, torch.zeros_like)
    return list(parts)
