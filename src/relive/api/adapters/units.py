"""A sample unit as the pipeline's `Expander`, and the parts that cannot work together."""

from __future__ import annotations

from typing import Any

from relive.api.samplers.base import Sampler
from relive.api.storages.builtin import BuiltinStorage
from relive.api.units.base import SampleUnit, Transition
from relive.api.writers.base import Writer
from relive.api.writers.round_robin import RoundRobinWriter
from relive.pipeline.stages import Expander
from relive.runtime.origins import is_custom
from relive.runtime.seeds import Seeds
from relive.selectors.base import Selection


class _UnitExpander:
    def __init__(self, unit: SampleUnit, records: Any) -> None:
        self._unit, self._storage = unit, records.storage

    @property
    def records_per_anchor(self) -> int:
        return self._unit._records_per_anchor

    def expand(self, selection: Selection, seeds: Seeds) -> Selection:
        self._unit._seeds = seeds
        made = self._unit._expand(self._storage, selection.slots, selection.info)
        sources: Any = None if made.next_slots is None else {("next",): made.next_slots}
        return Selection(made.slots, made.info, selection.ran_out, sources, made.extra)

    def needs(self, extra: Any) -> None:
        return None

    def finish(self, data: Any, extra: Any) -> Any:
        return self._unit._finish(data, extra)


def expander_for(unit: SampleUnit, records: Any) -> Expander | None:
    if type(unit) is Transition:
        return None
    unit._bind(records.store)
    return _UnitExpander(unit, records)


def check_combination(
    sampler: Sampler,
    unit: SampleUnit,
    writer: Writer,
    records: Any,
    *,
    prefetch: int,
    dim_extend: int | None,
) -> None:
    """Raise if these parts cannot work together. It changes nothing."""
    for part in (sampler, unit):
        if part._needs_order and not writer._keeps_order:
            raise ValueError(
                f"{type(part).__name__} reads consecutive steps, "
                f"which {type(writer).__name__} scatters"
            )
    if sampler._index_is_tuple and not unit._takes_slices(flat=sampler._is_flat):
        raise ValueError(
            f"{type(sampler).__name__} already gives consecutive steps; use {type(unit).__name__} "
            "with a sampler of single records"
        )
    storage = records.storage
    faults = {
        "prefetch": prefetch,
        "a sample unit": type(unit) is not Transition,
        "more than one dimension": storage.ndim > 1 or dim_extend,
        "a storage of your own": not isinstance(storage, BuiltinStorage)
        or is_custom(type(storage), "set"),
        "another writer than round-robin": not isinstance(writer, RoundRobinWriter)
        or is_custom(type(writer), "add", "extend"),
    }
    for fault, applies in faults.items():
        if applies and sampler._consumes:
            raise ValueError(f"a consuming buffer cannot have {fault}")
