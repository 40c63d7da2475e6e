"""The handle of a buffer that lives in Ray actors."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from typing_extensions import Self

from relive.api.arguments import Argument
from relive.api.buffers.arguments import as_keys, prefetch_depth
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.tensordict_buffer import TensorDictReplayBuffer
from relive.distributed.actors.lifecycle import RemoteConfig
from relive.distributed.client.backend import RemoteBackend
from relive.distributed.client.launch import actor_options, launch, portable
from relive.distributed.client.parts import RemotePart
from relive.distributed.client.pipelined import PipelinedWriter
from relive.distributed.client.prefetch import USES_UP_MESSAGE
from relive.distributed.cluster import connect
from relive.distributed.routing.router import BatchSpec, Router
from relive.distributed.routing.sharded_router import ShardedRouter
from relive.distributed.server.methods import BUFFER_METHODS
from relive.distributed.server.protocol import RETURNED_SELF
from relive.distributed.transport.executor import Executor
from relive.pipeline.delivery import delivery_for
from relive.pipeline.reading import size_of_batch
from relive.records.structure import NestedKey
from relive.runtime.deadlines import Event, deadline_after
from relive.runtime.eager import outside_compile
from relive.runtime.interrupts import finish
from relive.runtime.numbers import whole_number
from relive.runtime.seeds import Seeds


def _part(role: str) -> Any:
    return property(lambda self: RemotePart(self._buffer_backend, role), doc=f"The shards' {role}.")


class RayReplayBuffer(ReplayBuffer):
    """A `replay_buffer_cls(*args, **options)` in each of `num_shards` Ray actors, used as one.

    It can be passed to tasks and actors. Give parts as functions that make them.

    Args:
        ray_init_config: for `ray.init`, unless Ray is in use already. Without an `address`, a
            cluster starts on this machine, on loopback.
        remote_config: options of the actors, such as `num_gpus`; or a list with each shard's.
        num_shards: each has the given storage, and draws are those of one buffer with them all.
        call_timeout: the seconds after which a shard that has not answered raises `ShardError`.
            The time that it spends saving or loading does not count.
        on_lost_shard: when one cannot come back, "raise" `ShardError` at every call that needs it;
            or "warn", and go on with the others.
        delayed_init, transport, transport_options: for TorchRL's programs; they change nothing.
        prefetch: how many batches one request brings; another is in flight while they last.
    """

    _buffer_backend: RemoteBackend  # type: ignore[assignment]

    _replay_lock, _write_lock = Argument(), Argument()
    generator = Argument(write=lambda self, generator: self.set_rng(generator))
    min_size = Argument(
        lambda self: self._buffer_backend.ask("attribute", ("min_size",)),
        lambda self, size: self._buffer_backend.set_attribute(("min_size",), size),
    )
    collate_fn, pin_memory, output_device = Argument(), Argument(), Argument()
    transform_factory, checkpointer, consume_after_n_samples = Argument(), Argument(), Argument()

    def __init__(
        self,
        *args: Any,
        replay_buffer_cls: Callable[..., ReplayBuffer] = ReplayBuffer,
        ray_init_config: Mapping[str, Any] | None = None,
        remote_config: RemoteConfig = None,
        delayed_init: bool | None = None,
        num_shards: int = 1,
        call_timeout: float = 120.0,
        transport: str = "auto",
        transport_options: None = None,
        on_lost_shard: Literal["raise", "warn"] = "raise",
        **options: Any,
    ) -> None:
        if "_buffer_backend" in vars(
            self
        ):  # `ReplayBuffer(service_backend="ray")` has made it already
            return
        if transport not in ("auto", "ray") or transport_options:
            raise ValueError("the one transport is Ray's object store, which has no options")
        if not 0 < call_timeout < math.inf:
            raise ValueError(
                f"call_timeout must be a positive number of seconds; got {call_timeout}"
            )
        if on_lost_shard not in ("raise", "warn"):
            raise ValueError(f"on_lost_shard must be 'raise' or 'warn'; got {on_lost_shard!r}")
        per_shard = actor_options(remote_config, whole_number("num_shards", num_shards))
        depth = prefetch_depth(options.pop("prefetch", None))
        delivery = delivery_for(
            options.pop("pin_memory", False), options.pop("output_device", None)
        )
        seeds = Seeds(options.pop("generator", None))
        make = functools.partial(
            replay_buffer_cls, *map(portable, args), **{k: portable(v) for k, v in options.items()}
        )
        connect(ray_init_config)
        executor, skips_lost = Executor(), on_lost_shard == "warn"
        connections = launch(executor, make, per_shard, seeds, call_timeout)
        router = executor.run(
            lambda: (
                ShardedRouter(connections, None, seeds, skips_lost)
                if len(connections) > 1
                else Router(connections)
            )
        )
        self._buffer_backend = RemoteBackend(router, executor, depth, delivery, owns_shards=True)
        if depth and router.config.sampling_uses_up:
            self.close()
            raise ValueError(USES_UP_MESSAGE)

    storage, sampler, writer = _part("storage"), _part("sampler"), _part("writer")
    sample_unit, transform = _part("sample_unit"), _part("transform")

    @property
    def shards(self) -> list[RayReplayBuffer]:
        """A handle for each shard alone, whose indices start at 0."""
        backend, handles = self._buffer_backend, []
        for connection in backend.router.connections:
            one = Router([connection], backend.router.config)
            handles.append(handle := copy.copy(self))
            vars(handle)["_buffer_backend"] = RemoteBackend(
                one, backend.executor, 0, backend.pipeline.delivery
            )
        return handles

    @property
    def initialized(self) -> bool:
        """Always true: the shards make their transforms at once."""
        return True

    @property
    def priority_key(self) -> Any:
        return self._buffer_backend.call_first("attribute", ("priority_key",))

    @priority_key.setter
    def priority_key(self, key: NestedKey) -> None:
        self._buffer_backend.call_first(
            "attribute", ("priority_key",)
        )  # which raises if the shards have none
        self._buffer_backend.set_attribute(("priority_key",), key)

    @property
    def prioritized_sampler(self) -> Any:
        """The `sampler`, if the shards are prioritized buffers."""
        self._buffer_backend.call_first("attribute", ("prioritized_sampler", "alpha"))
        return self.sampler

    def sample(
        self,
        batch_size: int | None = None,
        return_info: bool = False,
        include_info: bool | None = None,
        *,
        wait: bool = False,
        timeout: float | None = None,
        cancel_event: Event | None = None,
        keys: Iterable[NestedKey] | None = None,
    ) -> Any:
        """As that of `replay_buffer_cls`. Only `keys` are gathered, and only they travel."""
        pipeline, paths = self._buffer_backend.pipeline, None if keys is None else as_keys(keys)

        def draw() -> Any:
            spec = BatchSpec(size_of_batch(batch_size, pipeline.batch_size, warn=True), paths)
            return pipeline.sample(spec, return_info, include_info, wait, timeout, cancel_event)

        return pipeline.retry_if_stale(draw)

    def wait_until_sampleable(
        self,
        min_items: int | None = None,
        timeout: float | None = None,
        cancel_event: Event | None = None,
    ) -> bool:
        """Sleep until `can_sample(min_items)`. False after `timeout` seconds or `cancel_event`."""
        return self._buffer_backend.pipeline.wait_for_records(min_items, timeout, cancel_event)

    def pipelined(self, max_in_flight: int = 16, *, name: str | None = None) -> PipelinedWriter:
        """A writer whose `add` and `extend` return before the shards have answered.

        Args:
            max_in_flight: how many writes may be unanswered before the next one waits.
            name: what `stats` calls it; by default its host, process and thread.
        """
        return PipelinedWriter(self._buffer_backend, max_in_flight, name)

    def close(self) -> None:
        """Let go of the shards, and end them if this handle made them. It can be called twice."""
        finish(self._buffer_backend.close)

    def shutdown(self, timeout: float | None = None) -> None:
        """`close`, which waits for nothing and so meets any `timeout`."""
        deadline_after(timeout)
        self.close()

    @property
    def service_backend(self) -> str:
        return "ray"

    def client(self) -> Self:
        """A handle that cannot end the shards, as any copy is."""
        return copy.copy(self)

    def clients(self, num_clients: int) -> list[Self]:
        """A `client()` for each of `num_clients` consumers."""
        return [self.client() for _ in range(whole_number("num_clients", num_clients))]

    @property
    def transport_kind(self) -> str:
        """How records travel: always "ray", through its object store."""
        return "ray"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        """The attributes that only `replay_buffer_cls` has are read from the first shard."""
        if not self._is_remote_attribute(name):
            return object.__getattribute__(self, name)  # for its error
        return self._buffer_backend.call_first("attribute", (name,))

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_remote_attribute(name):
            self._buffer_backend.set_attribute((name,), value)
        else:
            super().__setattr__(name, value)

    def __repr__(self) -> str:
        if (router := self._buffer_backend.pipeline.open_router) is None:
            return "RayReplayBuffer(closed)"
        return (
            f"RayReplayBuffer(num_shards={len(router.connections)}, batch_size={self.batch_size})"
        )

    @property
    def _actors(self) -> list[Any]:
        return [connection.actor for connection in self._buffer_backend.router.connections]

    def _is_remote_attribute(self, name: str) -> bool:
        if "_buffer_backend" not in vars(self) or hasattr(type(self), name):
            return False
        router = self._buffer_backend.pipeline.open_router
        return router is not None and name in router.config.attributes

    def _saveable(self) -> Any:
        return self._buffer_backend


def _forwarding(name: str) -> Callable[..., Any]:
    """A method whose arguments are for `replay_buffer_cls` to judge, or make parts in the shard."""

    @functools.wraps(getattr(TensorDictReplayBuffer, name), updated=())  # it is not `traceable`
    def forward(self: RayReplayBuffer, /, *arguments: Any, **options: Any) -> Any:
        result = self._buffer_backend.call(name, *arguments, **options)
        return self if result is RETURNED_SELF else result

    return forward


for _name in BUFFER_METHODS.keys() - {
    "query",
    "export",
    "load_state_dict",
}:  # which the backend has
    setattr(RayReplayBuffer, _name, _forwarding(_name))
outside_compile(RayReplayBuffer)
