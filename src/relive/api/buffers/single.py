"""What the backends of an ordinary storage and of a resident one have in common."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

from tensordict import is_non_tensor
from typing_extensions import Self

from relive.api.adapters.parts import recipe_of_part
from relive.api.adapters.storages import recipe_of_storage
from relive.api.adapters.transforms import Chain
from relive.api.buffers.priority_key import PriorityKey
from relive.api.recipes import recipe_with
from relive.api.samplers.base import Sampler
from relive.api.storages import indexing
from relive.api.storages.base import Storage
from relive.api.storages.records import StorageRecords
from relive.api.storages.resident import ResidentRecords
from relive.api.units.base import SampleUnit
from relive.api.writers.base import Writer
from relive.device.reading import DeviceSource
from relive.engine.binding import Binding, IndexStore
from relive.engine.store import Store
from relive.pipeline.base import Data, Transform
from relive.pipeline.delivery import Delivery
from relive.pipeline.rate_limit import RateLimit
from relive.pipeline.reading import Pipeline
from relive.pipeline.source import StoreSource
from relive.records.structure import Path, as_path, is_key, lookup
from relive.runtime.interrupts import Outcome, all_or_none, contextmanager
from relive.runtime.seeds import Seeds


@dataclass
class Preset:
    """What a buffer's class, and the way that it was made, add to its parts."""

    class_name: str
    priority_key: PriorityKey | None = None  # of a buffer whose batches carry their info
    rate_limit: RateLimit | None = None
    unit_options: dict[str, Any] = field(default_factory=dict)  # if it makes its own sample unit
    owns_recipe: bool = True  # false of a buffer that attached to another's storage
    usage: Binding | None = None


class Parts(NamedTuple):
    storage: Storage
    sampler: Sampler
    sample_unit: SampleUnit
    writer: Writer


ROLES = Parts._fields


