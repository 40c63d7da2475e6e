"""A draw from many shards takes one round trip, and is that of one buffer."""

import itertools
from functools import partial

import pytest
import torch
from helpers import assert_distributed, assert_same, episodes, seeded
from on_shards import calls_since, prioritized, ray, rows, sharded  # noqa: F401
from tensordict import TensorDict

import relive


@pytest.mark.parametrize("shards", [2, 3])
def test_a_learners_turn_is_one_call_to_draw_and_one_to_update(shards):
    buffer, generator = sharded(shards, sampler=prioritized()), seeded()
    buffer.update_priority(buffer.extend(rows(60)), 9.0)
    buffer.sample(64)
    calls_since(buffer)
    for _ in range(20):
        batch = buffer.sample(64)
        buffer.update_tensordict_priority(
            batch.set("td_error", 9 * torch.rand(64, generator=generator))
        )
    assert calls_since(buffer) == [["draw", "update_tensordict_priority"] * 20] * shards


def test_others_writes_seldom_cost_a_second_trip():
    buffer = sharded(size=20_000)
    writer = buffer.client()
    writer.extend(rows(8000))
    trips = 0
    for turn in range(100):
        writer.extend(rows(16, 8000 + 16 * turn))
        calls_since(buffer)
        batch = buffer.sample(256)
        trips += len(calls_since(buffer)[0])
        assert torch.equal(buffer[batch["index"]]["id"], batch["id"])
        assert batch.shape == (256,)
    assert trips <= 105
    stats = buffer.stats()
    assert (stats["sample_calls"], stats["samples_returned"]) == (100, 25_600)


@pytest.mark.parametrize("prefetch", [0, 1])
@pytest.mark.parametrize("swing", [1.04, 1.5, 30.0])
def test_a_wrong_guess_bends_neither_the_odds_nor_the_weights(swing, prefetch):
    """Another handle swings one shard's priorities to and fro between any two draws."""
    buffer = sharded(sampler=prioritized(), prefetch=prefetch)
    other = buffer.client()
    index = other.extend(rows(6))
    base, in_second = torch.tensor([1.0, 2, 3, 4, 5, 6]), index >= 64
    settings = [base, torch.where(in_second, base * swing, base)]
    drawn = [[], []]
    for turn in range(60):
        other.update_priority(index, settings[turn % 3 % 2])
        batch = buffer.sample(500)
        buffer.synchronize()
        # A prefetched batch is of an earlier turn, which its weights tell.
        (which,) = [
            number
            for number, own in enumerate(settings)
            if torch.allclose(batch["priority_weight"], own[batch["id"]] ** -0.5)
        ]
        assert prefetch or which == turn % 3 % 2
        drawn[which].append(batch["id"])
    for ids, priorities in zip(drawn, settings, strict=True):
        assert_distributed(torch.cat(ids), priorities)
        assert_distributed(torch.stack(ids)[:, :20], priorities)


def test_a_new_lowest_priority_elsewhere_is_in_the_weights_that_a_transform_sees():
    buffer = sharded(
        sampler=prioritized(),
        transform=lambda batch: batch.set("seen", batch["priority_weight"] + 0),
    )
    index = buffer.extend(rows(40))
    buffer.update_priority(index[0], 0.01)
    buffer.sample(8)
    buffer.client().update_priority(index[0], 0.0001)
    torch.testing.assert_close(buffer.sample(8)["seen"], torch.full((8,), 0.01))


SHAPES = {
    "slices": {"sampler": partial(relive.SliceSampler, slice_len=2)},
    "by time": {"sampler": partial(relive.SliceSampler, slice_len=2, output_layout="batch_time")},
    "cut short": {"sampler": partial(relive.SliceSampler, slice_len=5, strict_length=False)},
    "sequences": {"sample_unit": partial(relive.Sequence, 2)},
    "plain": {"kind": relive.ReplayBuffer},
    "in a list": {"kind": relive.ReplayBuffer, "storage": partial(relive.ListStorage, 2000)},
}


