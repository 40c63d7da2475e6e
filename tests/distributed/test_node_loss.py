"""A whole node is killed under load."""

import itertools
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import ray
import torch
from helpers import assert_whole, steps
from ray_cluster import on_the_cluster

import relive
from relive.distributed.cluster import loopback_only

pytestmark = on_the_cluster
SIZE = 200_000


def kill_node(cluster, node):
    """SIGKILL its raylet and the workers, at once."""
    raylet = node.all_processes["raylet"][0].process.pid
    lists = Path(f"/proc/{raylet}/task").glob("*/children")
    workers = [int(pid) for each in lists for pid in each.read_text().split()]
    assert len(workers) >= 2
    for pid in (raylet, *workers):
        os.kill(pid, signal.SIGKILL)
    cluster.remove_node(node, allow_graceful=False)


def nodes_of(buffer):
    return [shard.get("node") for shard in buffer.stats()["shards"]]


class Load:
    """Writers of both kinds and a learner, which note what was acknowledged."""

    def __init__(self, buffer, pool):
        self.buffer, self.acknowledged, self._stop = buffer, [], threading.Event()
        self._jobs = [pool.submit(job, buffer.client()) for job in (self._write, self._pipe)]
        self._jobs.append(pool.submit(self._learn, buffer.client()))

    def go_on(self, rows):
        wanted = len(self.acknowledged) + rows
        while len(self.acknowledged) < wanted and not any(job.done() for job in self._jobs):
            time.sleep(0.01)

    def stop(self):
        self._stop.set()

    def result(self):
        for job in self._jobs:
            job.result()
        return self.acknowledged

    def _chunks(self, start):
        for first in itertools.takewhile(
            lambda _: not self._stop.is_set(), itertools.count(start, 50)
        ):
            yield steps(50, first).set("td_error", torch.ones(50))

    def _write(self, buffer):
        for chunk in self._chunks(0):
            buffer.extend(chunk)
            self.acknowledged += chunk["id"].tolist()
            time.sleep(0.01)

    def _pipe(self, buffer):
        writer, unflushed = buffer.pipelined(8), []
        for chunk in self._chunks(10**7):
            writer.extend(chunk)
            unflushed += chunk["id"].tolist()
            if len(unflushed) == 400:
                writer.flush()
                self.acknowledged += unflushed
                unflushed = []
                time.sleep(0.05)
        writer.flush()
        self.acknowledged += unflushed

    def _learn(self, buffer):
        while not self._stop.wait(0.01):
            assert_whole(batch := buffer.sample(16, wait=True, timeout=150))
            buffer.update_tensordict_priority(batch.set("td_error", torch.ones(16)))


@pytest.mark.timeout(400)
def test_shards_on_disk_move_and_keep_every_write_and_others_can_be_given_up(cluster, tmp_path):
    with loopback_only():
        doomed = cluster.add_node(num_cpus=1, object_store_memory=100 << 20)
    make = partial(
        relive.RayReplayBuffer,
        replay_buffer_cls=partial(relive.TensorDictPrioritizedReplayBuffer, 0.6, 0.4),
    )
    places = [ray.get_runtime_context().get_node_id(), doomed.node_id]
    with (
        make(
            storage=partial(relive.LazyMemmapStorage, SIZE, scratch_dir=tmp_path), num_shards=3
        ) as durable,
        make(
            storage=partial(relive.LazyTensorStorage, SIZE),
            num_shards=2,
            remote_config=[{"label_selector": {"ray.io/node-id": node}} for node in places],
            on_lost_shard="warn",
        ) as volatile,
        ThreadPoolExecutor(6) as pool,
    ):
        assert doomed.node_id in nodes_of(durable)
        loads = Load(durable, pool), Load(volatile, pool)
        try:
            for load in loads:
                load.go_on(7000)
            surviving = volatile.shards[0]["id"].tolist()
            with pytest.warns(RuntimeWarning, match="going on with 1 of 2 shards"):
                kill_node(cluster, doomed)
                late = len(loads[1].acknowledged) + 450  # past what was under way
                assert len(volatile) >= len(surviving)
                for load in loads:
                    load.go_on(7000)
        finally:
            for load in loads:
                load.stop()

        kept, partly_kept = (load.result() for load in loads)
        assert sorted(durable["id"].tolist()) == sorted(kept)
        assert durable.write_count == len(kept)
        assert_whole(durable[:])
        assert doomed.node_id not in nodes_of(durable)

        held = volatile["id"].tolist()
        assert len(set(held)) == len(held)
        assert {*surviving, *partly_kept[late:]} <= set(held) < set(partly_kept)
