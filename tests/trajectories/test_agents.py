"""Flags and rewards for each agent, keys of the user's own, and goals that are dicts."""

import pytest
import torch
from helpers import seeded
from tensordict import TensorDict

import relive

STORAGES = pytest.mark.parametrize("storage", [relive.LazyTensorStorage, relive.ListStorage])


def filled(data, storage=relive.LazyTensorStorage, unit=None, sampler=None):
    buffer = relive.TensorDictReplayBuffer(
        storage=storage(50),
        sampler=sampler or relive.SamplerWithoutReplacement(shuffle=False),
        sample_unit=unit,
        generator=seeded(),
    )
    buffer.extend(data)
    return buffer


def flags(*agents):
    """`[steps, agents, 1]`, from a text such as "0011" for each agent."""
    return torch.tensor([[mark == "1" for mark in text] for text in agents]).T[..., None]


def six_steps(following):
    return TensorDict({"step": torch.arange(6), "next": following}, [6])


# Each of these is an episode of four steps and one of two.
LAYOUTS = {
    "side by side": {"done": flags("011101", "000101")},
    "floats": {"done": flags("011101", "000101").double()},
    "one terminates and one is cut": {
        "terminated": flags("011101", "000001"),
        "truncated": flags("000000", "000100"),
    },
    "a shared time limit": {"terminated": flags("011101", "000000"), "truncated": flags("000101")},
    "a group": {"agents": {"done": flags("011101", "000101")}},
    "teams": {"red": {"done": flags("011101", "001101")}, "blue": {"done": flags("000111")}},
}


@STORAGES
@pytest.mark.parametrize("layout", LAYOUTS)
def test_slices_go_on_until_all_agents_are_done(layout, storage):
    data = six_steps(LAYOUTS[layout])
    keys = [("next", *[key] * isinstance(key, str), *key * isinstance(key, tuple))
            for key in data["next"].keys(True, True)]  # fmt: skip
    sampler = relive.SliceSampler(slice_len=2, end_keys=keys, output_layout="batch_time")
    batch = filled(data, storage, sampler=sampler).sample(80)
    assert set(batch["step"][:, 0].tolist()) == {0, 1, 2, 4}


@STORAGES
@pytest.mark.parametrize("layout", list(LAYOUTS)[:4])
def test_units_and_queries_go_on_until_all_agents_are_done(layout, storage):
    data = six_steps(LAYOUTS[layout] | {"reward": torch.ones(6)})
    buffer = filled(data, storage, relive.Sequence(4))
    assert buffer.sample(6)["step"][3::4].tolist() == [3, 3, 3, 3, 5, 5]
    assert [len(episode) for episode in buffer.query()] == [4, 2]
    batch = filled(data, storage, relive.NStep(4, 1.0)).sample(6)
    assert batch["next", "reward"].tolist() == [4, 3, 2, 1, 2, 1]
    data["achieved_goal"], data["desired_goal"] = data["step"], data["step"]
    hindsight = relive.HERReplayBuffer(
        lambda batch: batch["step"], her_ratio=1, strategy="final", storage=storage(9)
    )
    hindsight.extend(data)
    batch = hindsight.sample(30)
    assert torch.equal(batch["desired_goal"], torch.where(batch["step"] < 4, 3, 5))


def test_a_flat_slice_cuts_off_every_agent():
    agents = TensorDict({"done": flags("011101", "000101")}, [6, 2])
    sampler = relive.SliceSampler(
        slice_len=3,
        end_key=("next", "agents", "done"),
        truncated_key=("next", "agents", "truncated"),
    )
    batch = filled(six_steps({"agents": agents}), sampler=sampler).sample(3)
    assert torch.equal(batch["next", "agents", "truncated"], flags("001", "001"))


def test_the_environments_own_end_stops_a_groups_sequences():
    data = six_steps({"done": flags("001001"), "agents": {"done": flags("011000", "000000")}})
    unit = relive.Sequence(4, done_key=("next", "agents", "done"))
    assert filled(data, unit=unit).sample(1)["step"].tolist() == [0, 1, 2, 2]


