"""`RolloutQueue` on one machine."""

import asyncio
import copy
import multiprocessing
import os
import resource
import signal
import sys
import time

import pytest
import torch
from helpers import run_in_process
from interrupting import Interruption
from queues import (
    BEHAVIOURS,
    FIELDS,
    STAGES,
    a_resumed_run_trains_on_each_group_once,
    counts,
    fail,
    group,
    ids_of,
    rollout,
    soon,
    taken,
)

import relive
from relive import RolloutQueue
from relive.fields import Cast, Images, Ragged


@pytest.mark.parametrize("behaviour", BEHAVIOURS)
def test_behaviour(behaviour):
    behaviour(RolloutQueue)


def test_a_resumed_run_trains_on_each_group_once(tmp_path):
    a_resumed_run_trains_on_each_group_once(RolloutQueue, tmp_path)


def test_load_and_copy_make_the_queue_again(tmp_path):
    queue = RolloutQueue(8, STAGES, group_size=2, max_tries=2, fields=FIELDS)
    queue.put(group("a", meta={"k": [1]}))
    fail(queue, "reward")
    queue.dumps(tmp_path, allow_pickle=False)
    for again in (relive.load(tmp_path), copy.deepcopy(queue)):
        assert (again.stages, again.group_size, again.put(group("a"))) == (STAGES, 2, 0)
        assert taken(again, "reward", "meta") == ["a-0"]  # its last try
    assert queue.stats()["stages"]["reward"]["ready"] == 2


def test_images_and_casts_come_later_too():
    queue = RolloutQueue(4, STAGES, fields={"pixels": Images(), "value": Cast(torch.bfloat16)})
    queue.put([{"id": 7}, {"id": 8}])
    pixels = torch.randint(255, (2, 3, 8, 8), dtype=torch.uint8)
    with queue.take("reward") as job:
        job.fill(pixels=pixels, value=torch.tensor([3.14159, 1]))
    with queue.take("train") as job:
        assert torch.equal(job.batch["pixels"], pixels)
        assert job.batch["value"].tolist() == [3.140625, 1]
        assert job.batch["id"].tolist() == job.batch["group"].tolist() == [7, 8]
    assert queue.stats()["heap_bytes"] == 0


def test_the_budget_counts_the_first_ragged_key():
    queue = RolloutQueue(8, ["x", "y"], fields={"z": Ragged(), "a": Ragged()})
    queue.put([{"id": n, "a": [0], "z": [0, 0, 0], "r": 1.0} for n in range(8)])
    assert len(taken(queue, "x", "a", "z", max_tokens=6)) == 6
    assert len(taken(queue, "y", "r", max_tokens=6)) == 2


def test_a_long_queue_is_taken_in_order_and_ids_are_forgotten_in_the_end():
    queue = RolloutQueue(1000)
    for first in range(0, 18_000, 1000):
        queue.put({"id": torch.arange(first, first + 1000)})
        assert taken(queue, max_rows=300) + taken(queue) == list(range(first, first + 1000))
    assert queue.put({"id": torch.tensor([0, 18_000 - 2**14, 17_999])}) == 1


def test_a_restart_with_fewer_ranks_gets_the_shares_of_the_others():
    queue = RolloutQueue(8, fields=FIELDS)
    queue.put(group("a", 4))
    first = taken(queue, world_size=2, rank=1, max_rows=2)
    assert sorted(first + taken(queue)) == [f"a-{n}" for n in range(4)]


def hold_until_killed(queue, held):
    with queue.take("train") as job:
        job.fill(reward=[1.0, 1.0])
        held.set()
        time.sleep(60)


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_a_killed_holder_wakes_a_sleeping_consumer(method):
    context, queue = multiprocessing.get_context(method), RolloutQueue(8, fields=FIELDS)
    holder = context.Process(target=hold_until_killed, args=(queue, held := context.Event()))
    holder.start()
    queue.put(group("a"))
    assert held.wait(60)
    soon(os.kill, holder.pid, signal.SIGKILL)  # and nobody has reaped it
    with queue.take("train", timeout=30) as job:
        assert ids_of(job) == ["a-0", "a-1"] and "reward" not in job.batch
    holder.join()


