"""The base classes of writers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from torch import Tensor

from relive.api.adapters.storages import device_store_of, records_of
from relive.api.arguments import Argument
from relive.api.parts import Part, State
from relive.api.storages.base import Storage
from relive.device import updates
from relive.engine.positions import slots_of
from relive.engine.ring import WRITTEN, Ring
from relive.runtime.compat import never_compiled
from relive.runtime.eager import traceable
from relive.runtime.numbers import whole_number

T = TypeVar("T")


class Writer(Part, ABC):
    """The base class of writers, which decide where new records go.

    A subclass implements `add` and `extend` with `self._storage.set`. One with state also overrides
    `_empty`, `state_dict` and `load_state_dict`.

    Args:
        compilable: accepted for TorchRL's programs, and has no effect.
    """

    _role = "writer"
    track_generations = False

    def __init__(self, compilable: bool = False) -> None:
        pass

    def register_storage(self, storage: Storage) -> None:
        """Write to a storage from now on. A buffer calls this with its own.

        Args:
            storage: where the records are to go.
        """
        self._bind(records_of(storage).store)
        self._storage = storage

    @cached_property
    def _storage(self) -> Storage:
        raise RuntimeError("the writer has no storage yet; call register_storage first")

    @abstractmethod
    def add(self, data: Any) -> Any:
        """Write one record.

        Args:
            data: the record.

        Returns:
            Its index in the storage.
        """

    @abstractmethod
    def extend(self, data: Any) -> Tensor:
        """Write a batch of records.

        Args:
            data: a batch whose first dimension counts steps, or a list of records.

        Returns:
            Their indices in the storage.
        """

    def _empty(self, empty_write_count: bool = True) -> None:
        """The storage was emptied."""

    @property
    def write_count(self) -> int:
        """The steps written to the storage so far."""
        if (store := device_store_of(self._storage)) is not None:
            return store.write_count()
        return self._with_ring(lambda ring: int(ring.counters[WRITTEN]))

    @property
    def tracks_generations(self) -> bool:
        """Whether samples get `index_generation`, which shows if a record was replaced since."""
        return self.track_generations

    @traceable
    def generations_of(self, index: Any) -> Tensor:
        """Tell how often slots were overwritten or emptied. The counts belong to the storage.

        Args:
            index: the slots, as a write or a sample gave them.

        Returns:
            A count for each. It is -1 if the slot was never written, or if the writer does not
            track generations.
        """
        if (store := device_store_of(self._storage)) is not None:
            return store.atomically(updates.generations_of, store, index, self.track_generations)

        def generations(ring: Ring) -> Tensor:
            slots = slots_of(index, ring, (ring.period, *ring.lane_shape))
            unknown = slots >= ring.capacity if self.tracks_generations else slots >= 0
            return ring.generations(slots.masked_fill(unknown, -1))

        return self._with_ring(generations)

    @never_compiled
    def _with_ring(self, function: Callable[[Ring], T]) -> T:
        records = records_of(self._storage)
        return records.store.atomically(lambda: function(records.ring()))


class BuiltinWriter(Writer):
    """Shows the storage's counters under TorchRL's private names, which programs rely on."""

    def _named_values(self) -> State:
        if "_storage" not in vars(self):
            return {}
        return {"_cursor": self._next_row(), "_write_count": self.write_count}

    def _next_row(self) -> int:
        if "_storage" not in vars(self):
            return 0
        if (store := device_store_of(self._storage)) is not None:
            return 0 if store.ring is None else store.wait()[1] % store.ring.rows
        return self._with_ring(lambda ring: ring.cursor)

    def _move_cursor(self, row: int) -> None:
        def move(ring: Ring) -> None:
            if not row < ring.period == ring.length:
                raise ValueError(
                    f"_cursor can move only among the rows of a full storage, and this one has "
                    f"{ring.length} of {ring.period}; set the storage's _len first"
                )
            records_of(self._storage).store.move_head(ring.period + row)

        if (row := whole_number("_cursor", row, 0)) != self._next_row():
            self._with_ring(move)

    def _recount(self, writes: int) -> None:
        def assign(ring: Ring) -> None:
            records_of(self._storage).store.wake()
            ring.counters[WRITTEN] = whole_number("_write_count", writes, 0)

        self._with_ring(assign)

    _cursor = Argument(_next_row, _move_cursor)
    _write_count = Argument(lambda self: self.write_count, _recount)


class ImmutableDatasetWriter(Writer):
    """Refuses new records, for a fixed dataset.

    `add` and `extend` raise `RuntimeError`, and a buffer's `stats` count no writes.

    Args:
        compilable: accepted for TorchRL's programs, and has no effect.
    """

    WRITING_ERR = "this buffer is a fixed dataset: its writer refuses new records"

    def add(self, data: Any) -> Any:
        raise RuntimeError(self.WRITING_ERR)

    def extend(self, data: Any) -> Tensor:
        return self.add(data)  # type: ignore[no-any-return]
