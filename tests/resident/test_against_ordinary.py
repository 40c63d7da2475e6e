"""A resident buffer's values and distributions are an ordinary one's."""

import pytest
import torch
from helpers import RESIDENT, assert_distributed, assert_same, priorities_of, seeded
from resident_cases import (
    KINDS,
    PARTS,
    assert_same_state,
    follows_an_ordinary_buffer,
    make,
    replays_a_captured_step,
    stream,
)
from scipy import stats
from tensordict import TensorDict, tensorclass

import relive
from relive import LazyTensorStorage, ReplayBuffer, TensorDictReplayBuffer

CPU, DEVICE = torch.device("cpu"), torch.empty(0, device=RESIDENT["device"]).device


@pytest.mark.parametrize("kinds", KINDS)
@pytest.mark.parametrize("ndim", [1, 2])
@pytest.mark.parametrize("parts", PARTS)
def test_it_follows_an_ordinary_buffer(parts, ndim, kinds):
    follows_an_ordinary_buffer(DEVICE, parts, ndim, kinds)


@pytest.mark.parametrize(("ndim", "kinds"), [(1, "plain"), (2, "packed")])
@pytest.mark.parametrize("parts", ["prioritized n-step", "windows", "short prioritized slices"])
def test_a_captured_step_replays(parts, ndim, kinds):
    replays_a_captured_step(CPU, parts, ndim, kinds)


@tensorclass
class Step:
    x: torch.Tensor
    y: torch.Tensor


NUMBERS = torch.arange(12.0).view(4, 3)
INPUTS = {
    "a tensor": NUMBERS,
    "a tuple": (NUMBERS, {"even": NUMBERS % 2 == 0}),
    "arrays": {"x": NUMBERS.numpy(), "y": [1, 2, 3, 4]},
    "a list": [{"x": row, "y": 0.5} for row in NUMBERS],
    "a tensorclass": Step(NUMBERS, NUMBERS[:, 0], batch_size=[4]),
    "a lazy stack": TensorDict.lazy_stack([TensorDict(x=row) for row in NUMBERS]),
    "agents": TensorDict({"agents": TensorDict(x=NUMBERS, batch_size=[4, 3])}, [4]),
    "named": TensorDict({"x": NUMBERS}, [4, 3], names=["time", "agent"]),
    "with a gradient": {"x": NUMBERS.clone().requires_grad_() * 2},
    "odd dtypes": {
        str(dtype): NUMBERS.to(dtype)
        for dtype in (torch.uint16, torch.bfloat16, torch.float8_e4m3fn, torch.complex128)
    },
}


@pytest.mark.parametrize("name", INPUTS)
def test_it_takes_what_an_ordinary_storage_takes(name):
    kind = ReplayBuffer if name in ("a tensor", "a tuple", "odd dtypes") else TensorDictReplayBuffer
    resident, ordinary = (kind(storage=LazyTensorStorage(6, resident=r)) for r in (True, False))
    for buffer in (resident, ordinary):
        buffer.extend(INPUTS[name])
        buffer.extend(INPUTS[name])
    batch, info = resident.sample(5, return_info=True)
    assert_same(batch, ordinary[info["index"]])
    assert getattr(batch, "names", None) == getattr(ordinary.sample(5), "names", None)
    assert_same(resident[:], ordinary[:])


@pytest.mark.parametrize("dim_extend", [0, 1])
def test_records_are_read_and_edited_as_in_an_ordinary_buffer(dim_extend):
    data = stream(9, 2)
    resident, ordinary = buffers = [
        make(ndim=2, resident=r, share_next=True) for r in (True, False)
    ]
    for buffer in buffers:
        buffer.dim_extend = dim_extend
        buffer.extend(data if dim_extend else data.transpose(0, 1))
        buffer[1] = buffer[0]
        buffer[[0, 0], [1, 1]] = buffer[[1, 0], [0, 0]].select("observation")
        buffer.set_at_(("next", "reward"), 7.0, slice(1, None))
        buffer["extra"] = buffer["id"] * 2
        buffer.update_({"version": buffer["id"], ("next", "observation"): buffer["observation"]})
    assert_same_state(resident, ordinary)
    mask = ordinary["id"] > 1
    for index in (1, (0, 1), -1, slice(1, None), (..., 1), mask, [1, 0], "id", "next", "index"):
        assert_same(resident[index], ordinary[index])
    assert_same(resident.storage[2:4], ordinary.storage[2:4])
    assert resident.storage.shape == ordinary.storage.shape
    assert_same([each.data for each in resident.query()], [each.data for each in ordinary.query()])
    resident[:]["id"].zero_()  # a copy
    assert resident["id"].any()
    with pytest.raises(IndexError):
        resident[9]


def test_a_twin_that_comes_later_is_shared_too():
    data = stream(12)
    resident, ordinary = buffers = [make(resident=r, share_next=True) for r in (True, False)]
    for buffer in buffers:
        buffer.extend(data[:4].exclude(("next", "observation")))
        buffer.extend(data[4:9])
        buffer.extend(data[9:].exclude(("next", "observation")))
    assert_same_state(resident, ordinary)


