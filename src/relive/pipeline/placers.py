"""Which slots new records take: the oldest, those that are used up, or the lowest ranked."""

from __future__ import annotations

import heapq
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from relive import _native
from relive.engine.binding import Link
from relive.engine.columns import ONE_STEP, OverLimit
from relive.engine.index import Index
from relive.engine.store import NewPriorities, atomic
from relive.engine.transaction import check_new_priorities
from relive.fields.precoded import without_frames
from relive.indexes.ranks import Ranks
from relive.indexes.uses import Uses
from relive.pipeline.base import Data
from relive.pipeline.stages import Records
from relive.records.convert import reduce_scores, to_tensor
from relive.records.items import count_records
from relive.records.selecting import entries_of
from relive.records.structure import Path, describe, swap_dims
from relive.runtime.devices import CPU


class BuiltinPlacer(ABC):
    """`sampler_index` gives the index that takes the priorities of new records."""

    keeps_order = counts_writes = True

    def __init__(self, records: Records, sampler_index: Callable[[], Index] | None = None) -> None:
        self.records, self.store, self.sampler_index = records, records.store, sampler_index

    def place(self, data: Data, step_axis: int, priorities: Tensor | None = None) -> Any:
        new = None
        if priorities is not None and self.sampler_index is not None:
            name = self.store.atomically(self.sampler_index).name
            new = NewPriorities(name, priorities.reshape(-1))
        index = self.write(data, step_axis, new)
        if self.records.listeners and index is not None:
            self.records.announce(index)
        return index

    def check(self, data: Data, priorities: Tensor | None = None) -> None:
        self.records.check(data)
        if priorities is not None and self.sampler_index is not None:
            check_new_priorities(self.sampler_index().check_priorities, priorities)

    @abstractmethod
    def write(self, data: Data, step_axis: int, priorities: NewPriorities | None = None) -> Any:
        """`place`, without telling the storage's listeners."""


class RoundRobinPlacer(BuiltinPlacer):
    def __init__(self, records: Records, sampler_index: Callable[[], Index] | None = None) -> None:
        super().__init__(records, sampler_index)
        self._append = (records.store if records.is_direct else records).append

    def write(self, data: Data, step_axis: int, priorities: NewPriorities | None = None) -> Any:
        row, rows = self._append(data, step_axis, priorities)
        ring = self.store.ring  # its shape is fixed by now, so this needs no lock
        if ring.ndim == 1:
            return row if step_axis == ONE_STEP else _native.consecutive(row, rows, ring.period)
        if ring.ndim > 2:
            return ring.coordinates(ring.slots_from(row, rows))
        return _native.consecutive_coordinates(row, rows, ring.period, ring.lanes)


class ConsumingPlacer(RoundRobinPlacer):
    """Fills the slots of consumed records first. Its sampler's index is `Uses`."""

    sampler_index: Callable[[], Uses]

    def write(self, data: Data, step_axis: int, priorities: NewPriorities | None = None) -> Any:
        count = 1 if step_axis == ONE_STEP else count_records(without_frames(data))
        return self._fill(self.store.encode(data, step_axis), count, step_axis, priorities)

    @atomic
    def _fill(
        self, data: Data, count: int, step_axis: int, priorities: NewPriorities | None
    ) -> Any:
        uses, ring, single = self.sampler_index(), self.store.ring, step_axis == ONE_STEP
        stored = ring.stored()
        if uses.left == stored and stored + count <= ring.period:
            return super().write(data, step_axis, priorities)
        slots = uses.slots_for(count)
        index = torch.tensor(slots[0] if single else slots, dtype=torch.int64, device=CPU)
        try:
            self.store.replace(index, data, count, priorities)
        except OverLimit as over:
            self.store.evict(over, uses.in_order_of_eviction())
            return self._fill(data, count, step_axis, priorities)
        return slots[0] if single else index.clone()


class RankSettings(NamedTuple):
    path: Path
    reduction: str


class RankedPlacer(BuiltinPlacer):
    """Keeps the records of highest rank."""

    keeps_order = False

    def __init__(
        self,
        link: Link[RankSettings, Ranks],
        records: Records,
        sampler_index: Callable[[], Index] | None = None,
    ) -> None:
        super().__init__(records, sampler_index)
        self.link = link

    def write(self, data: Data, step_axis: int, priorities: NewPriorities | None = None) -> Any:
        batch = [data] if step_axis == ONE_STEP else swap_dims(data, step_axis)
        ranks = self.ranks(batch)
        encoded = self.store.encode_records(batch, 1) if self.records.is_direct else batch
        slots = self._replace_lowest(encoded, ranks, priorities)
        return only_slot(slots) if step_axis == ONE_STEP else slots

    def check(self, data: Data, priorities: Tensor | None = None) -> None:
        super().check(data, priorities)
        self.ranks(data)

    def ranks(self, data: Data) -> list[float]:
        path, reduction = self.link.settings
        values = entries_of(data, path)
        if values is None:
            raise ValueError(f"the data lacks {describe(path)}, by which records are ranked")
        ranks = reduce_scores(values, (count_records(data),), reduction, path)
        if not np.abs(ranks.numpy()).max() < 2**53:
            if ranks.isnan().any():
                raise ValueError(f"{describe(path)} must be a number to rank by; got nan")
            first = values[0] if isinstance(values, list) else values
            if not to_tensor(first, path).is_floating_point():
                message = "holds integers beyond 2**53, which are ranked as rounded"
                warnings.warn(f"{describe(path)} {message}", stacklevel=1)
        return ranks.tolist()

    @atomic
    def choose_slots(self, ranks: list[float]) -> tuple[Tensor, int]:
        """Each record's slot as if they came one by one, and how many were let in."""
        ring = self.records.ring()
        free = iter(range(ring.stored(), ring.period))
        lowest = self.link.index().tree.lowest(len(ranks))  # sorted, so a heap
        holders: dict[int, int] = {}
        accepted = 0
        for position, rank in enumerate(ranks):
            slot = next(free, None)
            if slot is None:
                if rank <= lowest[0][0]:
                    continue
                _, slot = heapq.heappop(lowest)
            heapq.heappush(lowest, (rank, slot))
            holders[slot] = position
            accepted += 1
        slots = np.full(len(ranks), -1, np.int64)
        slots[list(holders.values())] = list(holders)
        return torch.from_numpy(slots), accepted

    @atomic
    def _replace_lowest(
        self, data: Data, ranks: list[float], priorities: NewPriorities | None
    ) -> Tensor:
        slots, accepted = self.choose_slots(ranks)
        self.records.replace(slots, data, accepted, priorities)
        return slots


def only_slot(slots: Tensor) -> int | None:
    """The slot of a single record, or None if it was turned down."""
    return None if (slot := int(slots)) < 0 else slot
