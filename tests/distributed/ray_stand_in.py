"""Ray within this process: an actor is an object with a thread. Nothing is started or contacted."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace


class RayError(Exception):
    pass


class GetTimeoutError(RayError, TimeoutError):
    pass


class Actor:
    def __init__(self, ray, kind):
        self.killed, self.thread = False, ThreadPoolExecutor(1)
        self._ray, self._instance = ray, kind()
        self.call = SimpleNamespace(remote=self._submit)

    def _submit(self, message):
        self._ray.auto_init()
        if not isinstance(message, bytes):
            message = message[0], [array.copy() for array in message[1]]
        return self.thread.submit(self._answer, message)

    def _answer(self, message):
        if self.killed:
            raise RayError("the actor died")
        return self._instance.call(message)


class StandIn:
    exceptions = SimpleNamespace(RayError=RayError, GetTimeoutError=GetTimeoutError)

    def __init__(self):
        self.running, self.inits = False, []
        self._private = SimpleNamespace(ray_constants=SimpleNamespace(ENABLE_RAY_CLUSTER=True))

    def install(self, monkeypatch):
        monkeypatch.delenv("RAY_ADDRESS", raising=False)
        monkeypatch.setitem(sys.modules, "ray", self)
        return self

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

    def remote(self, kind):
        maker = SimpleNamespace(remote=lambda: Actor(self, kind))
        return SimpleNamespace(options=lambda **_: maker)

    def get(self, answer, timeout):
        self.auto_init()
        if not wait([answer], timeout).done:
            raise GetTimeoutError
        return answer.result()

    def kill(self, actor):
        self.auto_init()
        actor.killed = True
