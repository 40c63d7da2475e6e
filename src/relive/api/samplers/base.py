"""The base class of samplers, and the general path that serves users' own."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor

from relive.api.parts import Part
from relive.api.storages.base import Storage
from relive.engine.positions import Info, index_of, slots_of
from relive.engine.ring import Ring
from relive.records.schema import INDEX_KEY
from relive.runtime.numbers import whole_number
from relive.runtime.origins import is_custom

EMPTY_MESSAGE = "cannot sample from an empty buffer"


class EpochOver(Exception):
    """Another worker of the same loader took the epoch's last batch."""


class UsedUp(RuntimeError):
    """Every record of a consuming buffer has been served."""


class NoSuchSampler(TypeError, ValueError):
    """There is no variant of a sampler for that `replacement`."""


class Sampler(Part, ABC):
    """Chooses the records of a batch.

    A subclass implements `sample`, drawing from `self._rng` (None means torch's global
    generator). One with state also overrides `add`, `extend` and `_empty`, which the buffer calls
    as records come and go, and `state_dict` and `load_state_dict`.
    """

    _role = "sampler"
    _signs_of_state = ("state_dict", "add", "extend")
    _has_epochs = False
    _index_is_tuple = False  # even with one dimension
    _is_flat = True
    _consumes = False  # whether sampling frees slots for new records
    _smallest_batch = 1
    _time_name: str | None = None  # of the batch's second dimension
    # Whether the choice holds whichever records are in the slots.
    _chooses_blindly = False

    @abstractmethod
    def sample(self, storage: Storage, batch_size: int) -> tuple[Any, Info]:
        """The records' index (a tuple of tensors if `storage.ndim > 1`), and facts about them."""

    def can_sample(self, storage: Storage, batch_size: int) -> bool:
        """Whether `sample` would give a batch now."""
        self._bind(storage._engine)
        with storage._engine.lock:
            return self._blocked_reason(storage, batch_size) is None

    def add(self, index: Any) -> None:
        """A new record was written at `index`."""

    def extend(self, index: Tensor) -> None:
        """New records were written at `index`."""

    def update_priority(self, index: Any, priority: Any, *, storage: Storage | None = None) -> None:
        warnings.warn(
            f"{type(self).__name__} has no priorities, so update_priority does nothing",
            stacklevel=3,
        )

    def mark_update(self, index: Any, *, storage: Storage | None = None) -> None:
        """Treat the records at `index` as new."""

    def _empty(self) -> None:
        """The storage was emptied."""

    @property
    def default_priority(self) -> float:
        return 1.0

    @property
    def ran_out(self) -> bool:
        """Whether the latest batch ended an epoch, which ends an iteration over the buffer."""
        return self._ran_out

    @ran_out.setter
    def ran_out(self, value: bool) -> None:
        self._ran_out = value

    _ran_out = False

    def _blocked_reason(self, storage: Storage, batch_size: int) -> str | None:
        """With the lock held, what must come before there can be a batch."""
        return None if len(storage) else "a first record to be written"

    def _join_pass(self, loader: int, worker: int, *, whole: bool) -> None:
        """From now on raise `EpochOver` once the epoch of this loader's current pass has ended."""

    @property
    def _has_priorities(self) -> bool:
        return type(self).update_priority is not Sampler.update_priority

    @property
    def _draws_have_state(self) -> bool:
        return self._has_epochs or self._has_priorities or self._consumes

    def _available(self, storage: Storage, batch_size: int) -> int:
        """With the lock held, among how many records or slices a batch would be drawn."""
        return 0 if self._blocked_reason(storage, batch_size) else len(storage)

    def _available_now(self, storage: Storage, batch_size: int) -> int:
        self._bind(storage._engine)
        with storage._engine.lock:
            return self._available(storage, batch_size)

    def _index_of(self, slots: Tensor, ring: Ring) -> Any:
        return (slots,) if self._index_is_tuple and ring.ndim == 1 else index_of(slots, ring)

    def _check_priorities(self, priorities: Tensor) -> None:
        """With the lock held, raise if `update_priority` would refuse these values."""

    def _draw(self, storage: Storage, batch_size: int) -> tuple[Tensor, Info]:
        """With the lock held: the slots, and the info without their index."""
        if not len(storage):
            raise RuntimeError(EMPTY_MESSAGE)
        index, info = self.sample(storage, batch_size)
        return slots_of(index, storage._ring()), {k: v for k, v in info.items() if k != INDEX_KEY}


class BuiltinSampler(Sampler):
    """Implements only `_choose`, on slots."""

    _custom_sample: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._custom_sample = is_custom(cls, "sample")
        cls._chooses_blindly &= not cls._custom_sample

    def sample(self, storage: Storage, batch_size: int) -> tuple[Any, Info]:
        batch_size = whole_number("batch_size", batch_size, 0)
        self._bind(storage._engine)
        with storage._engine.lock:
            slots, info = self._draw_stored(storage, batch_size)
            return self._index_of(slots, storage._ring()), info

    def _check_replacement(self, replacement: bool | None) -> None:
        if replacement is not None and not replacement:
            raise NoSuchSampler(
                f"{type(self).__name__} cannot sample without replacement; use or subclass "
                "SamplerWithoutReplacement or SliceSamplerWithoutReplacement"
            )

    def _draw(self, storage: Storage, batch_size: int) -> tuple[Tensor, Info]:
        if self._custom_sample:
            return super()._draw(storage, batch_size)
        return self._draw_stored(storage, batch_size)

    def _draw_stored(self, storage: Storage, batch_size: int) -> tuple[Tensor, Info]:
        stored = storage._ring().stored()
        if not stored:
            raise RuntimeError(EMPTY_MESSAGE)
        return self._choose(storage, stored, batch_size)

    @abstractmethod
    def _choose(self, storage: Storage, stored: int, batch_size: int) -> tuple[Tensor, Info]:
        """With the lock held, choose among the first `stored` slots; there is at least one."""
