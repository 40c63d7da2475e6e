"""Batches from one store: select, expand, gather, finish."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch

from relive._native import with_allocator
from relive.engine.columns import Keys
from relive.engine.positions import GENERATION_KEY, PAD_KEY, WEIGHT_KEY, Info, index_of
from relive.engine.ring import Moment
from relive.engine.store import atomic
from relive.fields.external import ReadOnlyColumns
from relive.indexes.usage import CALLS, RETURNED, WAITS, Usage
from relive.pipeline.annotation import Annotator, name_time
from relive.pipeline.base import PENDING, Batch, Data, T, Transform
from relive.pipeline.expanders.episodes import EpisodeExpander
from relive.pipeline.fused import FUSED_SELECTORS, compile_draw
from relive.pipeline.rate_limit import Counts, RateLimit, too_early_error
from relive.pipeline.stages import Expander, Records
from relive.records.items import stack
from relive.records.schema import INDEX_KEY
from relive.records.selecting import only
from relive.records.structure import Path, is_batched
from relive.runtime.deadlines import is_limited
from relive.runtime.devices import CPU, Allocator
from relive.runtime.refusals import is_from_handler
from relive.runtime.seeds import Seeds
from relive.selectors.base import A_RECORD, Portion, Selector
from relive.selectors.staleness import STALENESS_KEY

_SELECTORS_INFO = {(WEIGHT_KEY,), (GENERATION_KEY,), (STALENESS_KEY,)}
LONG_COPY_BYTES = 2 << 20  # from here on, a copy is worth taking the lock two more times
_FUSED_SIZES = 16
_NOT_COMPILED = None, None, None, None


class _Undecoded(NamedTuple):
    """As a batch's data: it has been copied, so no write can change it."""

    decode: Callable[[], Data]


class TracksGenerations(Protocol):
    track_generations: bool


class Parts(Protocol):
    """What a source asks of the buffer's public sampler, unit and writer."""

    keep_local_state: bool  # which other processes would not see

    @property
    def writer(self) -> TracksGenerations: ...

    @property
    def sampler_seeds(self) -> Seeds | None:
        """Those that the sampler was given, which it draws from in place of the buffer's."""

    @property
    def unit_seeds(self) -> Seeds | None: ...

    @property
    def ran_out(self) -> bool:
        """The sampler's flag, which a program may set to end an iteration."""

    def check_process(self) -> None:
        """Raise if this process is not the one that has their state."""

    def served(self, ran_out: bool) -> None:
        """A batch that was selected ahead is handed out."""


