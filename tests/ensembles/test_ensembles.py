import numpy as np
import pytest
import torch
from helpers import assert_distributed, assert_same, assert_whole, episodes, priorities_of, steps
from tensordict import LazyStackedTensorDict, TensorDict

from relive import (
    CheckpointError,
    ImmutableDatasetWriter,
    LazyTensorStorage,
    PrioritizedReplayBuffer,
    RandomSampler,
    ReplayBufferEnsemble,
    RoundRobinWriter,
    SamplerEnsemble,
    SliceSampler,
    StorageEnsemble,
    TensorDictPrioritizedReplayBuffer,
    TensorDictReplayBuffer,
    TensorDictRoundRobinWriter,
    WriterEnsemble,
)


def member(count, first=0, prioritized=False, capacity=9, **options):
    options |= {"storage": LazyTensorStorage(capacity)}
    options.setdefault("writer", TensorDictRoundRobinWriter(track_generations=True))
    buffer = (
        TensorDictPrioritizedReplayBuffer(1, 1, **options)
        if prioritized
        else TensorDictReplayBuffer(**options)
    )
    if count:
        buffer.extend(steps(count, first))
    return buffer


def three(prioritized=False, **options):
    return ReplayBufferEnsemble(*(member(n + 1, 100 * n, prioritized) for n in range(3)), **options)


@pytest.mark.parametrize(
    ("p", "weights"), [(None, [1, 1, 1]), ([1, 0, 3], [1, 0, 3]), ("sampleable", [1, 2, 3])]
)
def test_members_are_drawn_by_their_weight(p, weights):
    batch, info = three(p=p, num_buffer_sampled=1000).sample(2000, True)
    assert batch.shape == info.shape == batch["index_generation"].shape == (1000, 2)
    assert_whole(batch)
    assert torch.equal(batch["id"], 100 * batch["index", "buffer_ids"] + batch["index", "index"])
    assert_same(info["index"].to_dict(), batch["index"].to_dict())
    assert_distributed(batch["index", "buffer_ids"][:, 0], weights)


def test_sampleable_counts_windows_and_skips_members_without_any():
    members = [member(0, sampler=SliceSampler(slice_len=3)) for _ in range(4)]
    for buffer, lengths in zip(members, [(3, 2), (2, 2), (4, 4, 4)], strict=False):
        buffer.extend(episodes(*lengths))
    ensemble = ReplayBufferEnsemble(*members, p="sampleable", num_buffer_sampled=500)
    assert ensemble.can_sample(1500)
    assert not ReplayBufferEnsemble(*members).can_sample(12)
    assert_distributed(ensemble.sample(1500)["index", "buffer_ids"][:, 0], [1, 0, 4, 0])


def test_member_transforms_run_first_and_unlike_members_stack_lazily():
    first = member(1, transform=lambda batch: batch.set("id", batch["id"] + 5))
    second = member(
        1, 1, transform=lambda batch: batch.set("observation", torch.ones(len(batch), 9))
    )
    ensemble = ReplayBufferEnsemble(first, second, sample_from_all=True, batch_size=4)
    batch = ensemble.append_transform(lambda batch: batch.set("id", batch["id"] * 2)).sample()
    assert isinstance(batch, LazyStackedTensorDict)
    assert batch["id"].tolist() == [[10, 10], [2, 2]]


def test_an_ensemble_of_parts():
    storages = StorageEnsemble(
        *(member(1, n).storage for n in (4, 8)), transforms=[lambda b: b.set("id", -b["id"]), None]
    )
    samplers = SamplerEnsemble(RandomSampler(), RandomSampler(), sample_from_all=True)
    writers = WriterEnsemble(RoundRobinWriter(), RoundRobinWriter())
    ensemble = ReplayBufferEnsemble(storages=storages, samplers=samplers, writers=writers)
    assert ensemble.sample(2)["id"].tolist() == [[-4], [8]]
    index, _ = samplers.sample(storages, 4)
    assert [(n, records["id"].tolist()) for n, records in storages.get(index)] == [
        (0, [4, 4]),
        (1, [8, 8]),
    ]


