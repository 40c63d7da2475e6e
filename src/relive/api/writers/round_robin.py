"""Each new record replaces the oldest."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from relive.api.adapters.storages import records_of
from relive.api.storages.base import Storage
from relive.api.writers.base import BuiltinWriter
from relive.engine.columns import ONE_STEP
from relive.pipeline.placers import RoundRobinPlacer


class RoundRobinWriter(BuiltinWriter):
    """Writes at the storage's cursor, wrapping around when it is full.

    `add` returns an int, and `extend` a tensor of indices. With `ndim=2` both return
    (step, lane) pairs.

    Args:
        compilable: a tuning hint, which changes nothing here.
        track_generations: give samples `index_generation`, for `update_if_present`.
    """

    def __init__(self, compilable: bool = False, *, track_generations: bool = False) -> None:
        self.track_generations = track_generations

    def add(self, data: Any) -> Any:
        return RoundRobinPlacer(records_of(self._storage)).write(data, ONE_STEP)

    def extend(self, data: Any) -> Tensor:
        index: Tensor = RoundRobinPlacer(records_of(self._storage)).write(data, 0)
        return index

    def write_at(self, index: Any, data: Any) -> Any:
        """Write new records over stored ones, or right after them, and return `index`.

        They get a new generation and a new record's priority. The cursor moves only past slots
        that were empty.

        Args:
            index: an integer for one record, or a tensor of them for a batch.
            data: the record or the batch.
        """
        records = records_of(self._storage)
        records.write_at(index, data)
        records.announce(index)
        return index


class TensorDictRoundRobinWriter(RoundRobinWriter):
    """A `RoundRobinWriter` whose records are TensorDicts that are read with their `index`."""

    def register_storage(self, storage: Storage) -> None:
        records_of(storage).store.mark_indexed()
        super().register_storage(storage)
