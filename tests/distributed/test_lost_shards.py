"""Going on without a shard that cannot come back."""

import threading
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import pytest
import torch
from helpers import assert_distributed, episodes
from on_shards import prioritized, ray, rows, sharded  # noqa: F401
from ray_stand_in import ActorUnavailableError

import relive
from relive.distributed.routing import connection
from relive.distributed.transport.executor import Task
from relive.distributed.transport.wire import unpack

TRACKING = partial(relive.TensorDictRoundRobinWriter, track_generations=True)


def lose(buffer, number, how="restart"):
    if how == "restart":  # with nothing, as its records were in memory
        buffer._actors[number].restart()
    else:
        buffer._actors[number].killed = True


def flushed(buffer, data):
    with buffer.pipelined() as writer:
        for record in data:
            writer.add(record)


FIRST_CALLS = {
    "len": lambda buffer, _: len(buffer),
    "sample": lambda buffer, _: buffer.sample(50),
    "wait": lambda buffer, _: buffer.sample(50, wait=True, timeout=60),
    "extend": lambda buffer, _: buffer.extend(rows(6, 9)),
    "add": lambda buffer, _: [buffer.add(record) for record in rows(6, 9)],
    "pipelined": lambda buffer, _: flushed(buffer, rows(6, 9)),
    "priorities": lambda buffer, index: buffer.update_priority(index, 1.0),
    "batch": lambda buffer, index: buffer.update_tensordict_priority(
        rows(9).set("index", index).set("td_error", torch.ones(9))
    ),
    "patch": lambda buffer, index: buffer.update_if_present(
        index=index, generation=[0] * 9, patch={"id": torch.arange(9)}
    ),
    "setting": lambda buffer, _: setattr(buffer.sampler, "beta", 1.0),
    "stats": lambda buffer, _: buffer.stats(),
    "state": lambda buffer, _: buffer.state_dict(),
}


