"""Keys that stay in a dataset's files."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.engine.arena import Arena
from relive.engine.columns import Checked, match_nothing
from relive.engine.ring import Ring
from relive.fields.base import Field
from relive.fields.kinds import Kinds
from relive.fields.tensor_columns import TensorColumns
from relive.records.schema import Leaf, Schema
from relive.records.structure import Path
from relive.runtime.devices import CPU

READ_ONLY_MESSAGE = (
    "this dataset is read-only; to change its records, copy them into a buffer with "
    "relive.prefill_replay_buffer"
)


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


class ExternalField(Field):
    """Its columns hold positions in an `ExternalArray`."""

    gathers_natively, decodes_slowly = False, True

    def __init__(self, paths: tuple[Path, ...], array: ExternalArray) -> None:
        super().__init__(paths, Leaf(array.dtype, tuple(array.shape)))
        self._array = array

    def column(self, path: Path) -> Leaf:
        return Leaf(torch.int64, ())

    def copy_out(self, columns: list[Tensor], paths: list[Path]) -> Callable[[], list[Any]]:
        def read() -> list[Any]:
            values = self._array.read(
                np.concatenate([column.numpy().ravel() for column in columns])
            )
            parts = values.split_with_sizes([column.numel() for column in columns])
            return [p.view(c.shape + self.leaf.shape) for p, c in zip(parts, columns, strict=True)]

        return read


@dataclass(frozen=True)
class ExternalKinds(Kinds):
    """Keys with the same array are one field, so that a batch reads them together."""

    arrays: dict[Path, ExternalArray] = field(default_factory=dict)

    def fields(self, schema: Schema) -> list[Field]:
        together: dict[int, list[Path]] = {}
        for path, array in self.arrays.items():
            together.setdefault(id(array), []).append(path)
        external = [ExternalField((*paths,), self.arrays[paths[0]]) for paths in together.values()]
        return [*external, *super().fields(schema)]


class ReadOnlyColumns(TensorColumns):
    """A dataset's. Only `restore` fills them, and all that is read is a copy."""

    def __init__(self, kinds: Kinds, shortest_share: int) -> None:
        super().__init__(CPU, kinds)
        self.shortest_share = shortest_share

    def map(self, arena: Arena, ring: Ring) -> None:
        super().map(arena, ring)
        self.match, self.encoder = match_nothing, None  # type: ignore[assignment]
        self.has_views = self.takes_hooks = self.writes_natively = False

    def check_writable(self) -> NoReturn:
        raise RuntimeError(READ_ONLY_MESSAGE)

    def check(
        self, data: object, lead_dims: int, swap: int = 0, *, partial: bool = False
    ) -> Checked:
        self.check_writable()

    def view_of_key(self, path: Path, swap: int) -> Tensor | None:
        is_dense = self.address(path) is not None
        return self.tensors[path].clone(memory_format=torch.contiguous_format) if is_dense else None

    def stats(self) -> dict[str, Any]:
        return {}

    def blank(self) -> TensorColumns:
        return ReadOnlyColumns(self.kinds, self.shortest_share)
