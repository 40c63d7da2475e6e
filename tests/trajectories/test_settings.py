"""Assigned attributes take effect or raise; no conversion or torch mode changes a result."""

import contextlib

import pytest
import torch
from helpers import assert_same, default_dtype, episodes, seeded
from interrupting import sweep

import relive
from relive import NStep, PromptGroupSampler, Sequence, SliceSampler, SubgoalTriplet


def records():
    data = episodes(4, 6, 6).exclude("pixels", "observation")
    ids = data["id"]
    data["next", "other"] = (ids % 8 == 7)[:, None]
    data["next", "count"] = ids
    goals = {"achieved_goal": ids, "desired_goal": -ids, "wish": -ids}
    return data.update({"query": ids // 4, "pair": ids % 2, "policy_version": -(ids % 3)} | goals)


def buffer_with(part, storage=relive.LazyTensorStorage):
    if isinstance(part, relive.ReplayBuffer):
        return part
    return relive.TensorDictReplayBuffer(storage=storage(16), **{part._role: part})


def batches(buffer):
    buffer.set_rng(seeded())
    return [buffer.sample(8) for _ in range(2)]


def hindsight(reward_fn=lambda batch: batch["desired_goal"], storage=None, **options):
    storage = storage or relive.LazyTensorStorage
    return relive.HERReplayBuffer(reward_fn, storage=storage(16), **options)


def prioritized_slices(**options):
    return relive.PrioritizedSliceSampler(16, 1, 1, **options)


OTHER = ("next", "other")
CHANGES = [
    (SliceSampler, {"slice_len": 2}, {"slice_len": 4}),
    (SliceSampler, {"slice_len": 2}, {"num_slices": 2, "slice_len": None}),
    (SliceSampler, {"num_slices": 4}, {"slice_len": 4, "num_slices": None}),
    (SliceSampler, {"slice_len": 4}, {"traj_key": "query"}),
    (SliceSampler, {"slice_len": 8, "end_key": OTHER}, {"truncated_key": None}),
    (SliceSampler, {"slice_len": 4, "output_layout": "batch_time"}, {"span": True}),
    (SliceSampler, {"slice_len": 4, "output_layout": "batch_time"}, {"slice_end_key": "last"}),
    (SliceSampler, {"slice_len": 8, "strict_length": False}, {"pad_output": True}),
    (relive.SamplerWithoutReplacement, {}, {"shuffle": False}),
    (relive.StreamingSliceSampler, {"slice_len": 2}, {"slice_len": 4}),
    (relive.SliceSamplerWithoutReplacement, {"slice_len": 4}, {"shuffle": False}),
    (prioritized_slices, {"slice_len": 4}, {"end_key": OTHER}),
    (prioritized_slices, {"slice_len": 4}, {"dtype": torch.float64}),
    (relive.ConsumingSampler, {}, {"max_sample_count": 3}),
    (relive.StalenessAwareSampler, {"version_key": ("next", "other")}, {"version_key": "wish"}),
    (PromptGroupSampler, {"num_groups": 2}, {"group_key": "pair"}),
    (PromptGroupSampler, {"num_groups": 4}, {"strategy": "recency"}),
    (PromptGroupSampler, {"num_groups": 4, "strategy": "reward"}, {"reward_key": "wish"}),
    (PromptGroupSampler, {"num_groups": 2}, {"samples_per_group": 2, "num_groups": None}),
    (NStep, {"n": 2, "gamma": 0.5}, {"n": 4}),
    (NStep, {"n": 2, "gamma": 0.5}, {"gamma": 0.9}),
    (NStep, {"n": 4, "gamma": 0.5}, {"done_key": "other"}),
    (NStep, {"n": 4, "gamma": 0.5}, {"reward_keys": ["count"]}),
    (Sequence, {"length": 2}, {"length": 4}),
    (Sequence, {"length": 2}, {"burn_in": 1}),
    (Sequence, {"length": 4}, {"episode_boundary": "include_reset"}),
    (SubgoalTriplet, {}, {"goal_discount": 0.1}),
    (hindsight, {}, {"her_ratio": 0.25}),
    (hindsight, {}, {"strategy": "final"}),
    (hindsight, {}, {"goal_key": "wish"}),
    (hindsight, {}, {"reward_fn": lambda batch: batch["pair"]}),
]


@pytest.mark.parametrize(("make", "options", "change"), CHANGES)
def test_an_assigned_setting_acts_as_if_it_had_been_given(make, options, change):
    given, assigned = buffer_with(make(**options | change)), buffer_with(part := make(**options))
    for buffer in (given, assigned):
        buffer.extend(records())
    name, value = next(iter(change.items()))
    setattr(part, name, value)
    assert_same(batches(assigned), batches(given))


def test_assigned_settings_are_saved(tmp_path):
    buffer = buffer_with(SliceSampler(num_slices=4))
    buffer.extend(records())
    buffer.sampler.slice_len, buffer.sampler.traj_key = 4, "query"
    buffer.dumps(tmp_path)
    assert_same(batches(relive.load(tmp_path)), batches(buffer))


def test_a_writer_ranks_by_the_key_that_it_was_last_given():
    buffer = buffer_with(relive.TensorDictMaxValueWriter("id"))
    buffer.extend(records())
    buffer.writer.rank_key = "wish"
    assert buffer.add(records()[3]) == 15


def test_priorities_outlast_a_change_of_index():
    buffer = buffer_with(prioritized_slices(slice_len=2))
    buffer.update_priority(buffer.extend(records()), 1e9 * (torch.arange(16) == 5))
    buffer.sampler.traj_key = "query"
    assert buffer.sample(4)["id"].tolist() == [5, 6, 5, 6]


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (lambda: SliceSampler(slice_len=2), "slice_len", 0),
        (lambda: SliceSampler(slice_len=2), "span", 2),
        (lambda: SliceSampler(slice_len=2), "fragmented", True),
        (lambda: SliceSampler(slice_len=2), "output_layout", "batch_time"),
        (lambda: SliceSampler(slice_len=2), "trajectories", torch.zeros(16)),
        (lambda: relive.StreamingSliceSampler(slice_len=2), "num_slices", 2),
        (lambda: prioritized_slices(slice_len=2), "eps", 0.5),
        (lambda: prioritized_slices(slice_len=2), "dtype", torch.float16),
        (lambda: prioritized_slices(slice_len=2), "reduction", "most"),
        (lambda: PromptGroupSampler(num_groups=2), "strategy", "best"),
        (lambda: NStep(2, 0.5), "gamma", 2.0),
        (lambda: Sequence(2), "episode_boundary", "wrap"),
        (hindsight, "her_ratio", 2),
    ],
)
def test_a_refused_setting_changes_nothing(make, name, value):
    untouched, buffer = buffer_with(make()), buffer_with(part := make())
    for each in (untouched, buffer):
        each.extend(records())
    with pytest.raises((AttributeError, ValueError), match=name):
        setattr(part, name, value)
    assert_same(batches(buffer), batches(untouched))


