"""Two shards on two nodes: one buffer to their user, also through kills."""

import json
import os
import shutil
import signal
import threading
from functools import partial

import pytest
import ray
import test_contract
import torch
from helpers import assert_distributed, assert_same, assert_whole, episodes, seeded, steps
from ray_cluster import kill, on_the_cluster
from tensordict import NonTensorStack

import relive
from relive import RayReplayBuffer
from relive.cli import main

pytestmark = [*on_the_cluster, pytest.mark.filterwarnings("ignore:sampling .* records from")]

SIZE = 20
TRACKING = partial(relive.TensorDictRoundRobinWriter, track_generations=True)


def sharded(**options):
    options.setdefault("storage", partial(relive.LazyTensorStorage, SIZE))
    kind = relive.TensorDictReplayBuffer
    return RayReplayBuffer(
        replay_buffer_cls=kind, writer=TRACKING, num_shards=2, batch_size=4, **options
    )


def prioritized(kind=relive.PrioritizedSampler, **options):
    return partial(kind, SIZE, 1.0, 0.5, 0.0, **options)


@pytest.fixture(scope="module")
def running(cluster):
    with sharded() as buffer:
        yield buffer


@pytest.fixture
def using(running):
    """Actors take seconds to start, so the tests share two and give them new parts."""

    def use(sampler=relive.RandomSampler, ndim=1):
        running.set_sampler(relive.RandomSampler)
        running.set_storage(partial(relive.LazyTensorStorage, SIZE, ndim=ndim))
        running.set_sampler(sampler)
        running.set_rng(seeded())
        running.empty()
        return running.client()

    return use


def test_the_shards_are_on_different_nodes(running):
    def node(_):
        return ray.get_runtime_context().get_node_id()

    assert len(set(ray.get([actor.__ray_call__.remote(node) for actor in running._actors]))) == 2


def test_clients_take_torchrls_calls(using):
    first, second = using().clients(2)
    assert len(first.extend(tensordicts=steps(3))) == 3
    assert first.extend(steps(0)).tolist() == []
    assert (len(second), second.transport_kind) == (3, "ray")


def test_uneven_shards_give_uniform_draws_in_no_order(using):
    buffer = using()
    index = buffer.extend(episodes(3, 4, 11))
    assert sorted(map(len, buffer.shards)) in ([3, 15], [4, 14], [7, 11])
    batch = buffer.sample(6000)
    assert_distributed(batch["id"], [1] * 18)
    assert_distributed(batch["id"][:600], [1] * 18)
    assert torch.equal(batch["index"], index[batch["id"]])
    assert (buffer.stats()["sample_calls"], buffer.stats()["capacity"], len(buffer)) == (1, 40, 18)


def test_priorities_and_weights_are_those_of_one_buffer(using):
    buffer = using(prioritized())
    index = buffer.extend(episodes(3, 6))
    priorities = torch.tensor([0.5, 1, 2, 4, 8, 0, 16, 3, 5])
    buffer.update_priority(index, priorities)
    batch = buffer.sample(8000)
    assert_distributed(batch["id"], priorities)
    torch.testing.assert_close(batch["priority_weight"], (priorities[batch["id"]] / 0.5) ** -0.5)

    buffer.update_tensordict_priority(batch.set("td_error", batch["id"] + 1.0))
    buffer.extend(episodes(1, 1, first=9))  # one for each shard, at the highest priority of both
    expected = [1, 2, 3, 4, 5, 0, 7, 8, 9, 16, 16]
    for bad in ((index, priorities * torch.nan), ([0, SIZE, 2 * SIZE - 1], 7), ([0, 2 * SIZE], 7)):
        with pytest.raises((ValueError, IndexError)):
            buffer.update_priority(*bad)
    assert_distributed(buffer.sample(8000)["id"], expected)


@pytest.mark.parametrize("labelled", [False, True])
def test_an_episode_written_in_chunks_stays_in_one_shard(using, labelled):
    buffer, lengths = using(partial(relive.SliceSampler, num_slices=1500)), (5, 3, 7, 2, 6, 3)
    data, episode = episodes(*lengths), torch.arange(6).repeat_interleave(torch.tensor(lengths))
    for chunk in (data.set("episode", episode) if labelled else data).split(4):
        buffer.extend(chunk)
    first, second = (set(episode[shard["id"]].tolist()) for shard in buffer.shards)
    assert first and second and not first & second
    ids = buffer.sample(4500)["id"].view(-1, 3)
    assert (ids.diff() == 1).all() and (episode[ids[:, 0]] == episode[ids[:, 2]]).all()
    assert_distributed(episode[ids[:, 0]], [1, 1, 1, 0, 1, 1])


