"""A subclass's own counts and conditions govern the calls that depend on them."""

import copy
import pickle

import pytest
import torch

import relive
from relive import LazyTensorStorage, ReplayBuffer

COPIES = [lambda buffer: buffer, copy.copy, copy.deepcopy, lambda b: pickle.loads(pickle.dumps(b))]


def holding(values):
    buffer = ReplayBuffer(storage=LazyTensorStorage(20))
    buffer.extend(values)
    return buffer


class InFrames(relive.RateLimitedReplayBuffer):
    """Counts each step as three frames."""

    @property
    def write_count(self):
        return 3 * super().write_count

    def __len__(self):
        return 3 * super().__len__()


class Cautious(relive.ReplayBufferEnsemble):
    def can_sample(self, batch_size=None):
        return len(self[0]) >= 5 and super().can_sample(batch_size)


class Scheduled(relive.OfflineToOnlineReplayBuffer):
    offline_fraction = property(lambda self: 1 / len(self.online_buffer))


@pytest.mark.parametrize("copied", COPIES)
def test_a_rate_limit_follows_len_and_write_count(copied):
    buffer = copied(InFrames(storage=LazyTensorStorage(20), samples_per_insert=1, min_size=6))
    buffer.set_sampler(relive.RandomSampler())
    buffer.add(torch.tensor(0))
    assert not buffer.can_sample(1)
    buffer.add(torch.tensor(1))
    assert len(buffer.sample(6)) == 6 and not buffer.can_sample(1)
    stats = buffer.stats()
    assert (stats["write_count"], stats["samples_per_insert"], stats["sample_budget"]) == (6, 1, 0)


def test_writers_wait_by_those_counts_too():
    options = {"samples_per_insert": 1, "min_size": 6, "max_budget": 4, "batch_size": 2}
    buffer = InFrames(storage=LazyTensorStorage(20), **options)
    buffer.extend(torch.arange(2))
    with pytest.raises(TimeoutError, match="budget of 6"):
        buffer.add(torch.tensor(2), timeout=0)


@pytest.mark.parametrize("copied", COPIES)
def test_an_ensemble_waits_for_its_own_can_sample(copied):
    ensemble = copied(Cautious(holding(torch.ones(3)), holding(torch.ones(3)), batch_size=2))
    assert not ensemble.wait_until_sampleable(timeout=0)
    with pytest.raises(TimeoutError):
        ensemble.sample(wait=True, timeout=0)
    ensemble[0].extend(torch.ones(2))
    assert ensemble.sample(wait=True, timeout=60).numel() == 2


@pytest.mark.parametrize("copied", COPIES)
def test_a_mix_draws_by_its_own_offline_fraction(copied):
    mix = copied(Scheduled(holding(torch.ones(5)), online_capacity=20))
    for offline in (4, 2):
        mix.extend(torch.zeros(2))
        assert mix.sample(8).sum() == offline


def test_a_storage_that_reports_no_records_is_not_ready():
    class Warming(LazyTensorStorage):
        def __len__(self):
            return stored if (stored := super().__len__()) >= 5 else 0

    buffer = ReplayBuffer(storage=Warming(20))
    buffer.extend(torch.ones(3))
    assert not buffer.can_sample(1) and not buffer.wait_until_sampleable(1, timeout=0)
    buffer.extend(torch.ones(2))
    assert buffer.can_sample(1)


def test_stats_hold_overridden_properties():
    own = type("Own", (ReplayBuffer,), {"write_count": 7, "initialized": False})
    stats = own().stats()
    assert (stats["write_count"], stats["initialized"]) == (7, False)
