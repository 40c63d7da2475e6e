"""A client's requests to one shard, with a timeout, and with retries after the shard restarts.

All of this runs on an I/O thread, so no exception here comes from a signal handler.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from relive.distributed.cluster import connected_ray, load_ray
from relive.distributed.errors import ShardError, ShardLost, ShardStranded
from relive.distributed.server.draws import Status
from relive.distributed.server.methods import DEFAULT, METHODS, Effect
from relive.distributed.server.protocol import (
    CONCURRENCY_GROUPS,
    NEEDS_RECOVERY,
    CallerContext,
    Reply,
    ShardId,
)
from relive.distributed.server.recovery import RecoveryDir
from relive.distributed.server.waiters import Condition
from relive.distributed.transport.executor import current_caller, warn
from relive.distributed.transport.wire import Message, pack, unpack
from relive.runtime.failures import unpack_error

_MOST_RESTARTS = 3  # during one request, which may itself be what kills the shard
_POLL_SECONDS = 0.25  # between checks of whether the program, or Ray, is ending
_PING_SECONDS = 5  # for a slow shard to report that it is saving or loading


@dataclass
class PendingRequest:
    """A request that has been sent. It keeps its message, for a retry."""

    connection: Connection
    name: str
    message: Message
    ref: Any  # Ray's `ObjectRef` for the reply

    def result(self) -> Any:
        return self.reply().value

    def reply(self) -> Reply:
        connection = self.connection
        for _ in range(_MOST_RESTARTS + 1):
            if (response := connection.fetch(self.name, self.ref)) != NEEDS_RECOVERY:
                return connection.decode_reply(self.name, response)
            recovery = connection.send("recover", connection.shard_id, connection.recovery_dir)
            connection.decode_reply("recover", connection.fetch("recover", recovery.ref))
            self.ref = connection.submit(self.name, self.message)
        raise ShardError(f"shard {connection.number} was killed again and again during {self.name}")


@dataclass
class Connection:
    """One shard's actor, and what this client knows about it."""

    actor: Any
    number: int
    num_shards: int
    timeout: float
    name: str = ""  # the buffer's
    recovery_dir: RecoveryDir | None = None
    config_hash: int = 0  # of the client's `ShardConfig`
    node: str = ""  # where the shard last answered from
    is_lost: bool = False  # whether the handle goes on without it
    status_for: tuple[int, int | None] | None = None  # the size and groups that `status` is for
    status: Status | None = None  # from the latest reply
    decodes: bool = True  # whether this process has the codecs of the shard's frames

    @property
    def shard_id(self) -> ShardId:
        return ShardId(self.name, self.number, self.num_shards)

    def call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        return self.send(name, *arguments, **options).result()

    def send(self, name: str, /, *arguments: Any, **options: Any) -> PendingRequest:
        return self.request(name, arguments, options)

    def request(
        self,
        name: str,
        arguments: tuple[Any, ...],
        options: dict[str, Any],
        *,
        skip_config_check: bool = False,
    ) -> PendingRequest:
        """Send a request without waiting for its reply.

        `skip_config_check` is for the second phase of a change that all shards have validated,
        which must be applied even if a setting has changed since.
        """
        method, caller = METHODS.get(name, DEFAULT), current_caller()
        count = len(arguments[0]) if name == "write_all" else 1
        number = None if method.effect is Effect.IDEMPOTENT else caller.reserve_sequence(count)
        about = (
            None if skip_config_check else self.config_hash,
            None if name == "draw" else self.status_for,
            _caller_context() if method.needs_context else None,
            self.decodes,
        )
        # The fields of a `Request`.
        message = pack((name, arguments, options, caller.id, caller.label, number, *about))
        return PendingRequest(self, name, message, self.submit(name, message))

    def submit(self, name: str, *message: Message) -> Any:
        connected_ray(f"shard {self.number}")
        if name in CONCURRENCY_GROUPS:
            return getattr(self.actor, name).remote(*message)
        if METHODS.get(name, DEFAULT).borrows_tensors and not isinstance(message[0], bytes):
            return self.actor.call.remote(*message, True)
        return self.actor.call.remote(*message)

    def start_sleep(self, condition: Condition, seconds: float, *, to_write: bool) -> Any:
        """An `ObjectRef` that is ready once `condition` holds, or after `seconds`."""
        caller = current_caller()
        about = caller.id, caller.label, self.config_hash
        return self.submit("sleep", pack((*about, (*condition,), seconds, to_write)))

    def fetch(self, name: str, ref: Any) -> Any:
        deadline = time.monotonic() + self.timeout
        while True:
            ray, remaining = (
                connected_ray(f"shard {self.number}"),
                max(deadline - time.monotonic(), 0),
            )
            try:
                return ray.get(ref, timeout=min(remaining, _POLL_SECONDS))
            except ray.exceptions.GetTimeoutError:
                if remaining > _POLL_SECONDS:
                    continue
                if name == "start" or (idle := self._idle_seconds(ref)) >= self.timeout:
                    raise self._timeout_error(name) from None
                deadline = time.monotonic() + self.timeout - idle
            except ray.exceptions.ActorUnavailableError as error:  # if retries are limited
                raise ShardError(
                    f"shard {self.number} is out of reach, and may have carried out {name}: {error}"
                ) from error
            except ray.exceptions.RayError as error:
                dead = ray.exceptions.RayActorError, ray.exceptions.ActorUnschedulableError
                kind = ShardLost if isinstance(error, dead) else ShardError
                raise kind(
                    f"shard {self.number} is gone, as after a close or the loss of a node: {error}"
                ) from error

    def decode_reply(self, name: str, response: Message) -> Reply:
        reply = Reply(*unpack(response))
        if reply.error is not None:
            raise unpack_error(reply.error, f"shard {self.number}")
        if name == "config":
            self.recovery_dir, self.config_hash = reply.recovery_dir, reply.config_hash
        self.node, self.status = reply.node or self.node, reply.status or self.status
        for text, category in reply.warnings:
            warn(text, category)
        return reply

    def _idle_seconds(self, ref: Any) -> float:
        """Ask for `Shard.idle_seconds`. 0 if `ref` became ready meanwhile."""
        ray, ping = connected_ray(f"shard {self.number}"), self.submit("idle_seconds")
        done, _ = ray.wait([ref, ping], timeout=_PING_SECONDS)
        if done != [ping]:
            return 0.0 if done else self.timeout
        try:
            return float(ray.get(ping, timeout=_PING_SECONDS))
        except ray.exceptions.RayError:
            return self.timeout

    def _timeout_error(self, name: str) -> ShardError:
        kind, cause = ShardError, "it may still carry the call out"
        if name == "start":
            cause = "the cluster may lack the resources in remote_config"
        elif any(n["NodeID"] == self.node and not n["Alive"] for n in load_ray().nodes()):
            kind, cause = ShardStranded, "its node is dead, and no other has taken it"
        return kind(
            f"shard {self.number} did not answer {name} "
            f"within call_timeout={self.timeout:g} s; {cause}"
        )


def wait_for_any(refs: Sequence[Any], seconds: float) -> bool:
    """Wait until one of `refs` is ready. This sends nothing to the shards."""
    try:
        ray = connected_ray("the shard")
    except ShardError:
        return True  # the caller's next request raises it
    return bool(ray.wait([*refs], timeout=seconds)[0])


def _caller_context() -> CallerContext:
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        folder = os.curdir
    return CallerContext(folder, torch.get_default_dtype())


def gather_replies(
    requests: Mapping[int, PendingRequest],
    on_lost: Callable[[dict[int, ShardLost]], None] | None = None,
) -> dict[int, Reply]:
    """Wait for all replies, even after a failure, so that no request is left running.

    If `on_lost` is given, lost shards are passed to it and left out, instead of raising.
    """
    replies, lost, failure = {}, {}, None
    for number, request in requests.items():
        try:
            replies[number] = request.reply()
        except Exception as error:
            if on_lost is not None and isinstance(error, ShardLost):
                lost[number] = error
            else:
                failure = failure or error
    if lost and on_lost is not None:
        on_lost(lost)
    if failure is not None:
        raise failure
    return replies
