"""The backend of a buffer that is made of others, and the buffer over it."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, NoReturn, TypeVar

import torch
from tensordict import TensorDictBase

from relive.api.adapters.buffers import backend_of
from relive.api.adapters.members import BufferMember, local_members
from relive.api.adapters.transforms import Chain
from relive.api.arguments import Argument
from relive.api.buffers import exports
from relive.api.buffers.backend import State, Worker
from relive.api.buffers.queries import Predicate, as_trajectory
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.trajectory import Trajectory
from relive.api.buffers.updates import ConditionalUpdateResult, Update, without_dims
from relive.api.storages.base import Storage
from relive.checkpoint.hooks import Hook
from relive.checkpoint.saves import Save
from relive.indexes.usage import summed_stats
from relive.mixture import saving, updates
from relive.mixture.joining import Concatenation
from relive.mixture.member import Step, Versions, all_held, at_one_instant, is_remote
from relive.mixture.routing import in_shape, order_of, routed_index, routes
from relive.mixture.source import MixturePipeline, MixtureSource
from relive.pipeline.base import Transform
from relive.pipeline.delivery import Delivery
from relive.pipeline.rate_limit import RateLimit
from relive.pipeline.reading import checked_batches
from relive.records.items import private_copy
from relive.records.rows import at_rows
from relive.records.schema import INDEX_KEY
from relive.records.structure import NestedKey, Path, lookup
from relive.runtime.interrupts import Outcome, all_or_none, contextmanager
from relive.runtime.numbers import whole_number
from relive.runtime.seeds import Seeds

T = TypeVar("T")


class ReadOptions(NamedTuple):
    batch_size: int | None
    prefetch: int
    delivery: Delivery | None
    rate_limit: RateLimit | None


class MixtureBackend(ABC):
    """What an ensemble and an offline mix have in common. Every `index` here is a routed one."""

    lists_records = True
    routed_key = INDEX_KEY  # of a batch's routed index

    def __init__(
        self, members: list[BufferMember], source: MixtureSource, chain: Chain, options: ReadOptions
    ) -> None:
        if options.prefetch:
            source.check_can_prefetch()
        self.members, self.source, self.chain = members, source, chain
        batch_size, prefetch, delivery, source.rate_limit = options
        self.check_room()
        self.pipeline = MixturePipeline(source, chain, batch_size, prefetch, delivery)

    # Settings

    @contextmanager
    def changing(self, *changed: object) -> Iterator[None]:
        """If the block raises, these stay as they were; if not, prefetched batches are dropped."""
        with all_or_none() as outcome:
            outcome.keep_attributes(*changed)
            outcome.if_done(self.pipeline.discard_prefetched)
            yield

    def set_collate_fn(self, collate_fn: Transform | None) -> None:
        with self.changing(self.source):
            self.source.collate_fn = collate_fn

    def set_rate_limit(self, limit: RateLimit | None, outcome: Outcome) -> None:
        outcome.keep_attributes(self.source)
        self.source.rate_limit = limit
        self.check_room()

    def check_room(self, replaced: Mapping[int, Storage] | None = None) -> None:
        """Raise if the members, some with `replaced` storages, could never hold the minimum."""
        if (limit := self.source.rate_limit) is not None:
            room = {n: member.buffer.stats()["capacity"] for n, member in enumerate(self.members)}
            room |= {n: storage.max_size for n, storage in (replaced or {}).items()}
            limit.check_room(sum(room.values()))

    def insert_transform(self, index: int, transform: Transform) -> None:
        with self.changing(self.chain.compose):
            self.chain.compose.insert(index, transform)

    def copy(self) -> MixtureBackend:
        """It prefetches for itself, since its settings may come to differ."""
        twin, pipeline = copy.copy(self), self.pipeline
        twin.source, twin.chain = copy.copy(self.source), copy.copy(self.chain)
        options = pipeline.batch_size, pipeline.prefetch, pipeline.delivery
        twin.pipeline = MixturePipeline(twin.source, twin.chain, *options)
        twin.pipeline.is_alive, twin.pipeline.is_ready = pipeline.is_alive, pipeline.is_ready
        return twin

    def stats(self) -> dict[str, Any]:
        stats = summed_stats([member.buffer.stats() for member in self.members])
        stats["prefetch_queue_size"] += len(self.source.store.atomically(self.pipeline.jobs))
        return stats | {"initialized": self.chain.is_made}

    # Stored records

    def get(self, index: Any) -> Any:
        found = list(routes(index, range(len(self.members))))
        if not found:
            raise IndexError("the index names no record")
        with at_one_instant(self.members):
            parts = [self._records_at(number, slots) for number, _, slots in found]
        order = order_of(mask.view(-1).nonzero()[:, 0].numpy() for _, mask, _ in found)
        data = Concatenation([f"in member {route.member}" for route in found], order).join(parts)
        shape = found[0].mask.shape
        return in_shape(data, shape) if shape else at_rows(data, torch.tensor(0, device="cpu"))

    def _records_at(self, number: int, slots: torch.Tensor) -> Any:
        buffer = self.members[number].buffer
        data = buffer[slots if slots.ndim == 1 else _as_written(slots, buffer.dim_extend)]
        if isinstance(data, TensorDictBase) and self.members[number].is_indexed:
            data = data.exclude(INDEX_KEY)
        return data

    def set_at(self, path: Path, value: Any, index: Any) -> None:
        updates.set_entries(self.members, index, {path: value})

    def update_if_present(self, update: Update) -> ConditionalUpdateResult:
        index, generation, version = update.index, update.generation, update.version
        nearest = min(self.members, key=is_remote)
        if pick := without_dims(nearest.record_batch_size(), generation, index):
            index, generation, version = map(pick, (index, generation, version))
        versions = Versions(update.version_key, version, update.require_newer)
        return ConditionalUpdateResult(
            *updates.update_if_present(self.members, index, generation, update.entries, versions)
        )

    def update_priority(self, index: Any, priority: Any) -> None:
        if priority is None:
            raise TypeError("priority must be one number, or one for each index; got None")
        updates.set_priorities(self.members, index, priority)

    def mark_update(self, index: Any) -> None:
        updates.set_priorities(self.members, index, None)

    def query(self, predicate: Predicate | None, id_key: NestedKey | None) -> list[Trajectory]:
        """Each member's matches in turn. The predicate sees them after all transforms."""
        steps: list[Transform] = [self.chain.compose] if self.chain.on_read else []
        found = []
        with at_one_instant(self.members):
            for number, member in enumerate(self.members):
                for each in backend_of(member.buffer).query(None if steps else predicate, id_key):
                    if member.is_indexed and (own := lookup(each.data, (INDEX_KEY,))) is not None:
                        routed = routed_index(number, own, each.data.shape)
                        each.data.exclude(INDEX_KEY, inplace=True).set(self.routed_key, routed)
                    each = as_trajectory(each.data, steps)
                    found += [each] if not steps or predicate is None or predicate(each) else []
        return found

    def export(self, exporter: exports.Exporter[T], order: tuple[NestedKey, NestedKey] | None) -> T:
        backends = [member.backend for member in local_members(self.members, "export")]
        with all_held(self.members):
            parts = [exports.in_order(each.storage, each.records, order) for each in backends]
            return exports.export(exporter, parts)

    # Other processes

    def share_if_possible(self) -> None:
        for member in self.members:
            backend_of(member.buffer).share_if_possible()

    def enter_worker(self, worker: Worker) -> None:
        """No pass ends with a member's epoch, since a mixture goes on into the next."""
        if worker.seed is None:
            return
        self.pipeline.prefetcher, seeds = None, Seeds(torch.Generator().manual_seed(worker.seed))
        own = self.source.seeds
        for member in self.members:
            member.enter_worker(seeds)
        if own.generator is not None:
            self.source.allocation.seeds = Seeds(
                torch.Generator(own.generator.device).manual_seed(seeds.next())
            )

    def check_usable_in_worker(self) -> None:
        for member in self.members:
            backend_of(member.buffer).check_usable_in_worker()

    # Saving

    @abstractmethod
    def layout(self, members: list[State]) -> State:
        """The whole state, around those of the members."""

    @abstractmethod
    def places(self) -> list[saving.Place]:
        """Where `layout` puts each member's."""

    @abstractmethod
    def recipe(self, members: list[State]) -> State:
        """Where the recipe has those of the members."""

    @abstractmethod
    def member_states(self, state: State) -> list[State]:
        """Raises if it is the state of another kind of buffer."""

    @abstractmethod
    def plan_load(self, state: State) -> tuple[State, list[Step]]:
        """Check the settings in a state. Returns its transforms' state, and what takes the rest."""

    def state_dict(self) -> State:
        with self._snapshot(None) as state:
            copied: State = private_copy(state)
        return copied

    def save(self, save: Save) -> None:
        asked = {n: member.recipe() for n, member in enumerate(self.members) if is_remote(member)}
        with self._snapshot(save) as state:
            code = {"transform": len(self.chain.compose), "collate_fn": self.source.collate_fn}
            recipe = self.recipe([asked.get(n) or m.recipe() for n, m in enumerate(self.members)])
            recipe["code"] = [name for name, given in code.items() if given]
            if self.pipeline.prefetch:
                recipe["prefetch"] = self.pipeline.prefetch
            if self.source.rate_limit is not None:
                recipe |= self.source.rate_limit.arguments()
            save.encode(state | {"_recipe": recipe})

    def saved_store(self) -> None:
        return None

    def row_bytes(self) -> int:
        return sum(backend_of(member.buffer).row_bytes() for member in self.members)

    def after_hooks(self, state: State) -> State:
        for member, saved in zip(self.members, self.member_states(state), strict=True):
            saved.update(member.after_hooks(saved))
        return state

    def load_state_dict(self, state: State) -> None:
        members, (transforms, steps) = self.member_states(state), self.plan_load(state)
        prefetched = checked_batches(state.get("_prefetched", ()))

        def take_the_rest(outcome: Outcome) -> None:
            outcome.keep_state(self.chain.compose)
            self.chain.compose.load_state_dict(transforms)
            for step in steps:
                outcome.if_done(step)
            outcome.if_done(self.pipeline.resume_prefetch, prefetched)

        saving.load(self.source.store, self.members, members, take_the_rest)

    @contextmanager
    def _snapshot(self, save: Save | None) -> Iterator[State]:
        with saving.snapshots(self.pipeline, self.members, save, self.places()) as members:
            batches = {"_prefetched": self.pipeline.saved_batches()}
            yield self.layout(members) | (batches if self.pipeline.prefetch else {})


