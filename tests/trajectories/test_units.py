import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from helpers import assert_distributed, episodes, priorities_of, steps
from tensordict import TensorDict

from relive import (
    HERReplayBuffer,
    LazyTensorStorage,
    NStep,
    PrioritizedSampler,
    RateLimitedReplayBuffer,
    ReplayBuffer,
    SamplerWithoutReplacement,
    SampleUnit,
    Sequence,
    SubgoalTriplet,
    TensorDictPrioritizedReplayBuffer,
    TensorDictReplayBuffer,
    Transition,
)


def in_order(data, unit, storage=None):
    """A batch in which each step is an anchor once."""
    storage = LazyTensorStorage(100) if storage is None else storage
    sampler = SamplerWithoutReplacement(shuffle=False)
    buffer = TensorDictReplayBuffer(storage=storage, sampler=sampler, sample_unit=unit)
    buffer.extend(data)
    return buffer.sample(1000)


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        (Transition(), "0 1 2 3 4 5"),
        (Sequence(3), "011 111 234 345 455 555"),
        (Sequence(3, "stop"), "011 011 234 345 345 345"),
        (Sequence(2, "include_reset", burn_in=1), "001 012 123 234 345 455"),
        (Sequence(2, done_key=None), "01 12 23 34 45 55"),
        (Sequence(2, burn_in=1, dilation=2), "001 011 224 235 245 355"),
        (Sequence(1, "stop", bootstrap=1, dilation=2), "01 01 24 35 35 35"),
    ],
)
def test_sequences(any_storage, unit, expected):
    ids = in_order(episodes(2, 4), unit, any_storage(9))["id"].view(6, -1)
    assert ["".join(map(str, window)) for window in ids.tolist()] == expected.split()


def test_a_sequences_masks():
    batch = in_order(episodes(2), Sequence(2, burn_in=1, bootstrap=1))
    assert batch["validity_mask"].int().tolist() == [0, 1, 1, 0, 1, 1, 0, 0]
    assert batch["learning_mask"].int().tolist() == [0, 1, 1, 0] * 2
    assert batch["step_in_sequence"].tolist() == [0, 1, 2, 3] * 2
    assert batch["sequence_id"].tolist() == batch["anchor_index"].tolist() == [0] * 4 + [1] * 4


@pytest.mark.parametrize("ndim", [1, 2])
def test_an_anchor_gets_the_highest_error_of_its_valid_records(ndim):
    buffer = TensorDictPrioritizedReplayBuffer(
        1, 1, storage=LazyTensorStorage(4, ndim=ndim), sample_unit=Sequence(2)
    )
    data = episodes(3, 1).reshape(*[1] * (ndim - 1), 4)
    buffer.update_priority(buffer.extend(data), [1.0, 2.0, 4.0, 8.0])
    batch = buffer.sample(3000)
    anchors = batch["id"][::2]
    assert_distributed(anchors, [1, 2, 4, 8])
    torch.testing.assert_close(batch["priority_weight"], (0.5**anchors).repeat_interleave(2))
    buffer.add(data[..., 0])
    buffer.update_tensordict_priority(
        batch.set("td_error", torch.where(batch["validity_mask"], batch["id"] + 10.0, 99))
    )
    assert priorities_of(buffer) == [8, 12, 12, 13]


def test_subgoal_triplets():
    buffer = TensorDictReplayBuffer(
        storage=LazyTensorStorage(9), sample_unit=SubgoalTriplet(goal_discount=0.5)
    )
    buffer.extend(episodes(4, 1))
    batch = buffer.sample(20_000).view(-1, 4)
    state, subgoal, goal, policy_goal = batch["id"].T
    assert_distributed(state, [1, 1, 2, 0, 1])
    assert torch.equal(batch["step_offset"], batch["id"] - state[:, None])
    assert torch.equal(batch["validity_mask"][:, 0], state < 4)
    assert (batch["id"][state == 4] == 4).all()
    assert_distributed(goal[state == 0], [0, 2, 1, 1])
    assert_distributed(policy_goal[state == 0], [0, 1, 1, 1])
    assert_distributed(subgoal[(state == 0) & (goal == 3)], [1, 1, 1])


