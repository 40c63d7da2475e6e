"""A queue on shards does what one queue does. Ray is a stand-in."""

import copy
import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import queues
import torch
from async_ray import AsyncStandIn
from queues import FIELDS, STAGES, counts, fail, group, ids_of, rollout, soon, taken
from rollouts.test_queue_model import Comparison
from tensordict import NonTensorStack, TensorDict

import relive
from relive.fields import Images

RUNS = int(os.environ.get("RELIVE_MODEL_RUNS", 3))
# These fill a queue to its capacity, which here is each shard's.
OF_ONE_CAPACITY = (
    queues.a_full_queue_makes_put_sleep,
    queues.a_put_that_sleeps_halfway_wakes_the_consumer,
)
FIXTURE = Path(__file__).parents[1] / "fixtures/format-2/checkpoints/queue_shards.zip"
FIRST, SECOND = "ejk", "abc"  # names that belong to each of two shards

sharded = partial(relive.RayRolloutQueue, num_shards=2)


@pytest.fixture(autouse=True)
def ray(monkeypatch):
    ray = AsyncStandIn().install(monkeypatch)
    yield ray
    ray.stop()


def sizes(queue):
    return [own["size"] for own in queue.stats()["shards"]]


def one_in_each(**more):
    return [rollout(FIRST[0], **more), rollout(SECOND[0], **more)]


@pytest.mark.parametrize("behaviour", [b for b in queues.BEHAVIOURS if b not in OF_ONE_CAPACITY])
def test_behaviour(behaviour):
    behaviour(partial(sharded, num_shards=3))


def test_a_resumed_run_trains_on_each_group_once(tmp_path):
    queues.a_resumed_run_trains_on_each_group_once(sharded, tmp_path)


class OnShards(Comparison):
    """Each new queue that a state is loaded into has another number of shards, or is local."""

    capacities, shards = (900,), 4

    def new_queue(self):
        if count := self.random.choice([0, 1, 2, 3, 4] if hasattr(self, "queue") else [3]):
            return sharded(**self.settings, fields=FIELDS, num_shards=count)
        return super().new_queue()

    def id_of(self, number, group):
        return f"r{number % 40}-{group}"  # a rollout that is put again has the same group


@pytest.mark.parametrize("seed", range(RUNS))
def test_shards_do_what_the_model_of_one_queue_does(seed):
    OnShards(seed).run()


def test_names_keep_their_shards():
    """Files on disk depend on it."""
    queue = sharded(8, fields=FIELDS)
    queue.put([*map(rollout, FIRST)])
    assert sizes(queue) == [3, 0]
    queue.put([*map(rollout, SECOND)])
    assert sizes(queue) == [3, 3] and (queue.capacity, *counts(queue, "capacity")) == (8, 16)


def test_a_batch_is_cut_by_its_groups_and_put_together_again():
    queue, names = sharded(16, fields=FIELDS), [FIRST[0], SECOND[0], FIRST[1]]
    tokens = torch.nested.nested_tensor_from_jagged(torch.arange(1, 4), torch.tensor([0, 1, 3, 3]))
    columns = {"group": names, "tokens": tokens, "text": "same", "more": {"x": np.arange(3)}}
    assert queue.put({"id": torch.arange(3)} | columns) == 3
    columns |= {"group": NonTensorStack(*names), "more": {"x": torch.arange(3)}}
    assert queue.put(TensorDict({"id": torch.arange(2, 5)} | columns, [3])) == 3 - 1
    with queue.take("train") as job:
        batch = job.batch
    assert batch["id"].tolist() == [0, 1, 2, 3, 4] and list(batch["text"]) == ["same"] * 5
    assert [row.tolist() for row in batch["tokens"].unbind()] == [[1], [2, 3], [], [2, 3], []]
    assert batch["more", "x"].tolist() == [0, 1, 2, 1, 2]


