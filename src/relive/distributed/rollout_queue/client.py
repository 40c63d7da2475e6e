"""The client of a queue's actors, and the backend of a queue that has only one."""

from __future__ import annotations

import functools
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from relive.checkpoint.decoder import with_tables_read
from relive.checkpoint.saves import Save
from relive.distributed.cluster import connected_ray, load_ray
from relive.distributed.errors import ShardError
from relive.distributed.monitoring.traffic import combined
from relive.distributed.rollout_queue.actor import gone_message, name_of_actor
from relive.distributed.transport.columnar import packed
from relive.distributed.transport.executor import Executor, current_caller
from relive.distributed.transport.wire import Message, pack, unpack
from relive.rollouts.backend import State
from relive.rollouts.local import save_state
from relive.rollouts.settings import Name, Request, Settings
from relive.runtime.deadlines import Cancelled, Withdrawal, check_cancelled, time_left, within
from relive.runtime.failures import unpack_error
from relive.runtime.interrupts import Expired, always

T = TypeVar("T")

_POLL_SECONDS = 0.05  # between checks of whether the caller still waits
_GRACE_SECONDS = 10  # past a timeout, for a busy actor to say what the request waited for

# The results of `QueueActor.lifeline`, by actor and caller. Ray fails them if this process dies.
_lifelines: dict[tuple[Any, int], Any] = {}
_lifelines_lock = threading.Lock()  # only I/O threads take it, so no handler interrupts


class QueueClient:
    """Sends requests to the actors of one queue, which are numbered from 0."""

    def __init__(self, actors: list[Any]) -> None:
        self.actors, self._executor = actors, Executor()
        self._calling: set[int] = set()  # the threads that are in a call

    def __reduce__(self) -> tuple[Any, ...]:
        return QueueClient, (self.actors,)

    def _run(self, work: Callable[[], T]) -> T:
        """A signal handler's call must not queue behind the wait that it has interrupted."""
        if (thread := threading.get_ident()) in self._calling:
            return Executor().run(work)
        with always(self._calling.discard, thread):
            self._calling.add(thread)
            return self._executor.run(work)

    def call(self, number: int, name: str, *arguments: object, request_id: int = 0) -> Any:
        return self.call_each(name, {number: arguments}, request_id)[0]

    def call_all(self, name: str, *arguments: object, request_id: int = 0) -> list[Any]:
        return self.call_each(name, dict.fromkeys(range(len(self.actors)), arguments), request_id)

    def call_each(
        self, name: str, arguments: Mapping[int, Sequence[object]], request_id: int = 0
    ) -> list[Any]:
        """Call these actors in parallel. State under `request_id` is freed if we die."""
        check_cancelled()
        (seconds, timeout), withdrawal = time_left(), Withdrawal()
        head = name, current_caller().label, request_id, seconds
        messages = {number: pack((*head, own)) for number, own in arguments.items()}
        exchange = partial(self._exchange, messages, request_id, time.monotonic() + seconds)
        try:
            return self._run(partial(copy_context().run, within, None, withdrawal, exchange))
        except Expired as error:
            raise Expired(f"timed out after {timeout:g} s, waiting for {error}") from None
        finally:
            withdrawal.set()

    def _exchange(
        self, messages: dict[int, Message], request_id: int, deadline: float
    ) -> list[Any]:
        """Runs on the I/O thread. An actor's error is raised once all have replied."""
        caller = _caller()
        for number in messages if request_id else ():
            _ensure_lifeline(self.actors[number], caller)
        refs = {n: self.actors[n].call.remote(own, caller) for n, own in messages.items()}
        try:
            replies = {n: self._reply(n, ref, deadline) for n, ref in refs.items()}
        except (Cancelled, Expired):
            self.withdraw([*messages], request_id)
            raise
        for number, (_, error) in replies.items():
            if error is not None:
                raise unpack_error(error, name_of_actor(number, len(self.actors)))
        return [value for value, _ in replies.values()]

    def _reply(self, number: int, ref: object, deadline: float) -> Any:
        while True:
            ray = connected_ray("the queue")
            try:
                return unpack(ray.get(ref, timeout=_POLL_SECONDS))
            except ray.exceptions.GetTimeoutError:
                pass
            except ray.exceptions.RayError as cause:
                raise ShardError(gone_message(number, len(self.actors), cause)) from cause
            check_cancelled()
            if time.monotonic() > deadline + _GRACE_SECONDS:
                raise Expired(f"an answer from {name_of_actor(number, len(self.actors))}")

    def withdraw(self, numbers: Sequence[int], request_id: int) -> None:
        """Cancel a request in these actors, without waiting for a reply."""
        if load_ray().is_initialized():
            self._run(lambda: [self.actors[n].withdraw.remote(request_id) for n in numbers])

    def shut_down(self) -> None:
        if (ray := load_ray()).is_initialized():  # or `kill` would start a cluster
            ended = [actor.lifeline.remote(0) for actor in self.actors]
            for actor in self.actors:
                _lifelines.pop((actor, _caller()), None)
                ray.kill(actor)  # which returns while the actor may still be answering
            wait = partial(ray.wait, ended, num_returns=len(ended), timeout=_GRACE_SECONDS)
            self._run(wait)


