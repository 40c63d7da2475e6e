"""The base class of writers, and the general path that serves users' own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

from torch import Tensor

from relive.api.arguments import Argument
from relive.api.parts import Part
from relive.api.storages.base import Storage
from relive.api.storages.builtin import BuiltinStorage
from relive.engine.columns import ONE_STEP
from relive.engine.positions import slots_of
from relive.engine.ring import WRITTEN
from relive.records.structure import swap_dims
from relive.runtime.numbers import whole_number


class Writer(Part, ABC):
    """Decides where new records go.

    A subclass implements `add` and `extend` with `self._storage.set`. One with state also
    overrides `_empty`, `state_dict` and `load_state_dict`.
    """

    _role = "writer"
    _keeps_order = True  # whether consecutive records go to consecutive slots
    _counts_writes = True
    track_generations = False

    def __init__(self, compilable: bool = False) -> None:
        pass

    def register_storage(self, storage: Storage) -> None:
        self._bind(storage._engine)
        self._storage = storage

    @cached_property
    def _storage(self) -> Storage:
        raise RuntimeError("the writer has no storage yet; call register_storage first")

    @abstractmethod
    def add(self, data: Any) -> Any:
        """Write one record and return its index."""

    @abstractmethod
    def extend(self, data: Any) -> Tensor:
        """Write a batch whose first dimension counts steps, and return its indices."""

    def _empty(self, empty_write_count: bool = True) -> None:
        """The storage was emptied."""

    @property
    def write_count(self) -> int:
        """The steps written to the storage so far."""
        with self._storage._engine.lock:
            return int(self._storage._ring().counters[WRITTEN])

    @property
    def tracks_generations(self) -> bool:
        return self.track_generations

    def generations_of(self, index: Any) -> Tensor:
        """How often each slot was overwritten or emptied; -1 if it was never written, or if the
        writer does not track generations. The counts belong to the storage."""
        with self._storage._engine.lock:
            ring = self._storage._ring()
            slots = slots_of(index, ring, (ring.period, *ring.lane_shape))
            unknown = slots >= ring.capacity if self.tracks_generations else slots >= 0
            return ring.generations(slots.masked_fill(unknown, -1))

    def _check(self, data: Any) -> None:
        """With the lock held, raise if `extend` would refuse this batch."""
        if isinstance(self._storage, BuiltinStorage):
            self._storage._engine.columns.check(data, self._storage.ndim)

    def _place(self, data: Any, step_axis: int) -> Any:
        """`add` if `step_axis` is ONE_STEP, else `extend` along that dimension."""
        return self.add(data) if step_axis == ONE_STEP else self.extend(swap_dims(data, step_axis))


class BuiltinWriter(Writer):
    """Shows the storage's counters under TorchRL's private names, which programs rely on."""

    _cursor = Argument(lambda self: self._next_row(), lambda self, row: self._move_cursor(row))
    _write_count = Argument(lambda self: self.write_count, lambda self, n: self._recount(n))

    def _named_values(self) -> dict[str, Any]:
        if "_storage" not in vars(self):
            return {}
        return {"_cursor": self._next_row(), "_write_count": self.write_count}

    def _next_row(self) -> int:
        if "_storage" not in vars(self):
            return 0
        with self._storage._engine.lock:
            return self._storage._ring().cursor

    def _move_cursor(self, row: int) -> None:
        if (row := whole_number("_cursor", row, 0)) == self._next_row():
            return
        store = self._storage._engine
        with store.lock:
            ring = self._storage._ring()
            if not row < ring.period == ring.length:
                raise ValueError(
                    f"_cursor can move only among the rows of a full storage, and this one has "
                    f"{ring.length} of {ring.period}; set the storage's _len first"
                )
            store.move_head(ring.period + row)

    def _recount(self, writes: int) -> None:
        with self._storage._engine.lock:
            self._storage._engine.wake()
            self._storage._ring().counters[WRITTEN] = whole_number("_write_count", writes, 0)


class ImmutableDatasetWriter(Writer):
    """Refuses new records, for a fixed dataset. A buffer's `stats` then count no writes."""

    WRITING_ERR = "this buffer is a fixed dataset: its writer refuses new records"
    _counts_writes = False

    def add(self, data: Any) -> Any:
        raise RuntimeError(self.WRITING_ERR)

    def extend(self, data: Any) -> Tensor:
        return self.add(data)  # type: ignore[no-any-return]

    def _check(self, data: Any) -> None:
        self.add(data)
