"""An exception at any point of a draw, a write or a setting leaves it whole or undone."""

import pytest
import torch
from helpers import assert_same, episodes, seeded
from interrupting import sweep

import relive

SAMPLERS = {
    "epochs": lambda: relive.SamplerWithoutReplacement(),
    "slice epochs": lambda: relive.SliceSamplerWithoutReplacement(slice_len=2),
    "stream": lambda: relive.StreamingSliceSampler(slice_len=2),
    "consuming": lambda: relive.ConsumingSampler(),
    "staleness": lambda: relive.StalenessAwareSampler(version_key="episode"),
    "groups": lambda: relive.PromptGroupSampler(
        num_groups=2, group_key="episode", strategy="recency", cache_groups=False
    ),
    "prioritized": lambda: relive.PrioritizedSampler(8, 0.5, 0.5, max_priority_within_buffer=True),
    "prioritized slices": lambda: relive.PrioritizedSliceSampler(8, 0.5, 0.5, slice_len=2),
    "fragments": lambda: relive.SliceSampler(slice_len=2, fragmented=True, step_key="id"),
}


def numbered(first):
    data = episodes(2, 2, 2, first=first).exclude("pixels", "observation")
    return data.set("episode", data["id"] // 2)


def filled(name):
    sampler = SAMPLERS[name]()
    buffer = relive.TensorDictReplayBuffer(
        storage=relive.LazyTensorStorage(8), sampler=sampler, generator=seeded()
    )
    buffer.extend(numbered(0))
    if name == "staleness":
        sampler.consumer_version = 9
    buffer.sample(4)
    return buffer


def outlook(buffer):
    """The sampler's state, and what it draws from here on."""
    arrays = buffer.sampler.state_dict()["arrays"]
    arrays.pop("clock", None), arrays.pop("arrived", None), arrays.pop("arrivals", None)
    buffer.set_rng(seeded(1))
    batches = [buffer.sample(4) for _ in range(3) if buffer.can_sample(4)]
    return (
        {key: values.tolist() for key, values in arrays.items()},
        [batch["id"].tolist() for batch in batches],
        [batch.get("priority_weight", torch.zeros(0)).tolist() for batch in batches],
    )


def assert_whole_or_undone(make, act, look=outlook, sample=12):
    done = make()
    act(done)
    allowed = [look(make()), look(done)]

    def check(subject):
        assert look(subject) in allowed

    sweep(make, act, check, sample)


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_draw(name):
    assert_whole_or_undone(lambda: filled(name), lambda buffer: buffer.sample(4))


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_write(name):
    data = numbered(6)
    assert_whole_or_undone(lambda: filled(name), lambda buffer: buffer.extend(data))


@pytest.mark.parametrize(
    ("name", "act"),
    [
        ("prioritized", lambda buffer: buffer.update_priority([0, 3], [4.0, 9.0])),
        ("prioritized slices", lambda buffer: buffer.update_priority([0, 3], [4.0, 9.0])),
        ("prioritized slices", lambda buffer: setattr(buffer.sampler, "alpha", 1.0)),
        ("prioritized", lambda buffer: setattr(buffer.sampler, "beta", 1.0)),
        ("staleness", lambda buffer: buffer.sampler.increment_consumer_version()),
        ("groups", lambda buffer: buffer.mark_update([0, 2])),
    ],
)
def test_a_setting(name, act):
    def make():
        buffer = filled(name)
        if name.startswith("prioritized"):
            buffer.update_priority([2], [5.0])
        return buffer

    assert_whole_or_undone(make, act)


def test_a_step_of_schedulers():
    def make():
        sampler = relive.PrioritizedSampler(4, 0.5, 0.5)
        return relive.SchedulerList(
            [relive.StepScheduler(sampler, "alpha"), relive.LinearScheduler(sampler, "beta", 1, 4)]
        )

    def look(schedulers):
        sampler = schedulers.schedulers[0].sampler
        return schedulers.state_dict(), sampler.alpha, sampler.beta

    assert_whole_or_undone(make, lambda schedulers: schedulers.step(), look, sample=60)


@pytest.mark.parametrize("name", ["fragments", "staleness"])
def test_a_write_of_records_that_cannot_be_indexed(name):
    def make():
        return relive.ReplayBuffer(storage=relive.ListStorage(4), sampler=SAMPLERS[name]())

    def check(buffer):
        buffer.add({"other": 1})
        with pytest.raises(KeyError, match="episode"):
            buffer.sample(2)

    sweep(make, lambda buffer: buffer.add({"other": 0}), check, sample=40)


def test_a_write_by_rank():
    def make():
        writer = relive.TensorDictMaxValueWriter(rank_key="score")
        buffer = relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(2), writer=writer)
        buffer.extend({"score": torch.tensor([5.0, 1.0])})
        return buffer

    def check(buffer):
        buffer.add({"score": torch.tensor(6.0)})
        kept = buffer["score"].sort().values
        assert_same(kept, torch.tensor([6.0, 7.0] if 7 in kept else [5.0, 6.0]))

    sweep(make, lambda buffer: buffer.add({"score": torch.tensor(7.0)}), check, sample=30)