def _as_written(coordinates: torch.Tensor, dim_extend: int) -> tuple[torch.Tensor, ...]:
    """A storage's index starts with the step, which its buffer takes at `dim_extend`."""
    own = list(coordinates.unbind(-1))
    if dim_extend < len(own):
        own[0], own[dim_extend] = own[dim_extend], own[0]
    return tuple(own)


def _of_members(what: str) -> Argument:
    def refuse(buffer: object) -> NoReturn:
        raise AttributeError(f"a {type(buffer).__name__} has no {what}; each member has its own")

    return Argument(refuse)


class MixedBuffer(ReplayBuffer):
    """A `ReplayBuffer` whose records are in other buffers, its members."""

    _buffer_backend: Any

    checkpointer = _of_members("checkpointer")
    _replay_lock, _write_lock = _of_members("lock"), _of_members("lock")
    consume_after_n_samples = Argument()

    @classmethod
    def as_remote(cls, remote_config: Mapping[str, Any] | None = None) -> NoReturn:
        """Refuse to run on Ray, where a shard holds one storage. The members can be remote.

        Args:
            remote_config: not used.

        Raises:
            TypeError: always.
        """
        raise TypeError(f"a {cls.__name__} cannot be remote, since a shard holds one storage")

    def update_tensordict_priority(self, data: Any) -> None:
        """Pass the priorities in a sampled batch on to the members that have priorities.

        Args:
            data: a batch from `sample`, with the new priorities under each member's
                `priority_key`. Records that were overwritten since are skipped.

        Raises:
            ValueError: if a priority is negative or not finite. Then no local member changes.
        """
        updates.set_batch_priorities(
            self._buffer_backend.members, data, self._buffer_backend.routed_key
        )

    @property
    def is_alive(self) -> bool:
        """True until it or a member is shut down."""
        return super().is_alive and all(m.buffer.is_alive for m in self._buffer_backend.members)

    def synchronize(self) -> None:
        """Wait for its own prefetched batches and its members'. Raises the first one's error."""
        super().synchronize()
        for member in self._buffer_backend.members:
            member.buffer.synchronize()

    def register_save_hook(self, hook: Hook) -> None:
        """Have a function change each member's records on their way into a checkpoint.

        Args:
            hook: passed on to each storage's `register_save_hook`, which describes it.
        """
        for storage in self._distinct_storages():
            storage.register_save_hook(hook)

    def register_load_hook(self, hook: Hook) -> None:
        """Have a function change each member's records on their way out of a checkpoint.

        Args:
            hook: passed on to each storage's `register_load_hook`, which describes it.
        """
        for storage in self._distinct_storages():
            storage.register_load_hook(hook)

    def _distinct_storages(self) -> list[Storage]:
        storages = [member.buffer.storage for member in self._buffer_backend.members]
        return [*{id(storage): storage for storage in storages}.values()]


def checked_size(batch_size: int | None) -> int | None:
    return None if batch_size is None else whole_number("batch_size", batch_size)