def test_rollouts_without_names_get_distinct_numbers():
    queue = sharded(64)
    for number in range(30):
        queue.put([{"x": number}] * 2)
    assert min(sizes(queue)) > 0
    with queue.take("train") as job:
        assert job.batch["x"].tolist() == [n // 2 for n in range(60)]
        assert len(set(job.batch["id"].tolist())) == len(job.groups) == 60


def test_a_put_that_times_out_names_the_shard_and_can_be_repeated():
    queue = sharded(2, fields=FIELDS)
    queue.put(group(SECOND[1]))
    with pytest.raises(TimeoutError, match="room: shard 1 has 2 of 2 rollouts"):
        queue.put(one_in_each(), timeout=0.01)
    assert sizes(queue) == [1, 2]
    timer = soon(taken, queue)
    assert queue.put(one_in_each(), timeout=10) == 1
    timer.join()
    with pytest.raises(ValueError, match="a step needs 3 rollouts, and the capacity is 2"):
        queue.take("train", min_rows=3)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([rollout(FIRST[1], x=1), rollout(SECOND[1], x=0.5)], "cannot represent 0.5"),
        ([rollout(FIRST[1]), *group(SECOND[1], 5)], "5 rollouts is over the capacity of 4"),
        ([rollout(FIRST[1], y=[1]), rollout(SECOND[1], y=[1, 2])], "'y' has shape"),
        ([rollout(FIRST[1]), {"id": SECOND[1]}], "all rollouts of a queue have key 'group'"),
        ({"id": ["p", "q"], "group": [FIRST[1], SECOND[1]], "x": [1, 2, 3]}, "'x' needs a value"),
        ({"id": ["p", "q"], "group": [FIRST[1], SECOND[1], "r"]}, "'group'|'id'"),
    ],
)
def test_a_put_that_one_shard_refuses_changes_none(given, message):
    queue = sharded(4, fields=FIELDS)
    queue.put(rollout(FIRST[0], x=1))  # which fixes the dtype in the other shard too
    with pytest.raises(ValueError, match=message):
        queue.put(given)
    assert sizes(queue) == [1, 0]


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_fills_are_checked_in_all_shards_before_any_applies_them():
    queue = sharded(4, STAGES, fields=FIELDS)
    queue.put(one_in_each(count=1))
    with pytest.raises(ValueError, match=r"cannot represent 0\.5"), queue.take("reward") as job:
        job.fill(count=[2, 0.5])
    with queue.take("reward") as job:
        assert job.batch["count"].tolist() == [1, 1]
        job.fill(reward=[0, 0.5], rows=torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]))
    with queue.take("train", ["reward", "rows"]) as job:
        assert job.batch["reward"].tolist() == [0, 0.5]
        assert job.batch["rows"].offsets().tolist() == [0, 1, 3]


def test_a_waiting_take_holds_nothing_and_asks_nobody():
    queue = sharded(8, fields=FIELDS)
    queue.put(rollout(FIRST[0]))
    with ThreadPoolExecutor(1) as pool:
        waiter = pool.submit(taken, queue, min_rows=2, timeout=60)
        calls, before = queue._actors[1].calls, None
        while before != (before := len(calls)) or "call" not in calls[-1:]:
            time.sleep(0.1)
        assert taken(queue) == [f"{FIRST[0]}-0"]
        queue.put([rollout(SECOND[1]), rollout(SECOND[2])])
        assert len(waiter.result()) == 2
    before = len(calls)
    with pytest.raises(TimeoutError, match="the queue is empty"):
        queue.take("train", timeout=0.5)
    assert len(calls) - before <= 5


def test_a_group_that_leaves_between_offer_and_lease_is_not_served(monkeypatch):
    queue = sharded(8, fields=FIELDS)
    queue.put(one_in_each())
    shard = queue._actors[1].instance._shard

    def hold(*arguments):
        monkeypatch.delattr(shard, "hold")
        shard.queue.cancel(SECOND[0])
        shard.queue.put(rollout(SECOND[1]))  # in the same slot
        return shard.hold(*arguments)

    monkeypatch.setitem(vars(shard), "hold", hold)
    assert taken(queue, "train", "tokens", max_rows=2).count(f"{SECOND[0]}-0") == 0
    assert counts(queue, "done", "cancelled", "size") == [2, 1, 0]


