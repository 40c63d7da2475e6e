"""Rollouts for the queue's tests, and the behaviour that a local queue and one on Ray share."""

import asyncio
import threading
import time

import pytest
import torch
from tensordict import NonTensorStack, TensorDict, lazy_stack

import relive
from relive.fields import Json, Ragged

FIELDS = {"tokens": Ragged(), "log_probs": Ragged(), "meta": Json()}
STAGES = ["reward", "train"]


def rollout(group, member=0, version=0, length=3, **more):
    names = {"id": f"{group}-{member}", "group": group, "policy_version": version}
    return names | {"tokens": torch.full((length,), member)} | more


def group(name, size=2, **options):
    return [rollout(name, member, **options) for member in range(size)]


def ids_of(job):
    return list(job.batch["id"])


def taken(queue, stage="train", *keys, **options):
    """The ids of a job that is acknowledged at once."""
    with queue.take(stage, keys or None, **{"timeout": 0} | options) as job:
        return ids_of(job)


def fail(queue, stage="train", **options):
    with pytest.raises(ZeroDivisionError), queue.take(stage, timeout=0, **options) as job:
        job.fill(reward=torch.ones(len(job.batch)))
        raise ZeroDivisionError
    return ids_of(job)


def counts(queue, *names):
    stats = queue.stats()
    fates = ("size", "done", "stale", "dropped", "cancelled", "failed")
    assert stats["put"] == sum(stats[name] for name in fates)
    return [stats[name] for name in names]


def soon(call, *arguments):
    timer = threading.Timer(0.05, call, arguments)
    timer.start()
    return timer


def stages_fill_columns_of_any_kind(make):
    queue = make(8, STAGES, group_size=2, fields=FIELDS)
    assert queue.put(group("a", prompt="2+2?") + group("b", length=1, prompt=None)) == 4
    with pytest.raises(TimeoutError, match=r"0.01 s, waiting for key 'reward' .missing in 4."):
        queue.take("train", ["tokens", "reward"], timeout=0.01)
    with queue.take("reward", keys=["tokens", "prompt"], max_rows=3) as job:
        assert set(job.batch.keys()) == {"id", "group", "tokens", "prompt"}
        assert list(job.batch["prompt"]) == ["2+2?", "2+2?", None]
        reward = torch.tensor([1.0, 2.0, 3.0])
        job.fill(reward=reward, log_probs=job.batch["tokens"] * 0.5, why=["x", None, b"z"])
        job.fill({("judge", "scores"): [torch.ones(2)] * 3}, meta=[{"t": 0.1}, [1], None])
        reward.zero_()
    stage = queue.stats()["stages"]["train"]
    assert (stage["ready"], stage["missing"]) == (3, {"reward": 1})
    with queue.take(
        "train", ["reward", "log_probs", "why", "meta", "judge"], whole_groups=True
    ) as job:
        batch = job.batch
    assert (ids_of(job), list(batch["group"])) == (["a-0", "a-1"], ["a", "a"])
    assert batch["log_probs"].values().tolist() == [0] * 3 + [0.5] * 3
    assert (batch["reward"].tolist(), batch["judge", "scores"].shape) == ([1, 2], (2, 2))
    assert (list(batch["why"]), list(batch["meta"])) == (["x", None], [{"t": 0.1}, [1]])
    assert len(queue) == 2 and counts(queue, "done") == [2]


def puts_come_in_any_form_and_once(make):
    queue = make(8, fields=FIELDS)
    tokens = torch.nested.nested_tensor([[1], [2, 3]], layout=torch.jagged)
    assert queue.put({"id": "a", "tokens": [1, 2]}) == 1
    assert queue.put({"id": ["b", "c"], "tokens": tokens}) == 2
    assert queue.put(TensorDict({"id": NonTensorStack("c", "d"), "tokens": tokens}, [2])) == 1
    assert queue.put(lazy_stack([TensorDict(id="e", tokens=torch.arange(4))] * 2)) == 1
    assert queue.put(iter([{"id": "f", "index": 7}, {"id": "g", "tokens": []}])) == 2
    assert queue.put([]) == 0
    assert taken(queue, "train", "tokens") == [*"abcdeg"]
    with queue.take("train") as job:
        assert (job.batch["index"].tolist(), list(job.batch["group"])) == ([7], ["f"])
    assert queue.put({"id": "a", "tokens": [1]}) == 0
    assert counts(queue, "size", "duplicates") == [0, 3]


