"""What is passed to `load` or `attach` wins over what was saved."""

import pytest
import torch
from helpers import assert_same, priorities_of, seeded

import relive


def filled(storage=None, **options):
    buffer = relive.ReplayBuffer(
        relive.LazyTensorStorage(1000) if storage is None else storage, **options
    )
    buffer.extend(torch.arange(1000.0)[:, None])
    return buffer


def plain(generator):
    return filled(generator=generator, batch_size=16, prefetch=2)


def ensemble(generator):
    members = filled(prefetch=2, batch_size=8), filled()
    return relive.ReplayBufferEnsemble(*members, generator=generator, batch_size=16, p=[1, 3])


def mixed(generator):
    buffer = relive.OfflineToOnlineReplayBuffer(
        filled(), online_capacity=1000, batch_size=16, generator=generator
    )
    buffer.extend(-torch.arange(1000.0)[:, None])
    return buffer


@pytest.mark.parametrize("make", [plain, ensemble, mixed])
@pytest.mark.parametrize("seed", [7, None])
def test_a_generator_keeps_its_own_state(make, seed, tmp_path):
    def generator():
        torch.manual_seed(3)
        return seed and seeded(seed)

    (saved := make(seeded())).sample()
    saved.dumps(tmp_path)
    expected = make(generator()).sample()
    assert_same(relive.load(tmp_path, generator=generator()).sample(), expected)
    assert_same(relive.load(tmp_path).sample(), saved.sample())


def test_batches_that_were_prefetched_under_other_options_are_not_served(tmp_path):
    saved = filled(batch_size=16, prefetch=2, transform=torch.neg, generator=seeded())
    saved.sample()
    saved.dumps(tmp_path)
    assert len(relive.load(tmp_path, transform=torch.neg, batch_size=3).sample()) == 3
    assert relive.load(tmp_path, transform=None).sample().min() >= 0
    assert_same(relive.load(tmp_path, transform=torch.neg, prefetch=1).sample(), saved.sample())


def test_a_transform_can_be_left_out_or_added(tmp_path):
    filled(transform=torch.nn.Linear(1, 3)).dumps(tmp_path)
    assert relive.load(tmp_path, transform=None)[5].tolist() == [5]
    filled().dumps(tmp_path)
    layer = torch.nn.Linear(1, 3)
    expected = layer(torch.tensor([5.0]))
    assert torch.equal(relive.load(tmp_path, transform=layer)[5], expected)


class OwnSampler(relive.PrioritizedSampler):
    pass


def test_a_sampler_keeps_its_settings_and_gets_the_priorities(tmp_path):
    saved = relive.ReplayBuffer(relive.LazyTensorStorage(2), relive.PrioritizedSampler(2, 1, 1))
    saved.update_priority(saved.extend(torch.arange(2)), [0.0, 8.0])
    saved.dumps(tmp_path)
    loaded = relive.load(tmp_path, sampler=relive.PrioritizedSampler(2, 0.5, 0.25, eps=1))
    assert (loaded.sampler.alpha, loaded.sampler.beta, loaded.sampler.eps) == (0.5, 0.25, 1)
    assert priorities_of(loaded) == [0, 8]
    weights = loaded.sample(200, return_info=True)[1]["priority_weight"]
    assert weights.unique().tolist() == pytest.approx([3**-0.25, 1])

    saved.set_sampler(OwnSampler(2, 1, 0.4))
    saved.sampler.beta = 0.9
    saved.dumps(tmp_path)
    assert relive.load(tmp_path, sampler=OwnSampler(2, 1, 0.4)).sampler.beta == 0.9


def test_a_bound_on_staleness(tmp_path):
    saved = relive.TensorDictReplayBuffer(
        storage=relive.LazyTensorStorage(3), sampler=relive.StalenessAwareSampler(2)
    )
    saved.extend({"policy_version": torch.arange(3)})
    saved.sampler.consumer_version = 2
    saved.dumps(tmp_path)
    loaded = relive.load(tmp_path, sampler=relive.StalenessAwareSampler(0))
    assert loaded.sample(30)["policy_version"].unique().tolist() == [2]


def test_the_options_of_ensembles_and_mixes(tmp_path):
    ensemble(None).dumps(tmp_path)
    _, info = relive.load(tmp_path, sample_from_all=True, batch_size=4).sample(return_info=True)
    assert info["index", "buffer_ids"].unique().tolist() == [0, 1]
    mixed(None).dumps(tmp_path)
    loaded = relive.load(tmp_path, offline_fraction=0.25, online_capacity=1000, batch_size=8)
    assert (loaded.offline_fraction, len(loaded.sample())) == (0.25, 8)


def test_attach(tmp_path):
    storage = relive.LazyMemmapStorage(1000, scratch_dir=tmp_path)
    filled(storage, generator=seeded(), batch_size=16)
    attached = relive.attach(tmp_path, generator=seeded(7), batch_size=5)
    assert_same(attached.sample(), filled(generator=seeded(7)).sample(5))
