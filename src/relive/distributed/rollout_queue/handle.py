"""`RayRolloutQueue`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

from relive.api.adapters.saving import saveable_of
from relive.distributed.actors.lifecycle import (
    RemoteConfig,
    name_in_metrics,
    per_shard_config,
    start_actors,
)
from relive.distributed.cluster import connect
from relive.distributed.rollout_queue.actor import QueueActor
from relive.distributed.rollout_queue.client import QueueClient, RemoteQueue
from relive.distributed.rollout_queue.sharded import ShardedQueue
from relive.engine.files import FILE_NAME
from relive.loading.attaching import attach
from relive.rollouts.dealer import other_count
from relive.rollouts.queue import RolloutQueue
from relive.runtime.numbers import whole_number

Make = Callable[[], RolloutQueue]

# No CPU is reserved, as for a buffer's shard. Each waiting request and each lifeline counts towards
# `max_concurrency`.
_DEFAULTS = {"num_cpus": 0, "max_concurrency": 1 << 20, "enable_task_events": False}


class RayRolloutQueue(RolloutQueue):
    """A `RolloutQueue` in Ray actors, with the same calls. Pass it to any task or actor.

    A lease returns when Ray finds that its holder has died, on any node. The queue lasts as long as
    the process that made it.

    Args:
        capacity: as for `RolloutQueue`, like `stages` and the other `options`. With a `scratch_dir`
            on the actor's node, a new actor goes on with the queue that is there.
        num_shards: the actors that share the rollouts, by their groups' names. Each has the given
            `capacity` and `max_bytes`, and keeps its files in `scratch_dir/shard-K`.
        ray_init_config: for `ray.init`, if Ray is not running yet.
        remote_config: the actors' options, such as their resources; or a list with each one's.
    """

    _backend: RemoteQueue | ShardedQueue

    def __init__(
        self,
        capacity: int,
        stages: Sequence[str] = ("train",),
        *,
        ray_init_config: Mapping[str, Any] | None = None,
        remote_config: RemoteConfig = None,
        num_shards: int = 1,
        **options: Any,
    ) -> None:
        count, folder = whole_number("num_shards", num_shards), options.pop("scratch_dir", None)
        make = partial(RolloutQueue, capacity, stages, **options)
        makes: list[Make] = [make] * count
        if folder is not None:
            folder = Path(os.path.abspath(os.path.expanduser(folder)))
            makes = [partial(_in_folder, folder, number, count, make) for number in range(count)]
        self.__setstate__({"_backend": _start(makes, ray_init_config, remote_config)})

    @property
    def _actors(self) -> list[Any]:
        return self._backend.actors.actors

    def shutdown(self) -> None:
        """End the actors, for every handle. `close` only ends the puts."""
        self._backend.actors.shut_down()


def remote_queue(make: Make) -> RayRolloutQueue:
    """The queue that `make` returns in a new actor."""
    queue = RayRolloutQueue.__new__(RayRolloutQueue)
    queue.__setstate__({"_backend": _start([make], None, None)})
    return queue


def actors_of_queue(queue: RayRolloutQueue) -> list[Any]:
    return cast(RemoteQueue | ShardedQueue, saveable_of(queue)).actors.actors


def _start(
    makes: list[Make], ray_init_config: Mapping[str, Any] | None, remote_config: RemoteConfig
) -> RemoteQueue | ShardedQueue:
    given = per_shard_config(remote_config, len(makes))
    connect(ray_init_config)
    actors = QueueClient(start_actors(QueueActor, [_DEFAULTS | dict(own) for own in given]))
    try:
        return backend_on(actors, makes)
    except BaseException:
        actors.shut_down()
        raise


def backend_on(actors: QueueClient, makes: list[Make]) -> RemoteQueue | ShardedQueue:
    """Have each actor make its queue, and return the client backend."""
    name = name_in_metrics()
    if len(makes) == 1:
        return RemoteQueue(actors, actors.call(0, "start", makes[0], name, 0, []))
    starts = {number: (make, name, number, actors.actors) for number, make in enumerate(makes)}
    settings = actors.call_each("start", starts)[0]
    actors.call_all("deal")
    return ShardedQueue(actors, settings, actors.call(0, "shard.json_paths"))


def _in_folder(folder: Path, number: int, count: int, make: Make) -> RolloutQueue:
    """Open or make the queue. One with another number of shards must not look like no queue."""
    if count == 1 and any(folder.glob(f"shard-*/{FILE_NAME}")):
        raise ValueError(other_count("more", count))
    if count > 1 and (folder / FILE_NAME).exists():
        raise ValueError(other_count(1, count))
    queue: RolloutQueue = attach(folder / f"shard-{number}" if count > 1 else folder, make)
    return queue
