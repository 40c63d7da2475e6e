"""A handle's calls to its shards: with a time limit, and again after a shard restarts.

They are made on a courier's thread, so every exception here is the call's own.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from relive.distributed.cluster import load_ray
from relive.distributed.courier import is_exiting, this_caller, warn
from relive.distributed.draws import Status
from relive.distributed.methods import EFFECTS, Effect
from relive.distributed.recovery import Home
from relive.distributed.shard import (
    RESTARTED,
    THREADS,
    CallerContext,
    Identity,
    Reply,
    ShardError,
    ShardLost,
)
from relive.distributed.sleepers import Until
from relive.distributed.wire import Message, pack, unpack
from relive.runtime.failures import unpack_error

_WRITES = ("add", "extend", "write_all", "check_write")
_MOST_RESTARTS = 3  # within one call, which may be what kills the shard
_POLL_SECONDS = 0.25  # between checks of whether the program, or Ray, is ending
_PULSE_SECONDS = 5  # for a late shard to say that it is saving or loading


@dataclass
class Request:
    """A call that is on its way."""

    link: Link
    name: str
    message: Message
    answer: Any  # Ray's reference to it

    def result(self) -> Any:
        return self.reply().value

    def reply(self) -> Reply:
        link = self.link
        for _ in range(_MOST_RESTARTS + 1):
            if (answer := link.fetch(self.name, self.answer)) != RESTARTED:
                return link.accept(self.name, answer)
            recovery = link.send("recover", link.identity, link.home)
            link.accept("recover", link.fetch("recover", recovery.answer))
            self.answer = link.post(self.name, self.message)
        raise ShardError(f"shard {link.number} was killed again and again during {self.name}")


@dataclass
class Link:
    actor: Any
    number: int
    count: int
    timeout: float
    name: str = ""  # the buffer's
    home: Home | None = None
    checksum: int = 0  # of the facts that the handle has
    node: str = ""  # where the shard last answered from
    is_lost: bool = False  # whether the handle goes on without it
    weigh: tuple[int, int | None] | None = None  # the size and groups that `status` is for
    status: Status | None = None  # as last heard
    decodes: bool = True  # whether this process has the codecs of the shard's frames

    @property
    def identity(self) -> Identity:
        return Identity(self.name, self.number, self.count)

    def call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        return self.send(name, *arguments, **options).result()

    def send(self, name: str, /, *arguments: Any, **options: Any) -> Request:
        return self.request(name, arguments, options)

    def request(
        self,
        name: str,
        arguments: tuple[Any, ...],
        options: dict[str, Any],
        *,
        is_checked: bool = False,
    ) -> Request:
        """One that `is_checked` in all shards goes through even if a setting has changed since."""
        effect, caller = EFFECTS.get(name, Effect.REPEATABLE), this_caller()
        tickets = len(arguments[0]) if name == "write_all" else 1
        number = None if effect is Effect.REPEATABLE else caller.take_numbers(tickets)
        makes_parts = effect is Effect.SETTING or name in ("start", "recover")
        about = (
            None if is_checked else self.checksum,
            None if name == "draw" else self.weigh,
            _caller_context() if makes_parts else None,
            self.decodes,
        )
        # The fields of a `Call`, which pickle is slower with.
        message = pack((name, arguments, options, caller.name, caller.label, number, *about))
        return Request(self, name, message, self.post(name, message))

    def post(self, name: str, *message: Message) -> Any:
        self._connected_ray()
        if name in THREADS:
            return getattr(self.actor, name).remote(*message)
        if name in _WRITES and not isinstance(message[0], bytes):
            return self.actor.call.remote(*message, True)
        return self.actor.call.remote(*message)

    def start_sleep(self, until: Until, seconds: float, *, to_write: bool) -> Any:
        """Ray's reference to an answer that comes once `until` holds, or after `seconds`."""
        caller = this_caller()
        about = caller.name, caller.label, self.checksum
        return self.post("sleep", pack((*about, (*until,), seconds, to_write)))

    def fetch(self, name: str, answer: Any) -> Any:
        deadline = time.monotonic() + self.timeout
        while True:
            ray, remaining = self._connected_ray(), max(deadline - time.monotonic(), 0)
            try:
                return ray.get(answer, timeout=min(remaining, _POLL_SECONDS))
            except ray.exceptions.GetTimeoutError:
                if remaining > _POLL_SECONDS:
                    continue
                if name == "start" or (idle := self._idle_seconds(answer)) >= self.timeout:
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

    def accept(self, name: str, answer: Message) -> Reply:
        reply = Reply(*unpack(answer))
        if reply.error is not None:
            raise unpack_error(reply.error, f"shard {self.number}")
        if name == "facts":
            self.home, self.checksum = reply.home, reply.checksum
        self.node, self.status = reply.node or self.node, reply.status or self.status
        for text, category in reply.warnings:
            warn(text, category)
        return reply

    def _idle_seconds(self, answer: Any) -> float:
        """Since the shard last had a long call to excuse it. 0 if `answer` came meanwhile."""
        ray, pulse = self._connected_ray(), self.post("idle_seconds")
        came, _ = ray.wait([answer, pulse], timeout=_PULSE_SECONDS)
        if came != [pulse]:
            return 0.0 if came else self.timeout
        try:
            return float(ray.get(pulse, timeout=_PULSE_SECONDS))
        except ray.exceptions.RayError:
            return self.timeout

    def _connected_ray(self) -> Any:
        # A call to a Ray that is shut down would start a cluster, on its outward defaults.
        if not (ray := load_ray()).is_initialized() or is_exiting():
            raise ShardError(f"shard {self.number} is gone, since Ray was shut down")
        return ray

    def _timeout_error(self, name: str) -> ShardError:
        kind, cause = ShardError, "it may still carry the call out"
        if name == "start":
            cause = "the cluster may lack the resources in remote_config"
        elif any(n["NodeID"] == self.node and not n["Alive"] for n in load_ray().nodes()):
            kind, cause = Stranded, "its node is dead, and no other has taken it"
        return kind(
            f"shard {self.number} did not answer {name} "
            f"within call_timeout={self.timeout:g} s; {cause}"
        )


class Stranded(ShardLost):
    """Unlike other lost shards, it would come back if a node that suits it did."""


def any_came(answers: Sequence[Any], seconds: float) -> bool:
    """Wait for the first of Ray's references, without any message to a shard."""
    if not (ray := load_ray()).is_initialized() or is_exiting():
        return True  # and the next call says why
    return bool(ray.wait([*answers], timeout=seconds)[0])


def _caller_context() -> CallerContext:
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        folder = os.curdir
    return CallerContext(folder, torch.get_default_dtype())


def replies(
    requests: Mapping[int, Request], give_up: Callable[[dict[int, ShardLost]], None] | None = None
) -> dict[int, Reply]:
    """Wait for all, even if one fails, so that none is still running when the caller goes on.

    With `give_up`, that gets the shards which are lost, and they are left out.
    """
    answered, lost, failure = {}, {}, None
    for number, request in requests.items():
        try:
            answered[number] = request.reply()
        except Exception as error:
            if give_up is not None and isinstance(error, ShardLost):
                lost[number] = error
            else:
                failure = failure or error
    if lost and give_up is not None:
        give_up(lost)
    if failure is not None:
        raise failure
    return answered
