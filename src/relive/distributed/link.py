"""A handle's calls to its shards: with a time limit, and again after a shard restarts."""

from __future__ import annotations

import itertools
import os
import secrets
import threading
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from relive.distributed.cluster import load_ray
from relive.distributed.methods import EFFECTS, Effect
from relive.distributed.recovery import Home
from relive.distributed.shard import RESTARTED, Reply, ShardError
from relive.distributed.wire import Message, pack, unpack
from relive.failures import unpack_error

_MOST_RESTARTS = 3  # within one call, which may be what kills the shard


class _Caller(threading.local):
    process = 0

    def next_ticket(self) -> tuple[int, int]:
        if self.process != os.getpid():
            self.process, self._name = os.getpid(), secrets.randbits(62) | 1
            self._numbers = itertools.count()
        return self._name, next(self._numbers)


_caller = _Caller()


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
            self.answer = link.actor.call.remote(self.message)
        raise ShardError(f"shard {link.number} was killed again and again during {self.name}")


@dataclass
class Link:
    actor: Any
    number: int
    count: int
    timeout: float
    home: Home | None = None
    edition: int = 0  # of the facts that the handle has

    def call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        return self.send(name, *arguments, **options).result()

    def send(self, name: str, /, *arguments: Any, **options: Any) -> Request:
        once = EFFECTS.get(name, Effect.REPEATABLE) is not Effect.REPEATABLE
        ticket = _caller.next_ticket() if once else None
        message = pack((name, arguments, options, ticket, self.edition))
        return Request(self, name, message, self.actor.call.remote(message))

    def fetch(self, name: str, answer: Any, deadline: float) -> Any:
        ray = load_ray()
        try:
            return ray.get(answer, timeout=max(deadline - time.monotonic(), 0))
        except ray.exceptions.GetTimeoutError:
            cause = (
                "the cluster may lack the resources in remote_config"
                if name == "start"
                else "it may still carry the call out"
            )
            raise ShardError(
                f"shard {self.number} did not answer {name} "
                f"within call_timeout={self.timeout:g} s; {cause}"
            ) from None
        except ray.exceptions.RayError as error:
            raise ShardError(
                f"shard {self.number} is gone, as when its buffer was closed: {error}"
            ) from error

    def accept(self, name: str, answer: Message) -> Reply:
        reply = Reply(*unpack(answer))
        if reply.error is not None:
            raise unpack_error(reply.error, f"shard {self.number}")
        if name == "facts":
            self.home, self.edition = reply.home, reply.edition
        for text, category in reply.warnings:
            warnings.warn(text, category, stacklevel=5)
        return reply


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
