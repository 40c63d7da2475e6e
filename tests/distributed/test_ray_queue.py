"""`RayRolloutQueue` does what a local queue does."""

from functools import partial

import pytest
import ray
from queues import BEHAVIOURS, FIELDS, a_resumed_run_trains_on_each_group_once, group, taken
from ray_cluster import kill, on_the_cluster

import relive

pytestmark = on_the_cluster


@pytest.fixture(scope="module")
def make():
    """Each queue replaces the last one in the same actor, since a new one takes seconds."""
    queue = relive.RayRolloutQueue(1)

    def make(*arguments, **options):
        remote = queue._backend
        remote.settings = remote.call("start", partial(relive.RolloutQueue, *arguments, **options))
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
