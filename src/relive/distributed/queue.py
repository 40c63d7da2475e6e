"""`RayRolloutQueue`."""

from __future__ import annotations

import functools
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import copy_context
from functools import partial
from typing import Any, cast

from relive.api.adapters.saving import saveable_of
from relive.checkpoint.saves import Save
from relive.checkpoint.tables import with_tables_read
from relive.distributed.cluster import connect, load_ray, spread
from relive.distributed.courier import Courier, is_exiting
from relive.distributed.queue_actor import QueueActor
from relive.distributed.shard import ShardError
from relive.distributed.wire import Message, Records, pack, unpack
from relive.loading.attaching import attach
from relive.rollouts.backend import State
from relive.rollouts.local import save_state
from relive.rollouts.queue import RolloutQueue
from relive.rollouts.settings import Name, Request, Settings
from relive.runtime.deadlines import Cancelled, Withdrawal, check_cancelled, time_left, within
from relive.runtime.failures import unpack_error
from relive.runtime.interrupts import Expired

# No CPU is reserved, as for a shard. Each sleeping call and each caller counts as concurrent.
_DEFAULTS = {"num_cpus": 0, "max_concurrency": 1 << 20, "enable_task_events": False}
_POLL_SECONDS = 0.05  # between checks of whether the caller still waits
_GRACE_SECONDS = 10  # past a timeout, for an actor that is busy to say what was missing

# By actor and process: a result that this process owns and never gets, which fails if it dies.
_lifelines: dict[tuple[Any, int], Any] = {}
_making_lifeline = threading.Lock()  # couriers take it, and no signal handler runs on those


