"""Users' own parts, written from scratch or over the built-in ones."""

import pickle

import pytest
import torch
from helpers import assert_distributed, assert_same, assert_whole, priorities_of, steps

from relive import (
    LazyTensorStorage,
    PrioritizedSampler,
    RandomSampler,
    ReplayBuffer,
    RoundRobinWriter,
    Sampler,
    SamplerWithoutReplacement,
    Storage,
    TensorDictMaxValueWriter,
    TensorDictReplayBuffer,
    Writer,
)


class DictStorage(Storage):
    def __init__(self, max_size):
        super().__init__(max_size)
        self.records = {}

    def set(self, cursor, data, *, set_cursor=True):
        pairs = (
            [(cursor, data)] if isinstance(cursor, int) else zip(cursor.tolist(), data, strict=True)
        )
        self.records.update(pairs)

    def get(self, index):
        return (
            self.records[index]
            if isinstance(index, int)
            else [self.records[i] for i in index.tolist()]
        )

    def __len__(self):
        return len(self.records)

    def _empty(self):
        self.records.clear()

    def state_dict(self):
        return {"records": dict(self.records)}

    def load_state_dict(self, state_dict):
        self.records = dict(state_dict["records"])


class Newest(Sampler):
    newest = None

    def sample(self, storage, batch_size):
        return torch.full((batch_size,), self.newest), {"size": len(storage)}

    def add(self, index):
        self.newest = index

    def extend(self, index):
        self.newest = int(index[-1])

    def state_dict(self):
        return {"newest": self.newest}

    def load_state_dict(self, state_dict):
        self.newest = state_dict["newest"]


class KeepFirst(Writer):
    """Once the storage is full, overwrites only its last slot."""

    def add(self, data):
        slot = min(len(self._storage), self._storage.max_size - 1)
        self._storage.set(slot, data)
        return slot

    def extend(self, data):
        return torch.tensor([self.add(record) for record in data])


@pytest.mark.parametrize("storage", [DictStorage, LazyTensorStorage])
@pytest.mark.parametrize(
    "sampler", [Newest, SamplerWithoutReplacement, lambda: PrioritizedSampler(3, 1, 1)]
)
@pytest.mark.parametrize(
    ("writer", "kept"),
    [
        (RoundRobinWriter, [3, 4, 2]),
        (KeepFirst, [0, 1, 4]),
        (lambda: TensorDictMaxValueWriter("id"), [3, 4, 2]),
    ],
)
def test_own_and_built_in_parts_combine(storage, sampler, writer, kept):
    def make():
        return TensorDictReplayBuffer(storage=storage(3), sampler=sampler, writer=writer)

    buffer = make()
    buffer.extend(steps(2))
    buffer.add(steps(1, 2)[0])
    loaded = make()
    loaded.load_state_dict(buffer.state_dict())
    for copy in (loaded, pickle.loads(pickle.dumps(buffer)), buffer):
        copy.extend(steps(2, 3))
        assert (copy[torch.arange(3)]["id"].tolist(), copy.write_count) == (kept, 5)
        batch = copy.sample(3)
        assert_whole(batch)
        assert batch["id"].tolist() == [kept[slot] for slot in batch["index"]]
        copy.empty()
        with pytest.raises(RuntimeError, match="empty"):
            copy.sample(1)


def test_an_own_sampler_follows_writes_and_its_info_reaches_the_batch():
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(9), sampler=Newest())
    buffer.extend(steps(4))
    assert buffer.sample(2)["id"].tolist() == [3, 3]
    buffer.add(steps(1, 7)[0])
    assert buffer.sample(2)["size"].tolist() == [5, 5]


def test_an_own_storage_that_comes_filled_gets_priorities():
    storage = DictStorage(5)
    storage.records = {0: 0, 1: 1, 2: 2}
    buffer = ReplayBuffer(storage, PrioritizedSampler(5, 1, 1))
    buffer.update_priority(2, 4.0)
    assert_distributed(buffer.sample(3000), [1, 1, 4])


def test_a_wrong_index_from_an_own_sampler_is_an_error():
    buffer = ReplayBuffer(LazyTensorStorage(9), Newest())
    buffer.extend(torch.arange(3))
    buffer.sampler.newest = 3
    with pytest.raises(IndexError, match="index 3"):
        buffer.sample(1)


@pytest.mark.parametrize("ndim", [1, 2])
def test_overridden_methods_of_built_in_parts_are_called(ndim):
    class Offset(LazyTensorStorage):
        def set(self, cursor, data, **options):
            super().set(cursor, data + 1, **options)

        def get(self, index):
            return super().get(index) * 10

    class Doubling(RoundRobinWriter):
        def extend(self, data):
            return super().extend(data * 2)

    class Tagged(RandomSampler):
        def sample(self, storage, batch_size):
            return super().sample(storage, batch_size)[0], {"tag": 1}

    buffer = ReplayBuffer(Offset(2, ndim=ndim), Tagged(), Doubling())
    buffer.extend(torch.arange(3).view(*[1] * (ndim - 1), 3))
    batch, info = buffer.sample(40, True)
    assert (set(batch.tolist()), info["tag"], buffer.write_count) == ({30, 50}, 1, 3)


def test_a_storage_must_call_its_base_constructor():
    class Forgetful(DictStorage):
        def __init__(self):
            self.records = {}

    with pytest.raises(TypeError, match="super"):
        ReplayBuffer(storage=Forgetful())


def test_a_refused_load_leaves_an_own_sampler_as_it_was():
    small, large = (ReplayBuffer(LazyTensorStorage(size), Newest()) for size in (2, 9))
    small.extend(torch.arange(1))
    large.extend(torch.arange(9))
    with pytest.raises(ValueError, match="max_size"):
        small.load_state_dict(large.state_dict())
    assert small.sampler.newest == 0


def test_an_own_default_priority_applies_to_new_records():
    class Eager(PrioritizedSampler):
        default_priority = 50.0

    buffer = ReplayBuffer(LazyTensorStorage(9), Eager(9, 1, 1))
    buffer.extend(torch.arange(2))
    assert priorities_of(buffer) == [50, 50]


def test_an_own_writer_gets_arrays_and_tensors_in_the_same_order():
    class Passing(RoundRobinWriter):
        def extend(self, data):
            return super().extend(data)

    buffer, values = ReplayBuffer(LazyTensorStorage(9, ndim=2), writer=Passing()), torch.rand(2, 2)
    buffer.extend({"array": values.numpy(), "tensor": values})
    assert_same(buffer[:], {"array": values, "tensor": values})
