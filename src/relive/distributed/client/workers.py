"""A remote buffer in a DataLoader's workers.

A spawned worker joins the cluster and calls the shards itself. A forked one must not touch Ray, so
its parent samples for it. Throughout, `backend` is a `RemoteBackend`.
"""

from __future__ import annotations

import gc
import os
import signal
from collections.abc import Callable
from dataclasses import dataclass, fields
from multiprocessing.context import get_spawning_popen
from typing import Any, NoReturn, TypeVar

import cloudpickle
import torch

from relive.api.adapters import samplers
from relive.api.buffers.backend import Worker
from relive.distributed.client import fork_proxy
from relive.distributed.client.pipeline import RemotePipeline
from relive.distributed.client.spawn import FORK_MESSAGE, ClusterAddress, LazyBackend
from relive.distributed.routing.connection import Connection, PendingRequest
from relive.distributed.routing.router import BatchSpec
from relive.distributed.routing.sharded_router import ShardedRouter
from relive.distributed.server.service import Service
from relive.runtime.deadlines import Event, cancel_event_in_force, within
from relive.runtime.interrupts import always
from relive.runtime.seeds import Seeds

T = TypeVar("T")


def reduce_backend(backend: Any, kind: type, arguments: tuple[object, ...]) -> tuple[Any, ...]:
    if get_spawning_popen() is not None:
        return LazyBackend, (ClusterAddress.in_use(), cloudpickle.dumps((kind, arguments)))
    # it is in a dataset, so the copy may be forked too
    if fork_proxy.server_of(backend) is not None:
        return _registered, (kind, arguments)
    return kind, arguments


def _registered(kind: type, arguments: tuple[object, ...]) -> object:
    fork_proxy.register(backend := kind(*arguments))
    return backend


def enter_worker(backend: Any, worker: Worker) -> None:
    if worker.seed is not None:
        start_worker(backend, worker.seed)
    if backend.router.config.has_epochs:
        run(backend, _join_pass, worker)


def start_worker(backend: Any, seed: int) -> None:
    """Once in each worker, before it makes any call."""
    if not isinstance(pipeline := backend.pipeline, _ProxiedPipeline):
        if (parent := fork_proxy.server_of(backend)) is None:
            raise RuntimeError(FORK_MESSAGE)
        if parent.process != os.getpid():
            gc.freeze()  # collecting one of Ray's objects would call Ray
            backend.pipeline = _ProxiedPipeline(pipeline, parent.connect(backend))
            backend.executor = _NoExecutor()
        else:
            pipeline.prefetcher = None
            # Joining replaced torch's handler by one that reports the loader's end as a crash.
            signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    run(backend, _use_seed, seed)


def run(backend: Any, function: Callable[..., T], *arguments: object) -> T:
    """`function(backend, *arguments)`, in a process that can reach the shards."""
    if isinstance(pipeline := backend.pipeline, _ProxiedPipeline):
        result: T = pipeline.proxy.call(function, *arguments)
    else:
        result = pipeline.retry_if_stale(lambda: function(backend, *arguments))
    return result


def _use_seed(backend: Any, seed: int) -> None:
    """Seed the choice of shards. Each shard chooses its records with its own generator."""
    if isinstance(router := backend.router, ShardedRouter):
        router.seeds = Seeds(torch.Generator().manual_seed(seed))


# Epochs, which only a single shard has


def _join_pass(backend: Any, worker: Worker) -> None:
    epoch, (connection,) = (
        backend.call_first("apply", _epoch_of_pass, worker),
        backend.router.connections,
    )
    settings = {field.name: getattr(connection, field.name) for field in fields(Connection)}
    backend.router.connections[0] = _EpochConnection(**settings, epoch=epoch)


def _epoch_of_pass(service: Service, worker: Worker) -> int | None:
    sampler = service.buffer.sampler
    return samplers.epoch_of_pass(sampler, worker.loader, worker.number, whole=worker.whole_epoch)


@dataclass
class _EpochConnection(Connection):
    """Its draws raise `EpochOver` once `epoch` has ended, while other handles' go on."""

    epoch: int | None = None

    def send(self, name: str, /, *arguments: Any, **options: Any) -> PendingRequest:
        if name == "batches":
            return super().send("apply", _batches_in_epoch, self.epoch, *arguments)
        return super().send(name, *arguments, **options)


def _batches_in_epoch(service: Service, epoch: int | None, *arguments: Any) -> list[Any]:
    with always(samplers.serve_only, service.buffer.sampler, None):
        samplers.serve_only(service.buffer.sampler, epoch)
        return service.batches(*arguments)


# In a forked worker


class _NoExecutor:
    def run(self, *_: object, **__: object) -> NoReturn:
        raise RuntimeError(FORK_MESSAGE)

    run_task = run


class _ProxiedPipeline(RemotePipeline):
    """Samples through the parent process. Any other call that needs a shard raises."""

    def __init__(self, inherited: RemotePipeline, proxy: fork_proxy.ProxyClient) -> None:
        super().__init__(inherited.router, _NoExecutor(), 0, inherited.delivery)  # type: ignore[arg-type]
        self.proxy, self._inherited = proxy, inherited  # keeps Ray's objects from being freed
        proxy.call(_disable_prefetch_and_delivery)

    def sample(
        self,
        spec: BatchSpec,
        with_info: bool,
        include_info: bool | None,
        wait: bool,
        timeout: float | None,
        cancel_event: Event | None,
    ) -> Any:
        arguments = spec, with_info, include_info, wait, timeout
        sample, self.ran_out = within(None, cancel_event, self.proxy.call, _sample, *arguments)
        return sample if self.delivery is None else self.delivery(sample)


def _disable_prefetch_and_delivery(backend: Any) -> None:
    backend.pipeline.prefetcher = backend.pipeline.delivery = None


def _sample(backend: Any, *arguments: Any) -> tuple[Any, bool]:
    pipeline = backend.pipeline
    sample = pipeline.retry_if_stale(lambda: pipeline.sample(*arguments, cancel_event_in_force()))
    return sample, pipeline.ran_out
