"""The backend of a buffer whose storage is resident."""

from __future__ import annotations

from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor
from typing_extensions import Self

from relive.api.adapters import resident, units
from relive.api.adapters.storages import resident_records_of
from relive.api.adapters.transforms import Chain, TracedChain
from relive.api.buffers import exports, queries
from relive.api.buffers.backend import State, Worker
from relive.api.buffers.local import LocalBackend
from relive.api.buffers.priority_key import SetPriorities
from relive.api.buffers.resident_state import ResidentState
from relive.api.buffers.single import Parts, Preset, SingleBackend
from relive.api.buffers.trajectory import Trajectory
from relive.api.buffers.updates import ConditionalUpdateResult, Update
from relive.api.samplers.prioritized import PrioritizedSampler
from relive.api.samplers.uniform import RandomSampler
from relive.api.storages.resident import ResidentRecords
from relive.api.storages.tensors import LazyTensorStorage
from relive.api.units.base import Transition
from relive.api.writers.round_robin import RoundRobinWriter, TensorDictRoundRobinWriter
from relive.checkpoint.saves import Save
from relive.device import updates
from relive.device.edits import Counter
from relive.device.intake import on_device, scores_for
from relive.device.random import RandomState
from relive.device.reading import Counts, DevicePipeline, DeviceSource
from relive.device.store import DeviceStore, PrioritiesIn
from relive.engine.columns import ONE_STEP
from relive.pipeline.annotation import Annotator
from relive.pipeline.base import Data, Transform
from relive.pipeline.delivery import Delivery
from relive.records.schema import INDEX_KEY
from relive.records.selecting import with_entry
from relive.records.structure import NestedKey, Path, describe, is_batched, lookup
from relive.runtime.errors import EmptyBatch
from relive.runtime.seeds import Seeds

T = TypeVar("T")