@pytest.mark.parametrize(
    "part", [lambda e: e, lambda e: e.storage, lambda e: e.sampler, lambda e: e.writer]
)
def test_all_four_index_alike(part):
    ensemble = part(three(p=[1, 2, 3]))
    members = list(ensemble[n] for n in range(3))  # noqa: C400
    assert ensemble[-1] is ensemble[torch.tensor(2)] is ensemble[(2,)] is members[2]
    for index in (
        slice(None, None, 2),
        [0, -1],
        range(0, 3, 2),
        np.array([0, 2]),
        torch.tensor([0, 2]),
    ):
        some = ensemble[index]
        assert (type(some), len(some)) == (type(ensemble), 2)
        assert some[1] is members[2]
    for index in (1.0, torch.tensor([0.0]), [[0]], (0, 1), 3, [0, -4]):
        with pytest.raises((TypeError, IndexError)):
            ensemble[index]


def test_routing_by_key_and_by_dimension():
    ensemble = three(routing_key="to")
    routed = ensemble.extend(steps(3, 7).set("to", torch.tensor([2, 0, 2])))
    assert {key: value.tolist() for key, value in routed.items()} == {
        "buffer_ids": [2, 0, 2],
        "index": [3, 1, 4],
        "index_generation": [0, 0, 0],
    }
    assert ensemble.add(steps(1, 50)[0].set("to", 1))["index"] == 2
    assert (ensemble[2]["id"].tolist()[3:], ensemble.write_count, ensemble.stats()["size"]) == (
        [7, 9],
        10,
        10,
    )

    lanes = three(routing_dim=-1)
    assert lanes.extend(steps(6).reshape(2, 3))["buffer_ids"].tolist() == [0, 1, 2] * 2
    assert lanes[1]["id"].tolist() == [100, 101, 1, 4]
    for write in (lanes.add, three().extend, three().writer.extend):
        with pytest.raises(RuntimeError, match="routing_key"):
            write(steps(3))


@pytest.mark.parametrize(
    ("last", "change"),
    [
        (lambda: member(0, writer=ImmutableDatasetWriter()), {}),
        (lambda: member(1).append_transform(lambda b: b.exclude("pixels"), invert=True), {}),
        (lambda: member(1, prioritized=True), {"td_error": torch.tensor([1.0, -1.0])}),
        (lambda: member(1), {"to": torch.tensor([0, 2])}),
        (lambda: member(1), {"to": torch.tensor([0, 0.5])}),
    ],
)
def test_a_routed_write_that_is_refused_in_part_changes_no_member(last, change):
    ensemble = ReplayBufferEnsemble(member(1), last(), routing_key="to")
    before = ensemble.state_dict()
    with pytest.raises((RuntimeError, ValueError, IndexError, TypeError)):
        ensemble.extend(steps(2).update({"to": torch.tensor([0, 1])} | change))
    assert_same(ensemble.state_dict(), before)


def test_priorities_reach_the_right_member():
    plain = PrioritizedReplayBuffer(1, 1, storage=LazyTensorStorage(9))
    plain.extend(steps(2, 300))
    ensemble = ReplayBufferEnsemble(member(2, 0, True), member(2, 100), plain, sample_from_all=True)
    batch = ensemble.sample(90)
    ensemble.update_tensordict_priority(batch.set("td_error", batch["id"] + 1.0))
    assert [priorities_of(ensemble[n]) for n in (0, 2)] == [[1, 2], [301, 302]]

    both = ensemble[[0, 2]]
    index = TensorDict({"buffer_ids": torch.tensor([1, 0]), "index": torch.tensor([0, 1])}, [2])
    both.update_priority(index, [7.0, 8.0])
    with pytest.raises(ValueError, match="nan"):
        both.update_priority(index, [torch.nan, 9.0])
    assert [priorities_of(buffer) for buffer in (both[0], plain)] == [[1, 8], [7, 302]]


