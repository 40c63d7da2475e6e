"""Decoding each frame of a batch once, however often the batch has it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive import _native

Numbers = NDArray[np.int64]
Values = NDArray[Any]


def new_batch(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Unfilled memory that is recycled, since fresh pages cost more to fault in than to fill."""
    return _native.new_bytes([math.prod(shape) * dtype.itemsize]).view(dtype).view(tuple(shape))


def fill_once(
    keys: Numbers, outputs: Sequence[Values] | Values, fill: Callable[[Numbers, Numbers], None]
) -> None:
    """Give each of `outputs` the frame of its key.

    `fill` gets the distinct keys in order, and the output to fill for each. The others are copies.
    """
    distinct, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    fill(distinct, firsts)
    for row, first in enumerate(firsts[which].tolist()):
        if row != first:
            np.copyto(outputs[row], outputs[first])


def read_once(
    positions: Numbers,
    shape: Sequence[int],
    dtype: torch.dtype,
    fill: Callable[[Numbers, Values, Numbers], None],
) -> Tensor:
    """`fill` gets the distinct positions in order, the batch, and the row of each in that."""
    batch = new_batch((len(positions), *shape), dtype)
    values = batch.numpy()
    fill_once(positions, values, lambda distinct, rows: fill(distinct, values, rows))
    return batch
