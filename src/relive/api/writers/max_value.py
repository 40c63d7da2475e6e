"""Keeps the records of highest rank."""

from __future__ import annotations

import heapq
import math
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive import _native
from relive.api.parts import setting
from relive.api.storages.base import Storage
from relive.api.writers.base import BuiltinWriter
from relive.engine.index import Index
from relive.engine.ring import WRITTEN
from relive.records.convert import check_reduction, reduce_scores, to_tensor
from relive.records.items import count_records
from relive.records.selecting import entries_of
from relive.records.structure import NestedKey, as_path, describe
from relive.runtime.devices import CPU
from relive.runtime.faults import unless_faulty


class Ranks(Index):
    """The stored records in order of rank, derived from the records themselves."""

    kind = "ranks"

    def declare(self) -> None:
        self.watched = [tuple(self.config["key"])]
        nodes = self.derived("tree", np.uint64, _native.MinTree.size(self.ring.capacity))
        self.tree = _native.MinTree(nodes, self.ring.capacity)

    def appended(self, row: int, rows: int) -> None:
        self.replaced(self.ring.slots_from(row, min(rows, self.ring.period)))

    def replaced(self, slots: Tensor) -> None:
        if not slots.numel():
            return
        if (ranks := unless_faulty(self._read, slots)) is None:
            # Written past this writer, with no rank: first to go.
            ranks = torch.from_numpy(np.array(-math.inf))
        self.tree.update(slots, ranks.masked_fill(ranks.isnan(), -math.inf))

    patched = replaced

    def rebuild(self, new_slots: Tensor | None = None) -> None:
        self.tree.update(np.arange(self.ring.stored(), self.ring.touched_slots), np.array(np.nan))
        self.replaced(torch.arange(self.ring.stored(), device=CPU))

    def _read(self, slots: Tensor) -> Tensor:
        (path,) = self.watched
        values = self.columns.read_key(path, slots)
        return reduce_scores(values, slots.shape, self.config["reduction"], path)


class TensorDictMaxValueWriter(BuiltinWriter):
    """Once the storage is full, a new record replaces the one of lowest rank, if it ranks higher.

    The rank is the `reduction` of the entry at `rank_key`, by default `("next", "reward")`.
    For a record that is not kept, `add` returns None and `extend` returns -1.

    >>> from relive import LazyTensorStorage, TensorDictReplayBuffer
    >>> writer = TensorDictMaxValueWriter(rank_key="score")
    >>> buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(2), writer=writer)
    >>> buffer.extend({"score": torch.tensor([5.0, 1.0, 3.0, 2.0])})
    tensor([ 0, -1,  1, -1])
    """

    _index_type = Ranks
    _keeps_order = False
    rank_key: NestedKey = setting()
    reduction: str = setting()

    def __init__(
        self, rank_key: NestedKey | None = None, reduction: str = "sum", compilable: bool = False
    ) -> None:
        self.rank_key = ("next", "reward") if rank_key is None else rank_key
        self.reduction = reduction
        self._configure()

    def _configure(self) -> None:
        check_reduction(self.reduction)
        self._path = as_path(self.rank_key)

    def _state_config(self) -> dict[str, Any]:
        return {"key": list(self._path), "reduction": self.reduction}

    def register_storage(self, storage: Storage) -> None:
        if storage.ndim != 1:
            raise ValueError(f"{type(self).__name__} needs a storage with ndim=1")
        storage._engine.mark_indexed()
        super().register_storage(storage)

    def add(self, data: Any) -> int | None:
        slot = int(self.extend([data]))
        return None if slot < 0 else slot

    def extend(self, data: Any) -> Tensor:
        ranks = self._ranks(data)
        storage = self._storage
        with storage._engine.lock:
            written = storage._ring().counters[WRITTEN]
            slots, accepted = self._choose_slots(storage, ranks.tolist())
            storage._replace(slots, data, accepted)
            if accepted and storage._engine.ring.counters[WRITTEN] == written:
                storage._note_written(slots, accepted)
        return slots

    def get_insert_index(self, data: Any) -> int | None:
        """The slot that `add` would give the record `data` now, or None. It reserves nothing."""
        ranks = self._ranks([data])
        with self._storage._engine.lock:
            self._storage._ring()
            slot = int(self._choose_slots(self._storage, ranks.tolist())[0])
        return None if slot < 0 else slot

    def _check(self, data: Any) -> None:
        super()._check(data)
        self._ranks(data)

    def _ranks(self, data: Any) -> Tensor:
        values = entries_of(data, self._path)
        if values is None:
            raise ValueError(f"the data lacks {describe(self._path)}, by which records are ranked")
        ranks = reduce_scores(values, (count_records(data),), self.reduction, self._path)
        if not np.abs(ranks.numpy()).max() < 2**53:
            if ranks.isnan().any():
                raise ValueError(f"{describe(self._path)} must be a number to rank by; got nan")
            first = values[0] if isinstance(values, list) else values
            if not to_tensor(first, self._path).is_floating_point():
                message = "holds integers beyond 2**53, which are ranked as rounded"
                warnings.warn(f"{describe(self._path)} {message}", stacklevel=1)
        return ranks

    def _choose_slots(self, storage: Storage, ranks: list[float]) -> tuple[Tensor, int]:
        """Each record's slot as if they came one by one, and how many were let in."""
        ring = storage._engine.ring
        free = iter(range(ring.stored(), ring.period))
        lowest = self._state_in(storage._engine).tree.lowest(len(ranks))  # sorted, so a heap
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
