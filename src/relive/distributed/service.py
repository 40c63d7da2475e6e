"""What a shard can do with its buffer. Any other call goes to the buffer itself."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from relive.api.adapters.members import LocalMember
from relive.api.adapters.parts import detach
from relive.api.adapters.samplers import raise_highest_priority
from relive.api.buffers.arguments import make_part
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.trajectory import Trajectory
from relive.api.buffers.updates import ConditionalUpdateResult, Update, entries_in
from relive.api.parts import Part
from relive.api.samplers.base import Sampler
from relive.api.samplers.prioritized import PrioritizedSampler
from relive.api.samplers.staleness import StalenessAwareSampler
from relive.api.storages.base import Storage
from relive.api.writers.base import Writer
from relive.distributed import draws
from relive.distributed.encoded import encodings_of, read_encoded
from relive.distributed.placement import EpisodeKeys, episode_keys
from relive.engine.columns import ONE_STEP, Keys
from relive.fields.tensor_columns import TensorColumns
from relive.indexes.usage import WAITS
from relive.pipeline.placers import RoundRobinPlacer
from relive.pipeline.rate_limit import RateLimit
from relive.records.convert import to_scores
from relive.records.structure import Path
from relive.runtime.failures import PackedError, pack_error
from relive.runtime.interrupts import Expired
from relive.runtime.origins import is_custom
from relive.selectors.base import Traits

_UPDATE = "update_tensordict_priority"
P = TypeVar("P", bound=Part)


class Facts(NamedTuple):
    """What a handle needs at every call, and only a setting changes."""

    batch_size: int | None
    max_size: int
    ndim: int
    dim_extend: int
    writers_wait: bool
    sampling_uses_up: bool  # records, or a budget
    has_epochs: bool
    priority_key: Any  # None unless the buffer can take priorities from a batch
    episode_keys: EpisodeKeys
    own_priority_update: bool  # which may read any key of a batch
    attributes: tuple[str, ...]  # the public ones that are not methods
    traits: Traits
    annotates: bool  # whether batches hold their info
    lists_records: bool
    records_per_anchor: int
    runs_users_code: bool  # on a batch
    rate_limit: RateLimit | None
    is_ready_as_a_whole: bool  # and not as soon as one shard could serve alone
    encodings: object


class Failure(NamedTuple):
    """In the place of a batch that could not be made."""

    error: PackedError


class Method:
    """Stands for an attribute that must be called where it is."""


class Service:
    def __init__(self, buffer: ReplayBuffer, *, one_of_many: bool) -> None:
        self.buffer, self._one_of_many, self._writers_met = buffer, one_of_many, 0
        self.member = LocalMember(buffer)
        self.member.backend.holds_writers_back = not one_of_many
        self._served: list[Tensor] = []
        self._check(buffer.sampler, buffer.writer)

    def facts(self) -> Facts:
        buffer, traits, backend = self.buffer, self.member.traits, self.member.backend
        return Facts(
            buffer.batch_size,
            buffer.storage.max_size,
            buffer.storage.ndim,
            buffer.dim_extend,
            hasattr(buffer, "max_budget"),
            self.member.uses_up,
            traits.has_epochs,
            getattr(buffer, "priority_key", None) if traits.has_priorities else None,
            episode_keys(buffer),
            hasattr(buffer, _UPDATE) and is_custom(type(buffer), _UPDATE),
            _attributes_of(buffer),
            traits,
            self.member.annotates,
            backend.lists_records,
            1 if (unit := backend.source.unit) is None else unit.records_per_anchor,
            self.member.runs_users_code,
            backend.preset.rate_limit,
            backend.preset.rate_limit is not None
            or isinstance(buffer.sampler, StalenessAwareSampler),
            encodings_of(buffer),
        )

    def only_copies_writes(self) -> bool:
        """Whether nothing keeps or changes the tensors that a write is given."""
        backend = self.member.backend
        return (
            isinstance(backend.store.columns, TensorColumns)
            and backend.records.sets_directly
            and type(backend.placer) is RoundRobinPlacer
            and not backend.chain.on_write
            and not is_custom(type(self.buffer), "add", "extend")
        )

    def take_served(self) -> Tensor | None:
        """The slots of the batches that were made since this was last asked."""
        served, self._served = self._served, []
        if len(served) > 1:
            return torch.cat([slots.reshape(-1) for slots in served])
        return served[0] if served else None

    def apply(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        return function(self, *arguments)

    work_alone = apply

    def attribute(self, path: tuple[str, ...]) -> Any:
        value = reduce(getattr, path, self.buffer)
        return Method() if hasattr(value, "__self__") else value

    def describe(self, role: str, function: Callable[[Any], Any]) -> Any:
        return function(getattr(self.buffer, role))

    def set_attribute(self, path: tuple[str, ...], value: Any) -> None:
        setattr(reduce(getattr, path[:-1], self.buffer), path[-1], value)

    def call_attribute(self, path: tuple[str, ...], /, *arguments: Any, **options: Any) -> Any:
        method: Any = reduce(getattr, path, self.buffer)
        return method(*arguments, **options)

    def __getitem__(self, index: Any) -> object:
        return read_encoded(self.buffer, lambda: self.buffer[index])

    def batches(
        self,
        count: int,
        size: int,
        groups: int | None,
        with_info: bool,
        options: dict[str, Any],
        ahead: bool,
    ) -> list[Any]:
        """Up to `count` samples, each with whether it ended an epoch; the last may be a failure."""
        buffer, pipeline = self.buffer, self.member.pipeline
        if ahead and not buffer.can_sample(size):
            return []
        sample = partial(buffer.sample, size, **options, return_info=with_info)
        if groups and self.member.fixed_groups():
            sample = partial(self._share, size, groups, with_info, options.get("keys"))
        if size != pipeline.batch_size:
            warnings.filterwarnings("ignore", r"sampling \d+ records")  # the handle has said so
        made: list[Any] = []
        for _ in range(count):
            try:
                made.append((read_encoded(buffer, sample), pipeline.ran_out))
            except Exception as error:
                if isinstance(error, Expired) and options.get("wait"):
                    self.count_waits(-1)  # the handle counts one for all its attempts
                return [*made, Failure(pack_error(error))]
            if pipeline.served is not None:
                self._served.append(pipeline.served)
            if pipeline.ran_out:
                break
        return made

    def count_waits(self, more: int) -> None:
        def count() -> None:
            counts = self.member.backend.source.usage.counts
            counts[WAITS] = max(counts[WAITS] + more, 0)

        self.member.store.atomically(count)

    def _share(self, size: int, groups: int, with_info: bool, keys: Keys | None) -> Any:
        drawn = self.member.draw(size, groups, keys)
        return (drawn.data, drawn.info) if with_info else drawn.data

    def set_sampler(self, sampler: Any) -> Sampler:
        made: Sampler = make_part("sampler", sampler, Sampler)
        self._check(made, self.buffer.writer)
        return _without_records(self.buffer.set_sampler(made), made)

    def set_writer(self, writer: Any) -> Writer:
        made: Writer = make_part("writer", writer, Writer)
        self._check(self.buffer.sampler, made)
        return _without_records(self.buffer.set_writer(made), made)

    def set_storage(self, storage: Any, collate_fn: Any = None) -> Storage:
        made: Storage = make_part("storage", storage, Storage)
        if self._one_of_many:
            draws.check_empty(made)
        return self.buffer.set_storage(made, collate_fn)

    # The rest serves one of many shards.

    def turn(self) -> int:
        """Counts up, so that writers start at different shards."""
        self._writers_met += 1
        return self._writers_met - 1

    def status(self, size: int, groups: int | None) -> draws.Status:
        return draws.status_of(self.member, size, groups)

    def status_if_known(self, size: int, groups: int | None) -> draws.Status | None:
        try:
            return self.status(size, groups)
        except Exception:  # it is for the next draw to raise, and not for a call that succeeded
            return None

    def draw(
        self,
        size: int,
        groups: int | None,
        offset: int,
        keys: Keys | None,
        with_info: bool,
        shares: list[tuple[Any, ...]],
    ) -> tuple[draws.Status, list[draws.Piece]]:
        """Its status before the draws, and a piece for each of `shares`."""
        self.member.check_alive()
        status, made = self.status(size, groups), []
        for share in shares:
            given = draws.Share(*share), offset, keys, with_info
            piece, batch = draws.draw(self.member, status, *given)
            made.append(piece)
            if batch is not None:
                self._served.append(batch.slots)
        return status, made

    def refund(self, calls: int, records: int) -> None:
        draws.refund(self.member, calls, records)

    def check_write(self, data: Any, update_priority: bool | None) -> None:
        member = self.member
        records = member.prepare(data)
        member.store.atomically(member.plan_write, records, update_priority, lambda *_: None)

    def check_priorities(self, values: Any) -> None:
        priorities = to_scores(values, ("priority",))
        self.member.store.atomically(self.member.backend.selector.check_priorities, priorities)

    def check_update(self, index: Tensor, patch: Any, **rest: Any) -> None:
        update = Update(index, entries=entries_in(patch), **rest)
        self.member.store.atomically(self.member.backend.plan_update, update)

    def update_at(self, index: Tensor, **update: Any) -> ConditionalUpdateResult:
        return self.buffer.update_if_present(index=index, **update)

    def highest_priority(self) -> float:
        sampler = self.buffer.sampler
        return sampler.default_priority if isinstance(sampler, PrioritizedSampler) else 0.0

    def raise_highest_priority(self, value: float) -> None:
        if isinstance(self.buffer.sampler, PrioritizedSampler):
            raise_highest_priority(self.buffer.sampler, value)

    def read(self, slots: Tensor, offset: int) -> Any:
        def read() -> Any:
            data = self.buffer[slots if slots.ndim else int(slots)]
            draws.shift_own_index(self.member, data, offset)
            return data

        return read_encoded(self.buffer, read)

    def matches(self, offset: int, /, *arguments: Any, **options: Any) -> list[Trajectory]:
        found = self.buffer.query(*arguments, **options)
        for trajectory in found:
            draws.shift_own_index(self.member, trajectory.data, offset)
        return found

    def check_edit(self, slots: Tensor, value: Any) -> None:
        backend = self.member.backend
        value = backend.inverted_edit(slots, value) if backend.chain.on_write else value
        backend.store.atomically(backend.store.columns.check, value, slots.ndim, partial=True)

    def check_entries(self, slots: Tensor, entries: dict[Path, Any]) -> None:
        self.member.store.atomically(self.member.plan_entries, slots, entries)

    def write_entries(self, slots: Tensor, entries: dict[Path, Any]) -> None:
        self.member.store.atomically(lambda: self.member.plan_entries(slots, entries)())

    def finish_write(self, name: str, slots: Tensor, data: Any, options: dict[str, Any]) -> Any:
        """The index of a write that a kill cut short. Users' code may set priorities afterwards."""
        backend, is_one = self.member.backend, name == "add"
        if options.get("update_priority") is not False and not backend.chain.on_write:
            priorities = backend.priorities_in(data, ONE_STEP if is_one else backend.dim_extend)
            if priorities is not None:
                self.buffer.update_priority(slots, priorities.view(-1))
        if not is_one or backend.storage.ndim > 1:
            return slots
        return int(slots) if slots >= 0 else None

    def _check(self, sampler: Sampler, writer: Writer) -> None:
        if self._one_of_many:
            draws.check_shardable(self.buffer, sampler, writer)


def _attributes_of(buffer: ReplayBuffer) -> tuple[str, ...]:
    kind = type(buffer)
    declared = (name for name in dir(kind) if not callable(getattr(kind, name, None)))
    return tuple(sorted({name for name in (*vars(buffer), *declared) if name[0] != "_"}))


def _without_records(part: P, successor: P) -> P:
    """A part that was replaced, with its own state but not its storage's."""
    if part is not successor:
        detach(part)
        vars(part).pop("_storage", None)
    return part
