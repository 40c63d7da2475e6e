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
from relive.records.schema import Leaf
from relive.records.structure import Branch, Path, describe


class InPlace(NamedTuple):
    """A key that stays in its files. A key and its twin under "next" may share one array."""

    array: ExternalArray
    positions: NDArray[np.int64]  # in the array, of each step


class VariableLength(NamedTuple):
    """A key whose values are ragged tensors or JSON, as its `kind` says."""

    kind: Kind
    values: list[Any]


Entry = Tensor | list[str] | VariableLength | InPlace  # with a value for each step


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


def leaf_of(entry: Tensor | InPlace) -> Leaf:
    if isinstance(entry, InPlace):
        return Leaf(entry.array.dtype, tuple(entry.array.shape))
    return Leaf(entry.dtype, tuple(entry.shape[1:]))


def schema_of(by_path: dict[Path, Leaf]) -> Branch:
    root = Branch("tensordict", {})
    for path, leaf in by_path.items():
        if clash := [path[:depth] for depth in range(1, len(path)) if path[:depth] in by_path]:
            raise ValueError(f"the dataset has both {describe(clash[0])} and {describe(path)}")
        branch = root
        for key in path[:-1]:
            branch = branch.children.setdefault(key, Branch("tensordict", {}))
        branch.children[path[-1]] = leaf
    return root