def a_full_queue_makes_put_sleep(make):
    queue = make(3, fields=FIELDS, max_bytes=10_000)
    queue.put(group("a", 3))
    with pytest.raises(TimeoutError, match="room: the queue has 3 of 3 rollouts"):
        queue.put(group("b"), timeout=0.01)
    assert queue.put(group("a", 3), timeout=0) == 0
    timer = soon(taken, queue)
    assert queue.put(rollout("b", length=700), timeout=10) == 1
    timer.join()
    with pytest.raises(TimeoutError, match="of 10,000 bytes"):
        queue.put(rollout("c", length=700), timeout=0)
    with pytest.raises(ValueError, match=r"16,0\d\d bytes can never fit in max_bytes=10,000"):
        queue.put(rollout("d", length=2000))
    with pytest.raises(ValueError, match="4 rollouts is over the capacity of 3"):
        queue.put(group("e", 4))
    with queue.take("train") as job:  # a fill never waits, or nothing could leave
        job.fill(log_probs=[torch.zeros(5000)])
    assert queue.put(rollout("c", length=1200), timeout=0) == 1


def stale_groups_are_dropped_whole(make):
    queue = make(8, group_size=2, max_staleness=1, fields=FIELDS)
    queue.put(
        [rollout("a", 0, 0), rollout("a", 1, 2), rollout("short", 0, 0), *group("b", version=1)]
    )
    queue.policy_version = 2
    queue.put([rollout("short", 1, 2), *group("late", version=0)])
    assert (queue.policy_version, counts(queue, "stale", "size")) == (2, [6, 2])
    with queue.take("train", whole_groups=True) as job:
        queue.policy_version = 9  # what is being trained on cannot become stale
    assert (ids_of(job), counts(queue, "stale", "done")) == (["b-0", "b-1"], [6, 2])


def ranks_get_balanced_shares_or_none(make):
    queue = make(32, group_size=2, fields=FIELDS)
    options = {"whole_groups": True, "max_tokens": 20, "world_size": 2}
    queue.put(group("a", length=9))
    for rank in (0, 1):
        with pytest.raises(TimeoutError, match="world_size=2"):
            taken(queue, rank=rank, **options)
    for name, length in zip("bcdef", (2, 3, 4, 5, 1), strict=True):
        queue.put(group(name, length=length))
    assert fail(queue, rank=1, **options) == ["b-0", "b-1", "c-0", "c-1", "d-0", "d-1"]
    assert taken(queue, rank=0, **options) == ["a-0", "a-1"]
    assert taken(queue, rank=0, **options) == ["e-0", "e-1"]
    assert len(fail(queue, rank=1, **options)) == 6  # and it waits for the same rank
    assert len(taken(queue, rank=1, **options)) == 6
    assert taken(queue, rank=1, **options) == ["f-0", "f-1"]
    queue.put(group("huge", length=11))
    with pytest.raises(ValueError, match="group 'huge' has 22 tokens, more than max_tokens=20"):
        taken(queue, whole_groups=True, max_tokens=20)
    assert counts(queue, "size", "done") == [2, 12]


def a_rank_whose_share_has_left_still_gets_its_step(make):
    queue = make(8, max_staleness=0, fields=FIELDS)
    queue.put([rollout(name) for name in "abcd"])
    first, second = ({"world_size": 2, "rank": rank, "max_rows": 1} for rank in (0, 1))
    assert taken(queue, **first) + taken(queue, **first) == ["a-0", "c-0"]
    queue.cancel("b")
    queue.policy_version = 1
    with pytest.raises(TimeoutError):
        taken(queue, **second)
    queue.put(rollout("e", version=1))
    assert taken(queue, **second) == ["e-0"]
    queue.close()
    with queue.take("train", ["tokens"], timeout=0, **second) as job:
        assert len(job.batch) == len(job.batch["tokens"].values()) == 0
        job.fill(reward=[])
    assert [*queue.jobs("train", **first), *queue.jobs("train", **second)] == []
    assert counts(queue, "done", "cancelled", "stale") == [3, 1, 1]