class RayRolloutQueue(RolloutQueue):
    """A `RolloutQueue` in a Ray actor, with the same calls. Pass it to any task or actor.

    A lease returns when Ray finds that its holder has died, on any node. The queue lasts as long as
    the process that made it.

    Args:
        capacity: as for `RolloutQueue`, like `stages` and the other `options`. With a `scratch_dir`
            on the actor's node, a new actor goes on with the queue that is there.
        ray_init_config: for `ray.init`, if Ray is not running yet.
        remote_config: the actor's options, such as its resources.
    """

    _backend: RemoteQueue

    def __init__(
        self,
        capacity: int,
        stages: Sequence[str] = ("train",),
        *,
        ray_init_config: Mapping[str, Any] | None = None,
        remote_config: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        folder = options.pop("scratch_dir", None)
        make = partial(RolloutQueue, capacity, stages, **options)
        if folder is not None:
            make = partial(attach, os.path.abspath(os.path.expanduser(folder)), make)
        self.__setstate__({"_backend": _start(make, ray_init_config, remote_config)})

    @property
    def _actors(self) -> list[Any]:
        return self._backend.actors

    def shutdown(self) -> None:
        """End the actor, for every handle. `close` only ends the puts."""
        self._backend.shut_down()


def remote_queue(make: Callable[[], RolloutQueue]) -> RayRolloutQueue:
    """The queue that `make` returns in a new actor."""
    queue = RayRolloutQueue.__new__(RayRolloutQueue)
    queue.__setstate__({"_backend": _start(make, None, None)})
    return queue


def actors_of_queue(queue: RayRolloutQueue) -> list[Any]:
    return cast(RemoteQueue, saveable_of(queue)).actors


def _start(
    make: Callable[[], RolloutQueue],
    ray_init_config: Mapping[str, Any] | None,
    remote_config: Mapping[str, Any] | None,
) -> RemoteQueue:
    ray = connect(ray_init_config)
    (placed,) = spread([_DEFAULTS | dict(remote_config or {})])
    backend = RemoteQueue(ray.remote(QueueActor).options(**placed).remote())
    try:
        backend.settings = backend.call("start", make)
    except BaseException:
        backend.shut_down()
        raise
    return backend


class RemoteQueue:
    """A `Backend` whose calls go to a `QueueActor`."""

    settings: Settings

    def __init__(self, actor: Any) -> None:
        self._actor, self._courier = actor, Courier()
        self._tokens: set[int] = set()  # of the jobs that may have rollouts

    @property
    def actors(self) -> list[Any]:
        return [self._actor]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tokens": set()}

    def call(self, name: str, *arguments: object, ticket: int = 0) -> Any:
        check_cancelled()
        (seconds, timeout), withdrawal = time_left(), Withdrawal()
        message = pack((name, _caller(os.getpid()), ticket, seconds, arguments))
        exchange = partial(self._exchange, name, message, ticket, time.monotonic() + seconds)
        try:
            return self._courier.run(
                partial(copy_context().run, within, None, withdrawal, exchange)
            )
        except Expired as error:
            raise Expired(f"timed out after {timeout:g} s, waiting for {error}") from None
        finally:
            withdrawal.set()

    def _exchange(self, name: str, message: Message, ticket: int, deadline: float) -> Any:
        """On the courier's thread."""
        ray, actor = _connected_ray(), self._actor
        if name == "take":
            _ensure_lifeline(actor)
        answer = actor.call.remote(message)
        try:
            while (reply := _reply_within(answer, _POLL_SECONDS)) is None:
                check_cancelled()
                if time.monotonic() > deadline + _GRACE_SECONDS:
                    raise Expired("an answer from the queue's actor")
            value, error = unpack(reply)
        except (Cancelled, Expired):
            actor.withdraw.remote(ticket)
            raise
        except ray.exceptions.RayError as cause:
            raise ShardError(f"the queue's actor is gone, as after shutdown: {cause}") from cause
        if error is not None:
            raise unpack_error(error, "the queue's actor")
        return value

    def put(self, rollouts: Any) -> int:
        given = Records([*rollouts]) if isinstance(rollouts, list | Iterator) else rollouts
        return int(self.call("put", given, ticket=secrets.randbits(62) | 1))

    def take(self, request: Request, token: int) -> Any:
        self._tokens.add(token)
        return self.call("take", request, ticket=token)()

    def acknowledge(self, token: int, fills: dict[Any, Any], dropped: list[int]) -> None:
        self.call("acknowledge", token, fills, dropped)
        self._tokens.discard(token)

    def release(self, token: int, failed: bool) -> None:
        self.call("release", token, failed)
        self._tokens.discard(token)

    def abandon(self, token: int) -> None:
        if token in self._tokens and load_ray().is_initialized():
            self._courier.run(partial(self._actor.withdraw.remote, token))
            self._tokens.discard(token)

    def cancel(self, group: Name) -> int:
        return int(self.call("cancel", group))

    def close(self) -> None:
        self.call("close")

    def is_closed(self) -> bool:
        return bool(self.call("is_closed"))

    def size(self) -> int:
        return int(self.call("size"))

    def policy_version(self) -> int:
        return int(self.call("policy_version"))

    def set_policy_version(self, version: int) -> None:
        self.call("set_policy_version", version)

    def stats(self) -> dict[str, Any]:
        return dict(self.call("stats"))

    def incomplete_groups(self) -> dict[Name, int]:
        return dict(self.call("incomplete_groups"))

    # The state passes through the caller, so the checkpoint is on the caller's disk.

    def saved_store(self) -> None:
        return None

    def row_bytes(self) -> int:
        return int(self.call("row_bytes"))

    def state_dict(self) -> State:
        return dict(self.call("state_dict"))

    def save(self, save: Save) -> None:
        save_state(self.state_dict(), save)

    def load(self, state: State) -> None:
        self.call("load", with_tables_read(state))

    def shut_down(self) -> None:
        _lifelines.pop((self._actor, os.getpid()), None)
        if (ray := load_ray()).is_initialized():  # or `kill` would start a cluster
            ended = self._actor.lifeline.remote(0)
            ray.kill(self._actor)  # which returns while the actor may still be answering
            self._courier.run(partial(ray.wait, [ended], timeout=_GRACE_SECONDS))


def _ensure_lifeline(actor: Any) -> None:
    with _making_lifeline:
        if (key := (actor, os.getpid())) not in _lifelines:
            caller = _caller(os.getpid())
            _lifelines[key] = lifeline = actor.lifeline.remote(caller)
            actor.watch.remote(caller, [lifeline])  # in a list, or Ray would wait for it


@functools.cache
def _caller(pid: int) -> int:
    """This process, as actors know it."""
    return secrets.randbits(62)


def _reply_within(answer: object, seconds: float) -> Message | None:
    ray = _connected_ray()
    try:
        reply: Message = ray.get(answer, timeout=seconds)
    except ray.exceptions.GetTimeoutError:
        return None
    return reply


def _connected_ray() -> Any:
    # A call to a Ray that is shut down would start a cluster, on its outward defaults.
    if not (ray := load_ray()).is_initialized() or is_exiting():
        raise ShardError("the queue's actor is gone, since Ray was shut down")
    return ray
