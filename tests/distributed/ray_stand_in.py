"""Ray within this process: an actor is an object with a thread. Nothing is started or contacted."""

import os
import sys
import threading
import warnings
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from types import SimpleNamespace


class RayError(Exception):
    pass


class GetTimeoutError(RayError, TimeoutError):
    pass


class RayActorError(RayError):
    pass


class ActorUnavailableError(RayActorError):
    pass


class Method:
    def __init__(self, actor, name, threads):
        self._actor, self._name, self._threads = actor, name, threads

    def remote(self, *arguments):
        return self._actor.submit(self._threads, self._name, *map(_as_in_the_store, arguments))


def _as_in_the_store(message):
    if not (isinstance(message, tuple) and isinstance(message[0], bytes)):
        return message
    arrays = [array.copy() for array in message[1]]
    for array in arrays:
        array.flags.writeable = False
    return message[0], arrays


class Actor:
    def __init__(self, ray, kind, concurrency_groups=None):
        self.killed, self.thread = False, ThreadPoolExecutor(1)
        self.groups = {name: Daemons() for name in concurrency_groups or ()}
        self.calls = []  # the method and the arguments of each
        self._ray, self._kind, self._instance = ray, kind, kind()

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        group = getattr(getattr(self._kind, name, None), "__ray_concurrency_group__", None)
        return Method(self, name, self.thread if group is None else self.groups[group])

    def restart(self):
        """As after a kill between two calls."""
        self.thread.submit(setattr, self, "_instance", self._kind()).result()

    def submit(self, threads, name, *arguments):
        self._ray.auto_init()
        self.calls.append((name, arguments))
        return threads.submit(self._answer, name, arguments)

    def _answer(self, name, arguments):
        if self.killed:
            raise RayActorError("the actor died")
        with self._ray.turn if name == "call" else nullcontext():
            return _as_in_the_store(getattr(self._instance, name)(*arguments))


class Daemons:
    """A thread for each call, which the end of the tests does not wait for."""

    def submit(self, function, *arguments):
        def run():
            try:
                future.set_result(function(*arguments))
            except Exception as error:
                future.set_exception(error)

        future = Future()
        threading.Thread(target=run, daemon=True).start()
        return future


class StandIn:
    exceptions = SimpleNamespace(
        RayError=RayError,
        RayActorError=RayActorError,
        ActorUnavailableError=ActorUnavailableError,
        ActorUnschedulableError=RayActorError,
        GetTimeoutError=GetTimeoutError,
    )

    def __init__(self):
        self.running, self.inits = False, []
        # `catch_warnings` swaps the whole process's state, and a shard's calls run inside one. So
        # shards take turns, and a test starts or stops catching only between their calls.
        self.turn = threading.RLock()
        self._private = SimpleNamespace(ray_constants=SimpleNamespace(ENABLE_RAY_CLUSTER=True))

    def install(self, monkeypatch):
        monkeypatch.delenv("RAY_ADDRESS", raising=False)
        monkeypatch.setitem(sys.modules, "ray", self)
        for name in ("__enter__", "__exit__"):
            method = getattr(warnings.catch_warnings, name)
            monkeypatch.setattr(warnings.catch_warnings, name, self._in_turn(method))
        return self

    def _in_turn(self, method):
        process = os.getpid()  # a fork may copy the lock while a shard holds it

        def in_turn(*arguments):
            with self.turn if os.getpid() == process else nullcontext():
                return method(*arguments)

        return in_turn

    def init(self, **options):
        outward = self._private.ray_constants.ENABLE_RAY_CLUSTER
        statistics = os.environ.get("RAY_USAGE_STATS_ENABLED") != "0"
        self.inits.append(options | {"outward": outward or statistics})
        self.running = True

    def auto_init(self):
        """As most of Ray's calls do."""
        if not self.running:
            self.init()

    def is_initialized(self):
        return self.running

    def shutdown(self):
        self.running = False

    def nodes(self):
        return [{"Alive": True, "Resources": {"CPU": 1}, "NodeID": "node"}]

    def get_runtime_context(self):
        return SimpleNamespace(get_node_id=lambda: "node")

    def remote(self, concurrency_groups=None, **options):
        return lambda kind: SimpleNamespace(remote=lambda: Actor(self, kind, concurrency_groups))

    def wait(self, answers, timeout):
        self.auto_init()
        came = [*wait(answers, timeout, FIRST_COMPLETED).done][:1]
        return came, [answer for answer in answers if answer not in came]

    def get(self, answer, timeout):
        self.auto_init()
        if not wait([answer], timeout).done:
            raise GetTimeoutError
        return answer.result()

    def kill(self, actor):
        self.auto_init()
        actor.killed = True