def test_many_callers_pass_each_rollout_through_each_stage_once():
    queue, steps = sharded(8, STAGES, group_size=2, fields=FIELDS, num_shards=3), [[], []]

    def write(writer):
        for number in range(0, 20, 2):
            queue.put(group(f"{writer}.{number}") + group(f"{writer}.{number + 1}"), timeout=60)

    def score():
        for job in queue.jobs("reward", max_rows=3, timeout=60):
            with job:
                job.fill(reward=[float(name[-1]) for name in ids_of(job)])

    def train(rank):
        options = {"whole_groups": True, "max_rows": 2, "world_size": 2, "timeout": 60}
        for job in queue.jobs("train", ["reward"], rank=rank, **options):
            with job:
                assert job.batch["reward"].tolist() == [0, 1]
                steps[rank] += job.groups

    with ThreadPoolExecutor(7) as pool:
        others = [pool.submit(score), pool.submit(score), *(pool.submit(train, n) for n in (0, 1))]
        list(pool.map(write, "abc"))
        queue.close()
        for each in others:
            each.result()
    assert [*map(len, steps)] == [30, 30] and len({*steps[0], *steps[1]}) == 60


@pytest.mark.parametrize("lost", [0, 1])
def test_a_lost_shard_ends_every_wait_with_its_name(lost, ray):
    queue = sharded(1, fields=FIELDS)
    queue.put(one_in_each())
    job, other = queue.take("train"), (SECOND, FIRST)[lost]
    with ThreadPoolExecutor(2) as pool:
        waits = [pool.submit(queue.take, "train"), pool.submit(queue.put, rollout(other[1]))]
        soon(ray.kill, queue._actors[lost]).join()
        for call in (*(each.result for each in waits), job.acknowledge, queue.stats, queue.__len__):
            with pytest.raises(relive.ShardError, match=f"shard {lost} of the queue is gone"):
                call()


def test_new_actors_go_on_only_with_all_of_the_folders(tmp_path):
    start = partial(sharded, 8, fields=FIELDS, scratch_dir=tmp_path / "queue")
    queue = start()
    queue.put(one_in_each())
    queue.shutdown()
    assert len(relive.attach(tmp_path / "queue" / "shard-1")) == 1
    for count in (1, 3):
        with pytest.raises(ValueError, match=f"as num_shards, and not {count}"):
            start(num_shards=count)
    assert start().put(one_in_each()) == 0
    shutil.rmtree(tmp_path / "queue" / "shard-1")
    for _ in range(2):
        with pytest.raises(ValueError, match="node of shard 1 lacks"):
            start()
    relive.RolloutQueue(8, scratch_dir=tmp_path / "one")
    with pytest.raises(ValueError, match="made with 1 as num_shards, and not 2"):
        start(scratch_dir=tmp_path / "one")


def test_new_actors_finish_what_only_the_first_shard_had_heard_of(tmp_path):
    start = partial(sharded, 8, max_staleness=1, fields=FIELDS, scratch_dir=tmp_path)
    queue = start()
    queue.put(one_in_each())
    queue.shutdown()
    first = relive.attach(tmp_path / "shard-0")
    first.policy_version = 5
    first.close()
    with pytest.raises(relive.QueueClosed):
        start().take("train", timeout=0)


@pytest.mark.parametrize("count", [1, 2])
def test_new_actors_know_which_stages_have_ended(count, tmp_path):
    start = partial(sharded, 8, STAGES, fields=FIELDS, scratch_dir=tmp_path, num_shards=count)
    queue = start()
    queue.put(one_in_each())
    queue.close()
    with pytest.raises(relive.QueueClosed):
        queue.take("reward", whole_groups=True, world_size=3, timeout=0)
    queue.shutdown()
    with pytest.raises(relive.QueueClosed):
        start().take("train", ["reward"], timeout=0)


