"""The messages between a client and a shard.

Requests and replies travel as plain tuples of these fields, which pickle faster.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from relive.distributed.server.draws import Status
from relive.distributed.server.recovery import RecoveryDir
from relive.runtime.failures import PackedError

NEEDS_RECOVERY = b""  # what a restarted shard sends back, until a client says where its files are
RETURNED_SELF = ...  # a reply's value when the method returned the buffer itself
# `Shard.call` runs on one thread, which keeps each caller's order. These actor methods each have a
# Ray concurrency group, with this many threads.
CONCURRENCY_GROUPS = {"sleep": 256, "run_concurrent": 4, "idle_seconds": 1}


class ShardId(NamedTuple):
    name: str  # the buffer's, in metrics
    number: int
    num_shards: int


class CallerContext(NamedTuple):
    """Process-wide state of the client that affects the parts which a shard makes for it."""

    folder: str  # the working directory, for relative paths
    default_dtype: torch.dtype


class Request(NamedTuple):
    name: str  # of the method
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    caller: int  # `Caller.id`
    label: str  # `Caller.label`
    number: int | None  # the caller's sequence number; None if the method is idempotent
    config_hash: int | None  # of the `ShardConfig` that the client assumed; None skips the check
    status_for: tuple[int, int | None] | None  # asks for a `Status`, for this size and groups
    context: CallerContext | None
    decodes: bool = True  # whether the client can decode frames


class Reply(NamedTuple):
    value: Any = None
    error: PackedError | None = None
    warnings: tuple[tuple[str, type[Warning]], ...] = ()
    highest_priority: float | None = None  # if it rose; the client tells the other shards
    status: Status | None = None
    node: str = ""
    # Only in the reply to "config":
    recovery_dir: RecoveryDir | None = None
    config_hash: int = 0
