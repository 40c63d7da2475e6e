"""A handle's calls to its shards: with a time limit, and again after a shard restarts.

They are made on a courier's thread, so every exception here is the call's own.
"""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from relive.distributed.cluster import load_ray
from relive.distributed.courier import is_exiting, this_caller
from relive.distributed.methods import EFFECTS, Effect
from relive.distributed.recovery import Home
from relive.distributed.shard import RESTARTED, CallerContext, Reply, ShardError
from relive.distributed.wire import Message, pack, unpack
from relive.runtime.failures import unpack_error

_MOST_RESTARTS = 3  # within one call, which may be what kills the shard
_POLL_SECONDS = 0.25  # between checks of whether the program, or Ray, is ending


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
        deadline = time.monotonic() + link.timeout
        for _ in range(_MOST_RESTARTS + 1):
            if (answer := link.fetch(self.name, self.answer, deadline)) != RESTARTED:
                return link.accept(self.name, answer)
            recovery = link.send("recover", link.number, link.count, link.home)
            link.accept("recover", link.fetch("recover", recovery.answer, deadline))
            self.answer = link.post(self.message)
        raise ShardError(f"shard {link.number} was killed again and again during {self.name}")


@dataclass
class Link:
    actor: Any
    number: int
    count: int
    timeout: float
    home: Home | None = None
    checksum: int = 0  # of the facts that the handle has

    def call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        return self.send(name, *arguments, **options).result()

    def send(self, name: str, /, *arguments: Any, **options: Any) -> Request:
        effect = EFFECTS.get(name, Effect.REPEATABLE)
        ticket = None if effect is Effect.REPEATABLE else this_caller().next_ticket()
        makes_parts = effect is Effect.SETTING or name in ("start", "recover")
        context = _caller_context() if makes_parts else None
        message = pack((name, arguments, options, ticket, self.checksum, context))
        return Request(self, name, message, self.post(message))

    def post(self, message: Message) -> Any:
        self._connected_ray()
        return self.actor.call.remote(message)

    def fetch(self, name: str, answer: Any, deadline: float) -> Any:
        while True:
            ray, remaining = self._connected_ray(), max(deadline - time.monotonic(), 0)
            try:
                return ray.get(answer, timeout=min(remaining, _POLL_SECONDS))
            except ray.exceptions.GetTimeoutError:
                if remaining <= _POLL_SECONDS:
                    raise self._timeout_error(name) from None
            except ray.exceptions.RayError as error:
                raise ShardError(
                    f"shard {self.number} is gone, as when its buffer was closed: {error}"
                ) from error

    def accept(self, name: str, answer: Message) -> Reply:
        reply = Reply(*unpack(answer))
        if reply.error is not None:
            raise unpack_error(reply.error, f"shard {self.number}")
        if name == "facts":
            self.home, self.checksum = reply.home, reply.checksum
        for text, category in reply.warnings:
            warnings.warn(text, category, stacklevel=1)
        return reply

    def _connected_ray(self) -> Any:
        # A call to a Ray that is shut down would start a cluster, on its outward defaults.
        if not (ray := load_ray()).is_initialized() or is_exiting():
            raise ShardError(f"shard {self.number} is gone, since Ray was shut down")
        return ray

    def _timeout_error(self, name: str) -> ShardError:
        cause = (
            "the cluster may lack the resources in remote_config"
            if name == "start"
            else "it may still carry the call out"
        )
        return ShardError(
            f"shard {self.number} did not answer {name} "
            f"within call_timeout={self.timeout:g} s; {cause}"
        )


def _caller_context() -> CallerContext:
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        folder = os.curdir
    return CallerContext(folder, torch.get_default_dtype())


def replies(requests: Mapping[int, Request]) -> dict[int, Reply]:
    """Wait for all, even if one fails, so that none is still running when the caller goes on."""
    answered, failure = {}, None
    for number, request in requests.items():
        try:
            answered[number] = request.reply()
        except Exception as error:
            failure = failure or error
    if failure is not None:
        raise failure
    return answered
