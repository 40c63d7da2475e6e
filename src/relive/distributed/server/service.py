"""The methods that a shard serves on top of its buffer's own. It knows nothing of Ray."""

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
from relive.distributed.server import draws
from relive.distributed.server.config import ShardConfig, episode_keys
from relive.distributed.transport.encoded import encodings_of, read_encoded
from relive.engine.columns import ONE_STEP, Keys
from relive.fields.tensor_columns import TensorColumns
from relive.indexes.usage import WAITS
from relive.pipeline.placers import RoundRobinPlacer
from relive.records.convert import to_scores
from relive.records.structure import Path
from relive.runtime.failures import PackedError, pack_error
from relive.runtime.interrupts import Expired
from relive.runtime.origins import is_custom

_UPDATE = "update_tensordict_priority"
P = TypeVar("P", bound=Part)


class Failure(NamedTuple):
    """Takes the place of a batch that raised."""

    error: PackedError


class RemoteMethod:
    """Sent in place of an attribute that is a method, which must be called in the shard."""


class Service:
    def __init__(self, buffer: ReplayBuffer, *, is_sharded: bool) -> None:
        self.buffer, self._is_sharded, self._writers_seen = buffer, is_sharded, 0
        self.member = LocalMember(buffer)
        self.member.backend.holds_writers_back = not is_sharded
        self._served: list[Tensor] = []
        self._check(buffer.sampler, buffer.writer)

    def config(self) -> ShardConfig:
        buffer, traits, backend = self.buffer, self.member.traits, self.member.backend
        return ShardConfig(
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
        """The slots of the batches that were sampled since the last call."""
        served, self._served = self._served, []
        if len(served) > 1:
            return torch.cat([slots.reshape(-1) for slots in served])
        return served[0] if served else None

    def apply(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        return function(self, *arguments)

    run_exclusive = apply

    def attribute(self, path: tuple[str, ...]) -> Any:
        value = reduce(getattr, path, self.buffer)
        return RemoteMethod() if hasattr(value, "__self__") else value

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
        """Up to `count` samples, each with whether it ended an epoch. The last may be an error."""
        buffer, pipeline = self.buffer, self.member.pipeline
        if ahead and not buffer.can_sample(size):
            return []
        sample = partial(buffer.sample, size, **options, return_info=with_info)
        if groups and self.member.fixed_groups():
            sample = partial(self._draw_groups, size, groups, with_info, options.get("keys"))
        if size != pipeline.batch_size:
            warnings.filterwarnings("ignore", r"sampling \d+ records")  # the client has warned
        made: list[Any] = []
        for _ in range(count):
            try:
                made.append((read_encoded(buffer, sample), pipeline.ran_out))
            except Exception as error:
                if isinstance(error, Expired) and options.get("wait"):
                    self.count_waits(-1)  # the client counts one wait for all its attempts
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

    def _draw_groups(self, size: int, groups: int, with_info: bool, keys: Keys | None) -> Any:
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
        if self._is_sharded:
            draws.check_empty(made)
        return self.buffer.set_storage(made, collate_fn)

    # The rest is used only when there are several shards.

    def next_writer_number(self) -> int:
        """Counts up, so that writers start at different shards."""
        self._writers_seen += 1
        return self._writers_seen - 1

    def status(self, size: int, groups: int | None) -> draws.Status:
        return draws.status_of(self.member, size, groups)

    def status_if_known(self, size: int, groups: int | None) -> draws.Status | None:
        try:
            return self.status(size, groups)
        except Exception:  # this request succeeded; the next draw will raise the error
            return None

    def draw(
        self,
        size: int,
        groups: int | None,
        offset: int,
        keys: Keys | None,
        with_info: bool,
        requests: list[tuple[Any, ...]],
    ) -> tuple[draws.Status, list[draws.PartialBatch]]:
        """The shard's status before the draws, and a partial batch for each of `requests`."""
        self.member.check_alive()
        status, made = self.status(size, groups), []
        for request in requests:
            given = draws.PartRequest(*request), offset, keys, with_info
            part, batch = draws.draw(self.member, status, *given)
            made.append(part)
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

    def query_at_offset(self, offset: int, /, *arguments: Any, **options: Any) -> list[Trajectory]:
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
        """Complete a write that was stored just before a kill, and return its index.

        The kill may have come before the records' priorities were set.
        """
        backend, is_one = self.member.backend, name == "add"
        if options.get("update_priority") is not False and not backend.chain.on_write:
            priorities = backend.priorities_in(data, ONE_STEP if is_one else backend.dim_extend)
            if priorities is not None:
                self.buffer.update_priority(slots, priorities.view(-1))
        if not is_one or backend.storage.ndim > 1:
            return slots
        return int(slots) if slots >= 0 else None

    def _check(self, sampler: Sampler, writer: Writer) -> None:
        if self._is_sharded:
            draws.check_shardable(self.buffer, sampler, writer)


def _attributes_of(buffer: ReplayBuffer) -> tuple[str, ...]:
    kind = type(buffer)
    declared = (name for name in dir(kind) if not callable(getattr(kind, name, None)))
    return tuple(sorted({name for name in (*vars(buffer), *declared) if name[0] != "_"}))


def _without_records(part: P, successor: P) -> P:
    """Detach a replaced part from its storage, so that the reply carries no records."""
    if part is not successor:
        detach(part)
        vars(part).pop("_storage", None)
    return part
