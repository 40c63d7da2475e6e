import pickle

import pytest
import torch
from helpers import assert_whole, priorities_of, steps
from hypothesis import given
from hypothesis import strategies as st

from relive import (
    ImmutableDatasetWriter,
    LazyMemmapStorage,
    LazyTensorStorage,
    ListStorage,
    PrioritizedSampler,
    ReplayBuffer,
    RoundRobinWriter,
    TensorDictMaxValueWriter,
    TensorDictReplayBuffer,
    TensorStorage,
)


def best_of(storage, **options):
    return TensorDictReplayBuffer(
        storage=storage, writer=TensorDictMaxValueWriter("score"), **options
    )


def scored(scores):
    return steps(len(scores)).set("score", torch.tensor(scores, dtype=torch.float32))


def test_round_robin_wraps_and_counts(any_storage):
    buffer = ReplayBuffer(storage=any_storage(3), writer=RoundRobinWriter(track_generations=True))
    assert buffer.extend(torch.arange(7)).tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert buffer.add(torch.tensor(7)) == 1
    assert buffer[:].tolist() == [6, 7, 5]
    batch, info = buffer.sample(20, True)
    assert torch.equal(info["index_generation"], batch // 3)
    buffer.empty(empty_write_count=False)
    assert (len(buffer), buffer.write_count, buffer.add(torch.tensor(0))) == (0, 8, 0)


def test_a_writer_alone():
    writer, storage = RoundRobinWriter(), LazyTensorStorage(2)
    with pytest.raises(RuntimeError, match="register_storage"):
        writer.add(torch.tensor(1))
    writer.register_storage(storage)
    assert writer.extend(torch.arange(3)).tolist() == [0, 1, 0]
    assert storage[:].tolist() == [2, 1]


@given(
    st.sampled_from([LazyTensorStorage, LazyMemmapStorage, ListStorage]),
    st.integers(1, 20),
    st.lists(st.lists(st.integers(-30, 30), min_size=1, max_size=25), min_size=1, max_size=5),
)
def test_max_value_keeps_the_best(kind, capacity, chunks):
    buffer, seen = best_of(kind(capacity)), []
    for chunk in chunks:
        data = scored(chunk)
        index = buffer.extend(data)
        seen += chunk
        assert sorted(buffer["score"].tolist()) == sorted(seen)[-capacity:]
        if (index >= 0).any():
            assert torch.equal(buffer[index[index >= 0]]["id"], data["id"][index >= 0])
        assert_whole(buffer[:])
        buffer = pickle.loads(pickle.dumps(buffer))


def test_max_value_turns_down_ties_and_gives_newcomers_a_fresh_priority():
    buffer = best_of(LazyTensorStorage(2), sampler=PrioritizedSampler(2, 1, 1))
    buffer.update_priority(buffer.extend(scored([1, 5])), [0.25, 0.5])
    assert buffer.add(scored([1])[0]) is None
    assert buffer.add(scored([2])[0]) == 0
    assert (priorities_of(buffer), buffer.write_count) == ([1, 0.5], 3)


def test_max_value_sees_edits_also_through_views():
    buffer = best_of(LazyTensorStorage(3))
    buffer.extend(scored([5, 6, 7]))
    view = buffer[:]
    buffer[2] = scored([0])[0]
    assert buffer.add(scored([8])[0]) == 2
    view["score"][1] = 0
    assert buffer.add(scored([1])[0]) == 1


def test_max_value_ranks_by_summed_reward_unless_told():
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(1), writer=TensorDictMaxValueWriter())
    assert buffer.extend(steps(6).reshape(2, 3)).tolist() == [-1, 0]
    with pytest.raises(ValueError, match="reward"):
        buffer.extend(steps(3).reshape(1, 3).exclude("next"))
    with pytest.raises(ValueError, match="nan"):
        best_of(LazyTensorStorage(1)).extend(scored([torch.nan]))


def test_a_fixed_dataset_refuses_records():
    buffer = ReplayBuffer(storage=TensorStorage(torch.arange(3)), writer=ImmutableDatasetWriter())
    for write in (buffer.add, buffer.extend):
        with pytest.raises(RuntimeError, match="fixed dataset"):
            write(torch.tensor([1]))
    assert set(buffer.sample(50).tolist()) == {0, 1, 2}