@dataclass(eq=False)
class StoreSource:
    """The `Source` of a local buffer."""

    records: Records
    selector: Selector
    marks: Expander | None  # of the selector's slices
    unit: Expander | None
    annotator: Annotator | None
    parts: Parts
    usage_name: str
    seeds: Seeds
    collate_fn: Transform | None
    rate_limit: RateLimit | None
    counts: Counts | None
    allocator: Allocator | None = None  # of the tensors that are gathered, if not the usual one

    def __post_init__(self) -> None:
        self.store, self._identity = self.records.store, object()
        self._may_fuse = (
            type(self.selector) in FUSED_SELECTORS
            and (self.unit is None or type(self.unit) is EpisodeExpander)
            and self.records.is_direct
            and not self.has_budget
            and not self.parts.keep_local_state
        )
        self._checked_keys: Keys | None = None

    @property
    def has_epochs(self) -> bool:
        return self.selector.traits.has_epochs

    @property
    def has_budget(self) -> bool:
        return self.rate_limit is not None and self.rate_limit.has_budget

    @property
    def device(self) -> torch.device | None:
        return self.store.columns.device

    @property
    def runs_users_code(self) -> bool:
        return self.collate_fn is not None

    @property
    def usage(self) -> Usage:
        """Held."""
        usage = self.store.indexes[self.usage_name]
        assert isinstance(usage, Usage)
        return usage

    @atomic
    def length(self) -> int:
        """How many records can be sampled."""
        return (
            self.selector.available(1) if self.selector.traits.consumes else self.records.length()
        )

    def counted_length(self) -> int:
        """As the rate limit counts it."""
        return self.length() if self.counts is None else len(self.counts)

    def counted_writes(self) -> int:
        """As the rate limit counts them."""
        return self.store.write_count() if self.counts is None else self.counts.write_count

    def budget(self) -> float:
        """Held. How many more records the rate limit lets out."""
        assert self.rate_limit is not None
        return self.rate_limit.budget(self.counted_writes(), self.usage.counts[RETURNED])

    def blocked_reason(self, size: int) -> str | None:
        if self.rate_limit is not None:
            cost = size * (1 if self.unit is None else self.unit.records_per_anchor)
            if reason := self.rate_limit.blocked_reason(cost, self.counted_length(), self.budget()):
                return reason
        # A user's storage may report fewer records than its ring holds.
        return self.selector.blocked_reason(size) or (None if self.records.length() else A_RECORD)

    def when_ready(self, blocked_reason: Callable[[], str | None], act: Callable[[], T]) -> T:
        return self.store.when_ready(blocked_reason, act)

    def count_wait(self) -> None:
        self.usage.counts[WAITS] += 1

    def draw(self, size: int, keys: Keys | None, groups: int | None = None) -> Batch:
        if keys is not None or groups or self.collate_fn is not None or not self._may_fuse:
            return self._draw(size, keys, groups)
        if self.rate_limit is not None and (
            self.counts is not None or self.store.ring.stored() < self.rate_limit.min_size
        ):
            return self._draw(size, None, None)
        usage: Any = self.store.indexes[self.usage_name]
        selector: Any = self.selector
        unit: Any = self.unit
        rule = unit and unit.link.settings
        basis = self._identity, selector.settings, rule, self.parts.writer.track_generations
        compiled_for, sampler, traits, index = usage.draws.get(size, _NOT_COMPILED)
        if basis == compiled_for:
            if sampler is None:
                return self._draw(size, None, None)
            seeds = self.parts.sampler_seeds or self.seeds
            # A sampler may have moved to another store, or to the index of other episode keys.
            is_current = index is None or selector.index() is index
            if is_current and (drawn := with_allocator(self.allocator, sampler.draw, seeds.next)):
                slots, info, moment, data = drawn
                if traits.time_name is not None and is_batched(data):
                    name_time(data, traits.time_name)
                return Batch(size, slots, info, self.parts.ran_out, moment, data, True)
        batch = self._draw(size, None, None)
        self._compile(size, basis)
        return batch

    def _compile(self, size: int, basis: object) -> None:
        """Held. Fuse later draws of `size`, from the second one that the general path served."""
        usage, store = self.usage, self.store
        if size not in usage.draws:
            if len(usage.draws) >= _FUSED_SIZES:
                usage.draws.clear()
            usage.draws[size] = _NOT_COMPILED
            return
        sampler = None
        if 0 < size * store.columns.record_bytes < LONG_COPY_BYTES:
            annotates, tracks = self.annotator is not None, self.parts.writer.track_generations
            given = store, usage, self.selector, self.unit, size
            sampler = compile_draw(*given, annotates=annotates, tracks=tracks)
        selector: Any = self.selector
        traits = selector.traits
        index = selector.index() if traits.has_priorities or traits.gives_slices else None
        usage.draws[size] = basis, sampler, traits, index

    def _draw(self, size: int, keys: Keys | None, groups: int | None) -> Batch:
        if self.rate_limit is not None:
            self._check_limit(self.rate_limit, size)
        batch, traits = self.select(size, keys, groups), self.selector.traits
        columns = self.store.columns
        is_short = batch.slots.numel() * columns.record_bytes < LONG_COPY_BYTES
        is_short = is_short or columns.decodes_slowly
        # The next write would take consumed slots, and a timeout would lose an epoch's batch.
        if is_short or traits.consumes or (traits.has_epochs and is_limited()):
            batch.data = self.read(batch)
        if traits.has_epochs:
            self.parts.served(batch.ran_out)
        self._count(batch)
        return batch

    def defer(self, size: int, keys: Keys | None, groups: int | None = None) -> Batch:
        if self.rate_limit is not None:
            self._check_limit(self.rate_limit, size)
        batch = self.select(size, keys, groups)
        self.store.deferred[batch] = partial(self._gather_before_write, batch)
        return batch

    def serve(self, batch: Batch) -> None:
        self._count(batch)
        self.parts.served(batch.ran_out)

    def discard(self, batch: Batch) -> None:
        self.store.deferred.pop(batch, None)

    def is_stale(self, batch: Batch) -> bool:
        return self.store.ring.cleared_since(batch.chosen_at)

    def now(self) -> Moment:
        return self.store.ring.now()

    def batches_served(self) -> int:
        return int(self.usage.counts[CALLS])

    def select(
        self,
        size: int,
        keys: Keys | None,
        groups: int | None = None,
        portion: Portion | None = None,
    ) -> Batch:
        """Held. The slots of a batch and their info."""
        if self.parts.keep_local_state:
            self.parts.check_process()
        if keys is not None and keys != self._checked_keys:
            self._check_keys(keys)
        seeds = portion.seeds if portion else self.parts.sampler_seeds or self.seeds
        if groups:
            selection = self.selector.select_groups(groups, size // groups, seeds)
        else:
            selection = self.selector.select(size, seeds)
        traits, ring = self.selector.traits, self.store.ring
        ran_out = selection.ran_out or (self.parts.ran_out and not traits.has_epochs)
        ran_out = ran_out and not traits.consumes  # which may be refilled in time
        if self.marks is not None:
            selection = self.marks.expand(selection, seeds)
        if self.parts.writer.track_generations:
            selection.info[GENERATION_KEY] = ring.generations(selection.slots)
        if self.unit is not None:
            selection.portion = portion
            seeds = seeds if portion else self.parts.unit_seeds or self.seeds
            selection = self.unit.expand(selection, seeds)
        slots, info = selection.slots, selection.info
        as_tuple = traits.gives_slices and ring.ndim == 1
        info[INDEX_KEY] = (slots,) if as_tuple else index_of(slots, ring)
        rest = keys, selection.sources, selection.extra, groups
        return Batch(size, slots, info, ran_out, ring.now(), PENDING, False, *rest)

    def read(self, batch: Batch) -> Data:
        """Held. What is slow to decode is left for `decode`."""
        with_index = self.annotator is None or self.collate_fn is not None
        wanted = batch.slots, batch.sources, batch.keys and self._keys_to_read(batch)
        records = self.records
        allocator = self.allocator if records.is_direct else None  # a user's `get` may keep tensors
        is_slow = self.store.columns.decodes_slowly
        if is_slow and (decode := with_allocator(allocator, records.unlocked_reader, *wanted)):
            return _Undecoded(decode)
        return with_allocator(allocator, records.read, *wanted, with_index)

    def decode(self, batch: Batch) -> Data:
        """The data that was read, without the lock."""
        if type(batch.data) is _Undecoded:
            # A dataset's files are read through NumPy, which hides pinned memory's use from torch.
            allocator = None if isinstance(self.store.columns, ReadOnlyColumns) else self.allocator
            batch.data = with_allocator(allocator, batch.data.decode)
        return batch.data

    def gather(self, batch: Batch) -> None:
        """Copy while others use the buffer; again under the lock if they wrote those records."""
        store = self.store
        try:
            read = store.atomically(self._unlocked_reader, batch)
            try:
                data = PENDING if read is None else with_allocator(self.allocator, read)
            except ValueError as error:  # a value may have left its heap; real damage raises again
                if is_from_handler(error):
                    raise
                data = PENDING
            store.atomically(self._accept, batch, data)
        finally:
            store.deferred.pop(batch, None)

    def finish(self, batch: Batch) -> None:
        data = self.decode(batch)
        if self.collate_fn is None and self.records.lists_records:
            data = self.collated(data, batch.slots.ndim)
        if self.unit is not None and batch.extra is not None:
            if type(data) is list:
                raise TypeError(
                    "n-step and hindsight change a stacked batch; use a transform, not a collate_fn"
                )
            data = self.unit.finish(data, batch.extra)
            if batch.keys is not None:
                data = only(data, (*batch.keys, (INDEX_KEY,)))
        if self.collate_fn is not None:
            data = self.collate_fn(data)
        if self.annotator is not None:
            data = self.annotator.annotated(data, batch, is_collated=self.collate_fn is not None)
        if (name := self.selector.traits.time_name) is not None and is_batched(data):
            name_time(data, name)
        batch.data = data

    def info_of(self, batch: Batch) -> Info:
        return batch.info

    def restore_info(self, batch: Batch) -> None:
        if self.annotator is not None:
            self.annotator.restore(batch)

    def collated(self, data: Data, dims: int = 1) -> Data:
        """What was read at an index of `dims` dimensions, as one batch."""
        if self.collate_fn is not None:
            return self.collate_fn(data)
        if type(data) is not list or not self.records.lists_records:
            return data
        return stack(data if dims == 1 else [self.collated(part, dims - 1) for part in data])

    def _check_limit(self, limit: RateLimit, size: int) -> None:
        """Once a mere minimum is reached, the selector's own errors apply, as without one."""
        may_block = limit.has_budget or self.counted_length() < limit.min_size
        if may_block and (awaited := self.blocked_reason(size)) is not None:
            raise too_early_error(awaited)

    def _check_keys(self, keys: Keys) -> None:
        """Before the selection, so that a mistyped key uses up no records of an epoch."""
        if self.records.ring().stored() and not (self.annotator and self.annotator.has_custom_info):
            self._read_first(tuple(key for key in keys if not self._may_add(key)))
            self._checked_keys = keys

    def _may_add(self, key: Path) -> bool:
        if key == (INDEX_KEY,):
            return self.store.indexed
        stages = filter(None, (self.marks, self.unit))
        return self.annotator is not None and (
            key in _SELECTORS_INFO or any(stage.adds(key) for stage in stages)
        )

    def _read_first(self, keys: Keys) -> None:
        self.records.read(torch.zeros(1, dtype=torch.int64, device=CPU), None, keys, False)

    def _is_stored(self, key: Path) -> bool:
        try:
            self._read_first((key,))
        except KeyError:
            return False
        return True

    def _keys_to_read(self, batch: Batch) -> Keys | None:
        """Those asked for but for the info, and those that the unit needs to finish."""
        assert batch.keys is not None
        computed = [(INDEX_KEY,)] * self.store.indexed
        if self.annotator is not None:
            info = [key if type(key) is tuple else (key,) for key in batch.info if key != INDEX_KEY]
            info += [key[:1] for key in info if key[0] == PAD_KEY]
            if self.collate_fn is not None:  # which runs before the info replaces stored flags
                info = [key for key in info if key in batch.keys and not self._is_stored(key)]
            computed += info
        keys = tuple(key for key in batch.keys if key not in computed)
        if self.unit is None or batch.extra is None:
            return keys
        needed = self.unit.needs(batch.extra)
        return None if needed is None else keys + needed

    def _count(self, batch: Batch) -> None:
        counts = self.usage.counts
        # In one statement, so that no exception comes between them.
        counts[CALLS], counts[RETURNED] = counts[CALLS] + 1, counts[RETURNED] + batch.slots.numel()
        if self.rate_limit is not None and self.rate_limit.has_budget:
            self.store.wake()

    def _is_intact(self, batch: Batch) -> bool:
        """Held. Whether its slots still hold the records that were selected."""
        ring, read = self.store.ring, (batch.slots, *(batch.sources or {}).values())
        return not any(ring.changed_since(batch.chosen_at, slots) for slots in read)

    def _unlocked_reader(self, batch: Batch) -> Callable[[], Any] | None:
        if batch.data is not PENDING or self.store.columns.decodes_slowly:
            return None
        if not self._is_intact(batch):
            return None
        keys = batch.keys and self._keys_to_read(batch)
        return self.records.unlocked_reader(batch.slots, batch.sources, keys)

    def _accept(self, batch: Batch, data: Data) -> None:
        """Held. Take `data`, unless it is PENDING or may be torn; else read, or select again."""
        if batch.data is not PENDING:
            return
        if not self._is_intact(batch):
            data = PENDING
            self._select_again(batch)
        batch.data = self.read(batch) if data is PENDING else data

    def _select_again(self, batch: Batch) -> None:
        holds = self.selector.traits.ignores_contents and self.unit is None
        if not holds or self.is_stale(batch):
            again = self.select(batch.size, batch.keys, batch.groups)
            batch.slots, batch.info = again.slots, again.info
            batch.sources, batch.extra = again.sources, again.extra
            batch.ran_out |= again.ran_out
        elif GENERATION_KEY in batch.info:
            batch.info[GENERATION_KEY] = self.store.ring.generations(batch.slots)

    def _gather_before_write(self, batch: Batch) -> None:
        # Records that are gone and cannot be selected again are for the job to report.
        if self._is_intact(batch) or self.blocked_reason(batch.size) is None:
            self._accept(batch, PENDING)