@STORAGES
@pytest.mark.parametrize("first", ["011100", "010100"])
@pytest.mark.parametrize("group", [(), ("agents",)])
def test_each_agents_return_stops_at_its_own_flag(group, first, storage):
    seen = torch.arange(6.0)[:, None, None].expand(6, 2, 3)
    own = {"reward": torch.ones(6, 2, 1), "truncated": flags(first, "000100"), "observation": seen}
    data = six_steps({"agents": TensorDict(own, [6, 2])} if group else own)
    data["next", "state"] = seen[..., 0]
    unit = relive.NStep(3, 0.5, reward_keys=[(*group, "reward")] if group else None)
    batch = filled(data, storage, unit).sample(6)
    agents = batch[("next", *group)]
    steps = [[2, 3], [1, 3], [1 if first[2] == "1" else 2, 2], [1, 1], [2, 2], [1, 1]]
    steps = torch.tensor(steps)[..., None]
    assert torch.equal(agents["steps_to_next_obs"], steps)
    assert torch.equal(agents["gamma"], 0.5**steps)
    assert torch.equal(agents["reward"], 2 - 2 * 0.5**steps)
    assert torch.equal(agents["observation"], seen + steps - 1)
    assert agents["truncated"][0].flatten().tolist() == [True, False]
    assert batch["steps_to_next_obs"].tolist() == [3, 3, 2, 1, 2, 1]
    assert batch["next", "state"][0].tolist() == [2, 2]


@STORAGES
def test_each_team_has_its_own_return(storage):
    red = {"reward": torch.ones(6), "done": flags("011101")[:, 0], "seen": torch.arange(6)}
    blue = {"reward": torch.ones(6, 2), "done": flags("001101", "000101")}
    data = six_steps({"red": red, "blue": blue, "reward": torch.ones(6, 1)})
    keys = ["reward", ("red", "reward"), ("next", "blue", "reward")]
    first = filled(data, storage, relive.NStep(5, 1.0, reward_keys=keys)).sample(6)[0]["next"]
    assert (first["reward"], first["red", "reward"], first["red", "seen"]) == (4, 2, 1)
    assert first["blue", "reward"].tolist() == [3, 4]


@STORAGES
def test_n_step_with_the_users_keys(storage, tmp_path):
    ends = {"over": flags("000100")[:, 0], "fell": flags("010000")[:, 0]}
    data = six_steps({"gain": torch.ones(6), "cost": torch.arange(6)} | ends)
    unit = relive.NStep(3, 1.0, reward_keys=["gain", "cost"], done_key="over", done_keys=["fell"])
    filled(data, storage, unit).dumps(tmp_path)
    batch = relive.load(tmp_path).sample(6)
    assert batch["next", "gain"].tolist() == [2, 1, 2, 1, 2, 1]
    assert batch["next", "cost"].tolist() == [1, 1, 5, 3, 9, 5]


def test_n_step_names_a_key_that_is_not_stored():
    data = six_steps({"reward": torch.ones(6), "terminated": flags("000001")})
    for keys in ({"done_key": "typo"}, {"reward_key": "typo"}):
        with pytest.raises(KeyError, match="typo"):
            filled(data, unit=relive.NStep(2, 0.9, **keys)).sample(1)


def with_dict_goals():
    def goal(values):
        return {"arm": values[:, None].float(), "hand": {"open": values}}

    steps, unreached = torch.arange(6), torch.full((6,), -1)
    following = {"done": flags("000101")[:, 0], "reward": torch.zeros(6)}
    data = six_steps(following | {"desired_goal": goal(unreached)})
    return data.update({"achieved_goal": goal(steps), "desired_goal": goal(unreached)})


def hand_is_right(batch):
    return batch["achieved_goal", "hand", "open"] == batch["desired_goal", "hand", "open"]


@pytest.mark.parametrize(
    "storage",
    [
        relive.LazyTensorStorage,
        relive.ListStorage,
        relive.LazyStackStorage,
        relive.CompressedListStorage,
    ],
)
def test_hindsight_with_a_goal_that_is_a_dict(storage):
    buffer = relive.HERReplayBuffer(
        hand_is_right, her_ratio=0.5, strategy="final", storage=storage(9), generator=seeded()
    )
    buffer.extend(with_dict_goals())
    batch = buffer.sample(40)
    expected = torch.where(batch["step"] < 4, 3, 5)
    expected[20:] = -1
    for goal in (batch["desired_goal"], batch["next", "desired_goal"]):
        assert torch.equal(goal["hand", "open"], expected)
        assert torch.equal(goal["arm"][:, 0], expected.float())
    assert torch.equal(batch["next", "reward"], (batch["step"] == expected).float())
    assert all(buffer[n]["desired_goal", "arm"] == -1 for n in range(6))


def test_hindsight_names_the_keys_of_goals_that_differ():
    buffer = relive.HERReplayBuffer(hand_is_right, storage=relive.LazyTensorStorage(9))
    buffer.extend(with_dict_goals().exclude(("achieved_goal", "arm")))
    with pytest.raises(ValueError, match=r"desired_goal.*arm.*achieved_goal"):
        buffer.sample(10)
