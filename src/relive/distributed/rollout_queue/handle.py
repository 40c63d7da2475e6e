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
    """A `RolloutQueue` in Ray actors, so that its stages can run on many machines.

    It has the same methods, and can be passed to any task or actor. When Ray finds that a process
    has died, on any node, the rollouts that it had taken are served again. The queue lasts as long
    as the process that made it.

    Args:
        capacity: the most rollouts that each shard holds.
        stages: the names of the stages, as for `RolloutQueue`.
        ray_init_config: arguments of `ray.init`, unless Ray is initialised already. Without an
            `address` here or in `RAY_ADDRESS`, a cluster starts on this machine, on loopback.
        remote_config: Ray's options for the actors, such as their resources, or a list with each
            one's. With None they reserve nothing, and are spread over the nodes.
        num_shards: the number of actors. A group's name decides which one holds its rollouts.
        scratch_dir: a folder on each actor's node to keep the queue in; several shards use
            `scratch_dir/shard-K`. A queue that is already there is continued. None keeps it in
            memory.
        **options: passed on to each shard's `RolloutQueue`, such as `group_size`, `fields` and
            `max_bytes`.

    Raises:
        ModuleNotFoundError: if Ray is not installed.
        ValueError: if `RolloutQueue` refuses an argument, or `scratch_dir` holds a queue with
            another number of shards.

    Examples:
        ```python
        queue = relive.RayRolloutQueue(1000, stages=["train"], num_shards=2)
        queue.put([{"id": "a", "reward": 1.0}])
        with queue.take("train") as job:
            print(job.batch["reward"])
        queue.shutdown()
        ```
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
        scratch_dir: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        count = whole_number("num_shards", num_shards)
        make = partial(RolloutQueue, capacity, stages, **options)
        makes: list[Make] = [make] * count
        if scratch_dir is not None:
            folder = Path(os.path.abspath(os.path.expanduser(scratch_dir)))
            makes = [partial(_in_folder, folder, number, count, make) for number in range(count)]
        self.__setstate__({"_backend": _start(makes, ray_init_config, remote_config)})

    @property
    def _actors(self) -> list[Any]:
        return self._backend.actors.actors

    def shutdown(self) -> None:
        """End the actors, for every handle. In contrast, `close` only refuses further puts."""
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