def a_share_that_has_waited_suits_the_call_that_gets_it(make):
    second = {"world_size": 2, "rank": 1}

    def with_a_share_left(**options):
        queue = make(8, fields=FIELDS, **options)
        queue.put([*map(rollout, "abc"), rollout("d", reward=1.0)])
        assert taken(queue, world_size=2) == ["a-0", "c-0"]
        return queue

    assert taken(with_a_share_left(), "train", "reward", **second) == ["d-0"]
    assert taken(with_a_share_left(), max_tokens=5, **second) == ["b-0"]
    assert taken(with_a_share_left(), max_rows=1, **second) == ["b-0"]
    queue = with_a_share_left(max_tries=2)
    assert [fail(queue, **second), fail(queue, **second)] == [["b-0", "d-0"], ["b-0"]]
    assert taken(queue, **second) == ["d-0"]


def a_rollout_that_keeps_failing_is_set_aside(make):
    queue = make(8, STAGES, group_size=2, max_tries=3, fields=FIELDS)
    queue.put(group("a") + group("b"))
    assert fail(queue, "reward") == fail(queue, "reward") == ["a-0", "a-1", "b-0", "b-1"]
    assert queue.stats()["stages"]["reward"]["ready"] == 4
    assert fail(queue, "reward") == ["a-0"]
    assert [taken(queue, "reward"), taken(queue, "reward")] == [["b-0"], ["b-1"]]
    assert counts(queue, "failed", "dropped", "failed_ids") == [1, 1, ["a-0"]]
    with pytest.raises(TimeoutError, match="'reward'"):  # no failed job's fill was kept
        queue.take("train", ["reward"], timeout=0)


def a_lease_returns_when_its_time_is_up_or_its_job_is_lost(make):
    queue = make(8, lease_timeout=0.05, fields=FIELDS)
    queue.put(group("a"))
    with pytest.raises(relive.LeaseLost, match="lease_timeout"), queue.take("train"):
        time.sleep(0.15)
        assert ids_of(queue.take("train", timeout=5)) == ["a-0", "a-1"]
    assert taken(queue, timeout=5) == ["a-0", "a-1"]


def groups_are_cancelled_and_dropped(make):
    queue = make(8, STAGES, group_size=2, fields=FIELDS)
    queue.put([rollout("short"), *group("even"), *group("odd")])
    with queue.take("reward", max_rows=2) as job:
        job.fill(reward=[0.0, 0.0])
        assert job.groups == ["short", "even"]
        job.drop("even")
        with pytest.raises(KeyError, match="odd"):
            job.drop("odd")
    assert taken(queue, whole_groups=True) == ["odd-0", "odd-1"]
    assert "whole groups (1 in incomplete ones)" in queue.stats()["stages"]["train"]["waiting_for"]
    assert queue.incomplete_groups() == {"short": 1}
    assert (queue.cancel("short"), queue.cancel("unknown")) == (1, 0)
    queue.put([rollout("short", member) for member in (1, 2, 3)])  # one is late, and two are new
    assert taken(queue, whole_groups=True) == ["short-2", "short-3"]
    assert counts(queue, "dropped", "cancelled", "incomplete_groups") == [2, 2, 0]


def closing_lets_each_stage_drain(make):
    queue, trained = make(8, STAGES, group_size=2, fields=FIELDS), []

    def train():
        for job in queue.jobs("train", ["reward"], whole_groups=True, min_rows=8, timeout=20):
            with job:
                trained.extend(ids_of(job))

    trainer = threading.Thread(target=train)
    trainer.start()
    queue.put([*group("a"), rollout("short"), *group("b")])
    queue.close()
    with pytest.raises(relive.QueueClosed):
        queue.put(group("c"))
    for job in queue.jobs("reward", max_rows=1):
        with job:
            job.fill(reward=[1.0])
    trainer.join()
    assert queue.closed and trained == ["a-0", "a-1", "b-0", "b-1"]


