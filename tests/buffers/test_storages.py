"""Reading and editing by position, lanes, wrapped tensors and files."""

import io
import pickle
import stat

import numpy as np
import pytest
import torch
from helpers import assert_same, assert_whole, priorities_of, steps, steps_of

from relive import (
    LazyMemmapStorage,
    LazyTensorStorage,
    ListStorage,
    ReplayBuffer,
    TensorDictPrioritizedReplayBuffer,
    TensorDictReplayBuffer,
    TensorStorage,
)

MASK = torch.tensor([True, False, False, True, True])
INDICES = [
    2,
    -1,
    np.int32(1),
    torch.tensor(3),
    slice(None),
    slice(1, 9, 2),
    [4, -5],
    range(2),
    MASK,
]


@pytest.fixture
def five(any_storage):
    buffer = TensorDictReplayBuffer(storage=any_storage(8))
    buffer.extend(steps(5))
    return buffer


@pytest.mark.parametrize("index", INDICES)
def test_reads_and_edits_index_like_a_tensor(five, index):
    ids = torch.arange(5)
    assert torch.equal(five[index]["id"], ids[index])
    assert torch.equal(five[index]["index"], ids[index])
    ids[index] += 100
    five[index] = steps_of(ids[index])
    assert torch.equal(five["id"], ids)
    assert_whole(five[:])
    assert five.write_count == 5


@pytest.mark.parametrize("index", [5, -6, [0, 5], torch.tensor([2**40]), MASK[:3], 1.0, 2**70])
def test_indices_outside_the_stored_records_are_refused(five, index):
    with pytest.raises((IndexError, TypeError)):
        five[index]
    with pytest.raises((IndexError, TypeError)):
        five[index] = steps(1)[0]


def test_keys(five):
    five["next", "reward"] = torch.ones(5, 1)
    five["fresh"] = torch.arange(5.0)
    assert five["next", "reward"].tolist() == [[1]] * 5
    assert five[3]["fresh"] == 3
    with pytest.raises(KeyError, match="nope"):
        five["nope"]
    with pytest.raises(ValueError, match="selects"):
        five["fresh"] = torch.zeros(4)


def test_slices_are_views_and_all_else_is_a_copy(tensor_storage):
    buffer = TensorDictReplayBuffer(storage=tensor_storage(1000))
    buffer.extend(steps(1000))
    buffer[1:3]["id"].add_(10)
    buffer["id"][0] = -1
    for copy in (buffer[3], buffer[[3]], buffer.sample(5000)):
        copy["id"].zero_()
    assert buffer[:4]["id"].tolist() == [-1, 11, 12, 3]
    assert len(pickle.dumps(buffer[:2])) < 10_000


def test_views_outlive_their_buffer_and_cannot_move_it():
    buffer = ReplayBuffer(storage=LazyTensorStorage(10))
    buffer.extend(torch.arange(3))
    buffer[:].share_memory_()
    view = buffer[:]
    buffer[0] = 7
    del buffer
    assert view.tolist() == [7, 1, 2]


def test_batches_stay_valid_while_their_memory_is_in_use():
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(100))
    buffer.extend(steps(100))
    kept = [buffer.sample(500)[7:9] for _ in range(80)]
    for batch in kept:
        assert_whole(batch)
    torch.save(kept[0].to_dict(), io.BytesIO())


def test_a_storage_alone(any_storage):
    storage = any_storage(4)
    storage.set(0, steps(1)[0])
    storage.set(slice(1, 3), steps(2, 1))
    storage.set(torch.tensor([3, 0]), steps(2, 3))
    assert [int(record["id"]) for record in storage] == [4, 1, 2, 3]
    assert (len(storage), 3 in storage, 4 in storage) == (4, True, False)
    for empty_storage, cursor in ((any_storage(4), 1), (storage, 4)):
        with pytest.raises(IndexError, match="in order"):
            empty_storage.set(cursor, steps(1)[0])


