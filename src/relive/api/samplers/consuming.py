"""Records that are used up by being sampled."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from relive import _native
from relive.api.parts import setting
from relive.api.samplers.base import EMPTY_MESSAGE, BuiltinSampler, UsedUp
from relive.api.storages.base import Storage
from relive.engine.index import Index
from relive.engine.positions import Info
from relive.runtime.numbers import whole_number
from relive.runtime.seeds import Seeds

_NO, _YES, _ABSENT = np.array(0.0), np.array(1.0), np.array(np.nan)


class Uses(Index):
    """How often each record was served; a tree of those that are left, and one of who goes next."""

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

    def take(self, count: int, seeds: Seeds) -> Tensor:
        """Up to `count` different records, each as likely as any other."""
        chosen: list[int] = []

        def draw() -> None:
            while len(chosen) < count and self.left:
                slots, _ = self._left.draw(min(count - len(chosen), self.left), seeds.next(), False)
                chosen.extend(dict.fromkeys(slots.tolist()))
                self._left.update(slots, _NO, self.ring.stored())
            self._uses[chosen] += 1
            self._file(np.array(chosen, np.int64))

        self.update(draw)
        return torch.from_numpy(np.array(chosen, np.int64))

    def appended(self, row: int, rows: int) -> None:
        kept = min(rows, self.ring.period)
        self.replaced(self.ring.slots_from((row + rows - kept) % self.ring.period, kept))

    def replaced(self, slots: Tensor) -> None:
        self._admit(slots.numpy())
        self._file(slots.numpy())

    def rebuild(self, new_slots: Tensor | None = None) -> None:
        if new_slots is not None:
            self._admit(new_slots.numpy())
        stored, touched = self.ring.stored(), self.ring.touched_slots
        self._left.rebuild(0, touched)
        self._next_to_go.update(np.arange(touched), _ABSENT)
        self._file(np.arange(stored))

    def _admit(self, slots: np.ndarray) -> None:
        self._arrived += len(slots)
        self._arrivals[slots] = np.arange(self._arrived[0] - len(slots), self._arrived[0])
        self._uses[slots] = 0

    def _file(self, slots: np.ndarray) -> None:
        if len(slots):
            left = self._uses[slots] < self.config["most"]
            self._left.update(slots, np.where(left, _YES, _NO), self.ring.stored())
            turns = np.where(left, self._arrivals[slots], slots - self.ring.capacity)
            self._next_to_go.update(slots, turns.astype(np.float64))


class ConsumingSampler(BuiltinSampler):
    """Serves each record `max_sample_count` times, and at most once in a batch.

    A batch is short if too few records are left. The buffer's length counts those that are, and
    its writes go to the slots of the others first; only a full buffer evicts its oldest. It needs
    `ndim=1` and a round-robin writer. Iterating over the buffer ends when none is left.

    >>> from relive import ReplayBuffer
    >>> buffer = ReplayBuffer(sampler=ConsumingSampler())
    >>> _ = buffer.extend([1, 2, 3])
    >>> len(buffer.sample(2)), len(buffer), len(buffer.sample(2))
    (2, 1, 1)
    """

    _index_type = Uses
    _consumes = True
    _saved_settings = ("max_sample_count",)
    max_sample_count: int = setting()

    def __init__(self, max_sample_count: int = 1, *, replacement: bool = True) -> None:
        self._check_replacement(replacement)
        self.max_sample_count = max_sample_count
        self._configure()

    @property
    def ran_out(self) -> bool:
        """Whether there were records, and all are consumed."""
        store = self._bound().store
        with store.lock:
            return bool(store.ring.stored()) and not self._state_in(store).left

    @ran_out.setter
    def ran_out(self, value: bool) -> None:
        """Only a write can change it."""

    def _configure(self) -> None:
        self._normalize(max_sample_count=whole_number("max_sample_count", self.max_sample_count))
        if self.max_sample_count >= 2**31:
            raise ValueError(f"max_sample_count must be below 2**31; got {self.max_sample_count}")

    def _state_config(self) -> dict[str, int]:
        return {"most": self.max_sample_count}

    def _choose(self, storage: Storage, stored: int, batch_size: int) -> tuple[Tensor, Info]:
        uses: Uses = self._state_in(storage._engine)
        if not uses.left:
            raise UsedUp(f"{EMPTY_MESSAGE}: every record has been consumed")
        return uses.take(batch_size, self._seeds), {}

    def _available(self, storage: Storage, batch_size: int) -> int:
        storage._ring()
        left: int = self._state_in(storage._engine).left
        return left

    def _blocked_reason(self, storage: Storage, batch_size: int) -> str | None:
        return None if self._available(storage, batch_size) else "a record that is not consumed"
