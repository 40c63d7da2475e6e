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
    """Writes records one after another, and once the storage is full replaces the oldest.

    It is a buffer's default writer. `add` returns an int, and `extend` a tensor of indices. With
    `ndim=2` both return (step, lane) pairs.

    Args:
        compilable: accepted for TorchRL's programs, and has no effect.
        track_generations: give samples `index_generation`, by which `update_if_present` skips the
            records that were replaced since.

    Examples:
        >>> import torch
        >>> from relive import LazyTensorStorage, ReplayBuffer
        >>> buffer = ReplayBuffer(storage=LazyTensorStorage(3), writer=RoundRobinWriter())
        >>> buffer.extend(torch.zeros(2)), buffer.extend(torch.ones(2))
        (tensor([0, 1]), tensor([2, 0]))
    """

    def __init__(self, compilable: bool = False, *, track_generations: bool = False) -> None:
        self.track_generations = track_generations

    def add(self, data: Any) -> Any:
        return RoundRobinPlacer(records_of(self._storage)).write(data, ONE_STEP)

    def extend(self, data: Any) -> Tensor:
        index: Tensor = RoundRobinPlacer(records_of(self._storage)).write(data, 0)
        return index

    def write_at(self, index: Any, data: Any) -> Any:
        """Write new records over stored ones, or right after them.

        They get a new generation and a new record's priority. The cursor moves only past slots that
        were empty.

        Args:
            index: an integer for one record, or a tensor of them for a batch.
            data: the record or the batch.

        Returns:
            `index`, as it was given.
        """
        records = records_of(self._storage)
        records.write_at(index, data)
        records.announce(index)
        return index


class TensorDictRoundRobinWriter(RoundRobinWriter):
    """A `RoundRobinWriter` whose records are TensorDicts that are read with their `index`.

    Args:
        compilable: accepted for TorchRL's programs, and has no effect.
        track_generations: give samples `index_generation`, by which `update_if_present` skips the
            records that were replaced since.
    """

    def register_storage(self, storage: Storage) -> None:
        records_of(storage).store.mark_indexed()
        super().register_storage(storage)