@pytest.mark.parametrize("count", [1, 2])
def test_a_signal_handler_closes_the_queue_that_its_thread_waits_for(count):
    queue = sharded(8, num_shards=count)

    def interrupt():
        while not queue._actors[0].instance._callers:
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, lambda *_: queue.close())
    try:
        with ThreadPoolExecutor(1) as pool, pytest.raises(relive.QueueClosed):
            pool.submit(interrupt)
            queue.take("train", timeout=30)
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_a_process_that_joins_the_cluster_again_is_watched_again(ray):
    queue = sharded(8, fields=FIELDS, num_shards=1)
    for name in FIRST[:2]:
        queue.put(rollout(name))
        ray.shutdown()
        ray.init()
    assert queue._actors[0].calls.count("watch") == 2


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("value", [{"step": 1}, {"seeds": [1, 2]}])
def test_one_dict_for_a_json_key_is_every_rollouts(count, value):
    queue = sharded(8, STAGES, fields=FIELDS, num_shards=count)
    queue.put({"id": [FIRST[0], SECOND[0]], "meta": value})
    with queue.take("reward") as job:
        assert list(job.batch["meta"]) == [value] * 2
        job.fill(meta={"old": value}, reward=[0, 1])
    assert list(queue.take("train").batch["meta"]) == [{"old": value}] * 2


def test_a_checkpoint_goes_to_a_local_queue_and_back(tmp_path):
    pytest.importorskip("av")
    fields = FIELDS | {"pixels": Images("jpeg")}
    queue = sharded(4, STAGES, max_tries=2, fields=fields)
    pixels = torch.randint(255, (3, 16, 16), dtype=torch.uint8)
    queue.put([*one_in_each(pixels=pixels), *map(rollout, SECOND[1:] + FIRST[1:])])
    with queue.take("train", ["pixels"]) as job:
        stored = job.batch["pixels"]
        job.release()
    fail(queue, "reward", max_rows=1)
    queue.dumps(tmp_path / "shards", allow_pickle=False)
    local = relive.load(tmp_path / "shards")
    assert (type(local), local.capacity) == (relive.RolloutQueue, 8)
    local.dumps(tmp_path / "local", allow_pickle=False)
    again = sharded(6, STAGES, max_tries=2, fields=fields, num_shards=3)
    again.loads(tmp_path / "local")
    for each in (local, again):
        assert each.put(one_in_each()) == 0
        assert taken(each, "reward") == [f"{FIRST[0]}-0"]  # its last try
        assert taken(each, "reward") == [f"{name}-0" for name in SECOND + FIRST[1:]]
        with each.take("train", ["pixels"]) as job:
            assert torch.equal(job.batch["pixels"], stored)  # not encoded a second time
    with pytest.raises(ValueError, match="need a capacity of 6 in shard 0, and this queue has 5"):
        relive.load(tmp_path / "shards", capacity=5)


def test_counts_outlast_the_ids_that_are_forgotten():
    local, queue = relive.RolloutQueue(3000), sharded(4)
    for first in range(0, 18_000, 3000):
        local.put({"id": torch.arange(first, first + 3000)})
        local.take("train", max_rows=3000 - 2 * (first == 15_000)).acknowledge()
    queue.load_state_dict(local.state_dict())
    assert counts(queue, "put", "done") == [18_000, 17_998]
    assert queue.put({"id": [0, 17_000]}) == 1 and taken(queue) == [17_998, 17_999, 0]


