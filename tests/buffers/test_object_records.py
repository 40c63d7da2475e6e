"""Storages whose records are Python objects, or pass through a user's methods."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from tensordict import TensorDict

import relive


class OwnStorage(relive.Storage):
    def __init__(self, max_size):
        super().__init__(max_size)
        self.records = {}

    def set(self, cursor, data, *, set_cursor=True):
        slots = [cursor] if isinstance(cursor, int) else cursor.tolist()
        self.records.update(zip(slots, [data] if isinstance(cursor, int) else data, strict=True))

    def get(self, index):
        return [self.records[slot] for slot in index.tolist()]

    def __len__(self):
        return len(self.records)


class OwnMethods(relive.LazyTensorStorage):
    scale = 1

    def set(self, cursor, data, *, set_cursor=True):
        super().set(cursor, data, set_cursor=set_cursor)

    def get(self, index):
        return super().get(index).apply(lambda t: t * self.scale if t.is_floating_point() else t)


STORAGES = [
    relive.ListStorage,
    relive.LazyStackStorage,
    relive.CompressedListStorage,
    OwnStorage,
    OwnMethods,
]


def episode(length=6):
    step = torch.arange(length)
    done = (step == length - 1)[:, None]
    later = {"observation": step + 1.0, "reward": torch.ones(length, 1), "done": done}
    return TensorDict(observation=step * 1.0, action=step, next=later, batch_size=[length])


@pytest.mark.parametrize("storage", STORAGES)
def test_only_the_keys_that_are_asked_for_are_read(storage):
    buffer = relive.ReplayBuffer(storage=storage(8))
    buffer.extend(episode())
    batch = buffer.sample(5, keys=["action", ("next", "observation")])
    assert set(batch.keys(True, True)) == {"action", ("next", "observation")}
    assert torch.equal(batch["next", "observation"], batch["action"] + 1.0)
    with pytest.raises(KeyError, match="'absent'"):
        buffer.sample(5, keys=["absent"])


@pytest.mark.parametrize("storage", STORAGES)
def test_a_window_reads_each_key_from_its_own_steps(storage):
    unit = relive.Window({"action": [0, 1, 2]})
    buffer = relive.ReplayBuffer(storage=storage(8), sample_unit=unit)
    buffer.extend(episode())
    batch = buffer.sample(9)
    expected = (batch["observation"].long()[:, None] + torch.arange(3)).clamp(max=5)
    assert torch.equal(batch["action"], expected)


def test_what_is_not_asked_for_stays_compressed():
    decoded = []

    def decompress(tensor, metadata):
        decoded.append(metadata["shape"])
        return tensor

    storage = relive.CompressedListStorage(
        8, compression_fn=torch.clone, decompression_fn=decompress
    )
    buffer = relive.ReplayBuffer(storage=storage)
    later = {"image": torch.ones(4, 2, 2), "count": [1] * 4}
    buffer.extend({"image": torch.ones(4, 3, 3), "next": later})
    buffer.sample(5, keys=["image", ("next", "count")])
    assert set(decoded) == {(3, 3)}


@pytest.mark.parametrize("storage", [OwnStorage, OwnMethods])
def test_priorities_come_with_rows_that_a_users_set_writes(storage):
    buffer = relive.TensorDictPrioritizedReplayBuffer(alpha=1, beta=1, storage=storage(8))
    with pytest.raises(ValueError, match="td_error"):
        buffer.extend(episode(3).set("td_error", torch.tensor([1.0, -1.0, 1.0])))
    assert len(buffer) == 0
    buffer.extend(episode(3).set("td_error", torch.tensor([0.0, 1e6, 0.0])))
    assert buffer.sample(20)["action"].unique().tolist() == [1]


def test_a_shallow_copy_of_a_storage_calls_its_own_methods():
    storage = OwnMethods(8)
    relive.ReplayBuffer(storage=storage).extend(episode())
    twin = copy.copy(storage)
    twin.scale = 0
    del storage
    twin = pickle.loads(pickle.dumps(twin))
    assert not relive.ReplayBuffer(storage=twin).sample(9)["next", "reward"].any()


def test_a_storage_is_freed_without_the_collector():
    gc.disable()
    try:
        storage = relive.ListStorage(2)
        storage.set(0, record := torch.ones(1))
        stored = weakref.ref(record)
        del storage, record
        assert stored() is None
    finally:
        gc.enable()


def test_dicts_keep_the_order_of_their_keys():
    buffer = relive.ReplayBuffer(storage=relive.ListStorage(4))
    buffer.extend({"z": torch.ones(2), 1: torch.ones(2), "a": torch.ones(2)})
    buffer.add({"a": torch.tensor(3.0), 1: torch.tensor(2.0), "z": torch.tensor(1.0)})
    batch = buffer[1:]
    assert [(key, value.tolist()) for key, value in batch.items()] == [
        ("z", [1, 1]),
        (1, [1, 2]),
        ("a", [1, 3]),
    ]
