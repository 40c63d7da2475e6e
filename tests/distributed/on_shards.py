"""Buffers on shards of the stand-in for Ray, and what reached those."""

import threading
import time
from functools import partial

import pytest
from helpers import seeded, steps
from ray_stand_in import StandIn

import relive
from relive.distributed.transport.wire import unpack


@pytest.fixture(autouse=True)
def ray(monkeypatch):
    return StandIn().install(monkeypatch)


def rows(count, first=0):
    """In no episodes, so they take the shards in turn."""
    return steps(count, first).exclude("next")


def sharded(num_shards=2, size=64, kind=relive.TensorDictReplayBuffer, **options):
    options = {"storage": partial(relive.LazyTensorStorage, size), "generator": seeded()} | options
    return relive.RayReplayBuffer(replay_buffer_cls=kind, num_shards=num_shards, **options)


def prioritized(size=64):
    return partial(relive.PrioritizedSampler, size, 1.0, 0.5, 0.0)


def calls_since(buffer):
    """For each shard, the names of the calls that it got since this was last asked."""
    names = []
    for actor in buffer._actors:
        calls, actor.calls = actor.calls, []
        names.append([unpack(given[0])[0] if name == "call" else name for name, given in calls])
    return names


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def waiters(buffer):
    """How many callers sleep in each shard."""
    return [len(actor._instance._waiters._waiting) for actor in buffer._actors]


def held(actor):
    """The shard serves no call until the result is set."""
    actor.thread.submit((gate := threading.Event()).wait, 60)
    return gate
