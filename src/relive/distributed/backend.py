"""The backend of a buffer whose records are in Ray actors."""

from __future__ import annotations

import copy
import math
from functools import partial
from operator import methodcaller
from typing import Any, TypeVar

from relive.api.buffers.backend import State, Worker
from relive.api.buffers.exports import Exporter
from relive.api.buffers.queries import Predicate
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.trajectory import Trajectory
from relive.checkpoint.hooks import Hooks
from relive.checkpoint.saves import UNKNOWN_BYTES, Save
from relive.distributed import relay, saving, workers
from relive.distributed.courier import Courier, Limit
from relive.distributed.launch import end, portable
from relive.distributed.member import ShardedMember
from relive.distributed.methods import METHODS, Effect
from relive.distributed.one import OneShard
from relive.distributed.reading import RemotePipeline
from relive.pipeline.delivery import Delivery
from relive.records.structure import NestedKey
from relive.runtime.deadlines import deadline_after

T = TypeVar("T")


class RemoteBackend:
    """A `Backend` but for the parts, and the methods that the handle forwards to `call`."""

    def __init__(
        self,
        shards: OneShard,
        courier: Courier,
        prefetch: int,
        delivery: Delivery | None,
        owns_shards: bool = False,
    ) -> None:
        self.pipeline = RemotePipeline(shards, courier, prefetch, delivery)
        self.courier, self.hooks, self._owns_shards = courier, Hooks(), owns_shards

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has no hooks, no prefetched batches, and no right to end the shards."""
        pipeline = self.pipeline
        shards = copy.copy(self.shards)
        arguments = shards, self.courier, pipeline.prefetch, pipeline.delivery
        return workers.reduce_backend(self, RemoteBackend, arguments)

    def copy(self) -> RemoteBackend:
        pipeline = self.pipeline
        return RemoteBackend(
            copy.copy(self.shards), self.courier, pipeline.prefetch, pipeline.delivery
        )

    @property
    def shards(self) -> OneShard:
        return self.pipeline.shards

    def close(self) -> None:
        if self.pipeline.connection is not None and self._owns_shards:
            end([link.actor for link in self.shards.links])
        self.pipeline.connection = None

    # Calls

    def ask(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        """A method of the first shard's `Service`."""
        return self.courier.run(partial(self.shards.first, name, *arguments, **options))

    def ask_all(self, name: str, /, *arguments: Any, **options: Any) -> list[Any]:
        return self.courier.run(partial(self.shards.everywhere, name, *arguments, **options))

    def call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        """One of the buffer's `METHODS`, in whichever shards it concerns."""
        if METHODS[name] is Effect.WRITE and not arguments:
            arguments = tuple(options.pop(n) for n in ("data", "tensordicts") if n in options)

        def attempt() -> Any:
            if METHODS[name] is Effect.WRITE and self.shards.facts.writers_wait:
                return self._write_in_turn(name, arguments, dict(options))
            return self.courier.run(partial(self._send, name, arguments, options))

        return self.pipeline.up_to_date(attempt)

    def set_attribute(self, path: tuple[str, ...], value: Any) -> None:
        shards = self.shards

        def work() -> None:
            shards.everywhere("set_attribute", path, value)
            if path in (("sampler", "alpha"), ("sampler", "beta")):  # which schedules keep setting
                return
            if shards.facts.has_epochs:  # the records that were prefetched belong to the epoch
                shards.refresh()
            else:
                self.pipeline.refresh_settings()

        self.courier.run(work)

    def _write_in_turn(self, name: str, arguments: Any, options: dict[str, Any]) -> Any:
        """It sleeps between attempts, each of which writes all or nothing."""
        timeout, cancel_event = options.pop("timeout", None), options.pop("cancel_event", None)
        limit, shards = Limit(deadline_after(timeout), cancel_event), self.shards

        def attempt() -> Any:
            # A write cannot be called back, so the limit is on the wait for the shard to be free.
            if timeout is not None or cancel_event is not None:
                self.courier.run(partial(shards.everywhere, "__len__"), limit)
            return self.courier.run(partial(shards.write_in_turn, name, *arguments, **options))

        until = methodcaller("until_writable")
        return self.pipeline.when_ready(attempt, until, timeout, cancel_event, to_write=True)

    def _send(self, name: str, arguments: Any, options: dict[str, Any]) -> Any:
        if name == "set_storage":
            arguments = tuple(map(portable, arguments))
            options = {key: portable(value) for key, value in options.items()}
        result = self.shards.call(name, *arguments, **options)
        if METHODS[name] is Effect.SETTING or name == "empty":
            self.pipeline.refresh_settings()
        if name == "stats" and self.pipeline.prefetcher is not None:
            result["prefetch_queue_size"] = len(self.pipeline.prefetcher.ready)
        return result

    # As in `Backend`

    shared = True

    def share(self) -> None:
        pass

    def share_if_possible(self) -> None:
        relay.offer(self)

    def enter_worker(self, worker: Worker) -> None:
        workers.enter_worker(self, worker)

    def check_usable_in_worker(self) -> None:
        """All state is in the shards, so workers always share it."""

    @property
    def lists_records(self) -> bool:
        return self.shards.facts.lists_records

    def member(self, buffer: ReplayBuffer) -> ShardedMember:
        return ShardedMember(buffer, self)

    @property
    def dim_extend(self) -> int:
        return int(self.ask("attribute", ("dim_extend",)))

    def set_dim_extend(self, dim: int) -> None:
        self.set_attribute(("dim_extend",), dim)

    def write_count(self) -> int:
        return sum(self.ask_all("attribute", ("write_count",)))

    def query(self, predicate: Predicate | None, id_key: NestedKey | None) -> list[Trajectory]:
        """Each shard's matches in turn. `predicate` runs there, and sees the shard's `index`."""
        found: list[Trajectory] = self.call("query", predicate, trajectory_key=id_key)
        return found

    def export(self, exporter: Exporter[T], order: tuple[NestedKey, NestedKey] | None) -> T:
        """A copy of `exporter` runs in the shard, and again if that restarts meanwhile."""
        if len(self.shards.links) > 1:
            raise TypeError("each shard exports its own records; use buffer.shards[k].export")
        ids, steps = order or (None, None)
        made: T = self.call("export", exporter, trajectory_key=ids, step_key=steps)
        return made

    def state_dict(self) -> State:
        self._find_lost_shards()
        state: State = saving.whole_state(self.shards, self.courier)
        return state

    def load_state_dict(
        self, state: State, hooks: Hooks | None = None, *, shrink: bool = False
    ) -> None:
        def work() -> None:
            self._find_lost_shards()
            saving.load_into(self.shards, state, hooks, shrink=shrink)
            self.pipeline.refresh_settings()

        self.courier.run(work, patience=math.inf)  # it reads files that the caller holds open

    # As in `Saveable`. Load hooks run shard by shard, so that only one's records are in memory.

    def saved_store(self) -> None:
        return None

    def row_bytes(self) -> int:
        return UNKNOWN_BYTES

    def save(self, save: Save) -> None:
        self._find_lost_shards()
        saving.save_to(save, self.shards, self.courier, self.hooks)

    def load(self, state: State, *, shrink: bool = False) -> None:
        self.load_state_dict(state, self.hooks, shrink=shrink)

    def _find_lost_shards(self) -> None:
        """A save or a load takes those that live, and cannot give one up halfway."""
        self.ask_all("describe", "storage", len)