def test_lists_hold_any_object_by_reference():
    thing, buffer = object(), ReplayBuffer()
    buffer.add(thing)
    buffer.extend(["text", None])
    assert buffer[0] is thing
    assert buffer[1:] == ["text", None]
    assert buffer.stats()["capacity"] == 1000


def test_a_list_does_not_change_when_the_written_batch_is_reused():
    buffer, batch = ReplayBuffer(storage=ListStorage(5)), {"a": torch.ones(2), "b": np.ones(2)}
    buffer.extend(batch)
    batch["a"] += 1
    batch["b"] += 1
    assert {key: value.tolist() for key, value in buffer[:].items()} == {"a": [1, 1], "b": [1, 1]}


@pytest.mark.parametrize("strided", [False, True], ids=["native", "torch operations"])
def test_wrapped_tensors_are_the_storage(strided):
    data = steps(4)
    if strided:
        data["pixels"] = data["pixels"].mT
    buffer = TensorDictReplayBuffer(storage=TensorStorage(data))
    assert (len(buffer), buffer.write_count) == (4, 0)
    buffer.extend(steps(6, 10))
    assert data["id"].tolist() == [14, 15, 12, 13]
    data.share_memory_()  # moves the tensors' memory
    data[2] = steps(1, 50)[0]
    buffer.add(steps(1, 60).set("extra", torch.ones(1))[0])
    buffer[[3, 3]] = steps(2, 70)
    batch = buffer.sample(50)
    assert set(batch["id"].tolist()) == set(data["id"].tolist()) == {14, 15, 60, 71}
    assert_whole(batch)


def test_wrapped_arrays_views_and_stored_indices():
    array = np.zeros((4, 5), np.float32)
    TensorStorage(array[:, :3]).set(1, np.ones(3, np.float32))
    assert array[1].tolist() == [1, 1, 1, 0, 0]

    numbers = torch.arange(101)
    ReplayBuffer(storage=TensorStorage(numbers[1:])).extend(numbers[:5])
    assert numbers[:7].tolist() == [0, 0, 1, 2, 3, 4, 6]

    buffer = TensorDictReplayBuffer(storage=TensorStorage(steps(3).set("index", torch.zeros(3))))
    buffer.extend(steps(2))
    assert buffer["index"].tolist() == [0, 1, 2]


def test_what_cannot_be_wrapped_is_refused():
    with pytest.raises(ValueError, match="copy it"):
        TensorStorage(np.zeros(3)[::-1])
    data = torch.zeros(4, 2)
    with pytest.raises(ValueError, match="max_size"):
        TensorStorage(data, 5)
    with pytest.raises(ValueError, match="overlap"):
        TensorStorage(data[0].expand(4, 2))


def lanes_of(first, count, lanes=3):
    """[lanes, count] steps whose id is 10 * step + lane."""
    return steps_of(torch.arange(lanes)[:, None] + 10 * torch.arange(first, first + count))


def test_lanes(tensor_storage):
    buffer = TensorDictPrioritizedReplayBuffer(1, 1, storage=tensor_storage(10, ndim=2))
    assert buffer.extend(lanes_of(0, 2)).tolist() == [[t, e] for t in range(2) for e in range(3)]
    assert buffer.add(lanes_of(2, 1)[:, 0]).tolist() == [[2, 0], [2, 1], [2, 2]]
    buffer.extend(lanes_of(3, 1))
    buffer.extend(lanes_of(4, 2))
    assert (len(buffer), buffer.write_count, buffer.storage.shape) == (12, 6, (4, 3))
    assert buffer[:].shape == (3, 4)
    assert buffer[1]["id"].tolist() == [41, 51, 21, 31]
    assert buffer[[2, 0], [1, 3]]["id"].tolist() == [52, 30]

    batch, info = buffer.sample(200, True)
    assert_whole(batch)
    assert torch.equal(batch["index"], torch.stack(info["index"], -1))
    assert torch.equal(buffer.storage[info["index"]]["id"], batch["id"])
    buffer.update_tensordict_priority(batch.set("td_error", batch["id"].float()))
    assert priorities_of(buffer) == buffer.storage[:]["id"].flatten().tolist()
    buffer.update_priority((torch.tensor([1]), torch.tensor([2])), 0.5)
    assert priorities_of(buffer)[5] == 0.5
    with pytest.raises(IndexError, match="dimension 1"):
        buffer.update_priority(torch.tensor([[0, 3]]), 1.0)
    with pytest.raises(ValueError, match="lack their lanes"):
        buffer.update_tensordict_priority(buffer[:, :2])
    with pytest.raises(ValueError, match=r"lanes of shape \[3\]; got \[2\]"):
        buffer.extend(lanes_of(0, 3, lanes=2))