def test_n_step_stops_at_a_termination_and_bootstraps_from_a_truncation(any_storage):
    data = episodes(2, 2)
    data["next", "terminated"][3] = False
    batch = in_order(data, NStep(3, 0.5), any_storage(9))
    assert batch["next", "id"].tolist() == [1, 1, 3, 3]
    assert batch["next", "terminated"].flatten().tolist() == [True, True, False, False]
    assert batch["next", "reward"].flatten().tolist() == [0.5, 1, 3.5, 3]
    assert batch["id"].tolist() == batch["index"].tolist() == [0, 1, 2, 3]


def test_n_step_on_dicts_with_several_rewards():
    buffer = ReplayBuffer(
        LazyTensorStorage(9), SamplerWithoutReplacement(shuffle=False), sample_unit=NStep(2, 0.5)
    )
    rewards = torch.tensor([[1, 10], [2, 20]], dtype=torch.float64)
    buffer.extend({"next": {"reward": rewards, "done": torch.zeros(2)}})
    batch, info = buffer.sample(2, True)
    assert batch["next"]["reward"].tolist() == [[2, 20], [2, 20]]
    assert info["gamma"].tolist() == [0.25, 0.5]


@pytest.mark.parametrize(("envs", "written"), [(1, 30), (3, 137)])
def test_n_step_agrees_with_stable_baselines(envs, written):
    rows, random = 50, np.random.default_rng(0)
    space = Box(-np.inf, np.inf, (1,))
    buffers = pytest.importorskip("stable_baselines3.common.buffers")
    theirs = buffers.NStepReplayBuffer(
        rows * envs, space, space, "cpu", n_envs=envs, n_steps=3, gamma=0.9
    )
    ours = TensorDictReplayBuffer(
        storage=LazyTensorStorage(rows * envs, ndim=2),
        sampler=SamplerWithoutReplacement(),
        sample_unit=NStep(3, 0.9),
    )
    for step in range(written):
        observation = np.arange(step * envs, (step + 1) * envs, dtype=np.float32)[:, None]
        reward, outcome = (
            random.normal(size=envs).astype(np.float32),
            random.integers(10, size=envs),
        )
        terminated, truncated = outcome == 0, outcome == 1
        infos = [{"TimeLimit.truncated": flag} for flag in truncated]
        theirs.add(
            observation, observation + 0.5, observation, reward, terminated | truncated, infos
        )
        following = {
            "observation": observation + 0.5,
            "reward": reward,
            "terminated": terminated,
            "truncated": truncated,
        }
        ours.add({"observation": observation, "next": following})

    expected, batch = theirs.sample(3000), ours.sample(1000)
    position = {value: n for n, value in enumerate(batch["observation"].flatten().tolist())}
    batch = batch[[position[value] for value in expected.observations.flatten().tolist()]]
    torch.testing.assert_close(batch["next", "reward"], expected.rewards.flatten())
    torch.testing.assert_close(batch["next", "observation"], expected.next_observations)
    torch.testing.assert_close(batch["next", "terminated"].float(), expected.dones.flatten())
    torch.testing.assert_close(batch["gamma"], expected.discounts.flatten())


def goal_reached(batch):
    return (batch["achieved_goal"] == batch["desired_goal"]).float()


def with_goals(data):
    unreached = torch.full_like(data["id"], -1)
    return data.update(
        {
            "achieved_goal": data["id"],
            "desired_goal": unreached,
            "next": {"desired_goal": unreached},
        }
    )


@pytest.mark.parametrize(
    ("strategy", "weights"),
    [
        ("future", [0, 0, 0, 1, 1, 0]),
        ("final", [0, 0, 0, 0, 1, 0]),
        ("episode", [0, 0, 1, 1, 1, 0]),
        ("random", [1] * 6),
    ],
)
@pytest.mark.parametrize("ndim", [1, 2])
def test_hindsight_strategies(strategy, weights, ndim):
    sampler, storage = PrioritizedSampler(6, 1, 1, eps=0.0), LazyTensorStorage(12, ndim=ndim)
    buffer = HERReplayBuffer(
        goal_reached, strategy=strategy, her_ratio=0.75, storage=storage, sampler=sampler
    )
    data = with_goals(episodes(2, 3, 1))
    index = buffer.extend(data if ndim == 1 else torch.stack([data, data]))
    buffer.update_priority(index, (buffer.storage[:]["id"].flatten() == 3).float())
    batch = buffer.sample(4000)
    relabelled, kept = batch[:3000], batch[3000:]
    goals = relabelled["desired_goal"]
    assert_distributed(goals, weights)
    assert torch.equal(relabelled["next", "reward"][:, 0], (goals == 3).float())
    assert torch.equal(batch["next", "desired_goal"], batch["desired_goal"])
    assert (kept["desired_goal"] == -1).all()
    assert (kept["next", "reward"] == 3).all()
    assert (buffer["desired_goal"] == -1).all()


