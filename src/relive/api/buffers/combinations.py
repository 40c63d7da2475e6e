"""The parts that cannot work together, each with its reason."""

from __future__ import annotations

from relive.api.samplers.base import Sampler
from relive.api.storages.base import Storage
from relive.api.storages.builtin import BuiltinStorage
from relive.api.units.base import SampleUnit, Transition
from relive.api.writers.base import Writer
from relive.api.writers.round_robin import RoundRobinWriter
from relive.runtime.origins import is_custom


def check_order(sampler: Sampler, unit: SampleUnit, writer: Writer) -> None:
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


def check_consuming(
    storage: Storage, unit: SampleUnit, writer: Writer, *, prefetch: int, dim_extend: int | None
) -> None:
    faults = {
        "prefetch": prefetch,
        "a sample unit": type(unit) is not Transition,
        "more than one dimension": storage.ndim > 1 or dim_extend,
        "a storage of your own": not isinstance(storage, BuiltinStorage) or storage._custom_set,
        "another writer than round-robin": not isinstance(writer, RoundRobinWriter)
        or is_custom(type(writer), "add", "extend"),
    }
    for fault, applies in faults.items():
        if applies:
            raise ValueError(f"a consuming buffer cannot have {fault}")