@pytest.mark.filterwarnings("ignore:some slices were cut short")
@pytest.mark.parametrize("name", SHAPES)
def test_spare_records_are_dropped_from_any_kind_of_batch(name):
    buffer = sharded(size=2000, **SHAPES[name])
    writer, data, served = buffer.client(), episodes(*[3] * 300), 0
    writer.extend(data[:600])
    for start in range(600, 900, 12):
        writer.extend(data[start : start + 12])
        batch, info = buffer.sample(300, True)
        ids, index = batch["id"].reshape(-1), info["index"]
        index = index[0] if isinstance(index, tuple) else index
        assert torch.equal(buffer[index.reshape(-1)]["id"], ids)
        assert len(ids) == {"sequences": 600, "cut short": 180}.get(name, 300)
        if name == "sequences":
            assert batch["sequence_id"].tolist() == torch.arange(300).repeat_interleave(2).tolist()
        served += len(ids)
    assert buffer.stats()["samples_returned"] == served


def test_what_a_handle_has_heard_does_not_change_its_seeded_batches():
    def batches(forgetful):
        buffer, made = sharded(sampler=prioritized()), []
        for turn in range(6):
            buffer.update_priority(
                buffer.extend(rows(1).expand(8)).sort()[0], torch.arange(8.0) + turn
            )
            buffer = buffer.client() if forgetful else buffer
            made.append(buffer.sample(16))
        return made

    assert_same(batches(True), batches(False))


def test_copies_of_a_seeded_handle_draw_different_batches():
    buffer = sharded()
    buffer.extend(rows(60))
    first, second = (client.sample(32)["id"] for client in buffer.clients(2))
    assert not torch.equal(first, second)


def test_a_buffer_that_another_emptied_refuses_and_counts_nothing():
    buffer = sharded()
    buffer.extend(rows(4))
    buffer.sample(9)
    buffer.shards[1].empty(False)
    assert set(buffer.sample(50)["id"].tolist()) == {0, 2}
    buffer.shards[0].empty(False)
    with pytest.raises(RuntimeError, match="empty"):
        buffer.sample(9)
    assert (buffer.stats()["sample_calls"], buffer.stats()["samples_returned"]) == (2, 59)