def test_a_fork_leaves_its_parents_jobs_alone():
    queue = RolloutQueue(8, fields=FIELDS)
    queue.put(group("a") + group("b"))
    jobs = [queue.take("train", max_rows=2) for _ in range(2)]

    def child():
        with pytest.raises(relive.LeaseLost):
            jobs[0].acknowledge()
        jobs.clear()
        assert queue.stats()["stages"]["train"]["leased"] == 4

    run_in_process(child)
    for job in jobs:
        job.acknowledge()
    assert counts(queue, "done") == [4]


def test_a_generator_that_is_closed_in_a_block_hands_back_without_blame():
    def batches(job):
        with job:
            yield job.batch

    queue = RolloutQueue(8, max_tries=1, fields=FIELDS)
    queue.put(rollout("a"))
    next(stream := batches(job := queue.take("train")))
    stream.close()
    assert taken(queue) == ids_of(job)


def test_a_job_is_committed_though_its_task_is_cancelled_as_it_leaves():
    async def consume():
        async with job:
            asyncio.current_task().cancel()

    def while_the_queue_is_busy():
        with pytest.raises(asyncio.CancelledError):
            asyncio.run(consume())
        time.sleep(0.3)

    queue = RolloutQueue(1)
    queue.put({"id": 1})
    job = queue.take("train")
    queue._backend.store.atomically(while_the_queue_is_busy)
    assert queue.put({"id": 2}, timeout=5) == 1


def test_a_take_does_no_work_for_old_jobs_or_for_rollouts_that_wait():
    def points(size):
        queue, kept = RolloutQueue(size + 1, STAGES), []
        queue.put({"id": torch.arange(size + 1)})
        for _ in range(size):
            with queue.take("reward", max_rows=1) as job:
                kept.append(job)
        queue.stats()
        (counting := Interruption()).run(lambda: queue.take("reward"))
        return counting.passed

    assert points(200) < points(1) + 150


@pytest.mark.parametrize("name", ["\N{GRINNING FACE}" * 50, "\0" * 50, b"\xff" * 50])
def test_any_id_can_be_set_aside(name):
    queue = RolloutQueue(8, max_tries=1)
    queue.put({"id": name})
    fail(queue)
    failed, (start,) = counts(queue, "failed", "failed_ids")
    assert failed == 1 and len(start) >= 20 and str(name).startswith(start)


@pytest.mark.parametrize(("word", "value"), [(0, 2**63 - 1), (3, -1), (4, 2), (5, 6), (8, 3)])
def test_a_damaged_entry_is_refused(word, value):
    queue = RolloutQueue(8, STAGES, group_size=2, fields=FIELDS)
    queue.put(group("a"))
    state = queue.state_dict()
    (entries,) = (column for column in state["_rollouts"]["fields"] if column.shape == (2, 19))
    entries[1, word] = value
    with pytest.raises(ValueError, match="entry is damaged"):
        queue.load_state_dict(state)
    assert taken(queue) == ["a-0", "a-1"]


def test_waiting_sleeps():
    def switches():
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw

    queue = RolloutQueue(1)
    before = switches()
    with pytest.raises(TimeoutError, match="the queue is empty"):
        queue.take("train", timeout=0.3)
    assert switches() - before < 5


def test_a_signal_handler_may_look_and_close_but_not_change():
    queue, seen = RolloutQueue(8, fields=FIELDS), []

    def handler(frame, event, _):
        if event == "call" and frame.f_code.co_name == "_commit" and not seen:
            seen.append((len(queue), queue.stats()["put"], queue.close()))
            with pytest.raises(RuntimeError, match="inside one of its own calls"):
                queue.cancel("a")

    sys.setprofile(handler)
    try:
        queue.put(group("a"))
    finally:
        sys.setprofile(None)
    assert seen == [(0, 0, None)] and queue.closed
    assert taken(queue, "train", "tokens") == ["a-0", "a-1"]


def test_a_late_rollout_follows_its_cancelled_group_unless_it_is_newer():
    queue = RolloutQueue(8, group_size=3, fields=FIELDS)
    queue.put(rollout("a", 0, version=4))
    queue.cancel("a")
    queue.put([rollout("a", 1, version=4), *(rollout("a", n, version=5) for n in (2, 3, 4))])
    assert taken(queue, whole_groups=True) == ["a-2", "a-3", "a-4"]