class JobTracker:
    """The tokens of this process's open jobs. The first actor keeps the jobs themselves."""

    def __init__(self, actors: QueueClient) -> None:
        self._actors = actors
        self._tokens: set[int] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return JobTracker, (self._actors,)

    def take(self, request: Request, token: int) -> Any:
        self._tokens.add(token)
        return self._actors.call(0, "take", request, request_id=token)

    def end(self, name: str, token: int, *arguments: object) -> None:
        self._actors.call(0, name, token, *arguments)
        self._tokens.discard(token)

    def abandon(self, token: int) -> None:
        if token in self._tokens:
            self._actors.withdraw([0], token)
            self._tokens.discard(token)


class RemoteQueue:
    """A `Backend` whose calls go to one `QueueActor`."""

    def __init__(self, actors: QueueClient, settings: Settings) -> None:
        self.actors, self.settings, self._jobs = actors, settings, JobTracker(actors)

    def _call(self, name: str, *arguments: object) -> Any:
        return self.actors.call(0, name, *arguments)

    def put(self, rollouts: Any) -> int:
        given = packed([*rollouts]) if isinstance(rollouts, list | Iterator) else rollouts
        return int(self.actors.call(0, "put", given, request_id=new_request_id()))

    def take(self, request: Request, token: int) -> Any:
        return self._jobs.take(request, token)()

    def acknowledge(self, token: int, fills: dict[Any, Any], dropped: list[int]) -> None:
        self._jobs.end("acknowledge", token, fills, dropped)

    def release(self, token: int, failed: bool) -> None:
        self._jobs.end("release", token, failed)

    def abandon(self, token: int) -> None:
        self._jobs.abandon(token)

    def cancel(self, group: Name) -> int:
        return int(self._call("cancel", group))

    def close(self) -> None:
        self._call("close")

    def is_closed(self) -> bool:
        return bool(self._call("is_closed"))

    def size(self) -> int:
        return int(self._call("size"))

    def policy_version(self) -> int:
        return int(self._call("policy_version"))

    def set_policy_version(self, version: int) -> None:
        self._call("set_policy_version", version)

    def stats(self) -> dict[str, Any]:
        own, report = self._call("stats")
        return dict(own) | combined({0: own | report})

    def incomplete_groups(self) -> dict[Name, int]:
        return dict(self._call("incomplete_groups"))

    # The state passes through the caller, so the checkpoint is on the caller's disk.

    def saved_store(self) -> None:
        return None

    def row_bytes(self) -> int:
        return int(self._call("row_bytes"))

    def state_dict(self) -> State:
        return dict(self._call("state_dict"))

    def save(self, save: Save) -> None:
        save_state(self.state_dict(), save)

    def load(self, state: State) -> None:
        self._call("shard.load", with_tables_read(state))


def new_request_id() -> int:
    return secrets.randbits(62) | 1


def _ensure_lifeline(actor: Any, caller: int) -> None:
    with _lifelines_lock:
        if (actor, caller) not in _lifelines:
            _lifelines[actor, caller] = lifeline = actor.lifeline.remote(caller)
            actor.watch.remote(caller, [lifeline])  # in a list, or Ray would wait for it


@functools.cache
def _id_of(process: int, job: str) -> int:
    return secrets.randbits(62)


def _caller() -> int:
    """This process's id in the actors. It gets a new one if it rejoins after `ray.shutdown`."""
    return _id_of(os.getpid(), connected_ray("the queue").get_runtime_context().get_job_id())