class SingleBackend(ABC):
    """The settings, reads, edits and recipe of a buffer that has one storage.

    None of this is traced. Writes and priority updates are left to the subclasses, since the
    compiler must follow those of a resident storage and stay out of the others.
    """

    _pipeline_type: ClassVar[type[Pipeline]] = Pipeline

    # What `_assemble` sets.
    storage: Storage
    sampler: Sampler
    sample_unit: SampleUnit
    writer: Writer
    store: IndexStore
    records: StorageRecords | ResidentRecords
    source: StoreSource | DeviceSource
    dim_extend: int

    def __init__(
        self,
        given: Parts,
        preset: Preset,
        chain: Chain,
        seeds: Seeds,
        *,
        collate_fn: Transform | None,
        batch_size: int | None,
        dim_extend: int | None,
        prefetch: int,
        delivery: Delivery | None,
    ) -> None:
        self.preset, self.chain, self._given_dim_extend = preset, chain, dim_extend
        _check_room(preset.rate_limit, given.storage)
        source = self._assemble(given, seeds, collate_fn, prefetch)
        self.pipeline = self._pipeline_type(source, chain, batch_size, prefetch, delivery)

    @abstractmethod
    def _assemble(
        self, given: Parts, seeds: Seeds, collate_fn: Transform | None, prefetch: int
    ) -> Any:
        """Check the parts and join them up. Returns the new `source`."""

    # Settings

    @contextmanager
    def _changing(self, *changed: object) -> Iterator[None]:
        """If the block raises, this buffer and its parts stay as they were."""
        with all_or_none() as outcome:
            own = self, self.pipeline, self.source, self.sampler, self.writer, self.sample_unit
            outcome.keep_attributes(*own, *changed)
            self._after_change(outcome)
            yield

    def _after_change(self, outcome: Outcome) -> None:  # noqa: B027
        """Add to `outcome` what must follow a change of settings."""

    def set_parts(
        self,
        storage: Storage | None = None,
        sampler: Sampler | None = None,
        writer: Writer | None = None,
        collate_fn: Transform | None = None,
    ) -> None:
        given = Parts(
            self.storage if storage is None else storage,
            self.sampler if sampler is None else sampler,
            self.sample_unit,
            self.writer if writer is None else writer,
        )
        _check_room(self.preset.rate_limit, given.storage)
        collate_fn, prefetch = collate_fn or self.source.collate_fn, self.pipeline.prefetch
        with self._changing(given.sampler, given.writer):
            self.pipeline.source = self._assemble(given, self.source.seeds, collate_fn, prefetch)

    def set_rate_limit(self, limit: RateLimit | None, outcome: Outcome) -> None:
        _check_room(limit, self.storage)
        outcome.keep_attributes(self.source, self.preset)
        self.source.rate_limit = self.preset.rate_limit = limit
        self._after_change(outcome)
        outcome.if_done(self.store.atomically, self.store.wake)

    def set_collate_fn(self, collate_fn: Transform | None) -> None:
        with self._changing():
            self.source.collate_fn = collate_fn

    def insert_transform(self, index: int, transform: Transform) -> None:
        with self._changing(self.chain.compose):
            self.chain.compose.insert(index, transform)

    def shut_down(self) -> None:
        self.pipeline.shut_down()

    def copy(self) -> Self:
        twin, pipeline = copy.copy(self), copy.copy(self.pipeline)
        twin.pipeline, twin.preset = pipeline, copy.deepcopy(self.preset)
        source: Any = replace(self.source, rate_limit=twin.preset.rate_limit)
        pipeline.source = twin.source = source
        twin.chain = pipeline.transforms = type(self.chain)(self.chain.compose)
        return twin

    def _stats_with(
        self, size: int, stored: int, capacity: int, written: int, calls: int, returned: int
    ) -> dict[str, Any]:
        """Held."""
        return {
            "size": size,
            "storage_size": stored,
            "sampleable_size": size,
            "write_count": written,
            "sample_calls": calls,
            "samples_returned": returned,
            "prefetch_queue_size": len(self.pipeline.jobs()),
            "initialized": self.chain.is_made,
            "capacity": capacity,
            "utilization": stored / capacity,
        }

    # Stored records

    @abstractmethod
    def _stored_entry(self, path: Path) -> Any:
        """One entry of all records, or None. No transform or `collate_fn` applies."""

    @abstractmethod
    def _stored_records(self, index: Any) -> Data:
        """Those at `index`, which the transforms may change in place."""

    def get(self, index: Any) -> Data:
        if not is_key(index):
            data = self._stored_records(index)
            is_one = isinstance(index, Integral) or getattr(index, "ndim", 1) == 0
            return self.chain.apply(data if is_one else self.source.collated(data))
        if self.chain.on_read or self.source.collate_fn:
            entry = lookup(self.get(slice(None)), as_path(index))
        else:
            entry = self._stored_entry(as_path(index))
        if entry is None:
            raise KeyError(f"the records have no key {index!r}")
        return entry.tolist() if is_non_tensor(entry) else entry

    def set(self, index: Any, value: Any) -> None:
        if is_key(index):
            return self.set_at(as_path(index), value, slice(None))
        value = self.inverted_edit(index, value) if self.chain.on_write else value
        self.records.patch(index, value, self.dim_extend)

    def set_at(self, path: Path, value: Any, index: Any) -> None:
        self.records.patch_key(path, index, value, self.dim_extend)

    def inverted_edit(self, index: Any, value: Any) -> Data:
        return self.chain.inverted_edit(value, indexing.dims_at(index, self.storage.ndim))

    # Saving

    @property
    def _usage_name(self) -> str | None:
        """That of the index with its counts, if those are in the store."""
        return None

    def saved_store(self) -> Store | None:
        return self.records.saved_store()

    def row_bytes(self) -> int:
        return self.records.row_bytes()

    def recipe(self) -> dict[str, Any]:
        """What `relive.load` and `relive.attach` need to make this buffer again."""
        preset, pipeline = self.preset, self.pipeline
        options: dict[str, Any] = {"batch_size": pipeline.batch_size, "dim_extend": self.dim_extend}
        if (limit := preset.rate_limit) is None or not limit.has_budget:
            options["prefetch"] = pipeline.prefetch
        if limit is not None:
            options |= limit.arguments()
        if preset.priority_key is not None:
            options |= {"priority_key": preset.priority_key.key} | preset.unit_options
        code = {"transform": len(self.chain.compose), "collate_fn": self.source.collate_fn}
        return recipe_with(preset.class_name, options, self._usage_name) | {
            "storage": recipe_of_storage(self.storage),
            "sampler": recipe_of_part(self.sampler),
            "sample_unit": None if preset.unit_options else recipe_of_part(self.sample_unit),
            "writer": recipe_of_part(self.writer),
            "code": [name for name, has in code.items() if has],
        }


def _check_room(limit: RateLimit | None, storage: Storage) -> None:
    if limit is not None:
        limit.check_room(storage.max_size)