def test_a_batch_may_share_a_version_and_names_are_given_always_or_never():
    named, unnamed = RolloutQueue(8, max_staleness=0), RolloutQueue(8)
    assert named.put({"id": ["a", "b"], "policy_version": 3}) == 2
    assert named.put({"id": [], "policy_version": 3}) == 0
    assert unnamed.put([{"x": 1}, {"x": 1}]) == 2 and taken(unnamed) == [1, 2]
    with pytest.raises(ValueError, match="all rollouts of a queue have key 'id', or none"):
        named.put({"policy_version": 3})
    with pytest.raises(ValueError, match="all rollouts of a queue have key 'id', or none"):
        unnamed.put({"id": 0})


def put_and_exit(folder):
    RolloutQueue(8, fields=FIELDS, scratch_dir=folder).put(group("a"))


def test_a_queue_on_disk_outlasts_its_processes(tmp_path):
    run_in_process(put_and_exit, tmp_path)
    with pytest.raises(FileExistsError, match="attach"):
        RolloutQueue(8, scratch_dir=tmp_path)
    assert taken(relive.attach(tmp_path), "train", "tokens") == ["a-0", "a-1"]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda q: RolloutQueue(4, ["a", "a"]), ValueError, "distinct names"),
        (lambda q: RolloutQueue(4, group_size=8), ValueError, "8, more than the capacity of 4"),
        (lambda q: RolloutQueue(4, lease_timeout=0), ValueError, "lease_timeout"),
        (lambda q: q.take("score"), ValueError, "no stage 'score'; the stages are"),
        (lambda q: q.take("train", rank=2, world_size=2), ValueError, "rank 2"),
        (lambda q: q.take("train", whole_groups=True, max_rows=1), ValueError, "group of 2"),
        (lambda q: q.take("train", whole_groups=True, world_size=5), ValueError, "needs 10"),
        (lambda q: q.put([{"id": "x", "policy_version": 0}]), ValueError, "needs a 'group'"),
        (lambda q: q.put([{"id": "x", "group": "x"}]), ValueError, "needs a 'policy_version'"),
        (lambda q: q.put([rollout("x"), rollout("y", id=None)]), TypeError, "'id' must be text"),
        (lambda q: q.put([rollout("x", version=0.5)]), ValueError, "cannot represent 0.5"),
        (lambda q: q.put([rollout("x", more=1), 5]), TypeError, "a dict or a TensorDict"),
        (lambda q: setattr(q, "policy_version", 1.5), TypeError, "policy_version"),
    ],
)
def test_bad_calls_are_named_and_change_nothing(call, error, message):
    queue = RolloutQueue(8, group_size=2, max_staleness=1, fields=FIELDS)
    queue.put(group("a"))
    with pytest.raises(error, match=message):
        call(queue)
    assert taken(queue) == ["a-0", "a-1"] and counts(queue, "put") == [2]


@pytest.mark.parametrize(
    ("fills", "error", "message"),
    [
        ({"reward": torch.ones(3)}, ValueError, "each of the 2 rollouts; got 3"),
        ({"reward": 1.0}, ValueError, "got a single one"),
        ({"group": ["b", "b"]}, ValueError, "fixed when a rollout is put"),
        ({"more": [torch.ones(1), torch.ones(2)]}, ValueError, r"'more'.*Ragged\(\)"),
        ({"tokens": ["a", "b"]}, TypeError, "'tokens'"),
    ],
)
def test_a_bad_fill_gives_the_rollouts_back(fills, error, message):
    queue = RolloutQueue(8, fields=FIELDS)
    queue.put(group("a"))
    with pytest.raises(error, match=message), queue.take("train") as job:
        job.fill(**fills)
    assert taken(queue) == ["a-0", "a-1"]
    with pytest.raises(RuntimeError, match="has ended"):
        job.fill(reward=torch.ones(2))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_fill_may_be_a_strided_nested_tensor():
    queue = RolloutQueue(4, STAGES)
    queue.put([{"id": "a"}, {"id": "b"}])
    with queue.take("reward") as job:
        job.fill(values=torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]))
    with queue.take("train", ["values"]) as job:
        assert job.batch["values"].offsets().tolist() == [0, 1, 3]