@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({"end_key": "last"}, lambda data: data.set("last", data["id"] % 6 == 5)),
        (
            {"traj_key": "name"},
            lambda data: data.set("name", NonTensorStack(*"aaaaaabbbbbbcccccc")),
        ),
    ],
)
def test_episodes_are_found_by_the_samplers_own_keys(using, options, label):
    buffer = using()
    buffer.set_storage(partial(relive.ListStorage, SIZE))
    buffer.set_sampler(partial(relive.SliceSampler, slice_len=6, **options))
    buffer.extend(label(steps(18)))
    assert all(len(shard) % 6 == 0 for shard in buffer.shards)
    assert (buffer.sample(60)["id"].view(-1, 6).diff() == 1).all()


def test_a_handle_learns_of_settings_made_through_another(using):
    buffer = using()
    other = buffer.client()
    buffer.set_storage(partial(relive.LazyTensorStorage, 100))
    buffer.set_sampler(prioritized())
    index = other.extend(steps(90).exclude("next"))
    assert buffer[index]["id"].tolist() == list(range(90))
    other.update_tensordict_priority(other[index].set("td_error", (index == index[7]).float()))
    assert set(buffer.sample()["id"].tolist()) == {7}


def test_prioritized_slices(using):
    buffer = using(
        prioritized(relive.PrioritizedSliceSampler, slice_len=2, output_layout="batch_time")
    )
    buffer.update_priority(buffer.extend(episodes(3, 4)), torch.arange(1.0, 8))
    batch = buffer.sample(6000)
    assert batch.names == [None, "time"]
    assert_distributed(batch["id"][:, 0], [1, 2, 0, 4, 5, 6])
    torch.testing.assert_close(batch["priority_weight"][:, 1], (batch["id"][:, 0] + 1.0) ** -0.5)


def test_each_writer_of_lanes_keeps_to_one_shard(using):
    buffer = using(prioritized(), ndim=2)
    for handle, first in ((buffer, 0), (buffer.client(), 4)):
        handle.extend(steps(2, first).reshape(2, 1))
        handle.add(steps(2, first + 2))
    assert [len(shard) for shard in buffer.shards] == [4, 4]
    batch = buffer.sample(500)
    buffer.update_tensordict_priority(batch.set("td_error", batch["id"] + 1.0))
    assert_distributed(buffer.sample(4000)["id"], range(1, 9))


def test_indices_route_reads_and_edits(using):
    buffer = using()
    index = buffer.extend(steps(9).exclude("next").to_dict())
    assert buffer[index]["id"].tolist() == list(range(9))
    assert torch.equal(buffer[index.view(3, 3)]["index"], index.view(3, 3))
    assert (buffer[int(index[5])]["id"], buffer[-1]["index"]) == (5, index.max())
    buffer[index[:2]] = {"id": torch.tensor([20, 21])}
    buffer.set_at_("id", [22, 23], index[2:4]).set_("id", buffer["id"] + 1)
    result = buffer.update_if_present(
        index=index[4:8], generation=[0, 0, 5, 0], patch={"id": torch.zeros(4)}
    )
    assert result.updated.tolist() == [True, True, False, True]
    assert buffer[index]["id"].tolist() == [21, 22, 23, 24, 0, 0, 7, 0, 9]
    buffer.add(steps(1, 70).exclude("next").set("late", torch.ones(1))[0])
    assert buffer["late"].sum() == 1


def test_a_change_that_one_shard_refuses_reaches_none(using):
    buffer = using()
    index, half_bad = buffer.extend(steps(2).exclude("next")), torch.tensor([1, 0.5])
    before = buffer.state_dict()
    for change in (
        lambda: buffer.extend(steps(2).exclude("next").set("id", half_bad)),
        lambda: buffer.extend(steps(2).exclude("next").to_dict() | {"id": torch.arange(3)}),
        lambda: buffer.__setitem__(index, {"id": half_bad}),
        lambda: buffer.set_("id", half_bad),
        lambda: buffer.update_if_present(index=index, generation=[0, 0], patch={"id": half_bad}),
        lambda: buffer.load_state_dict(before | {"_shards": [before["_shards"][1], {}]}),
        lambda: buffer.set_sampler(relive.SamplerWithoutReplacement),
    ):
        with pytest.raises(ValueError):
            change()
    assert_same(buffer.state_dict(), before)


@pytest.mark.parametrize("shard", [None, 0])
def test_the_contract_of_every_buffer(using, shard, tmp_path):
    def fresh(seed):
        buffer = using(prioritized())
        buffer.set_rng(seeded(seed))
        return buffer if shard is None else buffer.shards[shard]

    def run(buffer, turns):
        return torch.stack(test_contract.run(buffer, turns)).tolist()

    assert run(fresh(1), range(6)) != run(fresh(2), range(6))
    buffer = fresh(1)
    run(buffer, range(7))
    buffer.dumps(tmp_path, allow_pickle=False)
    state, expected = buffer.state_dict(), [buffer.sample() for _ in range(3)]
    for load in (lambda other: other.loads(tmp_path), lambda other: other.load_state_dict(state)):
        load(other := fresh(3))
        assert_same([other.sample() for _ in range(3)], expected)
        assert other.write_count == 56