def test_a_state_that_one_shard_refuses_changes_none():
    queue = sharded(8, fields=FIELDS)
    queue.put(one_in_each())
    state = queue.state_dict()
    damaged = copy.deepcopy(state)
    (entries,) = (c for c in damaged["_queues"][1]["_rollouts"]["fields"] if c.shape == (1, 19))
    entries[0, 0] = 2**63 - 1
    queue.put(rollout(FIRST[1]))
    with queue.take("train", max_rows=2), pytest.raises(ValueError, match="entry is damaged"):
        queue.load_state_dict(damaged)
    assert counts(queue, "size", "done") == [1, 2]
    assert not any(actor.instance._shard.staged for actor in queue._actors)


@pytest.mark.parametrize("count", [1, 2])
def test_stats_say_who_wrote_took_and_waited(count):
    queue = sharded(8, fields=FIELDS, num_shards=count)
    with pytest.raises(TimeoutError):
        queue.take("train", timeout=0.05)
    queue.put(one_in_each(length=1000))
    taken(queue)
    stats = queue.stats()
    (writer,), (reader,) = stats["writers"].values(), stats["readers"].values()
    assert writer["rows"] == reader["rows"] == 2 and reader["wait_seconds"] > 0
    assert min(writer["bytes"], reader["bytes"]) > 16_000
    assert [own["written"]["rows"] for own in stats["shards"]] == [2 // count] * count
    assert all(0 < own["sample_age"]["max_seconds"] < 600 for own in stats["shards"])


def saved_queue():
    """With a rollout that has left, a filled key, a failed try and a cancelled group."""
    queue = sharded(8, STAGES, group_size=2, max_tries=2, fields=FIELDS)
    queue.put([*group("e"), *group("a", meta=[1]), *group("j"), rollout("b"), rollout("k")])
    queue.policy_version = 2
    queue.cancel("b")
    with queue.take("reward", max_rows=4) as job:
        job.fill(reward=torch.arange(4.0))
    taken(queue, max_rows=2)
    fail(queue, max_rows=1)
    return queue


@pytest.mark.parametrize("count", [0, 2])
def test_the_stored_checkpoint_opens_whole(count, tmp_path):
    """`saved_queue().dumps` wrote it."""

    def rest_of(queue):
        new = queue.put([rollout("e"), rollout("b", 1), rollout("k", 1)])
        with queue.take("train", ["reward", "meta", "tokens"], whole_groups=True) as job:
            values = [list(job.batch[key]) for key in ("id", "reward", "meta")]
        names = ("put", "done", "cancelled", "duplicates", "policy_version")
        return (
            new,
            values,
            job.batch["tokens"].values().tolist(),
            taken(queue),
            counts(queue, *names),
        )

    shutil.unpack_archive(FIXTURE, tmp_path)
    if count:
        (opened := sharded(8, STAGES, group_size=2, max_tries=2, fields=FIELDS)).loads(tmp_path)
    else:
        opened = relive.load(tmp_path)
    assert rest_of(opened) == rest_of(saved_queue())


def test_a_job_that_is_given_up_after_its_fills_were_checked_leaves_none(monkeypatch):
    queue = sharded(8, STAGES, fields=FIELDS)
    queue.put(one_in_each())

    def interrupted(*_):
        monkeypatch.delattr(queue._backend._jobs, "end")
        raise KeyboardInterrupt

    monkeypatch.setitem(vars(queue._backend._jobs), "end", interrupted)
    with pytest.raises(KeyboardInterrupt), queue.take("reward") as job:
        job.fill(reward=[1.0, 2.0])
    assert taken(queue, "reward") == ids_of(job)
    assert "reward" not in queue.take("train").batch


def test_no_checkpoint_has_half_of_a_job():
    queue = sharded(64, STAGES, fields=FIELDS)
    for number in range(12):
        queue.put([rollout(name, number) for name in (FIRST[0], SECOND[0])])
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(lambda: [taken(queue, "reward", max_rows=2) for _ in range(12)])
        states = [queue.state_dict() for _ in range(8)]
        work.result()
    for state in states:
        queue.load_state_dict(state)
        assert (
            len({own["stages"]["reward"]["acknowledged"] for own in queue.stats()["shards"]}) == 1
        )
