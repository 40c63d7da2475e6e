"""Batches from a resident storage: select, expand, gather, finish."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
from tensordict import TensorDictBase

from relive.device.edits import Counter
from relive.device.episodes import Episodes
from relive.device.random import RandomState
from relive.device.selectors import DeviceLink, DeviceSelector
from relive.device.store import DeviceStore
from relive.device.table import Table
from relive.engine.columns import Keys
from relive.engine.positions import GENERATION_KEY, PAD_KEY, Info
from relive.pipeline.annotation import Annotator, name_time
from relive.pipeline.base import Batch, Data, Transform
from relive.pipeline.rate_limit import RateLimit
from relive.pipeline.reading import Pipeline, size_of_batch
from relive.pipeline.source import TracksGenerations
from relive.pipeline.stages import Expander
from relive.records.schema import INDEX_KEY
from relive.records.structure import is_batched
from relive.records.tensordicts import put_entries
from relive.runtime.seeds import Seeds
from relive.runtime.tracing import is_tracing
from relive.selectors.base import A_RECORD, EMPTY_MESSAGE, Selection

T = TypeVar("T")


class Counts(NamedTuple):
    """As `Usage` has them."""

    calls: Counter
    returned: Counter

    def set(self, calls: int, returned: int) -> None:
        self.calls.set(calls)
        self.returned.set(returned)


class Unit(NamedTuple):
    link: DeviceLink
    expand: Callable[[Any, Episodes, Table, Selection], Selection]


@dataclass(eq=False)
class DeviceSource:
    """The part of a `Source` that a pipeline needs if it does not prefetch."""

    store: DeviceStore
    selector: DeviceSelector
    marks: Expander | None  # of the selector's slices
    unit: Unit | None
    annotator: Annotator | None
    writer: TracksGenerations
    collate_fn: Transform | None
    seeds: Seeds  # which seeded `random`
    random: RandomState
    counts: Counts
    rate_limit: RateLimit | None = None  # only a minimum size

    def blocked_reason(self, size: int) -> str | None:
        """It waits."""
        stored, limit = self.store.stored(), self.rate_limit
        if limit is not None and (reason := limit.blocked_reason(size, stored, math.inf)):
            return reason
        return self.selector.blocked_reason(size) if stored else A_RECORD

    def when_ready(self, blocked_reason: Callable[[], str | None], act: Callable[[], T]) -> T:
        return self.store.when_ready(blocked_reason, act)

    def draw(self, size: int, keys: Keys | None) -> Batch:
        """Held. Its info has the index as one tensor, as a TensorDict holds it."""
        ring, table = self.store.ring, self.store.columns
        if ring is None:
            raise RuntimeError(EMPTY_MESSAGE)
        allowed = None
        if self.rate_limit is not None:
            allowed = self.store.faults.minimum(ring.stored() >= self.rate_limit.min_size)
        selection = self.selector.select(size, self.random, allowed)
        if self.marks is not None:
            selection = self.marks.expand(selection, self.seeds)
        slots = selection.slots
        if self.writer.track_generations and GENERATION_KEY not in selection.info:
            selection.info[GENERATION_KEY] = ring.generations(slots)
        if self.unit is not None:
            episodes = self.unit.link.index()
            episodes.require_keys()
            selection = self.unit.expand(self.unit.link.settings, episodes, table, selection)
        index = ring.coordinates(torch.where(slots < ring.capacity, slots, -1))
        is_column = self.marks is not None and not ring.lane_shape
        info = {**selection.info, INDEX_KEY: index.unsqueeze(-1) if is_column else index}
        computed: Any = selection.extra or {}
        data = table.read(slots, selection.sources or {}, self._stored(keys, info), computed)
        has_rows = self.store.indexed and (self.annotator is None or self.collate_fn is not None)
        if has_rows and isinstance(data, TensorDictBase):
            put_entries(data, {INDEX_KEY: index[..., 0] if ring.lane_shape else index}, slots.ndim)
        self.counts.calls.value.add_(1)
        self.counts.returned.value.add_(slots.numel())
        return Batch(size, slots, info, False, (0, 0, 0), data)

    def finish(self, batch: Batch) -> None:
        data = self.collated(batch.data)
        if self.annotator is not None:
            data = self.annotator.annotated(data, batch, is_collated=self.collate_fn is not None)
        settings = self.selector.link.settings
        has_time = self.marks is not None and not settings.is_flat and is_batched(data)
        if has_time and settings.time_dim_name is not None:
            name_time(data, settings.time_dim_name)
        batch.data = data

    def collated(self, data: Data) -> Data:
        return data if self.collate_fn is None else self.collate_fn(data)

    def info_of(self, batch: Batch) -> Info:
        index = batch.info[INDEX_KEY]
        return {
            **batch.info,
            INDEX_KEY: index if index.ndim == batch.slots.ndim else index.unbind(-1),
        }

    def restore_info(self, batch: Batch) -> None:
        if self.annotator is not None:
            self.annotator.restore(batch)

    def _stored(self, keys: Keys | None, info: Info) -> Keys | None:
        """Those of `keys` that are read from the records, and not computed."""
        if keys is None:
            return None
        computed = [(INDEX_KEY,)] if self.store.indexed else []
        if self.annotator is not None:
            computed += [key if type(key) is tuple else (key,) for key in info]
            computed += [(PAD_KEY,) for key in info if type(key) is tuple and key[0] == PAD_KEY]
        return tuple([key for key in keys if key not in computed])


class DevicePipeline(Pipeline):
    """A pipeline that the compiler can trace. It neither prefetches nor moves its batches."""

    source: DeviceSource  # type: ignore[assignment]

    def sample(self, size: int | None, keys: Keys | None = None, wait: bool = False) -> Batch:
        size = size_of_batch(size, self.batch_size, warn=not is_tracing())
        self.check_alive()
        if wait:
            self.wait_until_sampleable(size)
        batch = self.source.store.atomically(self.source.draw, size, keys)
        self.complete(batch)
        return batch

    def info_of(self, batch: Batch) -> Info:
        return self.source.info_of(batch)

    def synchronize(self) -> None:
        self.source.store.wait()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"prefetched": []}