def test_written_priorities_follow_their_lane():
    buffer = TensorDictPrioritizedReplayBuffer(1, 1, storage=LazyTensorStorage(30, ndim=2))
    data = lanes_of(0, 3)
    data["td_error"] = data["id"].float()[..., None]
    buffer.extend(data[:, :2])
    buffer.add(data[:, 2])
    assert priorities_of(buffer) == [0, 1, 2, 10, 11, 12, 20, 21, 22]


@pytest.mark.parametrize(("ndim", "dim_extend"), [(1, 0), (1, 1), (2, 0), (2, 1), (3, 0), (3, 2)])
def test_dim_extend_counts_the_steps(ndim, dim_extend):
    data = torch.arange(48).view(2, 3, 4, 2)
    buffer = ReplayBuffer(storage=LazyTensorStorage(100, ndim=ndim), dim_extend=dim_extend)
    buffer.extend(data)
    buffer.extend(data + 100)
    assert torch.equal(buffer[:], torch.cat([data, data + 100], dim_extend))
    batch, info = buffer.sample(5, True)
    assert_same(batch, buffer.storage[info["index"]])


def test_a_scratch_directory_is_private_and_never_replaced_unasked(tmp_path):
    directory = tmp_path / "scratch"
    first = ReplayBuffer(storage=LazyMemmapStorage(5, scratch_dir=directory))
    first.extend(torch.arange(3))
    assert [stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()] == [0o600]
    with pytest.raises(FileExistsError, match="existsok"):
        LazyMemmapStorage(5, scratch_dir=directory)
    assert len(LazyMemmapStorage(5, scratch_dir=directory, existsok=True)) == 0
    assert first[:].tolist() == [0, 1, 2]


def test_auto_cleanup_leaves_no_file(tmp_path):
    LazyMemmapStorage(5, scratch_dir=tmp_path, auto_cleanup=True).set(0, torch.ones(3))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("size", [0, -1, 2.5, "9", None])
def test_impossible_sizes_are_refused(tensor_storage, size):
    with pytest.raises((ValueError, TypeError), match="max_size"):
        tensor_storage(size)


def test_untouched_capacity_is_not_resident_and_a_dropped_buffer_is_freed():
    def resident_megabytes():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * 4096 / 1e6

    data = torch.ones(100_000, 250)
    buffer = TensorDictPrioritizedReplayBuffer(1, 1, storage=LazyTensorStorage(2e6))
    before = resident_megabytes()
    buffer.extend({"x": data})
    assert 90 < resident_megabytes() - before < 150
    del buffer
    assert resident_megabytes() - before < 30


def test_a_batch_of_unlike_records_shares_nothing_with_the_list():
    buffer = TensorDictPrioritizedReplayBuffer(1, 1, storage=ListStorage(5))
    buffer.extend([{"tokens": torch.ones(length)} for length in (1, 2)])
    batch = buffer.sample(30)
    batch.zero_()
    assert [record.exclude("index").to_dict()["tokens"].sum() for record in buffer.storage] == [
        1,
        2,
    ]
    assert set(buffer[0].keys()) == {"tokens", "index"}