def test_frames_in_shards_are_sampled_saved_and_inspected(using, tmp_path, capsys):
    buffer = using()
    buffer.set_storage(partial(relive.FrameStorage, SIZE, frame_key="pixels", stack_dim=None))
    buffer.extend(data := episodes(5, 6))
    buffer.dumps(tmp_path)
    buffer.empty()
    buffer.loads(tmp_path)
    batch = buffer.sample(50)
    assert torch.equal(batch["pixels"], data["pixels"][batch["id"]])
    assert buffer.stats()["bytes_plain"] == data.bytes()
    assert main(["inspect", str(tmp_path), "--json"]) == 0
    shards = json.loads(capsys.readouterr().out)["buffers"]
    assert sorted(shard["episodes"]["lengths"]["max"] for shard in shards) == [5, 6]


def test_sequences_with_prefetch():
    with sharded(
        sampler=prioritized(), sample_unit=partial(relive.Sequence, 2), prefetch=3
    ) as buffer:
        buffer.extend(episodes(2, 3))
        batches = [buffer.sample(300) for _ in range(8)]
        for batch in batches:
            assert batch["sequence_id"].tolist() == torch.arange(300).repeat_interleave(2).tolist()
        assert_distributed(torch.cat([batch["id"][::2] for batch in batches]), [1] * 5)
        buffer.update_tensordict_priority(batch.set("td_error", batch["id"] + 1.0))
        assert_distributed(buffer.sample(4000)["id"][::2], [2, 2, 4, 5, 5])

        kill(buffer._actors[1])
        for call in (len, RayReplayBuffer.stats):
            with pytest.raises(relive.ShardError, match=r"shard 1 was killed.*only in its memory"):
                call(buffer)


def test_windows():
    with sharded(sample_unit=relive.Window({("next", "id"): range(3)})) as buffer:
        buffer.extend(episodes(2, 3))
        batch = buffer.sample(100)
        wanted, last = batch["id"][:, None] + torch.arange(3), torch.tensor([1, 1, 4, 4, 4])
        assert_same(batch["next", "id"], wanted.minimum(last[batch["id"], None]))
        assert_same(batch["is_pad", "next", "id"], batch["next", "id"] != wanted)


def dying_once(fuse):
    """A buffer whose process is killed when a write has landed, if the file `fuse` exists."""

    class Dying(relive.TensorDictReplayBuffer):
        def extend(self, data, **options):
            index = super().extend(data, update_priority=not os.path.exists(fuse))
            if os.path.exists(fuse):
                os.remove(fuse)
                os.kill(os.getpid(), signal.SIGKILL)
            return index

    return Dying


def test_a_killed_shard_has_every_acknowledged_write_once(tmp_path):
    storage = relive.LazyMemmapStorage(100_000, scratch_dir=tmp_path / "former")
    options = {"storage": storage, "sampler": prioritized(), "num_shards": 2}
    with RayReplayBuffer(replay_buffer_cls=dying_once(tmp_path / "fuse"), **options) as buffer:
        unaware = buffer.client()
        buffer.set_storage(partial(relive.LazyMemmapStorage, 100_000, scratch_dir=tmp_path))
        buffer.append_transform(lambda batch: batch.set("seen", batch["id"]))
        (tmp_path / "fuse").touch()
        first = steps(5).set("td_error", torch.arange(5.0) + 1)
        assert (buffer.extend(first).tolist(), len(buffer)) == ([0, 1, 2, 3, 4], 5)
        assert_distributed(buffer.sample(3000)["seen"], [1, 2, 3, 4, 5])

        acknowledged, stop = {}, threading.Event()

        def write(first):
            while not stop.is_set():
                data = steps(7, first).set("td_error", torch.ones(7))
                acknowledged.update(
                    zip(buffer.extend(data).tolist(), data["id"].tolist(), strict=True)
                )
                first += 7

        writers = [threading.Thread(target=write, args=(n * 10**6,)) for n in (1, 2)]
        for writer in writers:
            writer.start()
        while len(acknowledged) < 500:
            assert_whole(buffer.sample(8))
        kill(buffer._actors[1])
        wanted = len(unaware) + 200
        while len(acknowledged) < wanted and all(writer.is_alive() for writer in writers):
            assert_whole(buffer.sample(8))
        assert all(writer.is_alive() for writer in writers)
        stop.set()
        for writer in writers:
            writer.join()
        assert len(buffer) == buffer.write_count == 5 + len(acknowledged)
        assert buffer[list(acknowledged)]["seen"].tolist() == list(acknowledged.values())

        shutil.rmtree(tmp_path / "shard-0")
        kill(buffer._actors[0])
        with pytest.raises(relive.ShardError, match="shard 0 was killed, and cannot recover"):
            buffer.sample(8)
