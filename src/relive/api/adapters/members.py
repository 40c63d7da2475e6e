"""A local buffer as a `Member` of a mixture, or as the content of a shard."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from relive.api.adapters.parts import check_shareable, named_values
from relive.api.adapters.samplers import selector_for, traits_of
from relive.api.adapters.storages import records_of
from relive.api.adapters.transforms import Compose
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.samplers.base import Sampler
from relive.api.samplers.prioritized import WEIGHT_KEY
from relive.api.storages.base import Storage
from relive.checkpoint.saves import Save
from relive.checkpoint.torchrl_state import TorchRLCheckpoint
from relive.engine.binding import Binding
from relive.engine.positions import GENERATION_KEY, Info, slots_of
from relive.engine.ring import Ring
from relive.engine.store import MID_CALL_MESSAGE, Store, atomic
from relive.indexes.usage import CALLS
from relive.mixture.member import Drawn, State, Step, Versions, Weight
from relive.pipeline.base import PENDING
from relive.records.convert import reduce_scores, to_scores, to_slots
from relive.records.schema import INDEX_KEY
from relive.records.structure import Path, as_path, is_batched
from relive.runtime.devices import CPU
from relive.runtime.interrupts import Outcome, always
from relive.runtime.seeds import Seeds
from relive.selectors.base import Selector


class LocalMember:
    """With `calls_sample`, draws go through the buffer's `sample`, which a user may override."""

    def __init__(self, buffer: ReplayBuffer, *, calls_sample: bool = False) -> None:
        self.buffer, self._calls_sample = buffer, calls_sample

    @property
    def store(self) -> Store:
        return self.buffer._engine

    @property
    def selector(self) -> Selector:
        return selector_for(self.buffer.sampler, records_of(self.buffer.storage))

    @property
    def seeds(self) -> Seeds:
        return self.buffer._seeds

    @property
    def consumes(self) -> bool:
        return self.buffer._sampler._consumes

    @property
    def has_priorities(self) -> bool:
        return traits_of(self.buffer.sampler).has_priorities

    @property
    def annotates(self) -> bool:
        """Whether its batches hold their info."""
        return self.buffer._annotates

    @property
    def ran_out(self) -> bool:
        """Whether the last batch that it gave ended an epoch."""
        return self.buffer._ran_out

    @property
    def transforms_writes(self) -> bool:
        return bool(self.buffer.transform._on_write)

    def __len__(self) -> int:
        return len(self.buffer)

    def ring(self) -> Ring:
        """Held."""
        return self.buffer.storage._ring()

    def use_seeds(self, seeds: Seeds) -> None:
        self.buffer._discard_prefetched()
        self.buffer._use_seeds(seeds)

    def continue_with(self, seeds: Seeds) -> None:
        """`use_seeds` for those of a loaded state, whose prefetched batches stay."""
        self.buffer._use_seeds(seeds)

    def check_alive(self) -> None:
        self.buffer._check_alive()

    def check_shareable(self) -> None:
        check_shareable(self.buffer.sampler, self.buffer.writer)

    def available(self, size: int) -> int:
        buffer = self.buffer
        return available_in(buffer.sampler, buffer.storage, size) if buffer.can_sample(size) else 0

    def groups(self, size: int) -> tuple[int, int]:
        return self.selector.groups(size)

    @atomic
    def weigh(self, size: int) -> Weight:
        selector, reason = self.selector, self.buffer._blocked_reason(size)
        mass = selector.mass(size)
        total, length = mass.total if reason is None else 0.0, len(self.buffer.storage)
        return Weight(total, mass.least, *selector.groups(size), reason, length)

    def draw(self, size: int, groups: int | None = None) -> Drawn:
        buffer = self.buffer
        if groups is not None and (name := self._count_setting()):
            if buffer.prefetch:
                warnings.warn(
                    f"a mix's shares vary, so a dataset with {name} stops prefetching", stacklevel=7
                )
                buffer._discard_prefetched()
                buffer._prefetcher = None
            settings = vars(buffer.sampler)
            with self.store.lock, always(settings.__setitem__, name, settings[name]):
                settings[name] = groups
                return self.draw(size)
        if self._calls_sample:
            data, info = buffer.sample(size, True)
            index = info[INDEX_KEY]
            shape = (index[0] if isinstance(index, tuple) else index).shape
        else:
            batch = buffer._sample_exactly(size)
            data, info, shape = batch.data, batch.info, batch.slots.shape
        anchors = -(-shape.numel() // buffer.sample_unit._records_per_anchor)
        return Drawn(data, info, shape, anchors, buffer._ran_out)

    def draw_part(
        self,
        groups: int,
        each: int,
        least_mass: float,
        counted: bool,
        relabel: Callable[[Info, Any], None],
    ) -> Drawn:
        """A shard's part of a batch, weighted against the `least_mass` of the other shards.

        `relabel` gets the info, and the records if they hold an index of their own, before the
        transforms do.
        """
        buffer, store, settings = self.buffer, self.store, vars(self.buffer.sampler)
        with store.lock, always(settings.update, dict(settings)):
            if settings.get("num_slices"):
                settings["num_slices"], settings["slice_len"] = None, each
            batch: Any = buffer._start(groups * each)
            if batch.data is PENDING:
                batch.data = buffer._read(batch)
            buffer._state_in(store).counts[CALLS] -= not counted
            if WEIGHT_KEY in batch.info:
                mass = self.selector.mass(groups * each)
                ratio = min(least_mass / mass.least, 1.0)
                batch.info[WEIGHT_KEY] = batch.info[WEIGHT_KEY] * ratio**mass.beta
        indexed = not buffer._annotates and store.indexed and is_batched(batch.data)
        relabel(batch.info, batch.data if indexed else None)
        buffer._complete(batch)
        anchors = batch.slots.numel() // buffer.sample_unit._records_per_anchor
        return Drawn(batch.data, batch.info, batch.slots.shape, anchors, False)

    def prepare(self, records: Any) -> Any:
        return self.buffer._inverted_batch(records) if self.transforms_writes else records

    def plan_write(
        self, records: Any, prioritize: bool | None, written: Callable[[Tensor, Tensor], None]
    ) -> Step:
        buffer = self.buffer
        if prioritize and self.has_priorities and not hasattr(buffer, "priority_key"):
            raise NotImplementedError("only TensorDict buffers read priorities from their data")
        kind = ReplayBuffer if prioritize is False else type(buffer)
        kind._check_write(buffer, records)
        counts: list[int] = []

        def write() -> None:
            counts.append(buffer.write_count)
            if counts[-1] == counts[0]:  # or else this is a repeat, and they are written
                index = kind._write(buffer, records, 0)
                written(index, buffer.writer.generations_of(index))

        return write

    def plan_priorities(self, index: Tensor, priorities: Tensor | None) -> Step:
        self.buffer._check_priority_update(index, priorities)
        if priorities is None:
            return partial(self.buffer.mark_update, index)
        return partial(self.buffer.update_priority, index, priorities)

    def plan_batch_priorities(self, batch: TensorDictBase) -> Step:
        buffer, ring = self.buffer, self.ring()
        key = getattr(buffer, "priority_key", "td_error")
        values, path = batch.get(key, None), as_path(key)
        slots = slots_of(batch[INDEX_KEY], ring, (ring.rows, *ring.lane_shape))
        if (generations := batch.get(GENERATION_KEY, None)) is not None:
            slots = ring.still_present(slots, to_slots(generations))
        index = ring.coordinates(slots)
        step = self.plan_priorities(index, None if values is None else to_scores(values, path))
        if hasattr(buffer, "update_tensordict_priority"):
            return partial(buffer.update_tensordict_priority, batch)
        if values is None:
            return step
        reduction = getattr(buffer.sampler, "reduction", "max")
        return self.plan_priorities(index, reduce_scores(values, batch.shape, reduction, path))

    def plan_update(
        self, index: Tensor, generations: Tensor, entries: dict[Path, Any], versions: Versions
    ) -> tuple[Step, Tensor, Tensor | None]:
        step, result = self.buffer._plan_update(index, generations, entries, *versions)
        return step, result.updated, result.version_rejected

    def plan_entries(self, slots: Tensor, entries: dict[Path, Any]) -> Step:
        """Held."""
        return self.buffer.storage._plan_entries(slots, entries)

    def without_record_dims(self, generation: Any, index: Any) -> Callable[[Any], Any] | None:
        return self.buffer._without_record_dims(generation, index)

    @atomic
    def check_update(self, index: Tensor, **update: Any) -> None:
        self.buffer._plan_update_of_patch(index=index, **update)

    def check_edit(self, slots: Tensor, value: Any) -> None:
        value = self.buffer._inverted_edit(slots, value) if self.transforms_writes else value
        self.store.atomically(self.store.columns.check, value, slots.ndim, partial=True)

    @atomic
    def prioritize_written(self, index: Any, data: Any, step_axis: int) -> None:
        """Give records that are stored the priorities that `data` brought."""
        buffer: Any = self.buffer
        if (values := buffer._given_priorities(data)) is not None:
            priorities = buffer._written_priorities(values, step_axis)
            buffer.update_priority(torch.as_tensor(index, device=CPU), priorities.view(-1))

    def saved_store(self) -> Store | None:
        return self.buffer._saved_store()

    def finish_prefetch(self) -> None:
        if self.store.is_held() and not self.store.user_holds:
            raise RuntimeError(MID_CALL_MESSAGE)
        self.buffer._finished_jobs()

    def is_idle(self) -> bool:
        return all(job.done for job in self.buffer._queued_jobs())

    def snapshot(self, save: Save | None) -> State:
        buffer, storage = self.buffer, self.buffer.storage
        rows = storage._snapshot() if save is None else storage._snapshot_for(save)
        state = buffer._snapshot_all(rows, buffer._prefetched())
        if save is None:
            state["_sampler"] |= named_values(buffer.sampler)
            state["_writer"] |= named_values(buffer.writer)
        return state

    def recipe(self) -> State:
        return self.buffer._recipe()

    def after_hooks(self, state: State) -> State:
        return self.buffer._after_hooks(state)

    def draft_load(self, state: State, outcome: Outcome) -> None:
        self.buffer._draft_load(state, outcome)

    def _count_setting(self) -> str | None:
        settings = vars(self.buffer.sampler)
        return next((name for name in ("num_slices", "num_groups") if settings.get(name)), None)


def available_in(sampler: Sampler, storage: Storage, size: int) -> int:
    return sampler._available_now(storage, size)


def inverse_steps(transform: Compose) -> bool:
    return bool(transform._on_write)


def saved_options(kind: type[ReplayBuffer]) -> Iterator[str]:
    """The arguments of a buffer's class that its recipe holds."""
    return iter(kind._saved_options)


def rebuilt(
    kind: type[ReplayBuffer],
    general: type[ReplayBuffer],
    arguments: dict[str, Any],
    store: Store | None,
    usage_name: str | None,
) -> ReplayBuffer:
    """A `kind` from the arguments of `general`. With a `store`, it joins what is there."""
    buffer = kind.__new__(kind)
    if store is not None and usage_name is not None:
        buffer._binding = Binding(store, usage_name, idle=False)
    buffer._owns_recipe = store is None
    general.__init__(buffer, **arguments)
    return buffer


def load_saved(buffer: Any, state: State) -> None:
    """`load_state_dict` for the state in a checkpoint, to which load hooks apply."""
    buffer._load(state)


def load_torchrl(buffer: ReplayBuffer, saved: TorchRLCheckpoint) -> None:
    buffer._load_torchrl(saved)


def store_of(storage: Storage) -> Store | None:
    """None if a user's storage has not called the constructor of its base."""
    return getattr(storage, "_engine", None)
