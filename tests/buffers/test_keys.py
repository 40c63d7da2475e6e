"""`sample(keys=...)`."""

import copy

import pytest
import torch
from helpers import assert_same, episodes, seeded, steps

import relive
from relive import LazyTensorStorage, ReplayBuffer, TensorDictReplayBuffer


def leaves(batch):
    return set(batch.keys(include_nested=True, leaves_only=True))


def filled(storage=LazyTensorStorage, kind=TensorDictReplayBuffer, **options):
    buffer = kind(storage=storage(20), generator=seeded(), batch_size=4, **options)
    buffer.extend(episodes(4, 4, 4))
    return buffer


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["pixels"], {"pixels"}),
        ("id", {"id"}),
        (iter, {"id"}),
        ([("next", "reward"), "index"], {("next", "reward")}),
        (["next"], {("next", name) for name in ("reward", "done", "terminated", "id")}),
        (["index"], set()),
    ],
)
def test_a_batch_has_those_keys_and_its_info(any_storage, prefetch, keys, expected):
    keys = iter(["id"]) if keys is iter else keys
    batch = filled(any_storage, prefetch=prefetch).sample(keys=keys)
    assert leaves(batch) == expected | {"index"}
    assert_same(batch, filled(any_storage).sample().select("index", *expected))


def test_dicts_stay_dicts():
    buffer = ReplayBuffer(LazyTensorStorage(5))
    buffer.add({"a": torch.ones(2), "b": {"c": torch.zeros(1), "d": torch.zeros(1)}})
    assert_same(buffer.sample(1, keys=[("b", "d")]), {"b": {"d": torch.zeros(1, 1)}})


def test_priorities_are_updated_from_such_a_batch():
    buffer = filled(sampler=relive.PrioritizedSampler(20, 1, 1, eps=0))
    batch = buffer.sample(keys=["id", "priority_weight"])
    buffer.update_priority(torch.arange(12), 0.0)
    buffer.update_tensordict_priority(batch.set("td_error", torch.ones(4)))
    assert set(buffer.sample()["id"].tolist()) <= set(batch["id"].tolist())


@pytest.mark.parametrize("keys", [["id"], [("next", "reward")], [("next", "id")]])
def test_n_step_entries_are_those_of_the_whole_batch(any_storage, keys):
    whole = filled(any_storage, sample_unit=relive.NStep(3, 0.5)).sample()
    batch = filled(any_storage, sample_unit=relive.NStep(3, 0.5)).sample(keys=keys)
    assert_same(batch, whole.select(*keys, "index", "gamma", "steps_to_next_obs"))


def test_a_hindsight_reward_may_use_keys_that_were_not_asked_for():
    def make():
        return filled(
            kind=relive.HERReplayBuffer,
            reward_fn=lambda batch: batch["observation"][:, 0] + batch["id"],
            goal_key="id",
            achieved_goal_key=("next", "id"),
        )

    keys = [("next", "reward")]
    assert_same(make().sample(keys=keys), make().sample().select(*keys, "index"))


def test_a_long_batch_reads_them_outside_the_lock_too():
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(10))
    buffer.extend(steps(10))
    batch = buffer.sample(10_000, keys=["id"])
    assert leaves(batch) == {"id", "index"} and torch.equal(batch["id"], batch["index"])


def test_prefetched_batches_of_other_keys_are_dropped_unless_an_epoch_needs_them():
    buffer = filled(prefetch=2)
    assert leaves(buffer.sample(keys=["id"])) == {"id", "index"}
    assert "pixels" in buffer.sample()
    buffer = filled(prefetch=2, sampler=relive.SamplerWithoutReplacement())
    served = [buffer.sample(keys=["id"])]
    with pytest.raises(ValueError, match="other keys"):
        buffer.sample()
    served += [buffer.sample(keys=["id"]) for _ in range(2)]
    assert sorted(torch.cat(served)["id"].tolist()) == list(range(12))


def test_a_checkpoint_keeps_prefetched_batches_with_their_keys(tmp_path):
    buffer = filled(prefetch=2, sampler=relive.SamplerWithoutReplacement())
    buffer.sample(keys=["id"])
    buffer.dumps(tmp_path)
    twins = relive.load(tmp_path), copy.deepcopy(buffer)
    expected = buffer.sample(keys=["id"])
    for twin in twins:
        assert_same(twin.sample(keys=["id"]), expected)


@pytest.mark.parametrize(
    ("keys", "error", "message"),
    [
        (["absent"], KeyError, "absent"),
        ([("next", "absent")], KeyError, "absent"),
        ([], ValueError, "at least one"),
        ([3], TypeError, "a key is a string"),
        (3, TypeError, "list of keys"),
    ],
)
@pytest.mark.parametrize("sampler", ["SamplerWithoutReplacement", "ConsumingSampler"])
def test_bad_keys_are_refused_and_use_up_no_record(any_storage, sampler, keys, error, message):
    buffer = filled(any_storage, sampler=getattr(relive, sampler))
    with pytest.raises(error, match=message):
        buffer.sample(keys=keys)
    assert sorted(torch.cat(list(buffer))["id"].tolist()) == list(range(12))


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize("key", ["done", "gamma", "is_pad"])
def test_info_that_this_buffer_lacks_is_refused_before_it_uses_up_records(prefetch, key):
    buffer = filled(sampler=relive.SamplerWithoutReplacement(shuffle=False), prefetch=prefetch)
    with pytest.raises(KeyError, match=key):
        buffer.sample(keys=[key])
    assert buffer.sample(keys=["id"])["id"].tolist() == [0, 1, 2, 3]


def test_the_order_of_keys_does_not_matter_to_a_prefetched_epoch():
    buffer = filled(sampler=relive.SamplerWithoutReplacement(shuffle=False), prefetch=2)
    buffer.sample(keys=["id", "next"])
    assert buffer.sample(keys=["next", "id"])["id"].tolist() == [4, 5, 6, 7]


def test_a_collate_fn_gets_the_stored_flags_that_slices_also_mark():
    buffer = filled(sampler=relive.SliceSampler(slice_len=2), collate_fn=leaves)
    assert buffer.sample(keys=["id", ("next", "done")]) == {"id", ("next", "done"), "index"}


def test_a_stored_is_pad_is_read():
    buffer = filled()
    buffer["is_pad"] = torch.ones(12, dtype=torch.bool)
    assert buffer.sample(keys=["is_pad"])["is_pad"].all()
