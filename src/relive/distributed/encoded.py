"""The form in which records travel between a handle and its shards."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from relive.api.buffers.replay_buffer import ReplayBuffer


def encodings_of(buffer: ReplayBuffer) -> object:
    """In a shard: what its writers need to know."""
    return None


def read_encoded(buffer: ReplayBuffer, read: Callable[[], object]) -> object:
    """In a shard: what arrives as the result of `read`."""
    return read()


def written_encoded(encodings: object, data: Any, step_axis: int, memory: dict[Any, Any]) -> object:
    """In a writer: what arrives as `data`."""
    return data
