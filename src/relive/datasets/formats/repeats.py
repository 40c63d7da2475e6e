"""Reading each row of a batch once, however often the batch has it."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from relive.datasets.formats.arrays import Rows, Values
from relive.media.pixels import new_images


def read_once(
    positions: Rows,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    fill: Callable[[Rows, Values, Rows], None],
) -> Tensor:
    """`fill` gets the distinct positions in order, the batch, and the row of each in that."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    batch = new_images((len(positions), size)).view(dtype).reshape(len(positions), *shape)
    distinct, firsts, which = np.unique(positions, return_index=True, return_inverse=True)
    fill(distinct, batch, firsts)
    for row, first in enumerate(firsts[which].tolist()):
        if row != first:
            batch[row] = batch[first]
    return torch.from_numpy(batch)
