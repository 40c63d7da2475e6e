"""The backend of a buffer whose records are in one storage."""

from __future__ import annotations

from typing import Any, TypeVar

import torch
from torch import Tensor
from typing_extensions import Self

from relive.api.adapters import parts, samplers, units, writers
from relive.api.adapters.storages import records_of
from relive.api.buffers import exports, queries, updates
from relive.api.buffers.backend import State, Worker
from relive.api.buffers.priority_key import SetPriorities
from relive.api.buffers.single import Parts, SingleBackend
from relive.api.buffers.state import LocalState
from relive.api.buffers.trajectory import Trajectory
from relive.api.storages import indexing
from relive.api.storages.records import StorageRecords
from relive.api.units.base import SampleUnit
from relive.checkpoint.saves import Save
from relive.engine.binding import Binding
from relive.engine.columns import ONE_STEP
from relive.engine.store import Store, atomic
from relive.fields.precoded import without_frames
from relive.indexes.usage import CALLS, RETURNED, WAITS, usage_in
from relive.pipeline.annotation import Annotator
from relive.pipeline.base import Data, Transform
from relive.pipeline.placers import RoundRobinPlacer
from relive.pipeline.rate_limit import Counts
from relive.pipeline.source import StoreSource
from relive.records.items import private_copy
from relive.records.schema import INDEX_KEY
from relive.records.structure import NestedKey, Path, is_batched, lookup
from relive.runtime.deadlines import Event, within
from relive.runtime.devices import CPU
from relive.runtime.eager import outside_compile
from relive.runtime.errors import BadPriority, EmptyBatch
from relive.runtime.interrupts import Outcome, finish
from relive.runtime.origins import is_custom
from relive.runtime.seeds import Seeds

T = TypeVar("T")


