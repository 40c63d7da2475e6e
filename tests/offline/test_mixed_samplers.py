"""The dataset's sampler and sample unit act on both sides of a mix."""

import pickle
import warnings
from functools import partial

import pytest
import torch
from helpers import assert_distributed, assert_same, episodes, seeded
from tensordict import NonTensorStack, TensorDict

import relive
from relive import LazyTensorStorage, OfflineToOnlineReplayBuffer, SliceSampler

ONLINE = 600  # the first online id


def mixed(online=(6, 6, 6), fraction=0.5, kind=relive.TensorDictReplayBuffer, label=None, **parts):
    label = label or (lambda data: data)
    dataset = kind(storage=LazyTensorStorage(18), **parts)
    dataset.extend(label(episodes(6, 6, 6)))
    buffer = OfflineToOnlineReplayBuffer(
        dataset, online_capacity=30, offline_fraction=fraction, generator=seeded()
    )
    if online:
        buffer.extend(label(episodes(*online, first=ONLINE)))
    return buffer


def assert_slices(batch, steps, offline, online):
    ids = batch["id"].reshape(-1, steps)
    assert (ids[:, 0] < ONLINE).tolist() == [True] * offline + [False] * online
    assert (ids.diff() == 1).all()
    assert torch.equal(ids[:, 0] // 6, ids[:, -1] // 6)


class OwnSlices(SliceSampler):
    pass


SLICERS = {
    "length": partial(SliceSampler, slice_len=3),
    "number": partial(SliceSampler, num_slices=5),
    "batch_time": partial(SliceSampler, num_slices=5, output_layout="batch_time"),
    "given ends": partial(SliceSampler, slice_len=3, ends=torch.arange(18) % 6 == 5),
    "epochs": partial(relive.SliceSamplerWithoutReplacement, num_slices=5),
    "stream": partial(relive.StreamingSliceSampler, slice_len=3),
    "priorities": partial(relive.PrioritizedSliceSampler, 18, 0.5, 0.5, slice_len=3),
    "subclass": partial(OwnSlices, slice_len=3),
}


@pytest.mark.parametrize("kind", [relive.ReplayBuffer, relive.TensorDictReplayBuffer])
@pytest.mark.parametrize("name", SLICERS)
def test_both_sides_give_whole_slices(name, kind):
    buffer = mixed(kind=kind, sampler=SLICERS[name])
    for _ in range(6):
        assert_slices(batch := buffer.sample(15), 3, 2, 3)
    if name == "batch_time":
        assert (batch.shape, batch.names) == ((5, 3), [None, "time"])
    elif kind is relive.TensorDictReplayBuffer:
        assert batch["next", "truncated"].flatten().tolist() == [False, False, True] * 5
    assert "index" not in batch


def test_batches_are_offline_until_an_online_episode_is_long_enough():
    buffer = mixed(online=(2,), sampler=SLICERS["length"])
    assert_slices(buffer.sample(12), 3, 4, 0)
    buffer.extend(episodes(6, first=ONLINE + 6))
    assert_slices(buffer.sample(12), 3, 2, 2)
    buffer.extend(episodes(*[2] * 15, first=ONLINE))
    with pytest.raises(RuntimeError, match="no stored episode has 3 steps"):
        buffer.sample(12)


def test_a_later_sampler_is_followed_unless_the_online_side_has_its_own():
    buffer = mixed()
    buffer.offline_buffer.set_sampler(SLICERS["length"])
    assert_slices(buffer.sample(12), 3, 2, 2)
    for side in (buffer.offline_buffer, buffer.online_buffer):
        side.set_sampler(SliceSampler(num_slices=3))
    assert_slices(buffer.sample(12), 2, 3, 3)


def test_n_step_returns_and_their_discounts():
    batch = mixed(sample_unit=relive.NStep(2, 0.5)).sample(200)
    last, ids = batch["id"] % 6 == 5, batch["id"]
    assert torch.equal(batch["next", "reward"][:, 0], ids + ~last * (ids + 1) * 0.5)
    assert torch.equal(batch["gamma"], torch.where(last, 0.5, 0.25))
    assert (ids >= ONLINE).sum() == 100


@pytest.mark.parametrize("sampler", [relive.RandomSampler, relive.SamplerWithoutReplacement])
def test_sequences_are_numbered_through(sampler):
    buffer = mixed(sampler=sampler, sample_unit=relive.Sequence(2, "stop"))
    for _ in range(4):
        assert_slices(batch := buffer.sample(10), 2, 5, 5)
        assert batch["sequence_id"].tolist() == [n // 2 for n in range(20)]


def test_hindsight_relabels_both_sides():
    def label(data):
        return data.update(
            {"achieved_goal": data["id"], "desired_goal": -torch.ones_like(data["id"])}
        )

    def reward(data):
        return torch.zeros(len(data), 1)

    kind = partial(relive.HERReplayBuffer, reward, her_ratio=1.0, strategy="final")
    batch = mixed(kind=kind, label=label).sample(20)
    assert torch.equal(batch["desired_goal"], batch["id"] // 6 * 6 + 5)


@pytest.mark.parametrize("options", [{"num_groups": 3}, {"samples_per_group": 4}])
def test_groups_stay_whole(options):
    sampler = relive.PromptGroupSampler(**options)
    buffer = mixed(sampler=sampler, label=lambda data: data.set("query", data["id"] // 6))
    groups = buffer.sample(12)["query"].view(3, 4)
    assert (groups == groups[:, :1]).all()
    assert (groups[:, 0] < 100).tolist() == [True, True, False]


def test_priorities_weights_and_schedules():
    buffer = mixed(
        sampler=relive.PrioritizedSampler(18, 1.0, 0.5, 0.0),
        label=lambda data: data.set("td_error", data["id"] % 6 + 1.0),
    )
    buffer.offline_buffer.sampler.beta = 1.0
    batch = buffer.sample(6000)
    assert_distributed(batch["id"][3000:] % 6, range(1, 7))
    torch.testing.assert_close(batch["priority_weight"], 1 / batch["td_error"])


def test_an_ordered_dataset_does_not_pin_the_online_side_to_its_oldest():
    buffer = mixed(sampler=relive.SamplerWithoutReplacement(shuffle=False))
    ids = buffer.sample(36)["id"].tolist()
    assert ids[:18] == [*range(18)]
    assert sorted(ids[18:]) == [*range(ONLINE, ONLINE + 18)] != ids[18:]


class Weighted(relive.Sampler):
    def __init__(self, weights):
        self.weights = weights

    def sample(self, storage, batch_size):
        return torch.multinomial(self.weights, batch_size, True), {}


def test_a_sampler_that_knows_the_datasets_records_stays_there():
    with pytest.warns(UserWarning, match="online ones are drawn uniformly"):
        buffer = mixed(online=(2,), sampler=Weighted(torch.eye(18)[17]))
    assert set(buffer.sample(100)["id"].tolist()) == {17, ONLINE, ONLINE + 1}


PARTS = [
    *[{"sampler": SLICERS[name]} for name in ("number", "epochs", "stream", "priorities")],
    {"sampler": partial(relive.PrioritizedSampler, 18, 0.5, 0.5)},
    {"sampler": partial(relive.ConsumingSampler, 9)},
    {"sample_unit": partial(relive.NStep, 2, 0.5)},
]


@pytest.mark.parametrize("parts", PARTS)
def test_copies_go_on_alike(parts, tmp_path):
    buffer = mixed(**parts)
    buffer.sample(15)
    buffer.dumps(tmp_path)
    copies = relive.load(tmp_path), pickle.loads(pickle.dumps(buffer))
    expected = buffer.sample(15)
    for other in copies:
        assert_same(other.sample(15), expected)


@pytest.mark.parametrize("parts", PARTS)
def test_a_state_with_a_plain_online_side_loads(parts):
    """As release 1 saved it."""
    plain = relive.ReplayBuffer(storage=LazyTensorStorage(30))
    plain.extend(episodes(6, 6, first=ONLINE))
    buffer = mixed(online=(), **parts)
    buffer.load_state_dict(mixed(**parts).state_dict() | {"online": plain.state_dict()})
    assert torch.equal(buffer.online_buffer["id"], plain["id"])
    assert (buffer.sample(15)["id"] >= ONLINE).sum() in (7, 9)


def both(offline, online, storage=LazyTensorStorage):
    dataset = relive.ReplayBuffer(storage=storage(2))
    dataset.extend(offline)
    buffer = OfflineToOnlineReplayBuffer(dataset, online_storage=storage(2))
    buffer.extend(online)
    return buffer


def test_joining_the_sides_loses_nothing_unnoticed():
    with pytest.raises(ValueError, match="cannot hold their values"):
        both(torch.tensor([2**24 + 1]), torch.ones(1)).sample(2)
    assert both(torch.tensor([3]), torch.tensor([0.5])).sample(2).tolist() == [3, 0.5]
    buffer = both({"a": torch.ones(1), "b": torch.ones(1)}, {"a": torch.ones(1)})
    with pytest.warns(UserWarning, match="lack .*'b'"):
        buffer.sample(2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        buffer.sample(2)
    texts = (TensorDict(text=NonTensorStack(word), batch_size=[1]) for word in ("old", "new"))
    assert list(both(*texts, relive.ListStorage).sample(4)["text"]) == ["old"] * 2 + ["new"] * 2


def test_a_mix_works_inside_compile():
    buffer = both(torch.ones(1), torch.zeros(1))

    @torch.compile(backend="eager")
    def step(values):
        buffer.extend(values * 2)
        return buffer.sample(2) + len(buffer) + buffer.offline_fraction

    assert step(torch.ones(2)).tolist() == [4.5, 5.5]


def test_online_records_without_the_samplers_key_are_drawn_uniformly():
    dataset = relive.ReplayBuffer(relive.LazyTensorStorage(4), relive.StalenessAwareSampler())
    dataset.extend({"a": torch.zeros(4), "policy_version": torch.zeros(4).long()})
    buffer = relive.OfflineToOnlineReplayBuffer(dataset, online_capacity=4)
    buffer.extend({"a": torch.ones(2)})
    with pytest.warns(UserWarning) as caught:
        assert buffer.sample(4)["a"].tolist() == [0, 0, 1, 1]
    assert "drawn uniformly" in str(caught[0].message)
