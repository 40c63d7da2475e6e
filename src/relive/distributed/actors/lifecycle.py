"""Starting and killing the actors of a buffer or a queue."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from relive.distributed.actors.names import current_creation
from relive.distributed.cluster import load_ray, spread

RemoteConfig = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None


def per_shard_config(remote_config: RemoteConfig, count: int) -> Sequence[Mapping[str, Any]]:
    given = remote_config if isinstance(remote_config, Sequence) else [remote_config or {}] * count
    if len(given) != count:
        raise ValueError(f"remote_config has {len(given)} entries, and num_shards is {count}")
    return given


def name_in_metrics() -> str:
    return secrets.token_hex(4) if (creation := current_creation.get()) is None else creation.name


def start_actors(kind: type, options: list[dict[str, Any]]) -> list[Any]:
    """Start an actor of the class `kind` for each of `options`, spread over the nodes.

    Actors that start inside the `create` function of `attach` are registered under its name.
    """
    ray, actors = load_ray(), []
    if (creation := current_creation.get()) is not None:
        options = [creation.options(own) for own in options]
    try:
        for own in spread(options):
            actors.append(ray.remote(**own)(kind).remote())
    except BaseException:
        kill_actors(actors)
        raise
    if creation is not None:
        creation.actors += actors
    return actors


def kill_actors(actors: list[Any]) -> None:
    if (ray := load_ray()).is_initialized():  # or `kill` would start a cluster
        for actor in actors:
            ray.kill(actor)