@outside_compile
class LocalBackend(SingleBackend):
    """A `Backend`. Its other public members are for mixtures and shards, which build on it."""

    store: Store
    records: StorageRecords
    source: StoreSource
    holds_writers_back = True  # false of one shard of many, whose rate limit is that of all
    _counts: Counts | None = None
    _usage: Binding | None = None

    def _assemble(
        self, given: Parts, seeds: Seeds, collate_fn: Transform | None, prefetch: int
    ) -> StoreSource:
        """Find out once what the parts do, users' overrides included, and join them up."""
        sampler, unit, writer = given.sampler, given.sample_unit, given.writer
        records, preset = records_of(given.storage), self.preset
        store, dim_extend, annotator = records.store, self._given_dim_extend, None
        units.check_combination(
            sampler, unit, writer, records, prefetch=prefetch, dim_extend=dim_extend
        )
        if preset.priority_key is not None:
            store.mark_indexed()
            is_own = is_custom(type(sampler), "sample") or is_custom(type(unit), "expand")
            annotator = Annotator(has_custom_info=is_own)
        self.placer = writers.placer_for(writer, sampler, records)
        expander = units.expander_for(unit, records)
        self.selector = selector = samplers.selector_for(sampler, records)
        usage = usage_in(store, self._usage or preset.usage)
        self._usage, preset.usage = usage, None
        self.source = StoreSource(
            records,
            selector,
            samplers.marks_for(selector),
            expander,
            annotator,
            samplers.SourceParts(store, sampler, unit, writer),
            usage.name,
            seeds,
            collate_fn,
            preset.rate_limit,
            self._counts,
        )
        self.records, self.store = records, store
        self.storage, self.sampler = given.storage, sampler
        self.sample_unit, self.writer = unit, writer
        self.lists_records = records.lists_records
        self.dim_extend = given.storage.ndim - 1 if dim_extend is None else dim_extend
        # The key that new records' priorities are read from.
        self.priority_key = preset.priority_key if selector.traits.has_priorities else None
        self._updates_directly = records.is_direct and not is_custom(
            type(sampler), "update_priority"
        )
        if seeds.generator is not None:
            self.use_seeds(seeds)
        return self.source

    # Settings

    def _after_change(self, outcome: Outcome) -> None:
        outcome.if_done(self.pipeline.discard_prefetched, self.source)
        outcome.if_done(self.leave_recipe)

    def set_unit_options(self, unit: SampleUnit, options: dict[str, Any], outcome: Outcome) -> None:
        """Use another unit of the same kind, keeping the prefetched batches."""
        parts.use_seeds(unit, self.source.seeds)
        expander = units.expander_for(unit, self.records)
        outcome.keep_attributes(self, self.source, self.preset)
        self.sample_unit, self.source.unit, self.preset.unit_options = unit, expander, options

    def limit_by(self, counts: Counts) -> None:
        """Have the rate limit follow `counts`, and not the storage's own."""
        self.source.counts = self._counts = counts

    def set_dim_extend(self, dim: int) -> None:
        given = self.sampler, self.sample_unit, self.writer, self.records
        units.check_combination(*given, prefetch=self.pipeline.prefetch, dim_extend=dim)
        self._given_dim_extend = self.dim_extend = dim

    def set_seeds(self, seeds: Seeds) -> None:
        with self._changing():
            self.use_seeds(seeds)

    def use_seeds(self, seeds: Seeds) -> None:
        """`set_seeds`, keeping the prefetched batches."""
        self.source.seeds = seeds
        for part in (self.sampler, self.writer, self.sample_unit):
            parts.use_seeds(part, seeds)

    def copy(self) -> Self:
        twin = super().copy()
        twin.priority_key = self.priority_key and twin.preset.priority_key
        return twin

    # Counts

    def length(self) -> int:
        return self.source.length()

    def write_count(self) -> int:
        return self.store.write_count()

    @atomic
    def stats(self) -> dict[str, Any]:
        size, stored, ring = self.length(), len(self.storage), self.store.ring
        counts, capacity = self.source.usage.counts, ring.period * ring.lanes
        written = self.write_count() if self.placer.counts_writes else 0
        stats = self._stats_with(size, stored, capacity, written, counts[CALLS], counts[RETURNED])
        stats |= self.records.stats()
        if (limit := self.preset.rate_limit) is None or not limit.has_budget:
            return stats
        return stats | {
            "target_samples_per_insert": limit.samples_per_insert,
            "samples_per_insert": counts[RETURNED] / max(self.source.counted_writes(), 1),
            "sample_budget": self.source.budget(),
            "reserved_samples": 0,  # a batch is selected and charged in one step
            "sample_wait_count": counts[WAITS],
        }

    # Writing

    def add(self, data: Data) -> Any:
        if self.chain.on_write and (data := self.inverted(data, ONE_STEP)) is None:
            return None
        if self.priority_key is None:
            return self.placer.place(data, ONE_STEP)
        return self.write(data, ONE_STEP)

    def extend(self, data: Data, update_priority: bool | None) -> Tensor:
        if update_priority and self.preset.priority_key is None:
            raise NotImplementedError("only TensorDict buffers read priorities from their data")
        if self.chain.on_write and (data := self.inverted(data, self.dim_extend)) is None:
            return self.no_index()
        is_plain = self.priority_key is None or update_priority is False
        try:
            index: Tensor = (self.placer.place if is_plain else self.write)(data, self.dim_extend)
        except EmptyBatch:
            if self.preset.priority_key is None or not is_batched(data):
                raise
            return self.no_index()
        return index

    def write(self, data: Data, step_axis: int, encoded: object = None) -> Any:
        """Write what is `inverted` already, with the priorities that it holds."""
        try:
            priorities = self.priorities_in(data, step_axis)
            return self.placer.place(data if encoded is None else encoded, step_axis, priorities)
        except BadPriority as error:
            raise self._naming_key(error) from None

    def write_in_turn(
        self, data: Data, step_axis: int, timeout: float | None, cancel_event: Event | None
    ) -> Any:
        """`add` or `extend`, once the rate limit lets writers go on."""
        if self.chain.on_write and (data := self.inverted(data, step_axis)) is None:
            return None if step_axis == ONE_STEP else self.no_index()
        return within(timeout, cancel_event, self._write_when_ready, data, step_axis)

    def _write_when_ready(self, data: Data, step_axis: int) -> Any:
        encoded, reason = self.encode(data, step_axis), self.writers_blocked_reason
        return self.store.when_ready(reason, lambda: self.write(data, step_axis, encoded))

    def encode(self, data: Data, step_axis: int) -> object:
        """For one who will `write` with the lock held; or None if the placer needs the data."""
        only_appends = type(self.placer) is RoundRobinPlacer and self.records.sets_directly
        return self.store.encode(data, step_axis) if only_appends else None

    def check_write(self, data: Data, encoded: object = None) -> None:
        """Held. Raise if `write` would refuse this batch."""
        try:
            self.placer.check(data if encoded is None else encoded, self.priorities_in(data, 0))
        except BadPriority as error:
            raise self._naming_key(error) from None

    def priorities_in(self, data: Data, step_axis: int) -> Tensor | None:
        if (key := self.priority_key) is None:
            return None
        return key.of_new(without_frames(data), step_axis, self.sampler, self.storage.ndim)

    def inverted(self, data: Data, step_axis: int) -> Data:
        """A copy of a record or a batch after the transforms' `inv`; None if one holds it back."""
        if self.storage.ndim == 1 and self.chain.on_write and self.chain.writes_tensordicts:
            data = self.records.with_json_wrapped(data, step_axis == ONE_STEP)
        if step_axis == ONE_STEP:
            return self.chain.inverted_record(data, self.storage.ndim - 1)
        return self.chain.inverted_batch(data, max(self.storage.ndim, step_axis + 1))

    def no_index(self) -> Tensor:
        return self.store.ring.coordinates(torch.empty(0, dtype=torch.int64, device=CPU))

    def _naming_key(self, error: BadPriority) -> ValueError:
        return ValueError(f"{self.priority_key}: {error}")

    def writers_blocked_reason(self) -> str | None:
        """Held."""
        limit, source = self.preset.rate_limit, self.source
        if limit is None or limit.max_budget is None or not self.holds_writers_back:
            return None
        reason = limit.writers_blocked_reason(source.counted_length(), source.budget())
        size = self.pipeline.batch_size or self.selector.traits.smallest_batch
        # The learner may be waiting for records, and not the other way round.
        return None if reason is None or self.selector.blocked_reason(size) else reason

    # Stored records

    def _stored_records(self, index: Any) -> Data:
        may_be_view = self.chain.on_read and not self._decodes_directly
        return (self._copy_at if may_be_view else self.records.get)(index, self.dim_extend)

    def _stored_entry(self, path: Path) -> Any:
        """If possible a view, or else without decoding any other key."""
        if (view := self.records.view_of_key(path, self.dim_extend)) is not None:
            return view
        if self._decodes_directly and self.dim_extend < self.storage.ndim:
            keys = () if path == (INDEX_KEY,) and self.store.indexed else (path,)
            return lookup(self.records.select(slice(None), self.dim_extend, keys), path)
        return lookup(self.get(slice(None)), path)

    @property
    def _decodes_directly(self) -> bool:
        return self.store.columns.decodes_slowly and self.records.is_direct

    @atomic
    def _copy_at(self, index: Any, swap: int) -> Data:
        return private_copy(self.records.get(index, swap))

    @atomic
    def update(self, entries: dict[Path, Any]) -> None:
        swap = self.dim_extend if self.dim_extend < self.storage.ndim else 0
        slots = indexing.select((slice(None),), self.records.ring().shape, swap)
        self.records.plan_entries(slots, entries)()

    @atomic
    def update_if_present(self, update: updates.Update) -> updates.ConditionalUpdateResult:
        apply, result = self.plan_update(update)
        apply()
        return result

    def plan_update(self, update: updates.Update) -> updates.Plan:
        """Held. Check `update_if_present`. Returns what applies it, and its result."""
        if not self.writer.tracks_generations:
            raise RuntimeError("conditional updates need a writer with track_generations=True")
        return updates.plan(self.records, update)

    @atomic
    def update_priority(self, index: Any, priority: Any) -> None:
        updater = self.selector.updater() if self._updates_directly else None
        if updater is None or not updater.update(index, priority, None):
            self.sampler.update_priority(index, priority, storage=self.storage)

    @atomic
    def update_batch_priorities(self, data: Data, override: SetPriorities | None = None) -> None:
        """`TensorDictReplayBuffer.update_tensordict_priority`."""
        if (key := self.priority_key) is None:
            return
        updater = self.selector.updater() if self._updates_directly and override is None else None
        if updater is None or not key.update_plainly(data, updater):
            key.update(data, self.source, self.sampler, self.storage, override)

    def mark_update(self, index: Any) -> None:
        self.store.atomically(self.sampler.mark_update, index, storage=self.storage)

    @atomic
    def empty(self, empty_write_count: bool) -> None:
        finish(self._forget, empty_write_count)

    def _forget(self, empty_write_count: bool) -> None:
        self.records.clear(keep_write_count=not empty_write_count)
        self.pipeline.discard_prefetched()
        samplers.emptied(self.sampler)
        writers.emptied(self.writer, empty_write_count)
        self.pipeline.next_is_none = False

    @atomic
    def query(
        self, predicate: queries.Predicate | None, id_key: NestedKey | None
    ) -> list[Trajectory]:
        if self.selector.traits.consumes or not self.placer.keeps_order:
            raise ValueError("a consuming buffer or a max-value writer scatters an episode's steps")
        return queries.matches(self.records, self.chain, predicate, id_key)

    @atomic
    def export(self, exporter: exports.Exporter[T], order: tuple[NestedKey, NestedKey] | None) -> T:
        return exports.export(exporter, [exports.in_order(self.storage, self.records, order)])

    # Other processes

    @property
    def shared(self) -> bool:
        return self.store.shared

    def share(self) -> None:
        parts.check_shareable(self.sampler, self.writer)
        self.store.share()

    def share_if_possible(self) -> None:
        self.records.records_store().share_if_possible()

    def enter_worker(self, worker: Worker) -> None:
        if worker.seed is not None:
            self.pipeline.prefetcher = None
            if (generator := self.source.seeds.generator) is not None:
                self.set_seeds(Seeds(torch.Generator(generator.device).manual_seed(worker.seed)))
        samplers.join_pass(self.sampler, worker.loader, worker.number, whole=worker.whole_epoch)

    def check_usable_in_worker(self) -> None:
        parts.check_shareable(self.sampler, self.writer)
        has_state = self.selector.traits.has_state or self.source.has_budget
        if has_state and not self.shared:
            raise RuntimeError(
                f"workers cannot share the priorities, epoch or budget of a buffer on this "
                f"{type(self.storage).__name__}; use a CPU tensor storage, or num_workers=0"
            )
        exports.warn_of_snapshot(self.storage, self.records)

    # Saving

    @property
    def state(self) -> LocalState:
        given = self.sampler, self.writer, self.records, self.source
        return LocalState(*given, self.pipeline, self.chain, self.use_seeds)

    def state_dict(self) -> State:
        return self.state.copy()

    def load_state_dict(self, state: State) -> None:
        self.state.load(state)

    def save(self, save: Save) -> None:
        self.state.save(save, self.recipe)

    def after_hooks(self, state: State) -> State:
        return state | {"_storage": self.records.hooks.after_load(state["_storage"])}

    @property
    def _usage_name(self) -> str:
        return self.source.usage_name

    @atomic
    def leave_recipe(self) -> None:
        """A file holds the recipe of the first buffer that used it."""
        arena = self.store.arena
        if arena.memory.on_disk and self.preset.owns_recipe:
            recipe, left = self.recipe(), arena.meta.get("recipe")
            if left is None or (left["state"] == recipe["state"] and left != recipe):
                with self.store.change():
                    arena.meta["recipe"] = recipe
