"""A buffer as a `Member` of a mixture."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol, cast

import torch
from tensordict import TensorDictBase
from torch import Tensor

from relive.api.adapters.buffers import backend_of, local_backend_of
from relive.api.adapters.parts import named_values
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.resizing import SHARDS_KEY, after_hooks, local_state
from relive.api.buffers.updates import Update
from relive.checkpoint.saves import Save
from relive.engine.columns import Keys
from relive.engine.positions import GENERATION_KEY, WEIGHT_KEY, slots_of
from relive.engine.store import Store, atomic
from relive.mixture.member import (
    PLACE_KEYS,
    SEQUENCE_KEY,
    Deferred,
    Drawn,
    Member,
    State,
    Step,
    Versions,
)
from relive.pipeline.base import Batch
from relive.pipeline.prefetch import Job
from relive.pipeline.reading import Pipeline
from relive.records.convert import reduce_scores, to_scores, to_slots
from relive.records.items import count_records
from relive.records.schema import INDEX_KEY
from relive.records.structure import Path, as_path
from relive.runtime.devices import CPU
from relive.runtime.interrupts import Outcome, always
from relive.runtime.origins import is_custom
from relive.runtime.seeds import Seeds
from relive.selectors.base import Groups, Traits


class BufferMember(Member, Protocol):
    """What a mixture's backend needs of a member, besides its batches and its changes."""

    @property
    def buffer(self) -> ReplayBuffer: ...

    @property
    def annotates(self) -> bool:
        """Whether its batches hold their info."""

    @property
    def is_indexed(self) -> bool:
        """Whether its records are read with their "index"."""

    @property
    def transforms_writes(self) -> bool: ...

    def groups(self, size: int) -> Groups:
        """How a batch divides into slices, prompt groups or single records."""

    def stored_index(self) -> Tensor:
        """That of all its records, if they are in one dimension."""

    def record_batch_size(self) -> tuple[int, ...]:
        """The batch dimensions that each of its records has."""

    def dtypes(self) -> dict[Path, torch.dtype]:
        """Of the tensors that it stores so far."""

    def set_seeds(self, seeds: Seeds) -> None: ...

    def enter_worker(self, seeds: Seeds) -> None:
        """In a DataLoader's worker: stop prefetching, and take any seed from `seeds`."""

    def recipe(self) -> State: ...

    def after_hooks(self, state: State) -> State:
        """A checkpoint's state, as `draft_load` takes it."""


