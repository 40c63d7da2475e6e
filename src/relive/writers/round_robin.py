"""Each new record replaces the oldest."""

from __future__ import annotations

from typing import Any, ClassVar

from torch import Tensor

from relive.engine.columns import ONE_STEP
from relive.parts import is_custom
from relive.storages.base import Storage
from relive.writers.base import Writer


class RoundRobinWriter(Writer):
    """Writes at the storage's cursor, wrapping around when it is full.

    `add` returns an int, and `extend` a tensor of indices. With `ndim=2` both return
    (step, lane) pairs. With `track_generations`, samples carry `index_generation`.
    """

    _custom_extend: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        cls._custom_extend = is_custom(cls, "extend")

    def __init__(self, compilable: bool = False, *, track_generations: bool = False) -> None:
        self.track_generations = track_generations

    def add(self, data: Any) -> Any:
        storage = self._storage
        row, _ = storage._append(data, ONE_STEP)
        return row if storage.ndim == 1 else self._index(storage, row, 1)

    def extend(self, data: Any) -> Tensor:
        storage = self._storage
        return self._index(storage, *storage._append(data, 0))

    def _extend_along(self, data: Any, step_axis: int) -> Tensor:
        if self._custom_extend:
            return super()._extend_along(data, step_axis)
        storage = self._storage
        return self._index(storage, *storage._append(data, step_axis))

    @staticmethod
    def _index(storage: Storage, row: int, rows: int) -> Tensor:
        ring = storage._store.ring  # its shape is fixed by now, so this needs no lock
        return ring.coordinates(ring.slots_from(row, rows))


class TensorDictRoundRobinWriter(RoundRobinWriter):
    """A `RoundRobinWriter` whose records are TensorDicts that are read with their `index`."""

    def register_storage(self, storage: Storage) -> None:
        storage._store.mark_indexed()
        super().register_storage(storage)
