"""How often each record was served, for records that are used up by that."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive import _native
from relive.engine.index import Index
from relive.runtime.seeds import Seeds

_NO, _YES, _ABSENT = np.array(0.0), np.array(1.0), np.array(np.nan)


class Uses(Index):
    """The counts, a tree of the records that are left, and one of the order of eviction."""

    kind = "uses"

    def declare(self) -> None:
        capacity = self.ring.capacity
        self._uses = self.per_slot("uses", np.int32)
        self._arrivals = self.per_slot("arrivals", np.int64)
        self._arrived = self.array("arrived", np.int64, [0])
        self._left = _native.SumTree(
            self.derived("weights", np.float64, capacity),
            self.derived("sums", np.float64, _native.SumTree.size(capacity)),
            np.array([1.0, 0.0, 0.0, 1.0]),  # so that a weight is its own mass
        )
        self._next_to_go = _native.MinTree(
            self.derived("turns", np.uint64, _native.MinTree.size(capacity)), capacity
        )

    @property
    def left(self) -> int:
        return int(self._left.total())

    def slots_for(self, count: int) -> list[int]:
        """Where new records go: over consumed ones, to unused slots, then over the oldest."""
        queue = self._next_to_go.lowest(count)
        unused = range(self.ring.stored(), self.ring.period)[:count]
        slots = [s for key, s in queue if key < 0] + [*unused] + [s for key, s in queue if key >= 0]
        return [slots[number % len(slots)] for number in range(count)]

    def in_order_of_eviction(self) -> NDArray[np.int64]:
        """All stored slots: the consumed ones, and then the oldest."""
        return np.array([slot for _, slot in self._next_to_go.lowest(self.ring.stored())], np.int64)

    def take(self, count: int, seeds: Seeds) -> Tensor:
        """Up to `count` different records, each as likely as any other."""
        chosen: list[int] = []

        def draw() -> None:
            while len(chosen) < count and self.left:
                slots, _ = self._left.draw(min(count - len(chosen), self.left), seeds.next(), False)
                chosen.extend(dict.fromkeys(slots.tolist()))
                self._left.update(slots, _NO, self.ring.stored())
            self._uses[chosen] += 1
            self._update_trees(np.array(chosen, np.int64))

        self.update(draw)
        return torch.from_numpy(np.array(chosen, np.int64))

    def replaced(self, slots: Tensor) -> None:
        self._admit(slots.numpy())
        self._update_trees(slots.numpy())

    def rebuild(self, new_slots: Tensor | None = None) -> None:
        if new_slots is not None:
            self._admit(new_slots.numpy())
        stored, touched = self.ring.stored(), self.ring.touched_slots
        self._left.rebuild(0, touched)
        self._next_to_go.update(np.arange(touched), _ABSENT)
        self._update_trees(np.arange(stored))

    def _admit(self, slots: NDArray[np.int64]) -> None:
        self._arrived += len(slots)
        self._arrivals[slots] = np.arange(self._arrived[0] - len(slots), self._arrived[0])
        self._uses[slots] = 0

    def _update_trees(self, slots: NDArray[np.int64]) -> None:
        if len(slots):
            left = self._uses[slots] < self.config["most"]
            self._left.update(slots, np.where(left, _YES, _NO), self.ring.stored())
            turns = np.where(left, self._arrivals[slots], slots - self.ring.capacity)
            self._next_to_go.update(slots, turns.astype(np.float64))
