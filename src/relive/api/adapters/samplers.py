"""A sampler as the pipeline's `Selector`, with whatever methods a user has overridden."""

from __future__ import annotations

from dataclasses import replace
from operator import attrgetter

from torch import Tensor

from relive.api.adapters.parts import check_process
from relive.api.samplers.base import Sampler
from relive.api.samplers.prioritized import PrioritizedSampler
from relive.api.storages.records import StorageRecords
from relive.api.units.base import SampleUnit
from relive.api.writers.base import Writer
from relive.engine.positions import slots_of
from relive.engine.store import Store
from relive.indexes.epochs import EpisodeEpoch, Epoch, epoch_in
from relive.indexes.starts import priorities_in
from relive.pipeline.expanders.marks import SliceMarks
from relive.pipeline.stages import Expander
from relive.records.schema import INDEX_KEY
from relive.runtime.interrupts import always
from relive.runtime.origins import is_custom
from relive.runtime.seeds import Seeds
from relive.selectors.base import Groups, Mass, Selection, Selector, Traits
from relive.selectors.slices import SliceSelector

_SELECTING = ("sample", "can_sample", "ran_out")


def selector_for(sampler: Sampler, records: StorageRecords) -> Selector:
    """Moves the sampler's index to the store of `records`."""
    is_ours = not is_custom(type(sampler), *_SELECTING)
    if is_ours and traits_of(sampler) == sampler._core_settings.traits:
        return sampler._make_selector(records)
    return _CustomSelector(sampler, records)


def marks_for(selector: Selector) -> Expander | None:
    """What marks the starts and ends of slices. It runs before the sample unit's expander."""
    return SliceMarks(selector.link) if isinstance(selector, SliceSelector) else None


def traits_of(sampler: Sampler) -> Traits:
    traits: Traits = sampler._core_settings.traits
    return replace(
        traits,
        has_priorities=traits.has_priorities or is_custom(type(sampler), "update_priority"),
        ignores_contents=traits.ignores_contents and not is_custom(type(sampler), "sample"),
    )


def raise_highest_priority(sampler: PrioritizedSampler, value: float) -> None:
    """Make the priority of new records at least `value`."""
    sampler._with_index(lambda index: priorities_in(index).raise_highest(value))


def emptied(sampler: Sampler) -> None:
    sampler._empty()
    sampler._ran_out = False


def join_pass(sampler: Sampler, loader: int, worker: int, *, whole: bool) -> None:
    """From now on, selecting raises `EpochOver` once the epoch of this loader's pass has ended."""
    if (epoch := epoch_of_pass(sampler, loader, worker, whole=whole)) is not None:
        serve_only(sampler, epoch)


def epoch_of_pass(sampler: Sampler, loader: int, worker: int, *, whole: bool) -> int | None:
    """The one that this worker's pass is to serve; None if the sampler counts none."""
    if sampler._index_type not in (Epoch, EpisodeEpoch):
        return None
    epoch: int = sampler._with_index(lambda i: epoch_in(i).join_pass(loader, worker, whole=whole))
    return epoch


def serve_only(sampler: Sampler, epoch: int | None) -> None:
    """With None, any epoch again."""
    if sampler._index_type in (Epoch, EpisodeEpoch):
        sampler._reconfigure({"_only_epoch": epoch})


class SourceParts:
    """A buffer's public parts, as the `Parts` of its `StoreSource`."""

    # Reading these runs no Python code.
    sampler_seeds = property(attrgetter("sampler._assigned_seeds"))
    unit_seeds = property(attrgetter("unit._assigned_seeds"))
    ran_out = property(attrgetter("sampler._ran_out"))

    def __init__(self, store: Store, sampler: Sampler, unit: SampleUnit, writer: Writer) -> None:
        self.store, self.sampler, self.unit, self.writer = store, sampler, unit, writer
        self.keep_local_state = sampler.requires_shared_state or writer.requires_shared_state

    def check_process(self) -> None:
        check_process(self.store, self.sampler, self.writer)

    def served(self, ran_out: bool) -> None:
        self.sampler._ran_out = ran_out


class _CustomSelector(Selector):
    """Selects through the sampler's public methods, and asks its built-in selector all else."""

    def __init__(self, sampler: Sampler, records: StorageRecords) -> None:
        self._sampler, self._records, self.store = sampler, records, records.store
        self._built_in = sampler._make_selector(records)
        self._asks_sampler = is_custom(type(sampler), "can_sample")
        self._traits = sampler._core_settings, traits_of(sampler)

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        if self._traits[0] is not self._sampler._core_settings:
            self._traits = self._sampler._core_settings, traits_of(self._sampler)
        return self._traits[1]

    def select(self, size: int, seeds: Seeds) -> Selection:
        sampler = self._sampler
        self._built_in.stored()
        sampler._seeds = seeds
        index, info = sampler.sample(self._records.storage, size)
        return Selection(
            slots_of(index, self._records.ring()),
            {key: value for key, value in info.items() if key != INDEX_KEY},
            not self.traits.consumes and sampler.ran_out,
        )

    def select_groups(self, count: int, each: int, seeds: Seeds) -> Selection:
        # `sample` takes only a size, so it is shown another number of groups.
        own, settings = vars(self._sampler), self._sampler._core_settings
        names = [name for name in ("num_slices", "num_groups") if getattr(settings, name, None)]
        changed = dict.fromkeys(names, count)
        with always(own.update, {name: own[name] for name in (*names, "_core_settings")}):
            own.update(changed, _core_settings=replace(settings, **changed))
            return self.select(count * each, seeds)

    def blocked_reason(self, size: int) -> str | None:
        if self._asks_sampler and not self._sampler.can_sample(self._records.storage, size):
            return f"{type(self._sampler).__name__}.can_sample to be true"
        return self._built_in.blocked_reason(size)

    def available(self, size: int) -> int:
        return self._built_in.available(size)

    def groups(self, size: int) -> Groups:
        return self._built_in.groups(size)

    def mass(self, size: int) -> Mass:
        return self._built_in.mass(size)

    def check_priorities(self, priorities: Tensor) -> None:
        self._built_in.check_priorities(priorities)
