"""Prioritized experience replay (Schaul et al., 2015)."""

from __future__ import annotations

from typing import Any, ClassVar

import torch
from torch import Tensor

from relive.api.adapters.storages import device_store_of, records_of
from relive.api.arguments import Argument, alias_of
from relive.api.parts import SavedWords, setting
from relive.api.samplers.base import BuiltinSampler
from relive.api.storages.base import Storage
from relive.device import updates
from relive.device.store import DeviceStore
from relive.engine.index import Config, Index
from relive.engine.positions import slots_of
from relive.engine.store import Store
from relive.indexes.priorities import ALPHA, BETA, EPS, Priorities, check_setting
from relive.indexes.starts import priorities_in
from relive.pipeline.stages import Records
from relive.records.convert import check_reduction, reduce_scores, to_scores
from relive.runtime.devices import CPU
from relive.runtime.numbers import whole_number
from relive.selectors.base import BuiltinSelector, Settings
from relive.selectors.prioritized import PrioritizedSelector, PrioritizedSettings

_PRIORITY = ("priority",)


class PrioritizedSampler(BuiltinSampler):
    """Draws records in proportion to their priority, for prioritized experience replay.

    A record's mass is `(priority + eps) ** alpha`, and records are drawn independently in
    proportion to it. A new record gets the highest priority so far, at first 1.

    The info holds `priority_weight`, the importance weight `(mass / least mass in the buffer) **
    -beta`, which is at most 1. It also holds `index_generation`, by which a later update skips the
    records that were overwritten meanwhile.

    Args:
        max_capacity: the most records of a sampler that has no storage yet. In a buffer it takes
            the storage's size, whatever this is.
        alpha: how much priorities matter. 0 draws uniformly.
        beta: how much of the sampling bias the weights correct. 1 corrects all of it.
        eps: added to each priority, so that a record of priority 0 can still be drawn.
        dtype: that of the weights: `torch.float32` or `torch.float64`.
        reduction: how several values for one record become its priority: "max", "min", "mean",
            "median" or "sum".
        max_priority_within_buffer: give a new record the highest priority among the stored ones,
            instead of the highest ever seen.
        device: accepted for TorchRL's programs, and has no effect. Priorities stay on the CPU,
            unless the storage is resident.
        replacement: must be True, since this sampler has no variant without replacement.

    Raises:
        ValueError: if `alpha`, `beta` or `eps` is negative or not finite, or `dtype` or `reduction`
            is not one of those above.

    Examples:
        >>> from relive import LazyTensorStorage, ReplayBuffer
        >>> sampler = PrioritizedSampler(10, alpha=1.0, beta=1.0, eps=0.0)
        >>> buffer = ReplayBuffer(storage=LazyTensorStorage(10), sampler=sampler)
        >>> index = buffer.extend(torch.tensor([10, 20]))
        >>> buffer.update_priority(index, torch.tensor([0.0, 3.0]))
        >>> buffer.sample(3)
        tensor([20, 20, 20])
    """

    _index_type: type[Index] = Priorities
    _selector_type: type[BuiltinSelector[Any, Any]] = PrioritizedSelector
    max_capacity: int = setting()
    dtype: torch.dtype = setting()
    reduction: str = setting()
    max_priority_within_buffer: bool = setting()
    max_size = alias_of("max_capacity")
    device = Argument(lambda self: CPU)
    _alpha, _beta, _eps = map(alias_of, ("alpha", "beta", "eps"))
    _saved_words: ClassVar[SavedWords] = {
        name: ("settings", word)
        for name, word in (("_alpha", ALPHA), ("_beta", BETA), ("_eps", EPS))
    }

    def __init__(
        self,
        max_capacity: int,
        alpha: float,
        beta: float,
        eps: float = 1e-8,
        dtype: torch.dtype = torch.float32,
        reduction: str = "max",
        max_priority_within_buffer: bool = False,
        device: torch.device | str | None = None,
        *,
        replacement: bool = True,
    ) -> None:
        self._check_replacement(replacement)
        if device is not None:
            torch.device(device)  # which refuses what names none
        self.max_capacity, self.dtype, self.reduction = max_capacity, dtype, reduction
        self.max_priority_within_buffer = max_priority_within_buffer
        self._check_priority_settings()
        self._initial = {
            "alpha": check_setting(ALPHA, alpha),
            "beta": check_setting(BETA, beta),
            "eps": check_setting(EPS, eps),
        }

    def _make_core_settings(self) -> Settings:
        self._check_priority_settings()
        return PrioritizedSettings(self.dtype is torch.float64)

    def _check_priority_settings(self) -> None:
        if self.dtype not in (torch.float32, torch.float64):
            raise ValueError(f"dtype must be torch.float32 or torch.float64; got {self.dtype}")
        check_reduction(self.reduction)
        self._normalize(
            max_capacity=whole_number("max_capacity", self.max_capacity),
            max_priority_within_buffer=bool(self.max_priority_within_buffer),
        )

    def _recipe(self) -> dict[str, Any]:
        recipe = super()._recipe()
        recipe["arguments"].pop("device", None)
        return recipe

    def _index_config(self) -> Config:
        return self._initial | {"max_within_buffer": self.max_priority_within_buffer}

    @property
    def alpha(self) -> float:
        """How much priorities matter. Setting it recomputes every record's mass."""
        return self._word("_alpha")

    @alpha.setter
    def alpha(self, value: float) -> None:
        if (value := check_setting(ALPHA, value)) != self.alpha:
            self._with_index(lambda index: index.update(index.set_alpha, value))

    @property
    def beta(self) -> float:
        """How much of the sampling bias the weights correct. Setting it costs nothing."""
        return self._word("_beta")

    @beta.setter
    def beta(self, value: float) -> None:
        value = check_setting(BETA, value)
        self._with_index(lambda index: priorities_in(index).set_beta(value))

    @property
    def eps(self) -> float:
        """What is added to each priority. It cannot be set."""
        return self._word("_eps")

    @property
    def default_priority(self) -> float:
        """The priority that a new record gets."""
        return self._with_index(lambda index: priorities_in(index).default)

    def update_priority(self, index: Any, priority: Any, *, storage: Storage | None = None) -> None:
        """Set the priorities of records. If it raises, none has changed.

        Args:
            index: the records, as a write or a sample gave them. Negative indices are skipped, and
                of duplicates the last wins.
            priority: one value for all of them, one for each, or several for each, which
                `reduction` makes one.
            storage: the storage that holds them. None means the one that this sampler serves.

        Raises:
            IndexError: if an index is past the stored records.
            ValueError: if a priority is negative or not finite.
        """
        resident = self._binding and self._binding.store
        if isinstance(resident, DeviceStore) and (
            storage is None or device_store_of(storage) is resident
        ):
            given = resident, self._index_in(resident), index, priority, self.reduction
            return resident.atomically(updates.update_priority, *given)
        records = None if storage is None else records_of(storage)
        if records is not None and (self._binding is None or self._binding.idle):
            self._bind(records.store)
        store = self._bound().store if records is None else records.store
        assert isinstance(store, Store)
        store.atomically(self._update_held_priorities, store, records, index, priority)

    def mark_update(self, index: Any, *, storage: Storage | None = None) -> None:
        """Give stored records the priority of a new one.

        Args:
            index: the records. Negative indices are skipped.
            storage: the storage that holds them. None means the one that this sampler serves.
        """
        self._with_index(
            lambda _: self.update_priority(index, self.default_priority, storage=storage)
        )

    def add(self, index: Any) -> None:
        self.extend(index)

    def extend(self, index: Tensor) -> None:
        if self._bound().idle:  # with a storage, its writes have already been seen
            self.mark_update(index)

    def _update_held_priorities(
        self, store: Store, records: Records | None, index: Any, priority: Any
    ) -> None:
        """Held."""
        slots = slots_of(index, store.ring if records is None else records.ring())
        scores = to_scores(priority, _PRIORITY)
        if scores.numel() not in (slots.numel(), 1):
            scores = reduce_scores(scores, slots.shape, self.reduction, _PRIORITY)
        if records is None and self._bound().idle:
            self._stand_in_for_storage(store, slots, scores)
        priorities = self._index_in(store)
        store.wake()  # first, so that no exception leaves a waiter asleep
        priorities.update(priorities.prioritize, slots, scores)

    def _stand_in_for_storage(self, store: Store, slots: Tensor, scores: Tensor) -> None:
        """Without a storage, every slot up to the highest one named counts as stored."""
        self._index_in(store).check_priorities(scores)
        needed = int(slots.max()) + 1 if slots.numel() else 0
        if needed > self.max_capacity:
            raise IndexError(f"index {needed - 1} is outside max_capacity={self.max_capacity}")
        if needed > store.ring.stored():
            store.append([None] * (needed - store.ring.stored()), 0)
