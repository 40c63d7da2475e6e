"""The registry of "ray:NAME", made of Ray's named actors in one namespace.

- `NAME` holds the pickled handle. It starts last, so a buffer that can be found is complete.
- `NAME/maker` is the creation lock. Ray gives a name to only one caller, and kills the actor if
  that caller dies.
- `NAME/part-...` are the shards. Without either of the above, they are a dead creator's orphans.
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

from relive.distributed.actors.name_actor import NameActor
from relive.distributed.cluster import connected_ray, load_ray, spread
from relive.distributed.errors import ShardError
from relive.distributed.transport.executor import Executor
from relive.engine.names import RAY_PREFIX, own_name
from relive.runtime.interrupts import always

T = TypeVar("T")

NAMESPACE = "relive"
_RESERVED_OPTIONS = ("name", "namespace", "lifetime", "get_if_exists")
_OPTIONS = {"num_cpus": 0, "max_restarts": -1, "enable_task_events": False}
_REPLY_SECONDS = 120  # for an actor that has to start, perhaps on another node
_WAIT_SECONDS, _PAUSE_SECONDS = 0.25, 0.01

# The actors that this process created, by name. Holding them keeps them alive, and keeps Ray from
# retiring this process if it is an idle worker.
_owned: dict[str, list[Any]] = {}


@dataclass
class Creation:
    """A running call of `create`, and the actors that it has started."""

    name: str
    detached: bool
    actors: list[Any] = field(default_factory=list)

    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        """The Ray options for its next actor."""
        if clash := [key for key in _RESERVED_OPTIONS if given.get(key) is not None]:
            raise ValueError(f"attach sets the actors' {clash[0]}, so remote_config must not")
        name = f"{self.name}/part-{secrets.token_hex(6)}"
        return given | _named(name, self.detached)


current_creation: ContextVar[Creation | None] = ContextVar("making", default=None)


class ClusterName:
    """One name on the current cluster."""

    def __init__(self, name: str) -> None:
        self._name = own_name(name, RAY_PREFIX, "on a cluster")
        self._lock_name, self._executor = f"{self._name}/maker", Executor()

    def handle(self) -> Any:
        """A copy of the registered handle, or None if the name is free."""
        deadline = time.monotonic() + _REPLY_SECONDS
        while (holder := self._find(self._name)) is not None:
            if (content := self._read(holder, deadline)) is not None:
                return self._call(cloudpickle.loads, zlib.decompress(content))
            time.sleep(_PAUSE_SECONDS)  # the holder is dead, and Ray has yet to free its name
        return None

    def make(self, create: Callable[[Creation], Any], detached: bool) -> Any:
        """Register the result of `create`. None if the name is taken, or is being created."""
        if self.is_being_created():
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
            self._kill(self._shards_in(listed))
            context, own = copy_context(), Creation(self._name, detached)
            context.run(current_creation.set, own)
            made = context.run(create, own)
            _owned[self._name] = own.actors
            # Compressed, since only small arguments outlive their owner in Ray.
            content = zlib.compress(self._call(cloudpickle.dumps, made))
            holder = self._start(_named(self._name, detached) | {"max_task_retries": -1}, content)
            own.actors.append(holder)
            self._read(holder, time.monotonic() + _REPLY_SECONDS)
            return made

    def is_being_created(self) -> bool:
        return self._find(self._lock_name) is not None

    def wait_for_creator(self, deadline: float) -> None:
        """Sleep until the current creator has finished or died, or until `deadline`."""
        if (lock := self._find(self._lock_name)) is not None:
            self._wait(self._call(lock.sleep.remote), deadline)
            time.sleep(_PAUSE_SECONDS)

    def remove(self) -> bool:
        while self._lock_name in (listed := self._listed()):
            self.wait_for_creator(time.monotonic() + _REPLY_SECONDS)
        if existed := self._name in listed:
            self._kill([self._name])
        self._kill(self._shards_in(listed))
        _owned.pop(self._name, None)
        return existed

    def _release(self, lock: Any) -> None:
        if not load_ray().is_initialized() or not self._has(lock, self._lock_name):
            return
        if self._name not in (listed := self._listed()):
            self._kill(self._shards_in(listed))
        self._kill([self._lock_name])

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
        """The names that are taken, as one consistent snapshot."""
        listed = self._call(partial(load_ray().util.list_named_actors, all_namespaces=True))
        return {actor["name"] for actor in listed if actor["namespace"] == NAMESPACE}

    def _shards_in(self, listed: set[str]) -> list[str]:
        return [name for name in listed if name.startswith(f"{self._name}/part-")]

    def _kill(self, names: list[str]) -> None:
        ray, actors = load_ray(), [self._find(name) for name in names]
        for actor in filter(None, actors):
            self._call(ray.kill, actor)
        # `kill` is asynchronous. Compare actors, as another creator may retake the name at once.
        while any(map(self._has, actors, names)):
            time.sleep(_PAUSE_SECONDS)

    def _has(self, actor: Any, name: str) -> bool:
        return actor is not None and self._find(name) == actor

    def _read(self, holder: Any, deadline: float) -> bytes | None:
        ray, ref = load_ray(), self._call(holder.read.remote)
        if not self._wait(ref, deadline) or time.monotonic() > deadline:
            raise ShardError(f"the actor that holds the name ray:{self._name} does not answer")
        try:
            content: bytes = self._call(ray.get, ref)
        except ray.exceptions.RayActorError:
            return None
        return content

    def _wait(self, ref: Any, deadline: float) -> bool:
        while (left := deadline - time.monotonic()) > 0:
            wait = partial(load_ray().wait, [ref], timeout=min(left, _WAIT_SECONDS))
            if self._call(wait)[0]:
                return True
        return False

    def _call(self, function: Callable[..., T], *arguments: object) -> T:
        connected_ray(f"ray:{self._name}")
        return self._executor.run(partial(function, *arguments))


def _named(name: str, detached: bool) -> dict[str, Any]:
    lifetime = "detached" if detached else "non_detached"
    return {"name": name, "namespace": NAMESPACE, "lifetime": lifetime}
