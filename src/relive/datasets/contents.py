"""What a format's reader gives, of which `open_dataset` makes a buffer."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path as FilePath
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from relive.fields.base import Kind
from relive.fields.external import ExternalArray
from relive.records.structure import Path


class InPlace(NamedTuple):
    """A key that stays in its files. A key and its twin under "next" may share one array."""

    array: ExternalArray
    positions: NDArray[np.int64]  # in the array, of each step


class Listed(NamedTuple):
    """A key whose values are ragged tensors or JSON, as its `kind` says."""

    kind: Kind
    values: list[Any]


Entry = Tensor | list[str] | Listed | InPlace  # with a value for each step


class Dataset(Protocol):
    """A dataset of which only the metadata has been read.

    One that names some sets of its episodes also has `subsets: dict[str, list[int]]`.
    """

    @property
    def format(self) -> str:
        """Such as "lerobot"."""

    @property
    def path(self) -> FilePath: ...
    @property
    def fps(self) -> float | None: ...
    @property
    def lengths(self) -> dict[int, int]:
        """The steps of each episode, by its number, in the dataset's order."""

    def load(self, episodes: Sequence[int]) -> dict[Path, Entry]:
        """The steps of these episodes, end to end. Only small columns are read."""
