"""Names on a cluster, as Ray's named actors in one namespace.

- `NAME` holds the pickled handle. It is started last, so whoever finds it finds a whole buffer.
- `NAME/maker` is the lock. Ray gives a name to one caller only, and ends this actor with that one.
- `NAME/part-...` are the shards. Without either of the other two, they are what a maker left.
"""

from __future__ import annotations

import secrets
import time
import zlib
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import cloudpickle

from relive.distributed.cluster import load_ray, spread
from relive.distributed.courier import Courier
from relive.distributed.name_actor import NameActor
from relive.distributed.shard import ShardError
from relive.engine.names import RAY_PREFIX, own_name
from relive.runtime.interrupts import always

T = TypeVar("T")

NAMESPACE = "relive"
_OURS = ("name", "namespace", "lifetime", "get_if_exists")
_OPTIONS = {"num_cpus": 0, "max_restarts": -1, "enable_task_events": False}
_ANSWER_SECONDS = 120  # for an actor that has to start, perhaps on another node
_WAIT_SECONDS, _PAUSE_SECONDS = 0.25, 0.01

# By name, the actors that this process made. Ray ends an actor whose maker drops it, and does not
# retire an idle worker that has one.
_kept: dict[str, list[Any]] = {}


@dataclass
class Making:
    """A call of `create` that is under way, and the actors that it has started."""

    name: str
    detached: bool
    actors: list[Any] = field(default_factory=list)

    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        """Those of its next actor."""
        if clash := [key for key in _OURS if given.get(key) is not None]:
            raise ValueError(f"attach sets the actors' {clash[0]}, so remote_config must not")
        name = f"{self.name}/part-{secrets.token_hex(6)}"
        return given | _named(name, self.detached)


making: ContextVar[Making | None] = ContextVar("making", default=None)


class Name:
    """One name on the cluster that is in use."""

    def __init__(self, name: str) -> None:
        self._name = own_name(name, RAY_PREFIX, "on a cluster")
        self._lock_name, self._courier = f"{self._name}/maker", Courier()

    def handle(self) -> Any:
        """A copy of what the maker left, or None if nobody has the name."""
        deadline = time.monotonic() + _ANSWER_SECONDS
        while (holder := self._find(self._name)) is not None:
            if (content := self._read(holder, deadline)) is not None:
                return self._call(cloudpickle.loads, zlib.decompress(content))
            time.sleep(_PAUSE_SECONDS)  # until this process hears that it has died
        return None

    def make(self, create: Callable[[Making], Any], detached: bool) -> Any:
        """Give the name to the result of `create`. None if another has it, or is making it."""
        if self.is_being_made():
            return None
        try:
            lock = self._start(_named(self._lock_name, False), b"")
        except ValueError as error:  # older Rays have no class for a name that is taken
            if "already" not in str(error):
                raise
            return None
        with always(self._release, lock):
            if self._name in (listed := self._listed()):
                return None
            self._end(self._parts_in(listed))
            context, own = copy_context(), Making(self._name, detached)
            context.run(making.set, own)
            made = context.run(create, own)
            _kept[self._name] = own.actors
            # Ray keeps only small arguments beyond their owner's life.
            content = zlib.compress(self._call(cloudpickle.dumps, made))
            holder = self._start(_named(self._name, detached) | {"max_task_retries": -1}, content)
            own.actors.append(holder)
            self._read(holder, time.monotonic() + _ANSWER_SECONDS)
            return made

    def is_being_made(self) -> bool:
        return self._find(self._lock_name) is not None

    def wait_for_maker(self, deadline: float) -> None:
        """Sleep until the present maker has finished or died, or until `deadline`."""
        if (lock := self._find(self._lock_name)) is not None:
            self._wait(self._call(lock.sleep.remote), deadline)
            time.sleep(_PAUSE_SECONDS)

    def remove(self) -> bool:
        while self._lock_name in (listed := self._listed()):
            self.wait_for_maker(time.monotonic() + _ANSWER_SECONDS)
        if existed := self._name in listed:
            self._end([self._name])
        self._end(self._parts_in(listed))
        _kept.pop(self._name, None)
        return existed

    def _release(self, lock: Any) -> None:
        if not load_ray().is_initialized() or not self._has(lock, self._lock_name):
            return
        if self._name not in (listed := self._listed()):
            self._end(self._parts_in(listed))
        self._end([self._lock_name])

    def _start(self, named: dict[str, Any], content: bytes) -> Any:
        def start() -> Any:
            (options,) = spread([_OPTIONS | named])
            return load_ray().remote(**options)(NameActor).remote(content)

        return self._call(start)

    def _find(self, name: str) -> Any:
        try:
            return self._call(partial(load_ray().get_actor, name, namespace=NAMESPACE))
        except ValueError:
            return None

    def _listed(self) -> set[str]:
        """The names that are taken, as of one instant."""
        listed = self._call(partial(load_ray().util.list_named_actors, all_namespaces=True))
        return {actor["name"] for actor in listed if actor["namespace"] == NAMESPACE}

    def _parts_in(self, listed: set[str]) -> list[str]:
        return [name for name in listed if name.startswith(f"{self._name}/part-")]

    def _end(self, names: list[str]) -> None:
        ray, actors = load_ray(), [self._find(name) for name in names]
        for actor in filter(None, actors):
            self._call(ray.kill, actor)
        # `kill` returns early. Another maker may take the name before this process looks.
        while any(map(self._has, actors, names)):
            time.sleep(_PAUSE_SECONDS)

    def _has(self, actor: Any, name: str) -> bool:
        return actor is not None and self._find(name) == actor

    def _read(self, holder: Any, deadline: float) -> bytes | None:
        ray, answer = load_ray(), self._call(holder.read.remote)
        if not self._wait(answer, deadline) or time.monotonic() > deadline:
            raise ShardError(f"the actor that holds the name ray:{self._name} does not answer")
        try:
            content: bytes = self._call(ray.get, answer)
        except ray.exceptions.RayActorError:
            return None
        return content

    def _wait(self, answer: Any, deadline: float) -> bool:
        while (left := deadline - time.monotonic()) > 0:
            wait = partial(load_ray().wait, [answer], timeout=min(left, _WAIT_SECONDS))
            if self._call(wait)[0]:
                return True
        return False

    def _call(self, function: Callable[..., T], *arguments: object) -> T:
        # A call to a Ray that is shut down would start a cluster, on its outward defaults.
        if not load_ray().is_initialized():
            raise ShardError(f"ray:{self._name} is out of reach, since Ray was shut down")
        return self._courier.run(partial(function, *arguments))


def _named(name: str, detached: bool) -> dict[str, Any]:
    lifetime = "detached" if detached else "non_detached"
    return {"name": name, "namespace": NAMESPACE, "lifetime": lifetime}