def test_conditional_updates_reach_the_right_member():
    ensemble = three(sample_from_all=True)
    batch = ensemble.sample(90)
    ensemble[1].empty()
    handles = {"index": batch["index"], "generation": batch["index_generation"]}
    with pytest.raises(ValueError, match="int64"):
        ensemble.update_if_present(**handles, patch={"id": torch.where(batch["id"] < 200, 5, 0.5)})
    result = ensemble.submit_update_if_present(**handles, patch={"id": batch["id"] + 1}).result()
    assert result.updated.all(1).tolist() == [True, False, True]
    assert [ensemble[n]["id"].tolist() for n in (0, 2)] == [[1], [201, 202, 203]]


def test_the_writers():
    ensemble = three()
    ensemble[1].extend(steps(9))
    writers = ensemble.writer

    def routed(ids, index):
        return {"buffer_ids": torch.tensor(ids), "index": torch.tensor(index)}

    assert (
        writers.write_count,
        writers.tracks_generations,
        "WriterEnsemble(" in repr(writers),
    ) == (15, True, True)
    assert writers.generations_of(routed([1, 0, 1, 2], [0, 5, 8, 0])).tolist() == [1, -1, 0, 0]
    assert writers.generations_of(routed([1, 0], [[0, 8], [0, 1]])).tolist() == [[1, 0], [0, -1]]
    assert writers.generations_of(routed([], [])).shape == (0,)
    ragged = LazyStackedTensorDict(TensorDict(routed(1, [0, 8])), TensorDict(routed(0, [0])))
    assert [row.tolist() for row in writers.generations_of(ragged).unbind()] == [[1, 0], [0]]
    for ids in ([0.0, 1.0], [0, 3], [-1, 0], [0]):
        with pytest.raises((TypeError, IndexError, ValueError)):
            writers.generations_of(routed(ids, [0, 0]))
    assert not WriterEnsemble(writers[0], RoundRobinWriter()).tracks_generations
    for storage in (ensemble.storage[0], ensemble.storage[:2]):
        with pytest.raises((TypeError, ValueError)):
            writers.register_storage(storage)
    ensemble.set_rng(generator := torch.Generator())
    assert writers[2]._rng is generator
    ensemble.empty()
    assert writers.write_count == 0


def test_the_write_count_is_that_of_the_ensembles_writer():
    class Counting(WriterEnsemble):
        write_count = 7

    ensemble = ReplayBufferEnsemble(
        storages=StorageEnsemble(LazyTensorStorage(4)),
        samplers=SamplerEnsemble(RandomSampler()),
        writers=Counting(RoundRobinWriter()),
    )
    assert ensemble.write_count == 7


def test_end_streams():
    buffer = member(0, sampler=SliceSampler(slice_len=3, traj_key="episode"))
    data = (
        episodes(9).set("episode", torch.zeros(9)).set(("next", "truncated"), torch.zeros(9, 1) > 0)
    )
    buffer.extend(data[:3])
    ReplayBufferEnsemble(buffer, member(0)).end_streams()
    buffer.extend(data[3:6])
    assert buffer["next", "truncated"].flatten().nonzero().tolist() == [[2]]
    assert set(buffer.sample(90)["id"][::3].tolist()) == {0, 3}


def test_a_checkpoint_that_does_not_fit_one_member_changes_none(tmp_path):
    three().dumps(tmp_path)
    other = ReplayBufferEnsemble(member(5), member(5, capacity=7), member(5))
    before = other.state_dict()
    for ensemble, message in ((other, "max_size"), (other[:2], "ensemble of 2")):
        with pytest.raises(CheckpointError, match=message):
            ensemble.loads(tmp_path)
    assert_same(other.state_dict(), before)


@pytest.mark.parametrize(
    "options",
    [
        *({"p": p} for p in ([1, 2], [1, -1, 1], [0, 0, 0], "often")),
        {"p": [1, 1, 1], "sample_from_all": True},
        {"routing_key": "a", "routing_dim": 0},
        {"batch_size": 4},
    ],
)
def test_impossible_options_are_refused(options):
    with pytest.raises((ValueError, RuntimeError)):
        three(**{"batch_size": 3} | options).sample()


