"""The handles that `attach` gives for a name on the cluster."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import cloudpickle

from relive.api.adapters.buffers import backend_of, local_backend_of
from relive.api.buffers.arguments import prefetch_depth
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.distributed.backend import RemoteBackend
from relive.distributed.buffer import RayReplayBuffer
from relive.distributed.many import ManyShards
from relive.distributed.names import Making
from relive.distributed.queue import RayRolloutQueue, actors_of_queue, remote_queue
from relive.loading.attaching import check_movable, file_on_disk, store_of
from relive.pipeline.delivery import delivery_for
from relive.rollouts.queue import RolloutQueue
from relive.runtime.seeds import Seeds

Handle = RayReplayBuffer | RayRolloutQueue
_OPTIONS = ("prefetch", "pin_memory", "output_device", "generator")


class Options:
    """What one handle may have for itself. All else is the shards', and so everybody's."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        if others := given.keys() - _OPTIONS:
            raise TypeError(
                f"attach takes no {min(others)}= for a name on Ray, as the shards' settings are "
                f"everybody's; give it in create. A handle's own are {', '.join(_OPTIONS)}"
            )
        self._given = set(given)
        self._prefetch = prefetch_depth(given.get("prefetch"))
        self._delivery = delivery_for(given.get("pin_memory", False), given.get("output_device"))
        self._seeds = Seeds(given.get("generator"))

    def applied(self, handle: Handle, name: str, *, is_maker: bool) -> Handle:
        """A copy of `handle`, which cannot end the actors with `close`.

        Those who join do not get the maker's device, nor its generator, lest all draw in step.
        """
        if isinstance(handle, RayRolloutQueue):
            if self._given:
                raise TypeError(f"{name} is a RolloutQueue, which takes no {min(self._given)}=")
            return handle
        pipeline, shards = _backend(handle).pipeline, _backend(handle).shards
        if "prefetch" in self._given:
            if self._prefetch and shards.facts.sampling_uses_up:
                raise ValueError(
                    "prefetch would use up records, or a budget, that nobody asked for"
                )
            pipeline.prefetch = self._prefetch
        if not is_maker or self._given & {"pin_memory", "output_device"}:
            pipeline.delivery = self._delivery
        if isinstance(shards, ManyShards):
            if not is_maker or "generator" in self._given:
                shards.seeds = self._seeds
        elif self._seeds.generator is not None:
            raise ValueError(
                f"{name} has one shard, which draws for every handle; give the generator in create"
            )
        own = copy.copy(handle)
        _backend(own).hooks = _backend(handle).hooks
        return own


def refresh(handle: Handle) -> None:
    """Learn what has changed since it was made. Raises `ShardError` if it is gone."""
    if isinstance(handle, RayRolloutQueue):
        len(handle)
    else:
        backend = _backend(handle)
        backend.courier.run(backend.pipeline.refresh_settings)


def made_by(create: Callable[[], object], making: Making) -> Handle:
    """The result of `create`, which moves to an actor if it is local."""
    made = create()
    if not isinstance(made, Handle):
        return _moved(made)
    if isinstance(made, RayRolloutQueue):
        actors = actors_of_queue(made)
    else:
        actors = [link.actor for link in _backend(made).shards.links]
    if not all(actor in making.actors for actor in actors):
        raise ValueError(
            f"create must make the {type(made).__name__} itself, on the thread that it is called "
            "on, since an actor gets its name and its lifetime as it starts"
        )
    return made


def _moved(made: object) -> Handle:
    store = store_of(made)
    if (file := file_on_disk(store)) is not None:
        raise ValueError(
            f"create made a buffer in {file.name}, which an actor cannot take along; return a "
            "RayReplayBuffer or a RayRolloutQueue, whose actors make their own files"
        )
    check_movable(store)
    pickled = cloudpickle.dumps(made)
    if isinstance(made, RolloutQueue):
        return remote_queue(partial(cloudpickle.loads, pickled))
    pipeline = local_backend_of(cast(ReplayBuffer, made)).pipeline
    delivery = pipeline.delivery
    return RayReplayBuffer(
        replay_buffer_cls=partial(_buffer_in_shard, pickled),
        prefetch=pipeline.prefetch,
        pin_memory=delivery is not None and delivery.pins,
        output_device=delivery and delivery.device,
    )


def _buffer_in_shard(pickled: bytes) -> ReplayBuffer:
    """Prefetching and delivering are left to the handles."""
    buffer: ReplayBuffer = cloudpickle.loads(pickled)
    pipeline = local_backend_of(buffer).pipeline
    pipeline.prefetcher = pipeline.delivery = None
    return buffer


def _backend(handle: RayReplayBuffer) -> RemoteBackend:
    return cast(RemoteBackend, backend_of(handle))