@pytest.mark.parametrize("strategy", ["future", "final", "episode", "random"])
def test_hindsight_relabels_the_first_records_of_the_whole_batch(strategy):
    buffer = sharded(
        3,
        kind=partial(relive.HERReplayBuffer, lambda batch: torch.ones(len(batch))),
        her_ratio=0.7,
        strategy=strategy,
    )
    data = episodes(*[4] * 9).select("id", "next")
    data["achieved_goal"], data["desired_goal"] = data["id"], -torch.ones(36, dtype=torch.int64)
    for chunk in data.split(5):
        buffer.extend(chunk)
    assert all(len(shard) for shard in buffer.shards)
    for size in (1, 3, 10, 1001):
        batch, count = buffer.sample(size), int(size * 0.7)
        assert (batch["desired_goal"] >= 0).tolist() == [True] * count + [False] * (size - count)
    ids, goals = batch["id"][:count], batch["desired_goal"][:count]
    assert_distributed(ids, [1] * 36)
    assert strategy == "random" or torch.equal(ids // 4, goals // 4)
    assert strategy != "future" or (goals >= ids).all()
    assert strategy != "final" or (goals % 4 == 3).all()


@pytest.mark.parametrize("weigh", [None, lambda staleness: 10.0**-staleness])
def test_staleness_is_weighed_across_shards(weigh):
    buffer = sharded(sampler=partial(relive.StalenessAwareSampler, 2, weigh))
    versions = torch.tensor([0, 1, 1, 3, 2, 3, 3])
    data = TensorDict(id=torch.arange(7), policy_version=versions, batch_size=[7])
    for shard, own in zip(buffer.shards, data.split([3, 4]), strict=True):
        shard.extend(own)
    buffer.sampler.consumer_version = 2
    for consumer in (3, 4):
        buffer.sampler.increment_consumer_version()
        staleness = consumer - versions.double()
        batch = buffer.sample(8000)
        weights = 1 / (staleness + 1) if weigh is None else weigh(staleness)
        assert_distributed(batch["id"], weights * (staleness <= 2))
        assert torch.equal(batch["staleness"], staleness[batch["id"]].float())
    buffer.sampler.consumer_version = 9
    with pytest.raises(RuntimeError, match="within max_staleness=2"):
        buffer.sample(1)


@pytest.mark.parametrize("prompts", [[0, 2, 4, 6, 7], [*"abcde"]])
def test_prompt_groups_stay_whole_and_are_drawn_without_replacement(prompts):
    buffer = sharded(sampler=partial(relive.PromptGroupSampler, num_groups=2, strategy="reward"))
    for reward, writer in enumerate(buffer.clients(3)):
        rollouts = [
            {"query": prompt, "group": number, "next": {"reward": float(reward)}}
            for number, prompt in enumerate(prompts)
        ]
        writer.add(rollouts[0])
        writer.extend(rollouts[1:])
    assert all(len(shard) % 3 == 0 < len(shard) for shard in buffer.shards)
    pairs, seen = [*itertools.permutations(range(5), 2)], []
    for _ in range(250):
        batch = buffer.sample(4)
        first, again, second, _ = batch["group"].tolist()
        assert first == again and batch["next", "reward"].tolist() == [2, 1, 2, 1]
        seen.append(pairs.index((first, second)))
    assert_distributed(seen, [1] * len(pairs))

    buffer.sampler.num_groups = 7
    with pytest.warns(UserWarning, match="drawn with replacement"):
        assert set(buffer.sample(7)["group"].tolist()) == set(range(5))
    with pytest.raises(ValueError, match="lack key 'query', which decides their shard"):
        buffer.extend({"group": torch.arange(2)})


def test_a_version_newer_than_the_consumers_holds_up_all_shards():
    buffer = sharded(sampler=relive.StalenessAwareSampler, batch_size=50)
    for shard, version in zip(buffer.shards, (0, 1), strict=True):
        shard.extend(TensorDict(policy_version=torch.tensor([0, version]), batch_size=[2]))
    assert not buffer.can_sample() and not buffer.wait_until_sampleable(timeout=0.05)
    with pytest.raises(RuntimeError, match="consumer_version of at least 1"):
        buffer.sample()
    calls_since(buffer)
    with pytest.raises(TimeoutError, match="consumer_version of at least 1"):
        buffer.sample(wait=True, timeout=0.2)
    assert calls_since(buffer)[0].count("draw") <= 3
    buffer.sampler.increment_consumer_version()
    assert set(buffer.sample()["policy_version"].tolist()) == {0, 1}
    assert buffer.stats()["samples_returned"] == 50


def test_sequences_from_prompt_groups_are_numbered_through_the_batch():
    sampler = partial(relive.PromptGroupSampler, samples_per_group=3, group_key="id")
    buffer = sharded(sampler=sampler, sample_unit=partial(relive.Sequence, 2))
    for number, shard in enumerate(buffer.shards):
        shard.extend(episodes(2).set("id", torch.tensor([2 * number, 2 * number + 1])))
    with pytest.warns(UserWarning, match="with replacement"):
        assert buffer.sample(12)["sequence_id"].tolist() == sorted([*range(12)] * 2)


@pytest.mark.filterwarnings("ignore:some slices were cut short")
def test_hindsight_keeps_its_ratio_with_slices_that_are_cut_short():
    buffer = sharded(
        kind=partial(relive.HERReplayBuffer, lambda batch: torch.ones(len(batch))),
        sampler=partial(relive.SliceSampler, slice_len=4, strict_length=False),
        her_ratio=0.5,
    )
    data = episodes(2, 2)
    data["achieved_goal"], data["desired_goal"] = data["id"], -torch.ones(4, dtype=torch.int64)
    for shard in buffer.shards:
        shard.extend(data)
    assert (buffer.sample(400)["desired_goal"] >= 0).sum() == 100


def test_a_batch_that_is_none_is_not_drawn_again_and_again():
    buffer = sharded(kind=relive.ReplayBuffer, collate_fn=lambda batch: None)
    buffer.extend(torch.arange(8))
    assert buffer.sample(1, timeout=20) is None


def test_a_batch_that_fails_counts_once():
    buffer = sharded(transform=lambda batch: batch["absent"])
    buffer.extend(rows(2))
    for count in (1, 2):
        with pytest.raises(KeyError, match="absent"):
            buffer.sample(100)
        assert buffer.stats()["samples_returned"] == 100 * count
        buffer.shards[0].extend(rows(30))  # which spoils the next guess
