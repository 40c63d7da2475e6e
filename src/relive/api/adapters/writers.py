"""A writer as the pipeline's `Placer`, with whatever methods a user has overridden."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from relive.api.adapters.parts import check_process
from relive.api.samplers.base import Sampler
from relive.api.storages.records import StorageRecords
from relive.api.writers.base import ImmutableDatasetWriter, Writer
from relive.api.writers.max_value import TensorDictMaxValueWriter
from relive.engine.columns import ONE_STEP
from relive.engine.store import atomic
from relive.engine.transaction import check_new_priorities
from relive.pipeline.base import Data
from relive.pipeline.placers import (
    BuiltinPlacer,
    ConsumingPlacer,
    RankedPlacer,
    RoundRobinPlacer,
)
from relive.pipeline.stages import Placer
from relive.records.structure import swap_dims
from relive.runtime.origins import is_custom

_FOLLOWING_WRITES = ("add", "extend", "mark_update", "default_priority")


def placer_for(writer: Writer, sampler: Sampler, records: StorageRecords) -> Placer:
    """Gives the writer the storage of `records`."""
    writer.register_storage(records.storage)
    index = sampler._make_link(records).index
    if sampler._core_settings.traits.consumes:
        return ConsumingPlacer(records, index)
    ours: BuiltinPlacer = RoundRobinPlacer(records, index)
    if isinstance(writer, TensorDictMaxValueWriter):
        ours = RankedPlacer(writer._make_link(records), records, index)
    if _needs_public_calls(writer, sampler) or is_custom(type(sampler), "update_priority"):
        return _CustomPlacer(writer, sampler, records, ours)
    return ours


def keeps_order(writer: Writer) -> bool:
    """Whether consecutive records go to consecutive slots."""
    return not isinstance(writer, TensorDictMaxValueWriter)


def emptied(writer: Writer, empty_write_count: bool) -> None:
    writer._empty(empty_write_count)


def _needs_public_calls(writer: Writer, sampler: Sampler) -> bool:
    return (
        isinstance(writer, ImmutableDatasetWriter)
        or is_custom(type(writer), "add", "extend")
        or is_custom(type(sampler), *_FOLLOWING_WRITES)
    )


class _CustomPlacer:
    """Calls the parts' public methods, so priorities follow their records in a second step."""

    def __init__(
        self, writer: Writer, sampler: Sampler, records: StorageRecords, ours: BuiltinPlacer
    ) -> None:
        self._writer, self._sampler, self._records, self._ours = writer, sampler, records, ours
        self._check_priorities = sampler._make_selector(records).check_priorities
        self._is_public = _needs_public_calls(writer, sampler)
        self.store, self.keeps_order = records.store, ours.keeps_order
        self.counts_writes = not isinstance(writer, ImmutableDatasetWriter)

    def place(self, data: Data, step_axis: int, priorities: Tensor | None = None) -> Any:
        if (index := self._write(data, step_axis, priorities)) is not None:
            self._records.announce(index)
        return index

    def check(self, data: Data, priorities: Tensor | None = None) -> None:
        if not self.counts_writes:
            self._writer.add(data)  # which refuses
        self._ours.check(data)
        if priorities is not None:
            check_new_priorities(self._check_priorities, priorities)

    @atomic
    def _write(self, data: Data, step_axis: int, priorities: Tensor | None) -> Any:
        if priorities is not None:
            check_new_priorities(self._check_priorities, priorities)
        index = (self._write_publicly if self._is_public else self._ours.write)(data, step_axis)
        if index is not None and priorities is not None:
            storage = self._records.storage
            self._sampler.update_priority(index, priorities.reshape(-1), storage=storage)
        return index

    def _write_publicly(self, data: Data, step_axis: int) -> Any:
        writer, sampler, single = self._writer, self._sampler, step_axis == ONE_STEP
        check_process(self.store, sampler, writer)
        index = self._records.tracked(
            lambda: writer.add(data) if single else writer.extend(swap_dims(data, step_axis))
        )
        if index is not None:
            kept = index[index >= 0] if not single and index.ndim == 1 else index
            sampler.mark_update(kept, storage=self._records.storage)
            (sampler.add if single else sampler.extend)(kept)
        return index
