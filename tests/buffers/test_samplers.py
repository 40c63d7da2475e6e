"""Each sampler's distribution, and where its randomness comes from."""

import itertools

import pytest
import torch
from helpers import assert_distributed, seeded

from relive import (
    LazyTensorStorage,
    PrioritizedSampler,
    RandomSampler,
    ReplayBuffer,
    Sampler,
    SamplerWithoutReplacement,
)

SAMPLERS = [RandomSampler, SamplerWithoutReplacement, lambda: PrioritizedSampler(100, 0.5, 0.5)]


def numbers(count, sampler=None, **options):
    buffer = ReplayBuffer(storage=LazyTensorStorage(count + 9), sampler=sampler, **options)
    buffer.extend(torch.arange(count))
    return buffer


def test_uniform_draws_are_uniform_and_independent():
    buffer = numbers(7)
    draws = torch.cat([buffer.sample(100) for _ in range(500)])
    assert_distributed(draws, [1] * 7)
    assert_distributed(draws[0::2] * 7 + draws[1::2], [1] * 49)


@pytest.mark.parametrize("count", [1, 2, 63, 64, 65, 1000, 70_000])
def test_an_epoch_serves_each_record_once(count):
    buffer = numbers(count, SamplerWithoutReplacement(), batch_size=64)
    for _ in range(2):
        batches = list(buffer)
        assert sorted(torch.cat(batches).tolist()) == list(range(count))
        assert all(len(batch) == 64 for batch in batches[:-1])
        assert buffer.sampler.ran_out


def test_every_order_of_an_epoch_is_equally_likely():
    buffer = numbers(4, SamplerWithoutReplacement())
    orders = {order: number for number, order in enumerate(itertools.permutations(range(4)))}
    assert_distributed([orders[tuple(buffer.sample(4).tolist())] for _ in range(12_000)], [1] * 24)


def test_neighbours_in_a_long_epoch_are_unrelated():
    order = numbers(200_000, SamplerWithoutReplacement()).sample(20_000)
    assert_distributed(order[0::2] // 20_000 * 10 + order[1::2] % 10, [1] * 100)


def test_drop_last():
    buffer = numbers(10, RandomSampler(replacement=False, drop_last=True), batch_size=4)
    for _ in range(3):
        served = torch.stack(list(buffer))
        assert served.shape == (2, 4)
        assert len(served.unique()) == 8
    with pytest.raises(ValueError, match="drop_last"):
        numbers(3, SamplerWithoutReplacement(drop_last=True)).sample(4)


def test_next_returns_none_between_epochs():
    buffer = numbers(3, SamplerWithoutReplacement(shuffle=False), batch_size=2)
    served = [buffer.next() for _ in range(5)]
    assert [b if b is None else b.tolist() for b in served] == [[0, 1], [2], None, [0, 1], [2]]


def test_a_new_length_starts_a_new_epoch():
    buffer = numbers(4, SamplerWithoutReplacement(shuffle=False))
    buffer.sample(3)
    buffer.add(torch.tensor(4))
    assert buffer.sample(9).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_global_seed_decides_the_batches(sampler):
    def run(seed):
        torch.manual_seed(seed)
        return numbers(50, sampler).sample(20).tolist()

    assert run(1) == run(1) != run(2)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_generator_decides_the_batches_and_spares_the_global_one(sampler):
    first, second = numbers(50, sampler, generator=seeded(3)), numbers(50, sampler)
    second.set_rng(seeded(3))
    before = torch.get_rng_state()
    assert first.sample(20).tolist() == second.sample(20).tolist()
    assert torch.equal(torch.get_rng_state(), before)


class Own(Sampler):
    def sample(self, storage, batch_size):
        return torch.randint(len(storage), (batch_size,), generator=self._rng), {}


@pytest.mark.parametrize("kind", [RandomSampler, Own])
def test_a_sampler_of_two_buffers_draws_from_the_generator_of_each(kind):
    sampler = kind()
    buffers = [numbers(50, sampler, generator=seeded(seed)) for seed in (1, 2)]
    for seed, buffer in enumerate(buffers, 1):
        alone = numbers(50, kind, generator=seeded(seed))
        assert buffer.sample(20).tolist() == alone.sample(20).tolist()


@pytest.mark.parametrize("kind", [RandomSampler, Own])
def test_a_sampler_keeps_its_generator_in_a_buffer_that_has_none(kind):
    sampler = kind()
    sampler._rng = seeded(1)
    expected = numbers(50, kind, generator=seeded(1)).sample(20)
    assert numbers(50, sampler).sample(20).tolist() == expected.tolist()


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_samplers_work_on_a_storage_alone(sampler, any_storage):
    storage, sampler = any_storage(10), sampler()
    with pytest.raises(RuntimeError, match="empty"):
        sampler.sample(storage, 2)
    storage.set(range(3), torch.arange(3))
    drawn = torch.cat([sampler.sample(storage, 3)[0] for _ in range(20)])
    assert set(drawn.tolist()) == {0, 1, 2}


@pytest.mark.parametrize("size", [-1, 1.5, "2", True, 2**50, 2**62, 2**70])
@pytest.mark.parametrize("sampler", [SAMPLERS[0], SAMPLERS[2]])
def test_impossible_batch_sizes_are_refused(sampler, size):
    with pytest.raises((ValueError, TypeError, MemoryError), match="batch"):
        numbers(3, sampler).sample(size)


def test_batch_size_is_needed_and_a_conflict_warns():
    with pytest.raises(RuntimeError, match="batch size"):
        numbers(3).sample()
    with pytest.warns(UserWarning, match="batch_size=2"):
        assert len(numbers(3, batch_size=2).sample(5)) == 5