@pytest.mark.parametrize(("number", "how"), [(0, "restart"), (2, "for good")])
@pytest.mark.parametrize("name", FIRST_CALLS)
def test_any_call_goes_on_loudly_with_the_rest(name, number, how, caplog):
    buffer = sharded(3, sampler=prioritized(), writer=TRACKING, on_lost_shard="warn")
    index = buffer.extend(rows(9))
    buffer.sample(50)
    lose(buffer, number, how)
    with pytest.warns(RuntimeWarning, match=f"2 of 3 shards.*shard {number}") as caught:
        FIRST_CALLS[name](buffer, index)
    kept = [
        *(index // 64 != number).tolist(),
        *[True] * 6 * (name in ("extend", "add", "pipelined")),
    ]
    assert len(buffer) == sum(kept)
    assert_distributed(buffer.sample(3000)["id"], kept)
    assert (len(caught), [record.levelname for record in caplog.records]) == (1, ["ERROR"])

    gone = index[index // 64 == number]
    buffer.update_priority(gone, 3.0)
    result = buffer.update_if_present(index=gone, generation=[0] * 3, patch={"id": gone})
    assert result.updated.tolist() == [False] * 3
    with pytest.raises(IndexError):
        buffer[gone]
    assert buffer[buffer.extend(rows(9, 50))]["id"].tolist() == list(range(50, 59))


def test_each_handle_says_so_and_the_last_loss_raises():
    buffer = sharded(on_lost_shard="warn", prefetch=2)
    buffer.extend(rows(8))
    buffer.sample(4)
    lose(buffer, 0)
    for handle in (lambda: buffer, buffer.client):
        with pytest.warns(RuntimeWarning, match="only in its memory"):
            assert len(handle()) == 4
    assert all(len(buffer.sample(4)) == 4 for _ in range(6))
    assert buffer.sampler is not None and buffer.dim_extend == 0
    lose(buffer, 1)
    with pytest.raises(relive.ShardError, match="shard 1 was killed"):
        len(buffer)


def test_by_default_every_call_raises():
    buffer = sharded()
    buffer.extend(rows(8))
    lose(buffer, 1)
    for call in (len, lambda buffer: buffer.sample(1), lambda buffer: buffer.extend(rows(8))):
        with pytest.raises(relive.ShardError, match="shard 1 was killed"):
            call(buffer)
    assert len(buffer.shards[0]) == 4
    with pytest.raises(ValueError, match="on_lost_shard"):
        sharded(on_lost_shard="ignore")


@pytest.mark.filterwarnings("ignore:going on with")
def test_the_rest_fill_evenly_with_whole_episodes():
    buffer = sharded(3, sampler=partial(relive.SliceSampler, slice_len=3), on_lost_shard="warn")
    lose(buffer, 1)
    assert len(buffer) == 0
    for chunk in episodes(*[3] * 20).split(2):
        buffer.extend(chunk)
    assert [len(buffer.shards[number]) for number in (0, 2)] == [30, 30]
    assert_distributed(buffer.sample(3000)["id"][::3] // 3, [1] * 20)


@pytest.mark.filterwarnings("ignore:going on with")
def test_a_checkpoint_has_the_rest_and_fills_a_new_buffer(tmp_path):
    buffer = sharded(3, on_lost_shard="warn")
    index = buffer.extend(rows(9))
    lose(buffer, 1)
    buffer.dumps(tmp_path)
    (new := sharded(3)).loads(tmp_path)
    assert sorted(new["id"].tolist()) == (index // 64 != 1).nonzero().view(-1).tolist()


@pytest.mark.parametrize("node_lives", [True, False])
def test_a_silent_shard_is_given_up_only_if_its_node_is_dead(node_lives, ray, monkeypatch):  # noqa: F811
    buffer = sharded(on_lost_shard="warn", call_timeout=1)
    buffer.extend(rows(8))
    silent = buffer._actors[1]
    monkeypatch.setattr(silent, "submit", lambda *_: Future())
    monkeypatch.setattr(connection, "_PING_SECONDS", 0.01)
    monkeypatch.setattr(ray, "nodes", lambda: [{"NodeID": "node", "Alive": node_lives}])
    if node_lives:
        with pytest.raises(relive.ShardError, match="may still carry the call out"):
            len(buffer)
    else:
        with pytest.warns(RuntimeWarning, match="its node is dead"):
            assert len(buffer) == 4
    assert silent.killed != node_lives


def before(call, actor, step, monkeypatch):
    """Take `step` once, just before that call is sent to that shard."""
    submit, steps = actor.submit, [step]

    def submitting(threads, name, *given):
        if steps and name == "call" and unpack(given[0])[0] == call:
            steps.pop()()
        return submit(threads, name, *given)

    monkeypatch.setattr(actor, "submit", submitting)


def assert_no_episodes_joined(buffer):
    assert (buffer.sample(2000)["id"].view(-1, 2).diff() == 1).all()


def sliced():
    """Its shards take turns after two records."""
    sampler = partial(relive.SliceSampler, slice_len=2)
    return sharded(2, 128, sampler=sampler, on_lost_shard="warn")


@pytest.mark.filterwarnings("ignore:going on with", "ignore:another thread or process wrote")
@pytest.mark.parametrize("call", ["check_write", "extend"])
def test_the_lost_part_of_a_write_is_written_once_and_joins_no_episode(call, monkeypatch):
    buffer, data = sliced(), episodes(2, 4)
    before(call, buffer._actors[0], partial(lose, buffer, 0), monkeypatch)
    index = buffer.extend(data[:4])
    assert buffer[index]["id"].tolist() == [0, 1, 2, 3]
    buffer.extend(data[4:])
    assert len(buffer) == 6
    assert_no_episodes_joined(buffer)
    if call == "check_write":  # which is in time to keep the episodes whole
        assert buffer["id"].tolist() == list(range(6))


@pytest.mark.filterwarnings("ignore:going on with", "ignore:another thread or process wrote")
def test_queued_writes_for_a_lost_shard_join_no_episode():
    buffer = sliced()
    with buffer.pipelined() as writer:
        writer.extend(episodes(2, 2, first=10))
        writer.flush()
        lose(buffer, 0)
        writer._io_thread.submit(Task(partial((gate := threading.Event()).wait, 60)))
        for chunk in episodes(2, 4)[:4].split(2):  # which travel together
            writer.extend(chunk)
        gate.set()
    assert len(buffer) == 6
    assert_no_episodes_joined(buffer)


@pytest.mark.filterwarnings("ignore:going on with")
def test_a_setting_made_meanwhile_does_not_repeat_the_part_that_landed(monkeypatch):
    buffer = sharded(on_lost_shard="warn")
    alone, actors = buffer.shards[0], buffer._actors

    def lose_and_set():
        lose(buffer, 1)
        with ThreadPoolExecutor(1) as another:
            another.submit(alone.set_sampler, prioritized()).result()

    before("extend", actors[1], lose_and_set, monkeypatch)
    buffer.extend(rows(4))
    assert sorted(buffer["id"].tolist()) == [0, 1, 2, 3]


def queued(buffer, data):
    with buffer.pipelined() as writer:
        writer.extend(data)


each_write = pytest.mark.parametrize("write", [relive.RayReplayBuffer.extend, queued])


@each_write
def test_a_warning_made_an_error_comes_after_the_whole_write(write):
    buffer = sharded(on_lost_shard="warn")
    lose(buffer, 1)
    with warnings.catch_warnings(), pytest.raises(RuntimeWarning, match="going on with"):
        warnings.simplefilter("error")
        write(buffer, rows(2))
    assert buffer["id"].tolist() == [0, 1]


def test_the_warning_points_at_the_users_line():
    buffer = sharded(on_lost_shard="warn")
    lose(buffer, 1)
    with pytest.warns(RuntimeWarning) as caught:
        len(buffer)
    assert caught[0].filename == __file__


@each_write
def test_a_write_that_landed_does_not_fail_for_another_shard(write):
    buffer = sharded(sampler=prioritized())
    lose(buffer, 1)
    with pytest.warns(RuntimeWarning, match="missed the new highest priority"):
        write(buffer, rows(1).set("td_error", torch.tensor([9.0])))
    assert len(buffer.shards[0]) == 1


@pytest.mark.filterwarnings("ignore:going on with")
@pytest.mark.parametrize("places", [[0, 1], [1]])
def test_an_edit_of_lost_records_raises_and_changes_nothing(places):
    buffer = sharded(on_lost_shard="warn")
    index = buffer.extend(rows(2))[places]
    assert len(buffer) == 2
    lose(buffer, 1)
    for _ in range(2):
        with pytest.raises(IndexError, match="shard 1, which is lost"):
            buffer[index] = rows(len(index), 7)
        with pytest.raises(IndexError, match="shard 1, which is lost"):
            buffer.set_at_("id", index + 7, index)
    assert buffer["id"].tolist() == [0]


@pytest.mark.filterwarnings("ignore:going on with")
def test_a_second_loss_splits_no_prompt_group():
    sampler = partial(relive.PromptGroupSampler, num_groups=1, group_key="id")
    buffer = sharded(4, 256, sampler=sampler, on_lost_shard="warn")
    for number in (0, 1):
        earlier = [set(buffer.shards[k]["id"].tolist()) if number else set() for k in (2, 3)]
        lose(buffer, number)
        len(buffer)
        buffer.extend(rows(64))
    for kept, other in zip(earlier, (3, 2), strict=True):
        assert kept and not kept & set(buffer.shards[other]["id"].tolist())


@pytest.mark.filterwarnings("ignore:going on with")
def test_a_patch_of_lost_lanes_is_skipped_while_the_rest_are_empty():
    storage = partial(relive.LazyTensorStorage, 64, ndim=2)
    buffer = sharded(storage=storage, writer=TRACKING, on_lost_shard="warn")
    buffer.extend(rows(8).view(2, 4))
    batch = buffer.sample(3)
    lose(buffer, 0)
    result = buffer.update_if_present(
        index=batch["index"], generation=batch["index_generation"], patch={"id": batch["id"]}
    )
    assert result.updated.tolist() == [False] * 3


def test_a_shard_that_is_out_of_reach_for_now_is_not_given_up(monkeypatch):
    """Ray says so where `remote_config` limits its retries."""
    buffer = sharded(on_lost_shard="warn")
    buffer.extend(rows(8))
    (answer := Future()).set_exception(ActorUnavailableError("it is restarting"))
    with monkeypatch.context() as patch, pytest.raises(relive.ShardError, match="restarting"):
        patch.setattr(buffer._actors[1], "submit", lambda *_: answer)
        len(buffer)
    assert len(buffer) == 8


def test_a_setting_that_hangs_runs_into_call_timeout():
    buffer = sharded(1)
    buffer._buffer_backend.router.connections[0].timeout = 0.05
    timer = threading.Timer(10, RELEASE.set)
    timer.start()
    try:
        with pytest.raises(relive.ShardError, match="did not answer set_sampler"):
            buffer.set_sampler(hanging_sampler)
    finally:
        timer.cancel()
        RELEASE.set()


RELEASE = threading.Event()


def hanging_sampler():
    RELEASE.wait()
    return relive.RandomSampler()
