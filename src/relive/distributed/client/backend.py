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
from relive.distributed.actors.lifecycle import kill_actors
from relive.distributed.client import fork_proxy, saving, workers
from relive.distributed.client.launch import portable
from relive.distributed.client.member import ShardedMember
from relive.distributed.client.pipeline import RemotePipeline
from relive.distributed.routing.router import Router
from relive.distributed.server.methods import BUFFER_METHODS, Effect
from relive.distributed.transport.executor import Executor, WaitLimit
from relive.pipeline.delivery import Delivery
from relive.records.structure import NestedKey
from relive.runtime.deadlines import deadline_after

T = TypeVar("T")


class RemoteBackend:
    """A `Backend` without local parts. The handle forwards `BUFFER_METHODS` to `call`."""

    def __init__(
        self,
        router: Router,
        executor: Executor,
        prefetch: int,
        delivery: Delivery | None,
        owns_shards: bool = False,
    ) -> None:
        self.pipeline = RemotePipeline(router, executor, prefetch, delivery)
        self.executor, self.hooks, self._owns_shards = executor, Hooks(), owns_shards

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has no hooks and no prefetched batches, and does not own the shards."""
        return workers.reduce_backend(self, RemoteBackend, self._arguments_of_copy())

    def copy(self) -> RemoteBackend:
        return RemoteBackend(*self._arguments_of_copy())

    def _arguments_of_copy(self) -> tuple[Router, Executor, int, Delivery | None]:
        return copy.copy(self.router), self.executor, self.pipeline.prefetch, self.pipeline.delivery

    @property
    def router(self) -> Router:
        return self.pipeline.router

    def close(self) -> None:
        if self.pipeline.open_router is not None and self._owns_shards:
            kill_actors([connection.actor for connection in self.router.connections])
        self.pipeline.open_router = None

    # Calls

    def call_first(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        """Call a method of the first live shard's `Service`."""
        return self.executor.run(partial(self.router.call_first, name, *arguments, **options))

    def broadcast(self, name: str, /, *arguments: Any, **options: Any) -> list[Any]:
        return self.executor.run(partial(self.router.broadcast, name, *arguments, **options))

    def call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        """Call one of `BUFFER_METHODS`, in whichever shards it concerns."""
        if BUFFER_METHODS[name].effect is Effect.WRITE and not arguments:
            arguments = tuple(options.pop(n) for n in ("data", "tensordicts") if n in options)

        def attempt() -> Any:
            if BUFFER_METHODS[name].effect is Effect.WRITE and self.router.config.writers_wait:
                return self._write_when_allowed(name, arguments, dict(options))
            return self.executor.run(partial(self._send, name, arguments, options))

        return self.pipeline.retry_if_stale(attempt)

    def set_attribute(self, path: tuple[str, ...], value: Any) -> None:
        router = self.router

        def work() -> None:
            router.broadcast("set_attribute", path, value)
            # Schedulers set these at every step, and the config does not depend on them.
            if path in (("sampler", "alpha"), ("sampler", "beta")):
                return
            if router.config.has_epochs:  # the records that were prefetched belong to the epoch
                router.refresh()
            else:
                self.pipeline.refresh_config()

        self.executor.run(work)

    def _write_when_allowed(self, name: str, arguments: Any, options: dict[str, Any]) -> Any:
        """Retry a rate-limited write. Each attempt writes all or nothing."""
        timeout, cancel_event = options.pop("timeout", None), options.pop("cancel_event", None)
        limit, router = WaitLimit(deadline_after(timeout), cancel_event), self.router

        def attempt() -> Any:
            # A write cannot be cancelled once sent, so the limit applies to a ping before it.
            if timeout is not None or cancel_event is not None:
                self.executor.run(partial(router.broadcast, "__len__"), limit)
            return self.executor.run(partial(router.try_write, name, *arguments, **options))

        condition = methodcaller("until_writable")
        return self.pipeline.when_ready(attempt, condition, timeout, cancel_event, to_write=True)

    def _send(self, name: str, arguments: Any, options: dict[str, Any]) -> Any:
        if name == "set_storage":
            arguments = tuple(map(portable, arguments))
            options = {key: portable(value) for key, value in options.items()}
        result = self.router.call(name, *arguments, **options)
        if BUFFER_METHODS[name].effect is Effect.SETTING or name == "empty":
            self.pipeline.refresh_config()
        if name == "stats" and self.pipeline.prefetcher is not None:
            result["prefetch_queue_size"] = len(self.pipeline.prefetcher.ready)
        return result

    # As in `Backend`

    shared = True

    def share(self) -> None:
        pass

    def share_if_possible(self) -> None:
        fork_proxy.register(self)

    def enter_worker(self, worker: Worker) -> None:
        workers.enter_worker(self, worker)

    def check_usable_in_worker(self) -> None:
        """All state is in the shards, so workers always share it."""

    @property
    def lists_records(self) -> bool:
        return self.router.config.lists_records

    def member(self, buffer: ReplayBuffer) -> ShardedMember:
        return ShardedMember(buffer, self)

    @property
    def dim_extend(self) -> int:
        return int(self.call_first("attribute", ("dim_extend",)))

    def set_dim_extend(self, dim: int) -> None:
        self.set_attribute(("dim_extend",), dim)

    def write_count(self) -> int:
        return sum(self.broadcast("attribute", ("write_count",)))

    def query(self, predicate: Predicate | None, id_key: NestedKey | None) -> list[Trajectory]:
        """Each shard's matches in turn. `predicate` runs there, and sees the shard's `index`."""
        found: list[Trajectory] = self.call("query", predicate, trajectory_key=id_key)
        return found

    def export(self, exporter: Exporter[T], order: tuple[NestedKey, NestedKey] | None) -> T:
        """A copy of `exporter` runs in the shard, and again if that restarts meanwhile."""
        if len(self.router.connections) > 1:
            raise TypeError("each shard exports its own records; use buffer.shards[k].export")
        ids, steps = order or (None, None)
        made: T = self.call("export", exporter, trajectory_key=ids, step_key=steps)
        return made

    def state_dict(self) -> State:
        self._find_lost_shards()
        state: State = saving.whole_state(self.router, self.executor)
        return state

    def load_state_dict(
        self, state: State, hooks: Hooks | None = None, *, shrink: bool = False
    ) -> None:
        def work() -> None:
            self._find_lost_shards()
            saving.load_into(self.router, state, hooks, shrink=shrink)
            self.pipeline.refresh_config()

        self.executor.run(work, grace_seconds=math.inf)  # it reads files that the caller holds open

    # As in `Saveable`. Load hooks run shard by shard, so that only one's records are in memory.

    def saved_store(self) -> None:
        return None

    def row_bytes(self) -> int:
        return UNKNOWN_BYTES

    def save(self, save: Save) -> None:
        self._find_lost_shards()
        saving.save_to(save, self.router, self.executor, self.hooks)

    def load(self, state: State, *, shrink: bool = False) -> None:
        self.load_state_dict(state, self.hooks, shrink=shrink)

    def _find_lost_shards(self) -> None:
        """Ping all shards, since a save or a load cannot drop one halfway."""
        self.broadcast("describe", "storage", len)
