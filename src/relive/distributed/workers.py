"""A remote buffer in a DataLoader's workers.

One that was spawned joins the cluster and calls the shards itself. One that was forked must not
touch Ray, so its parent draws for it. `backend` is a `RemoteBackend`.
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
from relive.distributed import relay
from relive.distributed.joining import FORK_MESSAGE, Cluster, Unjoined
from relive.distributed.link import Link, Request
from relive.distributed.many import ManyShards
from relive.distributed.one import Wanted
from relive.distributed.reading import RemotePipeline
from relive.distributed.service import Service
from relive.runtime.deadlines import Event, cancel_event_in_force, within
from relive.runtime.interrupts import always
from relive.runtime.seeds import Seeds

T = TypeVar("T")


def reduce_backend(backend: Any, kind: type, arguments: tuple[object, ...]) -> tuple[Any, ...]:
    if get_spawning_popen() is not None:
        return Unjoined, (Cluster.in_use(), cloudpickle.dumps((kind, arguments)))
    if relay.relay_of(backend) is not None:  # a dataset's, whose loader may be made elsewhere
        return _offered, (kind, arguments)
    return kind, arguments


def _offered(kind: type, arguments: tuple[object, ...]) -> object:
    relay.offer(backend := kind(*arguments))
    return backend


def enter_worker(backend: Any, worker: Worker) -> None:
    if worker.seed is not None:
        start_worker(backend, worker.seed)
    if backend.shards.facts.has_epochs:
        run(backend, _join_pass, worker)


def start_worker(backend: Any, seed: int) -> None:
    """Once in each worker, before it makes any call."""
    if not isinstance(pipeline := backend.pipeline, _Relayed):
        if (parent := relay.relay_of(backend)) is None:
            raise RuntimeError(FORK_MESSAGE)
        if parent.process != os.getpid():
            gc.freeze()  # to collect one of Ray's objects would be to call Ray
            backend.pipeline = _Relayed(pipeline, parent.connect(backend))
            backend.courier = _NoCourier()
        else:
            pipeline.prefetcher = None
            # Joining replaced torch's handler by one that reports the loader's end as a crash.
            signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    run(backend, _use_seed, seed)


def run(backend: Any, function: Callable[..., T], *arguments: object) -> T:
    """`function(backend, *arguments)`, in a process that can reach the shards."""
    if isinstance(pipeline := backend.pipeline, _Relayed):
        result: T = pipeline.line.call(function, *arguments)
    else:
        result = pipeline.up_to_date(lambda: function(backend, *arguments))
    return result


def _use_seed(backend: Any, seed: int) -> None:
    """It shares a batch out among the shards, which choose their records with their own."""
    if isinstance(shards := backend.shards, ManyShards):
        shards.seeds = Seeds(torch.Generator().manual_seed(seed))


# Epochs, which only a single shard has


def _join_pass(backend: Any, worker: Worker) -> None:
    epoch, (link,) = backend.ask("apply", _epoch_of_pass, worker), backend.shards.links
    settings = {field.name: getattr(link, field.name) for field in fields(Link)}
    backend.shards.links[0] = _LinkInPass(**settings, epoch=epoch)


def _epoch_of_pass(service: Service, worker: Worker) -> int | None:
    sampler = service.buffer.sampler
    return samplers.epoch_of_pass(sampler, worker.loader, worker.number, whole=worker.whole_epoch)


@dataclass
class _LinkInPass(Link):
    """Its draws raise `EpochOver` once `epoch` has ended. Other handles' go on into the next."""

    epoch: int | None = None

    def send(self, name: str, /, *arguments: Any, **options: Any) -> Request:
        if name == "batches":
            return super().send("apply", _batches_in_epoch, self.epoch, *arguments)
        return super().send(name, *arguments, **options)


def _batches_in_epoch(service: Service, epoch: int | None, *arguments: Any) -> list[Any]:
    with always(samplers.serve_only, service.buffer.sampler, None):
        samplers.serve_only(service.buffer.sampler, epoch)
        return service.batches(*arguments)


# In a forked worker


class _NoCourier:
    def run(self, *_: object, **__: object) -> NoReturn:
        raise RuntimeError(FORK_MESSAGE)

    run_task = run


class _Relayed(RemotePipeline):
    """It draws through the parent. Any other call that needs a shard raises."""

    def __init__(self, inherited: RemotePipeline, line: relay.Line) -> None:
        super().__init__(inherited.shards, _NoCourier(), 0, inherited.delivery)  # type: ignore[arg-type]
        self.line, self._inherited = line, inherited  # which holds Ray's objects
        line.call(_draw_plainly)

    def sample(
        self,
        wanted: Wanted,
        with_info: bool,
        include_info: bool | None,
        wait: bool,
        timeout: float | None,
        cancel_event: Event | None,
    ) -> Any:
        asked = wanted, with_info, include_info, wait, timeout
        sample, self.ran_out = within(None, cancel_event, self.line.call, _sample, *asked)
        return sample if self.delivery is None else self.delivery(sample)


def _draw_plainly(backend: Any) -> None:
    backend.pipeline.prefetcher = backend.pipeline.delivery = None


def _sample(backend: Any, *asked: Any) -> tuple[Any, bool]:
    pipeline = backend.pipeline
    sample = pipeline.up_to_date(lambda: pipeline.sample(*asked, cancel_event_in_force()))
    return sample, pipeline.ran_out
