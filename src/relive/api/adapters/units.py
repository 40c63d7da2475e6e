"""A sample unit as the pipeline's `Expander`, and the parts that cannot work together."""

from __future__ import annotations

from relive.api.adapters.samplers import traits_of
from relive.api.adapters.writers import keeps_order
from relive.api.samplers.base import Sampler
from relive.api.storages.records import StorageRecords
from relive.api.units.base import EpisodeUnit, SampleUnit, Transition
from relive.api.units.windows import Window
from relive.api.writers.base import Writer
from relive.api.writers.round_robin import RoundRobinWriter
from relive.engine.positions import index_of, slots_of
from relive.pipeline.base import Data
from relive.pipeline.expanders.episodes import EpisodeExpander
from relive.pipeline.stages import Expander
from relive.records.structure import Path
from relive.runtime.origins import is_custom
from relive.runtime.seeds import Seeds
from relive.selectors.base import Selection


def expander_for(unit: SampleUnit, records: StorageRecords) -> Expander | None:
    if type(unit) is Transition:
        return None
    if isinstance(unit, EpisodeUnit) and not is_custom(type(unit), "expand"):
        return EpisodeExpander(unit._make_link(records))
    return _CustomExpander(unit, records)


def check_fit(sampler: Sampler, unit: SampleUnit, writer: Writer) -> None:
    """Raise if these parts cannot work together on any storage."""
    traits, reads_episodes = traits_of(sampler), isinstance(unit, EpisodeUnit)
    if (traits.needs_order or reads_episodes) and not keeps_order(writer):
        raise ValueError(
            f"{type(sampler if traits.needs_order else unit).__name__} reads consecutive steps, "
            f"which {type(writer).__name__} scatters"
        )
    if (
        traits.gives_slices
        and reads_episodes
        and not unit._core_settings.takes_slices(flat=traits.is_flat)
    ):
        raise ValueError(
            f"{type(sampler).__name__} already gives consecutive steps; use {type(unit).__name__} "
            "with a sampler of single records"
        )


def check_combination(
    sampler: Sampler,
    unit: SampleUnit,
    writer: Writer,
    records: StorageRecords,
    *,
    prefetch: int,
    dim_extend: int | None,
) -> None:
    """Raise if these parts cannot work together. It changes nothing."""
    check_fit(sampler, unit, writer)
    faults = {
        "prefetch": prefetch,
        "a sample unit": type(unit) is not Transition,
        "more than one dimension": records.storage.ndim > 1 or dim_extend,
        "a storage of your own": not records.sets_directly,
        "another writer than round-robin": not isinstance(writer, RoundRobinWriter)
        or is_custom(type(writer), "add", "extend"),
    }
    for fault, applies in faults.items():
        if applies and traits_of(sampler).consumes:
            raise ValueError(f"a consuming buffer cannot have {fault}")


class _CustomExpander:
    """Expands through the unit's public `expand`."""

    def __init__(self, unit: SampleUnit, records: StorageRecords) -> None:
        self._unit, self._records = unit, records
        is_ours = isinstance(unit, EpisodeUnit)
        self._built_in = EpisodeExpander(unit._make_link(records)) if is_ours else None

    @property
    def records_per_anchor(self) -> int:
        return 1 if self._built_in is None else self._built_in.records_per_anchor

    def expand(self, selection: Selection, seeds: Seeds) -> Selection:
        records, ring = self._records, self._records.store.ring
        self._unit._seeds = seeds
        index = index_of(selection.slots, ring)
        index, info = self._unit.expand(index, selection.info, records.storage)
        made = Selection(slots_of(index, ring), dict(info), selection.ran_out)
        if self._built_in is not None and isinstance(self._unit, Window):
            return self._built_in.expand(made, seeds)  # an index cannot say where each key is
        return made

    def adds(self, key: Path) -> bool:
        return True

    def needs(self, extra: None) -> None:
        return None

    def finish(self, data: Data, extra: None) -> Data:
        return data
