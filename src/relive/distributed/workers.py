"""A remote buffer in a DataLoader's workers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from relive.api.buffers.backend import Worker

_REFUSAL = "a DataLoader needs a local buffer, not a RayReplayBuffer"


def share_if_possible(backend: Any) -> None:
    raise TypeError(_REFUSAL)


def enter_worker(backend: Any, worker: Worker) -> None:
    raise TypeError(_REFUSAL)


def check_usable_in_worker(backend: Any) -> None:
    raise TypeError(_REFUSAL)


def lists_records(backend: Any) -> bool:
    return bool(backend.shards.facts.lists_records)


def reduce_backend(
    backend: Any, rebuild: Callable[..., object], arguments: tuple[object, ...]
) -> tuple[Any, ...]:
    return rebuild, arguments
