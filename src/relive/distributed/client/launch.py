"""Starting a buffer's shards."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from relive.api.adapters.storages import arguments_of_storage
from relive.api.storages.base import Storage
from relive.distributed.actors.lifecycle import (
    RemoteConfig,
    kill_actors,
    name_in_metrics,
    per_shard_config,
    start_actors,
)
from relive.distributed.routing.connection import Connection, gather_replies
from relive.distributed.routing.sharded_router import shard_generator
from relive.distributed.server.protocol import CONCURRENCY_GROUPS
from relive.distributed.server.shard import Shard
from relive.distributed.transport.executor import Executor
from relive.runtime.origins import is_built_in
from relive.runtime.seeds import Seeds

# No CPU is reserved, or a small machine would have none left for collectors. Ray may retry
# requests, since shards deduplicate them. Task events would add much to each request's cost.
_DEFAULTS = {"num_cpus": 0, "max_restarts": -1, "max_task_retries": -1, "enable_task_events": False}
_IN_ORDER = {"concurrency_groups": CONCURRENCY_GROUPS, "allow_out_of_order_execution": False}


def actor_options(remote_config: RemoteConfig, count: int) -> list[dict[str, Any]]:
    given = per_shard_config(remote_config, count)
    if any(options.get("max_concurrency", 1) != 1 for options in given):
        raise ValueError("a shard serves one call at a time, so max_concurrency must be 1")
    return [_DEFAULTS | dict(options) | _IN_ORDER for options in given]


def portable(value: Any) -> Any:
    """Replace a storage with a `scratch_dir` by a factory, as a pickled copy loses the folder."""
    if not isinstance(value, Storage) or (folder := getattr(value, "scratch_dir", None)) is None:
        return value
    if len(value) or not is_built_in(type(value)):
        raise ValueError("give a storage that has a scratch_dir as a function that makes it")
    return functools.partial(type(value), **arguments_of_storage(value) | {"scratch_dir": folder})


def launch(
    executor: Executor,
    make: Callable[..., Any],
    options: list[dict[str, Any]],
    seeds: Seeds,
    timeout: float,
) -> list[Connection]:
    name, count, actors = name_in_metrics(), len(options), start_actors(Shard, options)
    connections = [
        Connection(actor, number, count, timeout, name) for number, actor in enumerate(actors)
    ]

    def start() -> None:
        starts = {}
        for connection in connections:
            generator = seeds.generator if count == 1 else shard_generator(seeds)
            seeded = make if generator is None else functools.partial(make, generator=generator)
            starts[connection.number] = connection.send(
                "start", connection.shard_id, Seeds().next(), seeded
            )
        gather_replies(starts)

    try:
        executor.run(start)
    except BaseException:
        kill_actors(actors)
        raise
    return connections
