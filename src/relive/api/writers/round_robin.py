"""Each new record replaces the oldest."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from relive import _native
from relive.api.storages.base import Storage
from relive.api.writers.base import BuiltinWriter
from relive.engine.columns import ONE_STEP


class RoundRobinWriter(BuiltinWriter):
    """Writes at the storage's cursor, wrapping around when it is full.

    `add` returns an int, and `extend` a tensor of indices. With `ndim=2` both return
    (step, lane) pairs. With `track_generations`, samples carry `index_generation`.
    """

    def __init__(self, compilable: bool = False, *, track_generations: bool = False) -> None:
        self.track_generations = track_generations

    def add(self, data: Any) -> Any:
        return self._place(data, ONE_STEP)

    def extend(self, data: Any) -> Tensor:
        index: Tensor = self._place(data, 0)
        return index

    def write_at(self, index: Any, data: Any) -> Any:
        """Write new records over stored ones, or right after them, and return `index`.

        They get a new generation and a new record's priority. The cursor moves only past slots
        that were empty.

        Args:
            index: an integer for one record, or a tensor of them for a batch.
            data: the record or the batch.
        """
        self._storage._write_at(index, data)
        self._storage._announce(index)
        return index

    def _place(self, data: Any, step_axis: int) -> Any:
        storage = self._storage
        row, rows = storage._append(data, step_axis)
        ring = storage._engine.ring  # its shape is fixed by now, so this needs no lock
        if ring.ndim > 1:
            return ring.coordinates(ring.slots_from(row, rows))
        return row if step_axis == ONE_STEP else _native.consecutive(row, rows, ring.period)


class TensorDictRoundRobinWriter(RoundRobinWriter):
    """A `RoundRobinWriter` whose records are TensorDicts that are read with their `index`."""

    def register_storage(self, storage: Storage) -> None:
        storage._engine.mark_indexed()
        super().register_storage(storage)