@pytest.mark.parametrize(
    ("change", "reward_fn", "message"),
    [
        (lambda data: data.exclude("achieved_goal"), goal_reached, "achieved_goal_key"),
        (lambda data: data.exclude("desired_goal"), goal_reached, "set goal_key"),
        (lambda data: data.exclude("next"), goal_reached, "set end_key"),
        (lambda data: data.set("desired_goal", torch.zeros(3, 2)), goal_reached, r"shape \[2\]"),
        (lambda data: data, lambda batch: torch.zeros(1), "one reward for each of 8"),
    ],
)
def test_hindsight_errors(change, reward_fn, message):
    buffer = HERReplayBuffer(reward_fn, storage=LazyTensorStorage(9))
    buffer.extend(change(with_goals(episodes(3))))
    with pytest.raises((KeyError, ValueError), match=message):
        buffer.sample(10)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Sequence(0),
        lambda: Sequence(2, "wrap"),
        lambda: Sequence(2, dilation=2**40),
        lambda: NStep(0, 0.9),
        lambda: NStep(2, 1.5),
        lambda: SubgoalTriplet(goal_discount=1.0),
        lambda: HERReplayBuffer(goal_reached, her_ratio=2),
        lambda: HERReplayBuffer(goal_reached, strategy="past"),
        lambda: HERReplayBuffer(goal_reached, sample_unit=NStep(2, 0.9)),
    ],
)
def test_impossible_units_are_refused(make):
    with pytest.raises(ValueError):
        make()


def test_units_name_the_key_that_they_lack():
    with pytest.raises(KeyError, match="done_key"):
        in_order(steps(3).exclude("next"), Sequence(2))
    with pytest.raises(KeyError, match="reward"):
        in_order(episodes(3).exclude(("next", "reward")), NStep(2, 0.9))


def test_an_own_unit_and_a_built_in_one_used_alone():
    class Twice(SampleUnit):
        def expand(self, index, info, storage):
            return index.repeat_interleave(2), {"copy": torch.arange(2).repeat(len(index))}

    batch = in_order(steps(2), Twice())
    assert (batch["id"].tolist(), batch["copy"].tolist()) == ([0, 0, 1, 1], [0, 1, 0, 1])
    storage = LazyTensorStorage(9)
    storage.set(range(3), episodes(3))
    assert Sequence(3).expand(torch.tensor([1]), {}, storage)[0].tolist() == [1, 2, 2]


def test_a_rate_limit_counts_every_record_of_a_sequence():
    buffer = RateLimitedReplayBuffer(
        samples_per_insert=1, storage=LazyTensorStorage(9), sample_unit=Sequence(3)
    )
    buffer.extend(episodes(5))
    assert (buffer.can_sample(1), buffer.can_sample(2)) == (True, False)


def test_a_flag_that_only_some_records_of_a_list_have_still_counts():
    buffer = ReplayBuffer(
        sampler=SamplerWithoutReplacement(shuffle=False), sample_unit=NStep(3, 1.0)
    )
    buffer.extend(
        [
            TensorDict(next={"reward": 1.0} | ({"truncated": True} if n == 1 else {}))
            for n in range(4)
        ]
    )
    assert buffer.sample(4)["next", "reward"].tolist() == [2, 1, 2, 1]
    assert [float(record["next", "reward"]) for record in buffer.storage] == [1] * 4


def test_a_collate_fn_gets_the_n_step_rewards():
    buffer = TensorDictReplayBuffer(
        storage=LazyTensorStorage(9),
        sample_unit=NStep(2, 1.0),
        collate_fn=lambda batch: batch["next", "reward"],
    )
    buffer.extend(episodes(2, first=3))
    assert set(buffer.sample(50).flatten().tolist()) == {7, 4}