def a_stage_does_not_end_while_another_can_fill_for_it(make):
    queue = make(8, STAGES, fields=FIELDS)
    queue.put([rollout("a"), rollout("b")])
    queue.close()
    with queue.take("reward", world_size=2, rank=1) as slow:
        for job in queue.jobs("reward", world_size=2):
            with job:
                job.fill(reward=[1.0])
        assert taken(queue, "train", "reward") == ["a-0"]
        with pytest.raises(TimeoutError):
            taken(queue, "train", "reward")
        slow.fill(reward=[2.0])
    assert taken(queue, "train", "reward") == ["b-0"]

    queue = make(8, STAGES, fields=FIELDS)  # with a scorer for each sort of task
    queue.put(rollout("a", tests="assert f()"))
    queue.take("reward", ["tests"]).release()
    queue.close()
    with pytest.raises(TimeoutError):
        taken(queue, "train", "reward")
    assert list(queue.jobs("reward", ["answer"], timeout=0)) == []
    with pytest.raises(TimeoutError):
        taken(queue, "train", "reward")


def stages_that_wait_for_each_other_end(make):
    queue = make(8, STAGES, fields=FIELDS)
    queue.put({"id": "no tokens"})
    with pytest.raises(TimeoutError):
        taken(queue, "reward", "tokens")
    queue.close()
    assert list(queue.jobs("train", ["reward"], timeout=0)) == []
    assert list(queue.jobs("reward", ["tokens"], timeout=0)) == []


def a_put_that_sleeps_halfway_wakes_the_consumer(make):
    queue = make(1)
    timer = soon(queue.put, [{"id": "a", "x": 1}, {"id": "b", "y": 1}])
    started = time.monotonic()
    assert taken(queue, timeout=20) == ["a"]
    assert time.monotonic() - started < 0.95  # a sleeper looks by itself each second
    timer.join()


def a_resumed_run_trains_on_each_group_once(make, folder):
    class Trainer(list):
        def state_dict(self):
            return {"seen": list(self)}

        def load_state_dict(self, state):
            self[:] = state["seen"]

    def start():
        queue, trainer = make(8, STAGES, group_size=2, max_staleness=9, fields=FIELDS), Trainer()
        return queue, trainer, relive.CheckpointGroup({"queue": queue, "trainer": trainer})

    queue, trainer, run = start()
    queue.put([*group("a"), *group("b"), rollout("c")])
    queue.policy_version = 3
    with queue.take("reward") as job:
        job.fill(reward=torch.arange(5.0))
    trainer += taken(queue, whole_groups=True, max_rows=2)
    with pytest.raises(relive.LeaseLost, match="checkpoint"), queue.take("train"):
        run.dumps(folder, allow_pickle=False)
        run.loads(folder)

    queue, trainer, run = start()
    run.loads(folder)
    assert queue.put([rollout(name, n, reward=9.0) for name in "abc" for n in (0, 1)]) == 1
    with queue.take("train", ["reward", "tokens"], whole_groups=True) as job:
        assert job.batch["reward"].tolist() == [2, 3, 4, 9]
    assert trainer + ids_of(job) == [f"{name}-{n}" for name in "abc" for n in (0, 1)]
    assert queue.policy_version == 3
    state = queue.state_dict()
    with pytest.raises(ValueError, match="group_size=2, and this one 4"):
        make(8, STAGES, group_size=4, fields=FIELDS).load_state_dict(state)


def asyncio_is_not_blocked(make):
    queue = make(2, fields=FIELDS)

    async def consume(count):
        seen = []
        while len(seen) < count:
            async with await queue.take_async("train", timeout=20) as job:
                seen += ids_of(job)
        return seen

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(queue.take_async("train"), 0.05)
        # More sleeping puts than a pool would have threads.
        puts = [queue.put_async(rollout(str(n)), timeout=20) for n in range(40)]
        return (await asyncio.gather(*puts, consume(40)))[-1]

    assert sorted(asyncio.run(main())) == sorted(f"{n}-0" for n in range(40))
    assert counts(queue, "done") == [40]


