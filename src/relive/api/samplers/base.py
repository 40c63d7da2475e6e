"""The base classes of samplers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor

from relive.api.adapters.storages import records_of
from relive.api.parts import Part
from relive.api.storages.base import Storage
from relive.engine.positions import Info, index_of
from relive.pipeline.expanders.marks import SliceMarks
from relive.pipeline.stages import Records
from relive.runtime import callers
from relive.runtime.numbers import whole_number
from relive.selectors.base import BuiltinSelector, Settings
from relive.selectors.slices import SliceSelector
from relive.selectors.uniform import UniformSelector


class NoSuchSampler(TypeError, ValueError):
    """There is no variant of a sampler for that `replacement`."""


class Sampler(Part, ABC):
    """The base class of samplers, which choose the records of a batch.

    A subclass implements `sample`, drawing from `self._rng` (None means torch's global generator).
    One with state also overrides `add`, `extend` and `_empty`, which the buffer calls as records
    come and go, and `state_dict` and `load_state_dict`.

    Most arguments of a built-in sampler are also attributes. Assigning one takes effect at the next
    batch, and an invalid value raises and changes nothing.
    """

    _role = "sampler"
    _signs_of_state = ("state_dict", "add", "extend")
    # Of a sampler that is written from scratch, only its `blocked_reason` and `available` count.
    _selector_type: type[BuiltinSelector[Any, Any]] = UniformSelector
    _ran_out = False

    @abstractmethod
    def sample(self, storage: Storage, batch_size: int) -> tuple[Any, Info]:
        """Choose the records of one batch. A buffer calls this, and then reads them.

        Args:
            storage: the storage to choose from.
            batch_size: how many records to choose.

        Returns:
            The records' index, and a dict of facts about them, such as their weights. The index is
            a tensor, or a tuple of tensors if `storage.ndim > 1` or the batch is of slices.

        Raises:
            RuntimeError: if there is nothing to draw.
        """

    def can_sample(self, storage: Storage, batch_size: int) -> bool:
        """Tell whether a batch can be drawn now, without drawing one.

        Args:
            storage: the storage to choose from.
            batch_size: how many records the batch is to have.

        Returns:
            False if `sample` would find too few records.
        """
        selector = self._make_selector(records_of(storage))
        return selector.store.atomically(selector.blocked_reason, batch_size) is None

    def add(self, index: Any) -> None:
        """Take note of a new record. The buffer calls this after its own `add`.

        Args:
            index: where the record was written.
        """

    def extend(self, index: Tensor) -> None:
        """Take note of new records. The buffer calls this after its own `extend`.

        Args:
            index: where the records were written.
        """

    def update_priority(self, index: Any, priority: Any, *, storage: Storage | None = None) -> None:
        """Set the priorities of records. A sampler that has none only warns.

        Args:
            index: the records, as a write or a sample gave them.
            priority: one value for all of them, or one for each.
            storage: the storage that holds them. None means the one that this sampler serves.
        """
        callers.warn(f"{type(self).__name__} has no priorities, so update_priority does nothing")

    def mark_update(self, index: Any, *, storage: Storage | None = None) -> None:
        """Treat stored records as newly written.

        A prioritized sampler gives them the priority of a new record, and a `PromptGroupSampler`
        counts them as the newest.

        Args:
            index: the records. Negative indices are skipped.
            storage: the storage that holds them. None means the one that this sampler serves.
        """

    def _empty(self) -> None:
        """The storage was emptied."""

    @property
    def default_priority(self) -> float:
        """The priority that a new record gets."""
        return 1.0

    @property
    def ran_out(self) -> bool:
        """Whether the latest batch ended an epoch, which ends an iteration over the buffer."""
        return self._ran_out

    @ran_out.setter
    def ran_out(self, value: bool) -> None:
        self._ran_out = value

    def _make_core_settings(self) -> Settings:
        return Settings()

    def _make_selector(self, records: Records) -> BuiltinSelector[Any, Any]:
        return self._selector_type(self._make_link(records))


class BuiltinSampler(Sampler):
    """A facade of its `_selector_type`."""

    def sample(self, storage: Storage, batch_size: int) -> tuple[Any, Info]:
        batch_size = whole_number("batch_size", batch_size, 0)
        selector = self._make_selector(records_of(storage))
        return selector.store.atomically(self._select_now, selector, batch_size)

    def _select_now(self, selector: BuiltinSelector[Any, Any], size: int) -> tuple[Any, Info]:
        selection, ring = selector.select(size, self._seeds), selector.store.ring
        if selector.traits.has_epochs:
            self._ran_out = selection.ran_out
        if isinstance(selector, SliceSelector):
            selection = SliceMarks(selector.link).expand(selection, self._seeds)
            if ring.ndim == 1:
                return (selection.slots,), selection.info
        return index_of(selection.slots, ring), selection.info

    def _check_replacement(self, replacement: bool | None) -> None:
        if replacement is not None and not replacement:
            raise NoSuchSampler(
                f"{type(self).__name__} cannot sample without replacement; use or subclass "
                "SamplerWithoutReplacement or SliceSamplerWithoutReplacement"
            )
