"""Constructors, info, collation, transforms and swapping parts."""

import pytest
import torch
from helpers import assert_whole, priorities_of, steps

import relive
from relive import (
    Compose,
    InPlaceSampler,
    LazyTensorStorage,
    ListStorage,
    PrioritizedReplayBuffer,
    PrioritizedSampler,
    RandomSampler,
    ReplayBuffer,
    RoundRobinWriter,
    TensorDictMaxValueWriter,
    TensorDictPrioritizedReplayBuffer,
    TensorDictReplayBuffer,
    stack_tensors,
)


class Scale:
    """Works in place, as careless transforms do."""

    def __init__(self, factor):
        self.factor = factor

    def __call__(self, data):
        return data.mul_(self.factor)

    def inv(self, data):
        return data.div_(self.factor)


def test_positional_constructors_and_factories():
    storage = lambda: ListStorage(7)  # noqa: E731
    buffers = [
        ReplayBuffer(storage, RandomSampler, RoundRobinWriter, None, False, 2, None),
        PrioritizedReplayBuffer(0.5, 0.5, 1e-8, torch.float32, storage),
        TensorDictReplayBuffer("error", storage, compilable=True, delayed_init=True),
        TensorDictPrioritizedReplayBuffer(0.5, 0.5, "error", 1e-8, storage, sync=False),
    ]
    for buffer in buffers:
        buffer.extend(steps(9))
        assert_whole(buffer.sample(3))
        assert len(buffer) == 7
        assert "ListStorage(max_size=7" in repr(buffer)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"storage": 5}, "storage must be a Storage"),
        ({"sampler": ListStorage}, "sampler must be a Sampler"),
        ({"batch_size": 0}, "batch_size"),
        ({"prefetch": -1}, "prefetch"),
        ({"generator": 3}, "generator"),
        ({"transform": 3}, "callable"),
        ({"collate_fn": 3}, "callable"),
        ({"transform": abs, "transform_factory": abs}, "not both"),
        ({"collate_fn": InPlaceSampler(), "prefetch": 1}, "InPlaceSampler"),
        ({"checkpointer": object()}, "checkpointer"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ReplayBuffer(**options)


def test_only_tensordict_buffers_put_info_in_the_batch(any_storage):
    plain = PrioritizedReplayBuffer(1, 1, storage=any_storage(5))
    keyed = TensorDictPrioritizedReplayBuffer(1, 1, storage=any_storage(5))
    info_keys, own_keys = {"index", "index_generation", "priority_weight"}, set(steps(1).keys())
    for buffer, added in ((plain, set()), (keyed, info_keys)):
        buffer.extend(steps(4))
        batch, info = buffer.sample(3, True)
        assert (set(batch.keys()), set(info)) == (own_keys | added, info_keys)
        assert torch.equal(info["index"], batch["id"])
    with pytest.warns(UserWarning, match="include_info"):
        assert set(keyed.sample(3, include_info=False).keys()) == own_keys | {"index"}


def test_stats():
    buffer = ReplayBuffer(storage=LazyTensorStorage(8))
    buffer.extend(torch.arange(2))
    buffer.sample(3)
    buffer.sample(4)
    sizes = dict.fromkeys(("size", "storage_size", "sampleable_size", "write_count"), 2)
    assert buffer.stats() == sizes | {
        "sample_calls": 2,
        "samples_returned": 7,
        "prefetch_queue_size": 0,
        "initialized": True,
        "capacity": 8,
        "utilization": 0.25,
    }


def test_stack_tensors_collates_tuples():
    buffer = ReplayBuffer(collate_fn=stack_tensors)
    buffer.extend([(torch.tensor(n), torch.tensor([-n])) for n in range(4)])
    numbers, negated = buffer.sample(6)
    assert torch.equal(numbers, -negated[:, 0])


def test_in_place_sampler_reuses_its_output(any_storage):
    buffer = TensorDictReplayBuffer(storage=any_storage(50), collate_fn=InPlaceSampler("cpu"))
    buffer.extend(steps(50))
    address = buffer.sample(4)["pixels"].data_ptr()
    for _ in range(3):
        batch = buffer.sample(4)
        assert batch["pixels"].data_ptr() == address
        assert torch.equal(batch["index"], batch["id"])
        assert_whole(batch)
    assert buffer.sample(2).shape == (2,)


def test_in_place_sampler_with_priorities_reuses_its_output():
    buffer = TensorDictPrioritizedReplayBuffer(
        1, 1, storage=LazyTensorStorage(9), collate_fn=InPlaceSampler()
    )
    buffer.extend(steps(9))
    first = buffer.sample(4)["pixels"]
    assert buffer.sample(4)["pixels"] is first


def test_inverse_on_write_and_forward_on_read_change_no_one_elses_data(any_storage):
    buffer, data = (
        ReplayBuffer(storage=any_storage(5), transform=Scale(2)),
        torch.tensor([8.0, 8.0]),
    )
    buffer.extend(data)
    buffer.add(data[0])
    buffer.extend([data[0]])
    buffer[0] = data[0]
    for _ in range(2):
        assert buffer[:].tolist() == buffer.sample(4).tolist() == [8] * 4
        assert buffer[0] == 8
    assert [float(value) for value in buffer.storage] == [4] * 4
    assert data.tolist() == [8, 8]


def test_order_of_transforms_and_inverted_ones():
    buffer = ReplayBuffer(storage=LazyTensorStorage(5), transform_factory=lambda: Compose(Scale(2)))
    assert buffer.append_transform(lambda x: x + 4, invert=True) is buffer
    assert buffer.insert_transform(0, lambda x: x + 1) is buffer
    buffer.append_transform(Scale(10), invert=True)
    buffer.add(torch.tensor(1.0))
    assert buffer.storage[0] == (1 * 10 + 4) / 2
    assert buffer.sample(1) == pytest.approx((7 + 1) * 2 / 10)


@pytest.mark.parametrize("position", [-9, -2, -1, 0, 1, 2, 9])
def test_a_transform_is_inserted_where_a_list_would_put_it(position):
    expected = [torch.sin, torch.cos]
    buffer = ReplayBuffer(transform=Compose(*expected)).insert_transform(position, abs)
    expected.insert(position, abs)
    assert list(buffer.transform) == expected


def test_a_chain_is_edited_like_a_list_and_moved_like_a_module():
    layer = torch.nn.Linear(1, 1)
    buffer = ReplayBuffer(LazyTensorStorage(5), transform=Compose(torch.sin, torch.cos, abs))
    buffer.add(torch.ones(1, dtype=torch.float64))
    assert buffer.transform.pop() is abs
    del buffer.transform[0]
    buffer.transform[0] = layer
    assert buffer.transform.to(device="cpu", dtype=torch.half)[0].weight.dtype is torch.half
    assert buffer.transform.to(torch.float64) is buffer.transform
    assert not layer.training
    assert torch.equal(buffer.sample(1), layer(buffer.storage[:]))


def test_transforms_see_the_info_and_cannot_lose_it():
    def keep_weighted(batch):
        return batch.select("id").set("weighted", batch["priority_weight"] * 2)

    buffer = TensorDictPrioritizedReplayBuffer(
        1, 1, storage=LazyTensorStorage(5), transform=keep_weighted
    )
    buffer.extend(steps(3))
    assert set(buffer.sample(2).keys()) == {
        "id",
        "weighted",
        "index",
        "index_generation",
        "priority_weight",
    }


def test_a_transform_must_return_its_data():
    buffer = ReplayBuffer().append_transform(lambda data: None, invert=True)
    with pytest.raises(TypeError, match="returned None"):
        buffer.add(1)


@pytest.mark.skipif(torch.accelerator.is_available(), reason="tests the lack of an accelerator")
def test_pin_memory_warns_without_an_accelerator():
    with pytest.warns(UserWarning, match="pin_memory"):
        ReplayBuffer(pin_memory=True)


def test_parts_can_be_swapped():
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(3))
    buffer.extend(steps(3))
    assert isinstance(buffer.set_sampler(PrioritizedSampler(3, 1, 1)), RandomSampler)
    buffer.update_priority(1, 5.0)
    assert isinstance(buffer.set_writer(TensorDictMaxValueWriter("id")), RoundRobinWriter)
    assert buffer.extend(steps(2, -1)).tolist() == [-1, -1]
    assert priorities_of(buffer) == [1, 5, 1]
    assert len(buffer.set_storage(ListStorage(9))) == 3
    assert len(buffer) == 0
    buffer.extend(steps(5, 100))
    assert set(buffer.sample(200)["id"].tolist()) == set(range(100, 105))


def test_a_chains_transforms_can_be_put_aside_and_back():
    chain = relive.Compose(lambda x: x + 1)
    aside, chain.transforms = chain.transforms, []
    assert chain(0) == 0
    chain.transforms = [abs] + aside.copy()  # noqa: RUF005
    assert chain(-1) == 2