BEHAVIOURS = [
    stages_fill_columns_of_any_kind,
    puts_come_in_any_form_and_once,
    a_full_queue_makes_put_sleep,
    stale_groups_are_dropped_whole,
    ranks_get_balanced_shares_or_none,
    a_rank_whose_share_has_left_still_gets_its_step,
    a_share_that_has_waited_suits_the_call_that_gets_it,
    a_rollout_that_keeps_failing_is_set_aside,
    a_lease_returns_when_its_time_is_up_or_its_job_is_lost,
    groups_are_cancelled_and_dropped,
    closing_lets_each_stage_drain,
    a_stage_does_not_end_while_another_can_fill_for_it,
    stages_that_wait_for_each_other_end,
    a_put_that_sleeps_halfway_wakes_the_consumer,
    asyncio_is_not_blocked,
]


# Calls to cut short, by a kill or an exception. Each has the states that it may leave.


def busy_queue():
    """Its group "old" is scored, "a" and "b" are not, and "short" is incomplete."""
    queue = relive.RolloutQueue(
        12, STAGES, group_size=2, max_staleness=1, max_tries=None, fields=FIELDS
    )
    queue.put(group("old", length=400))
    with queue.take("reward") as job:
        job.fill(reward=[1.0, 2.0])
    queue.put(
        [rollout(name, n, 1, 400) for name, n in zip([*"aabb", "short"], [0, 1] * 3, strict=False)]
    )
    return queue


def drained(queue):
    """The trainer's reward for each group, once the scorer has given the rest 0."""
    rewards, names = {}, []
    queue.cancel("short")
    queue.close()
    for job in queue.jobs("reward", timeout=10):
        with job:
            job.fill(reward=torch.zeros(len(job.batch)))
    for job in queue.jobs("train", ["tokens", "reward"], whole_groups=True, timeout=10):
        with job:
            rows = zip(
                ids_of(job), job.batch["tokens"].unbind(), job.batch["reward"].tolist(), strict=True
            )
            for name, tokens, reward in rows:
                assert tokens.tolist() == [int(name[-1])] * 400
                rewards.setdefault(name[:-2], []).append(reward)
                names.append(name)
    size, heap_bytes, done = counts(queue, "size", "heap_bytes", "done")
    assert size == 0 and heap_bytes <= A_FEW_LINES and done >= len(names) == len(set(names))
    return rewards


def score(queue):
    with queue.take("reward", ["tokens"], max_rows=4) as job:
        job.fill(reward=[3.0, 4.0, 5.0, 6.0], log_probs=[torch.zeros(900)] * 4)
        job.drop("b")


def train(queue):
    with queue.take("train", ["reward"], whole_groups=True):
        pass


def hand_back(queue):
    try:
        with queue.take("reward") as job:
            job.fill(reward=[9.0] * 5)
            raise ZeroDivisionError
    except ZeroDivisionError:
        pass


def without(*names):
    return {name: rewards for name, rewards in UNTOUCHED.items() if name not in names}


A_FEW_LINES = 1024
UNTOUCHED = {"old": [1, 2], "a": [0, 0], "b": [0, 0]}
# For each call, what `drained` may give, with the result of the whole call last.
CUT_SHORT = {
    "put": (
        lambda q: q.put(group("c", version=1, length=400)),
        [UNTOUCHED, UNTOUCHED | {"c": [0, 0]}],
    ),
    "put with a new key": (
        lambda q: q.put(group("c", version=1, length=400, meta=["x" * 2000])),
        [UNTOUCHED, UNTOUCHED | {"c": [0, 0]}],
    ),
    "take": (lambda q: q.take("reward").release(), [UNTOUCHED]),
    "take for two ranks": (lambda q: q.take("reward", world_size=2).release(), [UNTOUCHED]),
    "score": (score, [UNTOUCHED, without("b"), without("b") | {"a": [3, 4]}]),
    "train": (train, [UNTOUCHED, without("old")]),
    "hand back": (hand_back, [UNTOUCHED]),
    "cancel": (lambda q: q.cancel("a"), [UNTOUCHED, without("a")]),
    "version": (lambda q: setattr(q, "policy_version", 2), [UNTOUCHED, without("old")]),
}
