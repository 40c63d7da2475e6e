"""`RayRolloutQueue` does what a local queue does."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import ray
from queues import BEHAVIOURS, FIELDS, a_resumed_run_trains_on_each_group_once, group, taken
from ray_cluster import kill, on_the_cluster

import relive
from relive.distributed.cluster import loopback_only
from relive.distributed.rollout_queue.handle import backend_on

pytestmark = on_the_cluster


@pytest.fixture(scope="module")
def make():
    """Each queue replaces the last one in the same actor, since a new one takes seconds."""
    queue = relive.RayRolloutQueue(1)

    def make(*arguments, **options):
        makes = [partial(relive.RolloutQueue, *arguments, **options)]
        queue._backend = backend_on(queue._backend.actors, makes)
        return queue

    yield make
    queue.shutdown()


@pytest.mark.parametrize("behaviour", BEHAVIOURS)
def test_behaviour(behaviour, make):
    behaviour(make)


def test_a_resumed_run_trains_on_each_group_once(make, tmp_path):
    a_resumed_run_trains_on_each_group_once(make, tmp_path)


@ray.remote(num_cpus=0)
class Scorer:
    def hold(self, queue):
        queue.put(group("a"))
        self.job = queue.take("train")


def test_a_killed_holder_loses_its_lease_and_a_folder_outlasts_the_actor(tmp_path):
    scorer = Scorer.remote()
    queue = relive.RayRolloutQueue(8, fields=FIELDS, scratch_dir=tmp_path)
    ray.get(scorer.hold.remote(queue))
    with pytest.raises(TimeoutError, match="the 2 that it has leased out"):
        queue.take("train", timeout=0.1)
    kill(scorer)
    job = queue.take("train", timeout=60)
    queue.shutdown()
    with pytest.raises(relive.ShardError, match="actor is gone"):
        job.acknowledge()
    assert taken(relive.attach(tmp_path), timeout=30) == ["a-0", "a-1"]


SECOND_DRIVER = """
import pickle, sys
from relive.distributed.cluster import connect

connect({"address": sys.argv[1], "log_to_driver": False})
queue = pickle.load(sys.stdin.buffer)
queue.put([{"id": f"{name}-{n}", "group": name} for name in "abcdef" for n in (0, 1)])
job = queue.take("reward")
print(len(job.batch), flush=True)
sys.stdin.read()
"""


def test_two_shards_outlast_a_killed_consumer_and_name_a_killed_shard():
    address = ray.get_runtime_context().gcs_address
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with loopback_only():  # the settings that the cluster was started under
        driver = subprocess.Popen([sys.executable, "-c", SECOND_DRIVER, address], **pipes)
    with driver:
        queue = relive.RayRolloutQueue(16, ["reward", "train"], group_size=2, num_shards=2)
        driver.stdin.write(pickle.dumps(queue))
        driver.stdin.flush()
        assert driver.stdout.readline() == b"12\n"
        assert all(own["stages"]["reward"]["leased"] for own in queue.stats()["shards"])
        driver.kill()
    with queue.take("reward", min_rows=12, timeout=60) as job:
        job.fill(reward=[*range(12)])
    with queue.take("train", ["reward"], whole_groups=True, timeout=60) as job:
        assert job.groups == [*"abcdef"] and job.batch["reward"].tolist() == [*range(12)]
    with ThreadPoolExecutor(1) as pool:
        waiter = pool.submit(queue.take, "train", timeout=120)
        kill(queue._actors[1])
        for call in (waiter.result, queue.__len__):
            with pytest.raises(relive.ShardError, match="shard 1 of the queue is gone"):
                call()
    queue.shutdown()
