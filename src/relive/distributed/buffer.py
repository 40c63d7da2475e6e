"""The handle of a buffer that lives in Ray actors."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import torch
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
from relive.runtime.devices import Device
from relive.runtime.eager import outside_compile
from relive.runtime.interrupts import finish
from relive.runtime.numbers import whole_number
from relive.runtime.seeds import Seeds


def _part(role: str) -> Any:
    return property(
        lambda self: RemotePart(self._buffer_backend, role), doc=f"A proxy for the shards' {role}."
    )


class RayReplayBuffer(ReplayBuffer):
    """A buffer whose records are in Ray actors, so that many machines can use it.

    Each actor is a *shard*, and holds one `replay_buffer_cls(*args, **options)`. This object is a
    *handle*: it has the methods of a local buffer, and can be passed to Ray's tasks and actors.
    Sampling draws from all shards as if they were one buffer. The shards end when the handle that
    made them is closed, or its process exits.

    Args:
        *args: passed on to `replay_buffer_cls` in each shard.
        replay_buffer_cls: the class of the shards' buffers, or a function that returns one.
        ray_init_config: arguments of `ray.init`, unless Ray is initialised already. Without an
            `address` here or in `RAY_ADDRESS`, a cluster starts on this machine, on loopback.
        remote_config: Ray's options for the actors, such as `num_gpus`, or a list with each
            shard's. With None they reserve nothing, and are spread over the nodes.
        delayed_init: accepted for TorchRL's programs. It changes nothing.
        num_shards: the number of actors. Each has a storage of the given size.
        call_timeout: the seconds after which a shard that has not answered raises `ShardError`.
            The time that it spends saving or loading does not count.
        transport: accepted for TorchRL's programs. It must be `"auto"` or `"ray"`.
        transport_options: accepted for TorchRL's programs. It must be None.
        on_lost_shard: what to do when a shard cannot come back. `"raise"` raises `ShardError` at
            every call that needs it. `"warn"` warns once, and goes on with the others.
        min_size: serve nothing while all shards together hold fewer records than this. It can be
            at most one shard's `max_size`. None sets no minimum.
        prefetch: how many batches one request brings to this handle. The next request is in
            flight while they last. None fetches each batch when it is sampled.
        pin_memory: put this handle's batches in pinned memory.
        output_device: where this handle's batches go. None leaves them where they arrive.
        generator: the source of randomness, from which each shard gets its own. None means
            torch's global generator.
        **options: passed on to `replay_buffer_cls` in each shard, such as `storage`, `sampler`
            and `batch_size`. Give a part as a function that makes it, so that it is made there.

    Raises:
        ModuleNotFoundError: if Ray is not installed.
        ValueError: if an argument is out of range; if there are several shards, and the sampler
            or writer needs all records in one place; or if `prefetch` would use up records or a
            budget. Errors of `replay_buffer_cls` are raised here too.
        ShardError: if a shard does not start within `call_timeout`.

    Examples:
        ```python
        storage = functools.partial(relive.LazyTensorStorage, 100_000)
        with relive.RayReplayBuffer(storage=storage, batch_size=32, num_shards=2) as buffer:
            buffer.extend({"observation": torch.randn(100, 4)})
            batch = buffer.sample()
        ```
    """

    _buffer_backend: RemoteBackend  # type: ignore[assignment]

    _replay_lock, _write_lock = Argument(), Argument()
    generator = Argument(write=lambda self, generator: self.set_rng(generator))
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
        min_size: int | None = None,
        prefetch: int | None = None,
        pin_memory: bool = False,
        output_device: Device | None = None,
        generator: torch.Generator | None = None,
        **options: Any,
    ) -> None:
        if "_buffer_backend" in vars(self):  # `ReplayBuffer(service_backend="ray")` has made it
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
        depth, delivery = prefetch_depth(prefetch), delivery_for(pin_memory, output_device)
        seeds = Seeds(generator)
        if min_size is not None:
            options["min_size"] = min_size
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
        """A handle for each shard alone. Its indices start at 0."""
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
    def min_size(self) -> int | None:
        """The records that all shards together must hold before sampling. It can be assigned."""
        size: int | None = self._buffer_backend.call_first("attribute", ("min_size",))
        return size

    @min_size.setter
    def min_size(self, size: int | None) -> None:
        self._buffer_backend.set_attribute(("min_size",), size)

    @property
    def priority_key(self) -> Any:
        """The entry that priorities are read from, if the shards have one. It can be assigned."""
        return self._buffer_backend.call_first("attribute", ("priority_key",))

    @priority_key.setter
    def priority_key(self, key: NestedKey) -> None:
        self._buffer_backend.call_first("attribute", ("priority_key",))  # raises if there is none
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
        """Draw a batch from the shards, as `replay_buffer_cls` would from all their records.

        Args:
            batch_size: the number of records. None means the buffer's `batch_size`.
            return_info: also return the batch's info, such as its indices and weights.
            include_info: deprecated. With False, a TensorDict lacks weights and generations.
            wait: sleep until there can be a batch. The shards go on serving others meanwhile.
            timeout: the most seconds to wait; a busy shard gets 0.5 s more to answer. A batch that
                arrives later is served by the next call. None waits without limit.
            cancel_event: an event that ends the wait when it is set.
            keys: gather and send only these entries. None means all.

        Returns:
            The batch, or with `return_info` the pair `(batch, info)`.

        Raises:
            RuntimeError: if there is no batch size; if the buffer is empty or under its
                `min_size`, and `wait` is false; or if the handle is closed or the wait cancelled.
            TimeoutError: if a wait outlasts `timeout`.
            ShardError: if a shard is lost, or does not answer within `call_timeout`.
        """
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
        return self._buffer_backend.pipeline.wait_for_records(min_items, timeout, cancel_event)

    def pipelined(self, max_in_flight: int = 16, *, name: str | None = None) -> PipelinedWriter:
        """Get a writer whose `add` and `extend` return before the shards have answered.

        Args:
            max_in_flight: how many writes may be unanswered before the next one waits.
            name: what `stats` calls the writer. None means its host, process and thread.

        Returns:
            The writer. Use it in a `with` block, which flushes it at the end.
        """
        return PipelinedWriter(self._buffer_backend, max_in_flight, name)

    def close(self) -> None:
        """Close this handle, and end the shards if it made them. A second call does nothing."""
        finish(self._buffer_backend.close)

    def shutdown(self, timeout: float | None = None) -> None:
        """Close this handle, as `close` does.

        Args:
            timeout: accepted for TorchRL's programs. Closing waits for nothing.
        """
        deadline_after(timeout)
        self.close()

    @property
    def service_backend(self) -> str:
        """Always `"ray"`."""
        return "ray"

    def client(self) -> Self:
        """Get another handle to the same shards, as `copy.copy` and pickling do.

        Returns:
            A handle with its own prefetched batches, whose `close` does not end the shards.
        """
        return copy.copy(self)

    def clients(self, num_clients: int) -> list[Self]:
        """Get several handles to the same shards.

        Args:
            num_clients: how many, such as one for each learner.

        Returns:
            That many results of `client`.
        """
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
    """A method that sends its arguments to the shards unchecked, for their buffers to validate."""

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
