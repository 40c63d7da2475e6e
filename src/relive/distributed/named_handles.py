"""`attach` and `unlink` for "ray:NAME"."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import cloudpickle

from relive.api.adapters.buffers import backend_of, local_backend_of
from relive.api.buffers.arguments import prefetch_depth
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.distributed.actors.names import ClusterName, Creation
from relive.distributed.buffer import RayReplayBuffer
from relive.distributed.client.backend import RemoteBackend
from relive.distributed.client.prefetch import USES_UP_MESSAGE
from relive.distributed.cluster import join, join_or_start
from relive.distributed.errors import ShardError
from relive.distributed.rollout_queue.handle import RayRolloutQueue, actors_of_queue, remote_queue
from relive.distributed.routing.sharded_router import ShardedRouter
from relive.loading.attaching import NotMadeYet, check_movable, file_on_disk, store_of
from relive.pipeline.delivery import delivery_for
from relive.rollouts.queue import RolloutQueue
from relive.runtime import callers
from relive.runtime.deadlines import deadline_after
from relive.runtime.seeds import Seeds

Handle = RayReplayBuffer | RayRolloutQueue
_OPTIONS = ("prefetch", "pin_memory", "output_device", "generator")
# Polling backs off, since each poll is a request to the head node.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class HandleOptions:
    """The options that are private to a handle. All others are shared, in the shards."""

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

    def applied(self, handle: Handle, name: str, *, is_creator: bool) -> Handle:
        """A copy of `handle` with these options, whose `close` does not kill the actors.

        Only the creator keeps its device and its generator. If all shared one seed, they would all
        choose the same shards at the same time.
        """
        if isinstance(handle, RayRolloutQueue):
            if self._given:
                raise TypeError(f"{name} is a RolloutQueue, which takes no {min(self._given)}=")
            return handle
        pipeline, router = _backend(handle).pipeline, _backend(handle).router
        if "prefetch" in self._given:
            if self._prefetch and router.config.sampling_uses_up:
                raise ValueError(USES_UP_MESSAGE)
            pipeline.prefetch = self._prefetch
        if not is_creator or self._given & {"pin_memory", "output_device"}:
            pipeline.delivery = self._delivery
        if isinstance(router, ShardedRouter):
            if not is_creator or "generator" in self._given:
                router.seeds = self._seeds
        elif self._seeds.generator is not None:
            raise ValueError(
                f"{name} has one shard, which draws for every handle; give the generator in create"
            )
        own = copy.copy(handle)
        _backend(own).hooks = _backend(handle).hooks
        return own


def attach(
    name: str,
    create: Callable[[], Any] | None,
    timeout: float | None,
    detached: bool,
    options: dict[str, Any],
) -> Any:
    named, deadline, pause = ClusterName(name), deadline_after(timeout), _FIRST_PAUSE
    own = HandleOptions(options)
    if create is not None and join_or_start() and detached:
        callers.warn(
            f"no Ray cluster was running, so one started here, and ends with this process; {name} "
            "cannot outlive it. Start one with `ray start` first"
        )
    while True:
        is_being_created = False
        if has_cluster := join():
            # Asked first, or a creation that finishes in between would be missed.
            is_being_created = named.is_being_created()
            if (found := _existing_handle(named, name, own)) is not None:
                return found
            if create is not None and not is_being_created:
                made = named.make(partial(_create_handle, create), detached)
                if made is not None:
                    return own.applied(made, name, is_creator=True)
                continue
        if (left := deadline - time.monotonic()) <= 0:
            raise NotMadeYet(
                f"timed out after {timeout:g} s, waiting for another process to make {name}"
            )
        if is_being_created:
            named.wait_for_creator(deadline)
        elif timeout is not None:
            time.sleep(min(pause, left))
            pause = min(2 * pause, _LONGEST_PAUSE)
        else:
            cause = "nobody has made it" if has_cluster else "no Ray cluster is running here"
            raise FileNotFoundError(
                f"{name} was not found, as {cause}; pass create= to make it, or timeout= to wait "
                "for another process to"
            )


def unlink(name: str) -> bool:
    named = ClusterName(name)
    return join() and named.remove()


def _existing_handle(named: ClusterName, name: str, options: HandleOptions) -> Any:
    if (handle := named.handle()) is None:
        return None
    try:
        _refresh(handle)
    except ShardError as error:
        if named.handle() is None:  # it was just unlinked, or its creator exited
            return None
        raise ShardError(f"{error}. relive.unlink({name!r}) frees the name") from error
    return options.applied(handle, name, is_creator=False)


def _refresh(handle: Handle) -> None:
    """Fetch the current config. Raises `ShardError` if the actors are gone."""
    if isinstance(handle, RayRolloutQueue):
        len(handle)
    else:
        backend = _backend(handle)
        backend.executor.run(backend.pipeline.refresh_config)


def _create_handle(create: Callable[[], object], creation: Creation) -> Handle:
    """Call `create`, and move the result into an actor if it is local."""
    made = create()
    if not isinstance(made, Handle):
        return _moved_to_actor(made)
    if isinstance(made, RayRolloutQueue):
        actors = actors_of_queue(made)
    else:
        actors = [connection.actor for connection in _backend(made).router.connections]
    if not all(actor in creation.actors for actor in actors):
        raise ValueError(
            f"create must make the {type(made).__name__} itself, on the thread that it is called "
            "on, since an actor gets its name and its lifetime as it starts"
        )
    return made


def _moved_to_actor(made: object) -> Handle:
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
        output_device=None if delivery is None else delivery.device,
    )


def _buffer_in_shard(pickled: bytes) -> ReplayBuffer:
    """Unpickle the buffer. Prefetching and moving to a device are left to the handles."""
    buffer: ReplayBuffer = cloudpickle.loads(pickled)
    pipeline = local_backend_of(buffer).pipeline
    pipeline.prefetcher = pipeline.delivery = None
    return buffer


def _backend(handle: RayReplayBuffer) -> RemoteBackend:
    return cast(RemoteBackend, backend_of(handle))