def test_a_shared_samplers_index_cannot_change():
    buffer = buffer_with(SliceSampler(slice_len=2)).share()
    with pytest.raises(AttributeError, match="traj_key cannot change in a shared"):
        buffer.sampler.traj_key = "query"
    assert buffer.sampler.traj_key is None


def test_an_interrupted_change_of_index_is_whole_or_undone():
    def make():
        buffer = buffer_with(PromptGroupSampler(num_groups=1))
        buffer.extend(records())
        return buffer

    def check(buffer):
        buffer.extend(records())
        assert all(buffer.sample(4)[buffer.sampler.group_key].unique().numel() == 1 for _ in "123")

    sweep(make, lambda buffer: setattr(buffer.sampler, "group_key", "pair"), check)


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        (torch.tensor([60_000, 60_000], dtype=torch.float16), 119_940),
        (torch.tensor([1000, 1000], dtype=torch.bfloat16), 1999),
        (torch.tensor([250, 250], dtype=torch.uint8), 499.75),
        (torch.tensor([2**40 + 1, 0]), 2**40 + 1),
    ],
)
def test_n_step_sums_lose_nothing(rewards, expected):
    buffer = buffer_with(NStep(2, 0.999))
    buffer.set_sampler(relive.SamplerWithoutReplacement(shuffle=False))
    buffer.extend({"next": {"reward": rewards, "done": torch.zeros(2)}})
    batch = buffer.sample(2)
    assert batch["next", "reward"][0].item() == expected
    assert batch["gamma"].tolist() == pytest.approx([0.999**2, 0.999])