class LocalMember:
    """Draws straight from the buffer's pipeline."""

    def __init__(self, buffer: ReplayBuffer) -> None:
        self.buffer, self.backend = buffer, local_backend_of(buffer)

    @property
    def store(self) -> Store:
        return self.backend.store

    @property
    def pipeline(self) -> Pipeline:
        return self.backend.pipeline

    @property
    def traits(self) -> Traits:
        return self.backend.selector.traits

    @property
    def annotates(self) -> bool:
        return self.backend.source.annotator is not None

    @property
    def is_indexed(self) -> bool:
        return self.store.indexed

    @property
    def transforms_writes(self) -> bool:
        return bool(self.backend.chain.on_write)

    @property
    def uses_up(self) -> bool:
        return self.traits.consumes or self.backend.source.has_budget

    @property
    def runs_users_code(self) -> bool:
        return bool(self.backend.chain.on_read) or self.backend.source.runs_users_code

    def __len__(self) -> int:
        return len(self.buffer)

    def stored_index(self) -> Tensor:
        return torch.arange(len(self.buffer.storage), device=CPU)

    @atomic
    def record_batch_size(self) -> tuple[int, ...]:
        return getattr(self.store.columns.schema, "batch", ())

    def dtypes(self) -> dict[Path, torch.dtype]:
        tensors = getattr(self.store.columns, "tensors", {})
        return {path: tensors[path].dtype for path in tensors}

    def set_seeds(self, seeds: Seeds) -> None:
        self.backend.set_seeds(seeds)

    def enter_worker(self, seeds: Seeds) -> None:
        self.pipeline.prefetcher = None
        if (generator := self.backend.source.seeds.generator) is not None:
            self.buffer.set_rng(torch.Generator(generator.device).manual_seed(seeds.next()))

    # Drawing

    def groups(self, size: int) -> Groups:
        return self.backend.selector.groups(size)

    def is_ready(self, size: int) -> bool:
        return self.buffer.can_sample(size)

    def sleep_until_ready(self, size: int, seconds: float) -> None:
        self.buffer.wait_until_sampleable(size, seconds)

    def check_alive(self) -> None:
        self.pipeline.check_alive()

    @atomic
    def times_cleared(self) -> int:
        return self.store.ring.now()[2]

    @atomic
    def batches_served(self) -> int:
        return self.backend.source.batches_served()

    @atomic
    def available(self, size: int) -> int:
        return self.backend.selector.available(size) if self.buffer.can_sample(size) else 0

    def draw(self, size: int, groups: int | None, keys: Keys | None) -> Drawn:
        pipeline, groups = self.backend.pipeline, groups if self._count_setting() else None
        return self.drawn(pipeline.finish(pipeline.start(size, keys, groups)))

    def defer(self, size: int, groups: int | None, keys: Keys | None) -> Deferred:
        started = self._select(size, groups if self._count_setting() else None, keys)
        batch = started.batch if isinstance(started, Job) else started
        return Deferred(
            self._anchors(batch.slots.numel()),
            batch.ran_out,
            lambda: self.drawn(self.pipeline.finish(started)),
            partial(self.store.atomically, self.backend.source.discard, batch),
        )

    def drawn(self, batch: Batch) -> Drawn:
        shape = batch.slots.shape
        return Drawn(batch.data, batch.info, shape, self._anchors(shape.numel()), batch.ran_out)

    @atomic
    def _select(self, size: int, groups: int | None, keys: Keys | None) -> Batch | Job:
        if self.pipeline.prefetch:
            return self.pipeline.start(size, keys, groups)
        self.check_alive()
        self.backend.source.serve(batch := self.backend.source.defer(size, keys, groups))
        return batch

    def fixed_groups(self) -> int | None:
        """The sampler's number of slices or groups. Without one, the size alone decides."""
        name = self._count_setting()
        return None if name is None else vars(self.backend.sampler)[name]

    def _count_setting(self) -> str | None:
        settings = vars(self.backend.sampler)
        return next(filter(settings.get, ("num_slices", "num_groups")), None)

    def _anchors(self, records: int) -> int:
        unit = self.backend.source.unit
        return records if unit is None else -(-records // unit.records_per_anchor)

    # Changing

    def prepare(self, records: Any) -> Any:
        return self.backend.inverted(records, 0) if self.backend.chain.on_write else records

    def encode(self, records: Any) -> object:
        return None if self.store.columns.has_views else self.backend.encode(records, 0)

    def plan_write(
        self,
        records: Any,
        prioritize: bool | None,
        written: Callable[[Tensor, Tensor], None],
        encoded: object = None,
    ) -> Step:
        backend, is_plain = self.backend, prioritize is False
        if prioritize and self.traits.has_priorities and not self.annotates:
            raise NotImplementedError("only TensorDict buffers read priorities from their data")
        if is_plain:
            placed = records if encoded is None else encoded
            backend.placer.check(placed)
            place = partial(backend.placer.place, placed, 0)
        else:
            backend.check_write(records, encoded)
            place = partial(backend.write, records, 0, encoded)
        counts: list[int] = []

        def write() -> None:
            counts.append(backend.write_count())
            if counts[-1] == counts[0]:  # or else this is a repeat, and they are written
                index = place()
                written(index, backend.writer.generations_of(index))

        return write

    def plan_priorities(self, index: Tensor, priorities: Tensor | None) -> Step:
        self._stored_slots(index)
        if priorities is None:
            return partial(self.buffer.mark_update, index)
        self.backend.selector.check_priorities(priorities.contiguous())
        return partial(self.buffer.update_priority, index, priorities)

    def plan_batch_priorities(self, batch: TensorDictBase) -> Step:
        buffer, ring = self.buffer, self.backend.records.ring()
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
        step, result = self.backend.plan_update(Update(index, generations, entries, *versions))
        return step, result.updated, result.version_rejected

    def plan_entries(self, index: Tensor, entries: dict[Path, Any]) -> Step:
        return self.backend.records.plan_entries(self._stored_slots(index), entries)

    def _stored_slots(self, index: Tensor) -> Tensor:
        ring = self.backend.records.ring()
        slots, stored = slots_of(index, ring), ring.stored()
        if slots.numel() and int(slots.max()) >= stored:
            raise IndexError(f"index {int(slots.max())} is outside the {stored} stored records")
        return slots

    # Saving

    def saved_store(self) -> Store | None:
        return self.backend.saved_store()

    def snapshot(self, save: Save | None) -> State:
        backend, records = self.backend, self.backend.records
        if save is not None:
            return backend.state.snapshot(records.snapshot_for(save))
        state = backend.state.snapshot(records.snapshot())
        state["_sampler"] = state["_sampler"] | named_values(backend.sampler)
        state["_writer"] = state["_writer"] | named_values(backend.writer)
        return state

    def draft_load(self, state: State, outcome: Outcome) -> None:
        if SHARDS_KEY in state:
            state = local_state(self.backend, state)
        self.backend.state.draft_load(state, outcome)

    def recipe(self) -> State:
        return self.backend.recipe()

    def after_hooks(self, state: State) -> State:
        return after_hooks(self.backend, state)


class SampledMember(LocalMember):
    """Draws by calling `buffer.sample(size)`, which a user's subclass overrides.

    That may take no further argument, so a part's info is what its data holds.
    """

    def draw(self, size: int, groups: int | None, keys: Keys | None) -> Drawn:
        options: dict[str, Any] = {} if keys is None else {"keys": keys}
        sample = partial(self.buffer.sample, size, **options)
        if groups is None or (setting := self._count_setting()) is None:
            data = sample()
        else:
            data = self.store.atomically(self._with_count, setting, groups, sample)
        ran_out = backend_of(self.buffer).pipeline.ran_out
        if not (self.annotates and isinstance(data, TensorDictBase)):
            anchors = self._anchors(count_records(data)) if ran_out else size
            return Drawn(data, {}, torch.Size(), anchors, ran_out)
        info = {key: data[key] for key in (*PLACE_KEYS, WEIGHT_KEY, SEQUENCE_KEY) if key in data}
        return Drawn(data, info, data.shape, self._anchors(data.numel()), ran_out)

    def defer(self, size: int, groups: int | None, keys: Keys | None) -> Deferred:
        drawn = self.draw(size, groups, keys)
        return Deferred(drawn.anchors, drawn.ran_out, lambda: drawn, lambda: None)

    def _with_count(self, setting: str, groups: int, sample: Callable[[], Any]) -> Any:
        """Held. `sample` while the sampler's number of slices or groups is that of a share."""
        if self.pipeline.prefetch:
            message = f"a mix's shares vary, so a dataset with {setting} stops prefetching"
            warnings.warn(message, stacklevel=1)
            self.pipeline.discard_prefetched()
            self.pipeline.prefetcher = None
        sampler = self.backend.sampler
        with always(setattr, sampler, setting, getattr(sampler, setting)):
            setattr(sampler, setting, groups)
            return sample()


class _MakesMembers(Protocol):
    """The backend of a remote buffer."""

    def member(self, buffer: ReplayBuffer) -> BufferMember: ...


def member_of(buffer: ReplayBuffer, *, own_sample: bool = False) -> BufferMember:
    """With `own_sample`, a local one draws through its class's `sample` if that overrides ours."""
    if buffer.service_backend == "ray":
        return cast(_MakesMembers, backend_of(buffer)).member(buffer)
    is_sampled = own_sample and is_custom(type(buffer), "sample")
    return SampledMember(buffer) if is_sampled else LocalMember(buffer)


def local_members(members: Sequence[BufferMember], what: str) -> list[LocalMember]:
    """Raises if one is remote. `what` needs them here."""
    local = [member for member in members if isinstance(member, LocalMember)]
    if len(local) < len(members):
        raise TypeError(f"{what} needs local members, and one of these is a RayReplayBuffer")
    return local
