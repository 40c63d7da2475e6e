"""The names of a TensorDict's dimensions survive storing it."""

import copy
import itertools

import pytest
import torch
from helpers import run_in_process
from tensordict import TensorDict, lazy_stack, tensorclass

import relive

STORAGES = {
    "tensor": relive.LazyTensorStorage,
    "memmap": relive.LazyMemmapStorage,
    "frames": lambda size: relive.FrameStorage(size, stack_dim=None, codec=None),
    "list": relive.ListStorage,
    "ragged": relive.LazyStackStorage,
    "compressed": relive.CompressedListStorage,
}
every_storage = pytest.mark.parametrize("storage", STORAGES.values(), ids=STORAGES)


@tensorclass
class Team:
    action: torch.Tensor


def episodes(count=3):
    size = [count, 4]
    agents = TensorDict({"reward": torch.ones(*size, 2)}, [*size, 2], names=[None, None, "agent"])
    team = Team(torch.ones(*size, 5), batch_size=[*size, 5], names=[None, None, "member"])
    data = TensorDict({"observation": torch.ones(*size, 3), "agents": agents, "team": team}, size)
    data.refine_names("env", "time")
    # Older versions of tensordict have forgotten these by now.
    data["agents"].names, data["team"].names = ["env", "time", "agent"], ["env", "time", "member"]
    return data


def assert_named(batch, lead=1):
    names = [None] * lead + ["time"]
    assert batch.names == names
    assert batch["agents"].names == [*names, "agent"]
    assert batch["team"].names == [*names, "member"]


@every_storage
@pytest.mark.parametrize("kind", [relive.ReplayBuffer, relive.TensorDictReplayBuffer])
@pytest.mark.parametrize(
    "write",
    [
        lambda buffer, data: buffer.extend(data),
        lambda buffer, data: buffer.extend(list(data.unbind(0))),
        lambda buffer, data: buffer.extend(lazy_stack(data.unbind(0))),
        lambda buffer, data: [buffer.add(record) for record in data],
    ],
)
def test_names_come_back_from_every_read(storage, kind, write):
    buffer = kind(storage=storage(8))
    write(buffer, episodes())
    for batch in (buffer.sample(2), buffer[:], buffer[[0, 2]]):
        assert_named(batch)
    assert_named(buffer[1], lead=0)
    buffer.append_transform(lambda batch: batch)
    assert_named(buffer[:2])


@every_storage
def test_names_survive_copies_and_checkpoints(storage, tmp_path):
    buffer, loaded, restored = (relive.ReplayBuffer(storage=storage(8)) for _ in range(3))
    buffer.extend(episodes())
    buffer.dumps(tmp_path)
    loaded.loads(tmp_path)
    restored.load_state_dict(buffer.state_dict())
    for other in (loaded, restored, relive.load(tmp_path), copy.deepcopy(buffer)):
        assert_named(other.sample(2))


def test_names_pass_through_hooks(tmp_path):
    buffer = relive.ReplayBuffer(storage=relive.LazyTensorStorage(8))
    buffer.extend(episodes())
    buffer.register_save_hook(lambda records: assert_named(records) or records)
    buffer.register_load_hook(lambda records: records)
    buffer.dumps(tmp_path)
    buffer.loads(tmp_path)
    assert_named(buffer.sample(2))


def test_names_that_another_process_wrote(tmp_path):
    shared = relive.ReplayBuffer(storage=relive.LazyTensorStorage(8), shared=True)
    on_disk = relive.ReplayBuffer(storage=relive.LazyMemmapStorage(8, scratch_dir=tmp_path))
    run_in_process(lambda: [buffer.extend(episodes()) for buffer in (shared, on_disk)])
    for buffer in (shared, on_disk, relive.attach(tmp_path)):
        assert_named(buffer.sample(2))


def test_the_first_write_fixes_the_names_and_later_keys_take_them():
    buffer = relive.ReplayBuffer(storage=relive.LazyTensorStorage(8))
    buffer.extend(episodes())
    buffer.extend(episodes().rename("env", "other").set(("late", "a"), torch.ones(3, 4)))
    buffer[0] = {"later": {"b": torch.ones(4)}}
    batch = buffer.sample(2)
    assert_named(batch)
    assert batch["late"].names == batch["later"].names == [None, "time"]


def test_names_within_other_containers_and_of_swapped_dimensions():
    buffer = relive.ReplayBuffer(storage=relive.LazyTensorStorage(8), dim_extend=1)
    buffer.extend(({"episodes": episodes()},))
    assert buffer.sample(2)[0]["episodes"].names == [None, "env"]


def test_the_dimensions_that_count_records_keep_their_names_where_an_index_keeps_them():
    sizes = {"a": 5, "b": 6, "c": 7}
    data = TensorDict({"x": torch.ones(5, 6, 7, 2)}, [5, 6, 7, 2], names=[*sizes, "own"])
    storage = relive.TensorStorage(data, ndim=3)
    parts = (0, slice(None), [0, 1, 2])
    for index in (
        *itertools.product(parts, repeat=3),
        (None, 0),
        (..., 0),
        data["x"][..., 0, 0] > 0,
    ):
        batch = storage[index]
        assert batch.names[-1] == "own"
        named = {size: name for name, size in zip(batch.names, batch.shape, strict=True)}
        assert all(named.get(size, name) == name for name, size in sizes.items()), index
    assert storage[:, [0, 1]].names == ["a", "b", "c", "own"]
    assert storage[[0, 1], [0, 1]].names == [None, "c", "own"]