@pytest.mark.parametrize("fragmented", [False, True])
@pytest.mark.parametrize("storage", [relive.LazyTensorStorage, relive.ListStorage])
@pytest.mark.parametrize(
    "ids", [[2**63 - 2, 2**63 - 1], [-(2**63), 1 - 2**63], [0.25, 0.75], [2.0**52, 2.0**52 + 1]]
)
def test_ids_that_differ_a_little_are_different_episodes(ids, storage, fragmented):
    ids = torch.tensor(ids, dtype=torch.int64 if isinstance(ids[0], int) else torch.float64)
    buffer = buffer_with(SliceSampler(slice_len=2, fragmented=fragmented), storage)
    buffer.extend({"episode": ids.repeat_interleave(2), "step_count": torch.arange(4)})
    assert set(buffer.sample(80)["step_count"][::2].tolist()) == {0, 2}


def test_one_id_in_a_list_may_be_an_int_or_a_float():
    buffer = relive.ReplayBuffer(sampler=SliceSampler(slice_len=2))
    buffer.extend([{"episode": 7}, {"episode": 7.0}])
    assert buffer.can_sample(2)


def test_any_given_end_that_is_not_zero_counts():
    buffer = buffer_with(SliceSampler(slice_len=2, ends=torch.tensor([0, 0.5, 0, 0])))
    buffer.extend(records()[:4])
    assert set(buffer.sample(80)["id"][::2].tolist()) == {0, 2}


def test_integers_that_a_float_must_round_cause_a_warning():
    with pytest.warns(UserWarning, match="rounded"):
        buffer_with(relive.TensorDictMaxValueWriter("time")).add({"time": torch.tensor(2**60 + 1)})
    with pytest.warns(UserWarning, match="rounded"):
        relive.StalenessAwareSampler().consumer_version = 2**60 + 1


MODES = {
    "autocast": lambda: torch.autocast("cpu"),
    "double": lambda: default_dtype(torch.float64),
    "half": lambda: default_dtype(torch.bfloat16),
    "meta": lambda: torch.device("meta"),
    "inference": torch.inference_mode,
}
PARTS = [
    lambda: SliceSampler(slice_len=2, ends=[0, 1] * 8),
    lambda: SliceSampler(slice_len=2, fragmented=True, traj_key="query", step_key="id"),
    lambda: relive.SliceSamplerWithoutReplacement(slice_len=2),
    lambda: relive.StreamingSliceSampler(slice_len=2),
    lambda: prioritized_slices(slice_len=2, max_priority_within_buffer=True),
    relive.StalenessAwareSampler,
    lambda: PromptGroupSampler(num_groups=4, strategy="variance"),
    lambda: relive.TensorDictMaxValueWriter("id"),
    lambda: NStep(3, 0.9, reward_keys=["reward", "count"]),
    lambda: Sequence(3),
    SubgoalTriplet,
]


@pytest.mark.parametrize("storage", [relive.LazyTensorStorage, relive.ListStorage])
@pytest.mark.parametrize("mode", MODES)
def test_torchs_modes_change_no_batch(mode, storage):
    data = records()

    def run(make, mode):
        generator = seeded()
        with mode():
            buffer = buffer_with(make(), storage)
            buffer.set_rng(generator)
            buffer.extend(data)
            within = buffer.sample(8)
        buffer.extend(data[:4])
        return within, buffer.sample(8)

    for make in [*PARTS, lambda: hindsight(storage=storage)]:
        assert_same(run(make, MODES[mode]), run(make, contextlib.nullcontext))
