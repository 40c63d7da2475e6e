"""A sampler as the pipeline's `Selector`."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from relive.api.samplers.base import Sampler
from relive.api.samplers.prioritized import PrioritizedSampler
from relive.api.samplers.prompt_groups import PromptGroupSampler
from relive.api.samplers.slices import SliceSampler
from relive.indexes.priorities import HIGHEST
from relive.pipeline.stages import Expander
from relive.runtime.interrupts import always
from relive.runtime.origins import is_custom
from relive.runtime.seeds import Seeds
from relive.selectors.base import Groups, Mass, Selection, Selector, Traits


class _SamplerSelector(Selector):
    def __init__(self, sampler: Sampler, records: Any) -> None:
        self._sampler, self._storage, self.store = sampler, records.storage, records.store

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        return traits_of(self._sampler)

    def select(self, size: int, seeds: Seeds) -> Selection:
        sampler = self._sampler
        sampler._seeds = seeds
        slots, info = sampler._draw(self._storage, size)
        return Selection(slots, info, not sampler._consumes and sampler.ran_out)

    def select_groups(self, count: int, each: int, seeds: Seeds) -> Selection:
        settings = vars(self._sampler)
        name = "num_slices" if settings.get("num_slices") else "num_groups"
        if not settings.get(name):
            return self.select(count * each, seeds)
        with always(settings.__setitem__, name, settings[name]):
            settings[name] = count
            return self.select(count * each, seeds)

    def blocked_reason(self, size: int) -> str | None:
        sampler = self._sampler
        if is_custom(type(sampler), "can_sample") and not sampler.can_sample(self._storage, size):
            return f"{type(sampler).__name__}.can_sample to be true"
        return sampler._blocked_reason(self._storage, size)

    def available(self, size: int) -> int:
        return self._sampler._available(self._storage, size)

    def groups(self, size: int) -> Groups:
        if isinstance(self._sampler, SliceSampler):
            return Groups(*self._sampler._shape(size))
        if isinstance(self._sampler, PromptGroupSampler):
            return Groups(*self._sampler._layout(size))
        return Groups(size, 1)

    def mass(self, size: int) -> Mass:
        sampler, is_blocked = self._sampler, self.blocked_reason(size)
        if isinstance(sampler, PrioritizedSampler):
            tree = sampler._state_in(self.store).tree
            return Mass(tree.total(), tree.least(), sampler.beta)
        if isinstance(sampler, SliceSampler) and not is_blocked:
            return Mass(sampler._long_runs(sampler._state_in(self.store), self.groups(size).each))
        return super().mass(size)

    def check_priorities(self, priorities: Tensor) -> None:
        self._sampler._check_priorities(priorities)


def traits_of(sampler: Sampler) -> Traits:
    return Traits(
        sampler._has_epochs,
        sampler._has_priorities,
        sampler._consumes,
        sampler._needs_order,
        sampler._chooses_blindly,
        sampler._index_is_tuple,
        sampler._is_flat,
        sampler._smallest_batch,
        sampler._time_name,
    )


def selector_for(sampler: Sampler, records: Any) -> Selector:
    """Moves the sampler's index to the store of `records`."""
    sampler._bind(records.store)
    return _SamplerSelector(sampler, records)


def marks_for(selector: Selector) -> Expander | None:
    """What marks the starts and ends of slices. It runs before the sample unit's expander."""
    return None


def raise_highest_priority(sampler: PrioritizedSampler, value: float) -> None:
    """Make the priority of new records at least `value`."""
    store = sampler._bound().store
    with store.lock:
        settings = sampler._state_in(store).settings
        settings[HIGHEST] = max(settings[HIGHEST], value)


def served(sampler: Sampler, ran_out: bool) -> None:
    sampler._ran_out = ran_out


def emptied(sampler: Sampler) -> None:
    sampler._empty()
    sampler._ran_out = False


def join_pass(sampler: Sampler, loader: int, worker: int, *, whole: bool) -> None:
    """From now on, selecting raises `EpochOver` once the epoch of this loader's pass has ended."""
    sampler._join_pass(loader, worker, whole=whole)
