"""The stand-in for Ray, with actors whose methods run together on one event loop."""

import asyncio
import itertools
import threading
from concurrent.futures import Future, wait
from types import SimpleNamespace

from ray_stand_in import RayError, StandIn

_actors, _numbers = {}, itertools.count()


class Answer(Future):
    def __await__(self):
        return asyncio.wrap_future(self).__await__()


class Actor:
    def __init__(self, ray, kind):
        self.instance, self.calls = kind(), []
        self._ray, self._number, self._pending = ray, next(_numbers), set()
        self.killed = False
        _actors[self._number] = self

    def __reduce__(self):
        return _found, (self._number,)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return SimpleNamespace(remote=lambda *arguments: self._submit(name, arguments))

    def _submit(self, name, arguments):
        answer = Answer()
        answer.set_running_or_notify_cancel()  # so that it outlasts those who await it
        self._ray.loop.call_soon_threadsafe(self._begin, name, arguments, answer)
        return answer

    def _begin(self, name, arguments, answer):
        def finish(task):
            self._pending.discard(task)
            if task.cancelled() or self.killed:
                answer.set_exception(RayError("the actor died"))
            elif task.exception() is None:
                answer.set_result(task.result())
            else:
                answer.set_exception(task.exception())

        self.calls.append(name)
        task = asyncio.create_task(getattr(self.instance, name)(*arguments))
        self._pending.add(task)
        task.add_done_callback(finish)
        if self.killed:
            task.cancel()

    def _die(self):
        self.killed = True
        for task in self._pending:
            task.cancel()


def _found(number):
    return _actors[number]


class AsyncStandIn(StandIn):
    def __init__(self):
        super().__init__()
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()

    def remote(self, **options):
        return lambda kind: SimpleNamespace(remote=lambda: Actor(self, kind))

    def get_runtime_context(self):
        job = str(len(self.inits))
        return SimpleNamespace(get_node_id=lambda: "node", get_job_id=lambda: job)

    def wait(self, answers, num_returns, timeout):
        wait(answers, timeout)

    def kill(self, actor, **_):
        self.loop.call_soon_threadsafe(actor._die)

    def stop(self):
        async def end_tasks():
            while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

        asyncio.run_coroutine_threadsafe(end_tasks(), self.loop).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()
        _actors.clear()
