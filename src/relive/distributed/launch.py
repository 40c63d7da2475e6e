"""Starting a buffer's shards."""

from __future__ import annotations

import functools
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from relive.api.adapters.storages import arguments_of_storage
from relive.api.storages.base import Storage
from relive.distributed.cluster import load_ray, spread
from relive.distributed.courier import Courier
from relive.distributed.link import Link, replies
from relive.distributed.many import own_generator
from relive.distributed.names import making
from relive.distributed.shard import THREADS, Shard
from relive.runtime.origins import is_built_in
from relive.runtime.seeds import Seeds

RemoteConfig = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None

# No CPU is reserved, or a small machine would have none left for collectors. Ray may resend a
# call to a restarted shard, since a shard applies none twice. Ray's record of each
# call would cost a good part of the call.
_DEFAULTS = {"num_cpus": 0, "max_restarts": -1, "max_task_retries": -1, "enable_task_events": False}
_IN_ORDER = {"concurrency_groups": THREADS, "allow_out_of_order_execution": False}


def config_of_each(remote_config: RemoteConfig, count: int) -> Sequence[Mapping[str, Any]]:
    given = remote_config if isinstance(remote_config, Sequence) else [remote_config or {}] * count
    if len(given) != count:
        raise ValueError(f"remote_config has {len(given)} entries, and num_shards is {count}")
    return given


def name_in_metrics() -> str:
    return secrets.token_hex(4) if (named := making.get()) is None else named.name


def actor_options(remote_config: RemoteConfig, count: int) -> list[dict[str, Any]]:
    given = config_of_each(remote_config, count)
    if any(options.get("max_concurrency", 1) != 1 for options in given):
        raise ValueError("a shard serves one call at a time, so max_concurrency must be 1")
    return [_DEFAULTS | dict(options) | _IN_ORDER for options in given]


def portable(value: Any) -> Any:
    """A copy of a storage would be in a nameless file, so a named one is made again there."""
    if not isinstance(value, Storage) or (folder := getattr(value, "scratch_dir", None)) is None:
        return value
    if len(value) or not is_built_in(type(value)):
        raise ValueError("give a storage that has a scratch_dir as a function that makes it")
    return functools.partial(type(value), **arguments_of_storage(value) | {"scratch_dir": folder})


def start_actors(kind: type, options: list[dict[str, Any]]) -> list[Any]:
    """An actor of the class `kind` for each of `options`, spread over the nodes.

    Those that `attach`'s `create` starts belong to its name.
    """
    ray, actors = load_ray(), []
    if (named := making.get()) is not None:
        options = [named.options(own) for own in options]
    try:
        for own in spread(options):
            actors.append(ray.remote(**own)(kind).remote())
    except BaseException:
        end(actors)
        raise
    if named is not None:
        named.actors += actors
    return actors


def launch(
    courier: Courier,
    make: Callable[..., Any],
    options: list[dict[str, Any]],
    seeds: Seeds,
    timeout: float,
) -> list[Link]:
    name, count, actors = name_in_metrics(), len(options), start_actors(Shard, options)
    links = [Link(actor, number, count, timeout, name) for number, actor in enumerate(actors)]

    def start() -> None:
        starts = {}
        for link in links:
            generator = seeds.generator if count == 1 else own_generator(seeds)
            seeded = make if generator is None else functools.partial(make, generator=generator)
            starts[link.number] = link.send("start", link.identity, Seeds().next(), seeded)
        replies(starts)

    try:
        courier.run(start)
    except BaseException:
        end(actors)
        raise
    return links


def end(actors: list[Any]) -> None:
    if (ray := load_ray()).is_initialized():  # or `kill` would start a cluster
        for actor in actors:
            ray.kill(actor)
