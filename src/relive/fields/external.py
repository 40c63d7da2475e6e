"""Keys that stay in a dataset's files."""

from __future__ import annotations

from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class ExternalArray(Protocol):
    """Values of one dtype and shape that are read from files when they are asked for.

    It can be pickled, used from several threads at once, and used after a fork.
    """

    @property
    def dtype(self) -> torch.dtype: ...

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one value."""

    def read(self, positions: NDArray[np.int64]) -> Tensor:
        """Fresh, contiguous `[len(positions), *shape]`. They are in any order, and may repeat.

        It decodes each value once. A fault of a file raises an error that names it and the episode.
        """