class ResidentBackend(SingleBackend):
    """A `Backend` whose writes, draws and updates never wait, and can be traced."""

    _pipeline_type = DevicePipeline
    shared = lists_records = False
    store: DeviceStore
    records: ResidentRecords
    source: DeviceSource
    pipeline: DevicePipeline

    def __init__(
        self, given: Parts, preset: Preset, chain: Chain, seeds: Seeds, **options: Any
    ) -> None:
        if preset.rate_limit is not None and preset.rate_limit.has_budget:
            raise ValueError("a rate limit waits on the host, which a resident buffer never does")
        device = getattr(given.storage, "device", None)
        if options["prefetch"] or options["delivery"] not in (None, Delivery(device=device)):
            raise ValueError(
                f"a resident buffer makes its batches on {device} without waiting, "
                "so it takes no prefetch, pin_memory or other output_device"
            )
        options["delivery"] = None
        super().__init__(given, preset, TracedChain(chain.compose), seeds, **options)

    def _assemble(
        self, given: Parts, seeds: Seeds, collate_fn: Transform | None, prefetch: int
    ) -> DeviceSource:
        storage, sampler, unit, writer = given
        if (records := resident_records_of(storage)) is None:
            raise TypeError("a resident buffer's storage must be resident; make another buffer")
        resident.check_parts(sampler, unit, writer)
        units.check_fit(sampler, unit, writer)
        store, before = records.store, vars(self).get("source")
        self.storage, self.records, self.store = storage, records, store
        self.set_dim_extend(self._given_dim_extend)
        self.sampler, self.sample_unit, self.writer = sampler, unit, writer
        selector, expander = resident.selector_for(sampler, store), resident.unit_for(unit, store)
        resident.register(writer, storage, store)
        if self.preset.priority_key is not None:
            store.mark_indexed()
        if before is not None and before.store is store:
            random, counts = before.random, before.counts
        else:
            random = RandomState(seeds.next(), store.device)
            counts = Counts(Counter(0, store.device), Counter(0, store.device))
        self.source = DeviceSource(
            store,
            selector,
            resident.marks_for(selector),
            expander,
            None if self.preset.priority_key is None else Annotator(has_custom_info=False),
            writer,
            collate_fn,
            seeds,
            random,
            counts,
            self.preset.rate_limit,
        )
        return self.source

    # Settings

    def set_dim_extend(self, dim: int | None) -> None:
        if dim is not None and dim >= self.store.ndim:
            raise ValueError(f"a resident buffer's dim_extend must be below ndim; got {dim}")
        self._given_dim_extend, self.dim_extend = dim, self.store.ndim - 1 if dim is None else dim

    def set_seeds(self, seeds: Seeds) -> None:
        self.source.random.counter.set(seeds.next())
        self.source.seeds = seeds

    def copy(self) -> Self:
        twin = super().copy()
        twin.source.random = RandomState(self.source.seeds.next(), self.store.device)
        return twin

    # Counts, which wait

    def length(self) -> int:
        return self.store.stored()

    def write_count(self) -> int:
        return self.store.write_count()

    def stats(self) -> dict[str, Any]:
        return self.store.atomically(self._stats)

    def _stats(self) -> dict[str, Any]:
        store, size, counts = self.store, self.length(), self.source.counts
        capacity = store.max_size if store.ring is None else store.ring.capacity
        stats = self._stats_with(size, size, capacity, self.write_count(), *map(int, counts))
        return stats | store.columns.stats(size)

    # Writing, which does not wait

    def add(self, data: Data) -> Tensor | None:
        chain = self.chain
        if chain.on_write and (data := chain.inverted_record(data, self.store.ndim - 1)) is None:
            return None
        index = self.store.atomically(self.store.append, data, ONE_STEP, self._priorities_in())
        return index if self.store.ndim > 1 else index[0]

    def extend(self, data: Data, update_priority: bool | None) -> Tensor:
        store, is_indexed = self.store, self.preset.priority_key is not None
        if update_priority and not is_indexed:
            raise NotImplementedError("only TensorDict buffers read priorities from their data")
        if self.chain.on_write and (data := self.chain.inverted_batch(data, store.ndim)) is None:
            return self._no_index()
        priorities = None if update_priority is False else self._priorities_in()
        try:
            return store.atomically(store.append, data, self.dim_extend, priorities)
        except EmptyBatch:
            if not (is_indexed and is_batched(data)):
                raise
            return self._no_index()

    def _no_index(self) -> Tensor:
        shape = (0, 2)[: self.store.ndim]
        return torch.empty(shape, dtype=torch.int64, device=self.store.device)

    def _priorities_in(self) -> PrioritiesIn | None:
        key, sampler = self.preset.priority_key, self.sampler
        if key is None or not isinstance(sampler, PrioritizedSampler):
            return None
        return PrioritiesIn(self.source.selector.link.index(), key.path, sampler.reduction)

    def update_priority(self, index: Any, priority: Any) -> None:
        if not isinstance(sampler := self.sampler, PrioritizedSampler):
            return sampler.update_priority(index, priority)  # which warns
        given = self.source.selector.link.index(), index, priority, sampler.reduction
        self.store.atomically(updates.update_priority, self.store, *given)

    def mark_update(self, index: Any) -> None:
        if isinstance(self.sampler, PrioritizedSampler):
            self.update_priority(index, updates.OF_NEW)

    def update_batch_priorities(self, data: Data, override: SetPriorities | None = None) -> None:
        """`TensorDictReplayBuffer.update_tensordict_priority`."""
        if (key := self._priorities_in()) is not None:
            self.store.atomically(self._update_batch_priorities, data, key, override)

    def _update_batch_priorities(
        self, data: Data, key: PrioritiesIn, override: SetPriorities | None
    ) -> None:
        store, values = self.store, lookup(data, key.path)
        slots = updates.present_slots(store, data, has_mask=self.source.marks is not None)
        if values is None:
            scores = key.priorities.of_new().expand(slots.numel())
        else:
            values = on_device(values, key.path, store.device)
            scores = scores_for(values, slots.shape, key.reduction, key.path)
        if override is None or values is None:
            store.prioritize(key.priorities, slots.reshape(-1), scores)
        else:
            override(store.written_ring().coordinates(slots), scores.view(slots.shape))

    def update_if_present(self, update: Update) -> ConditionalUpdateResult:
        if not self.writer.track_generations:
            raise RuntimeError("conditional updates need a writer with track_generations=True")
        path = update.version_path()
        version = None if path is None else (path, update.version, update.require_newer)
        given = self.store, update.index, update.generation, update.entries, version
        return ConditionalUpdateResult(*self.store.atomically(updates.update_if_present, *given))

    def empty(self, empty_write_count: bool) -> None:
        self.store.clear(keep_write_count=not empty_write_count)
        if empty_write_count:
            self.source.counts.set(0, 0)

    # Stored records, which wait

    def _stored_records(self, index: Any) -> Data:
        return self.records.select(index, self.dim_extend)

    def _stored_entry(self, path: Path) -> Any:
        keys = None if path == (INDEX_KEY,) and self.store.indexed else (path,)
        return lookup(self.records.select(slice(None), self.dim_extend, keys), path)

    def update(self, entries: dict[Path, Any]) -> None:
        data: Data = {}
        for path, values in entries.items():
            if not self.store.columns.has(path):
                raise KeyError(f"the records have no {describe(path)}")
            data = with_entry(data, path, values)
        if entries:
            self.records.edit(slice(None), data, self.dim_extend)

    def query(
        self, predicate: queries.Predicate | None, id_key: NestedKey | None
    ) -> list[Trajectory]:
        return self.ordinary_copy().query(predicate, id_key)

    def export(self, exporter: exports.Exporter[T], order: tuple[NestedKey, NestedKey] | None) -> T:
        return self.ordinary_copy().export(exporter, order)

    def ordinary_copy(self) -> LocalBackend:
        """That of an ordinary buffer on the CPU, with a copy of the records."""
        store, kinds = self.store, self.store.columns.kinds
        options: Any = kinds.arguments() | {"ndim": store.ndim, "max_bytes": None}
        storage = LazyTensorStorage(store.max_size, **options)
        writer = TensorDictRoundRobinWriter() if store.indexed else RoundRobinWriter()
        twin = LocalBackend(
            Parts(storage, RandomSampler(), Transition(), writer),
            Preset(self.preset.class_name),
            self.chain,
            Seeds(),
            collate_fn=None,
            batch_size=None,
            dim_extend=self.dim_extend,
            prefetch=0,
            delivery=None,
        )
        store.atomically(lambda: storage.load_state_dict(store.snapshot()))
        return twin

    # Other processes

    def share(self) -> NoReturn:
        raise ValueError(
            "cannot share this storage between processes: it is resident, "
            f"and its state is on {self.store.device}"
        )

    def share_if_possible(self) -> None:
        pass

    def enter_worker(self, worker: Worker) -> None:
        pass

    def check_usable_in_worker(self) -> NoReturn:
        raise RuntimeError("workers cannot share a resident buffer; use num_workers=0")

    # Saving

    @property
    def _state(self) -> ResidentState:
        return ResidentState(self.sampler, self.writer, self.records, self.pipeline, self.chain)

    def state_dict(self) -> State:
        return self.store.atomically(self._state.copy)

    def load_state_dict(self, state: State) -> None:
        self.store.atomically(self._state.load, state)

    def save(self, save: Save) -> None:
        self.store.atomically(self._state.save, save, self.recipe())

    def after_hooks(self, state: State) -> State:
        return state
