"""Going on without a shard that cannot come back."""

from concurrent.futures import Future
from functools import partial

import pytest
import torch
from helpers import assert_distributed, episodes
from on_shards import prioritized, ray, rows, sharded  # noqa: F401

import relive
from relive.distributed import link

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
    monkeypatch.setattr(link, "_PULSE_SECONDS", 0.01)
    monkeypatch.setattr(ray, "nodes", lambda: [{"NodeID": "node", "Alive": node_lives}])
    if node_lives:
        with pytest.raises(relive.ShardError, match="may still carry the call out"):
            len(buffer)
    else:
        with pytest.warns(RuntimeWarning, match="its node is dead"):
            assert len(buffer) == 4
    assert silent.killed != node_lives