def test_no_record_is_consumed_for_a_batch_that_cannot_be_made():
    queue, short = (member(n, consume_after_n_samples=1) for n in (6, 1))
    for other in (short, member(0)):
        ensemble = ReplayBufferEnsemble(queue, other, sample_from_all=True)
        assert not ensemble.can_sample(4)
        with pytest.raises(RuntimeError):
            ensemble.sample(4)
    twice = ReplayBufferEnsemble(queue, num_buffer_sampled=2)
    with pytest.raises(RuntimeError, match="this batch takes 8"):
        twice.sample(8)
    assert sorted(twice.sample(6)["id"].flatten().tolist()) == list(range(6))


def test_a_record_overwritten_by_its_own_batch_is_stale():
    ensemble = ReplayBufferEnsemble(member(0, capacity=2), routing_key="to")
    routed = ensemble.extend(steps(5).set("to", torch.zeros(5, dtype=torch.int64)))
    assert routed["index_generation"].tolist() == [0, 0, 1, 1, 2]


def test_members_whose_indices_differ_in_shape_are_updated():
    slices, flat = member(0, sampler=SliceSampler(slice_len=2)), member(1, 50, True)
    slices.extend(episodes(2))
    writer = TensorDictRoundRobinWriter(track_generations=True)
    lanes = TensorDictPrioritizedReplayBuffer(
        1, 1, storage=LazyTensorStorage(8, ndim=2), writer=writer
    )
    lanes.extend(steps(1, 70).reshape(1, 1))
    ensemble = ReplayBufferEnsemble(slices, flat, lanes, sample_from_all=True)
    batch = ensemble.sample(6)
    index, generation = batch["index"], batch["index_generation"]
    assert torch.equal(ensemble.writer.generations_of(index), generation)
    ensemble.update_if_present(index=index, generation=generation, patch={"id": batch["id"] + 1})
    assert [m["id"].flatten().tolist() for m in (slices, flat, lanes)] == [[1, 2], [51], [71]]
    ensemble.update_tensordict_priority(batch.set("td_error", batch["id"] / 10))
    assert priorities_of(flat) + priorities_of(lanes) == [5, 7]


def test_late_or_misplaced_priorities_change_no_member():
    plain = PrioritizedReplayBuffer(1, 1, storage=LazyTensorStorage(1))
    plain.extend(steps(1))
    ensemble = ReplayBufferEnsemble(member(1, prioritized=True), plain, sample_from_all=True)
    batch = ensemble.sample(2).set("td_error", torch.full((2, 1), 9.0))
    misplaced = batch.exclude("index_generation").clone()
    misplaced["index", "index"][1] = 5
    with pytest.raises(IndexError):
        ensemble.update_tensordict_priority(misplaced)
    assert priorities_of(ensemble[0]) == [1]
    plain.extend(steps(1))
    ensemble.update_tensordict_priority(batch)
    assert priorities_of(ensemble[0]) + priorities_of(plain) == [9, 1]


def test_a_version_does_not_go_back_through_members_on_one_storage():
    first = member(1)
    second = TensorDictReplayBuffer(storage=first.storage, writer=first.writer)
    result = ReplayBufferEnsemble(first, second).update_if_present(
        index={"buffer_ids": torch.tensor([0, 1]), "index": torch.tensor([0, 0])},
        generation=[0, 0],
        patch={},
        version_key="id",
        version=torch.tensor([5, 3]),
    )
    assert (result.updated.tolist(), first["id"].tolist()) == ([True, False], [5])


@pytest.mark.parametrize("wrap", [lambda buffer: buffer, ReplayBufferEnsemble])
def test_records_with_batch_dimensions_take_their_own_index(wrap):
    buffer = member(0)
    buffer.extend(steps(6).reshape(2, 3))
    batch = wrap(buffer).sample(40)
    result = wrap(buffer).update_if_present(
        index=batch["index"], generation=batch["index_generation"], patch={"id": -batch["id"]}
    )
    assert (result.updated_count, buffer["id"].tolist()) == (40, [[0, -1, -2], [-3, -4, -5]])