def test_keys_transforms_and_collate_apply():
    class Scale:
        def __call__(self, data):
            return data.set("observation", data["observation"] * 2).exclude("index")

        def inv(self, data):
            return data.set("observation", data["observation"].div_(4))

    data = stream(8)
    buffer = TensorDictReplayBuffer(
        storage=LazyTensorStorage(8, resident=True),
        sample_unit=relive.NStep(2, 0.5),
        transform=Scale(),
        collate_fn=lambda batch: batch.set("rows", batch["index"]),
    )
    buffer.extend(data)
    batch = buffer.sample(5, keys=["observation", "gamma"])
    assert {*batch.keys()} == {"observation", "gamma", "steps_to_next_obs", "index", "rows"}
    assert_same(batch["observation"], data["observation"][batch["rows"]] / 2)
    with pytest.raises(KeyError, match="nothing"):
        buffer.sample(5, keys=["observation", "nothing"])


def test_parts_and_their_settings_can_change():
    buffer = make("prioritized n-step", resident=True)
    index = buffer.extend(stream(8, ends=0))
    buffer.sampler.update_priority(index, torch.arange(8.0))
    assert buffer.writer.generations_of(torch.tensor([0, 9, -1])).tolist() == [0, -1, -1]
    assert (buffer.writer.write_count, buffer.writer.state_dict()["_cursor"]) == (8, 8)
    buffer.sample_unit.n, buffer.sample_unit.done_keys = 5, ["other"]
    assert buffer.sample(200)["steps_to_next_obs"].max() == 5
    sampler = buffer.set_sampler(relive.RandomSampler())
    assert "priority_weight" not in buffer.sample(2)
    ordinary = ReplayBuffer(storage=LazyTensorStorage(8))
    ordinary.extend(torch.zeros(8))
    ordinary.set_sampler(sampler)
    assert priorities_of(ordinary) == [*range(8)]


def test_the_priorities_of_overwritten_records_count_for_the_highest():
    for resident in (True, False):
        buffer = make("prioritized n-step", size=2, resident=resident)
        buffer.extend(stream(3).set("td_error", torch.tensor([9.0, 1, 2])))
        assert (priorities_of(buffer), buffer.sampler.default_priority) == ([2, 1], 9)
        buffer.update_tensordict_priority(TensorDict(index=torch.arange(2), td_error=torch.ones(2)))
        assert priorities_of(buffer) == [1, 1]


def test_a_seed_decides_the_batches():
    def drawn(seed):
        torch.manual_seed(seed)
        buffer = ReplayBuffer(storage=LazyTensorStorage(1000, resident=True))
        buffer.extend(torch.arange(1000))
        first = buffer.sample(9).tolist()
        buffer.set_rng(seeded(5))
        return first, buffer.sample(9).tolist()

    assert drawn(1) == drawn(1)
    assert drawn(1)[0] != drawn(2)[0] and drawn(1)[1] == drawn(2)[1]


def test_draws_are_independent_within_and_between_batches():
    buffer = ReplayBuffer(storage=LazyTensorStorage(40, resident=True))
    buffer.extend(torch.arange(30))
    draws = torch.stack([buffer.sample(300) for _ in range(300)])
    assert_distributed(draws[:, ::2] * 30 + draws[:, 1::2], [1] * 900)
    assert_distributed(draws[::2] * 30 + draws[1::2], [1] * 900)


def test_priorities_are_exact_at_ten_million_rows():
    size, stored = 10_000_000, 9_999_990
    buffer = relive.PrioritizedReplayBuffer(
        1.0, 1.0, eps=0.0, storage=LazyTensorStorage(size, **RESIDENT)
    )
    buffer.extend(torch.zeros(stored, dtype=torch.uint8))
    # Next to these, a float32 sum would lose every other record.
    heavy = torch.tensor([0, 65_535, 5_000_001, stored - 1])
    buffer.update_priority(heavy, 1e30)
    assert_distributed(
        torch.searchsorted(heavy, buffer.sample(4000, True)[1]["index"].cpu()), [1] * 4
    )
    buffer.update_priority(heavy.repeat(2), torch.tensor([9.0] * 4 + [0, 1e6, 3e6, 6e6]))
    _, info = buffer.sample(100_000, return_info=True)
    index, weights = info["index"].cpu(), info["priority_weight"].cpu()
    is_heavy = torch.isin(index, heavy)
    which = torch.where(is_heavy, torch.searchsorted(heavy, index), 4)
    assert_distributed(which, [0, 1e6, 3e6, 6e6, stored - 4])
    assert stats.kstest(index[~is_heavy] / stored, "uniform").pvalue > 1e-4
    assert index.max() < stored
    assert_same(weights, 1 / torch.tensor([0, 1e6, 3e6, 6e6, 1])[which])
