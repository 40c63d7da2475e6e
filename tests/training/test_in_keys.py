"""Losses and actors whose networks take several keys."""

import gymnasium as gym
import pytest
import torch
from tensordict import TensorDict
from torch import nn
from torch.distributions import Independent, Normal
from torch.testing import assert_close

import relive
from relive.training import GAE, ClipPPOLoss, DDPGLoss, DQNLoss, QValueActor, SACLoss, TD3Loss

KEYS = ["goal", ("arm", "position")]


class Joined(nn.Linear):
    """Gives the same for its inputs apart as for them side by side."""

    def forward(self, *inputs):
        return super().forward(torch.cat(inputs, -1))


class Gaussian(Joined):
    def forward(self, *inputs):
        return Independent(Normal(super().forward(*inputs), 1.0), 1)


def critics():
    return [Joined(4, 1), Joined(4, 1)]


MAKERS = {
    "dqn": lambda **keys: DQNLoss(Joined(3, 2), double_dqn=True, **keys),
    "dqn of an actor": lambda **keys: DQNLoss(QValueActor(Joined(3, 2), **keys)),
    "ddpg": lambda **keys: DDPGLoss(Joined(3, 1), Joined(4, 1), **keys),
    "td3": lambda **keys: TD3Loss(
        Joined(3, 1), critics(), action_spec=gym.spaces.Box(-9, 9, (1,)), policy_delay=1, **keys
    ),
    "sac": lambda **keys: SACLoss(Gaussian(3, 1), critics(), **keys),
    "ppo": lambda **keys: ClipPPOLoss(Gaussian(3, 1), Joined(3, 1), **keys),
    "gae": lambda **keys: GAE(gamma=0.9, lmbda=0.5, value_network=Joined(3, 1), **keys),
    "actor": lambda **keys: QValueActor(Joined(3, 9), **keys),
    "actor for a space": lambda **keys: QValueActor.for_space(
        Joined(3, 9), gym.spaces.Discrete(9, start=2), **keys
    ),
}


def make_batch(apart):
    def observe():
        both = torch.randn(6, 3)
        parts = {"goal": both[:, :1], "arm": {"position": both[:, 1:]}}
        return parts if apart else {"observation": both}

    ends = torch.tensor([False, False, True] * 2)
    following = observe() | {"reward": torch.randn(6), "terminated": ends, "done": ends}
    rows = {key: torch.randn(6) for key in ("action_log_prob", "advantage", "value_target")}
    return TensorDict(observe() | rows | {"action": torch.ones(6, 1), "next": following}, [6])


@pytest.mark.parametrize("name", MAKERS)
def test_the_keys_reach_the_networks_in_order(name):
    results = []
    for keys in ({}, {"in_keys": KEYS}):
        torch.manual_seed(0)
        output = MAKERS[name](**keys)(make_batch(apart=bool(keys)))
        results.append(output.exclude("observation", "goal", "arm", "next").to_dict())
    assert_close(*results)


@pytest.mark.parametrize("name", MAKERS)
def test_a_missing_key_lists_those_there_are(name):
    with pytest.raises(KeyError, match=r"'observation'.* keys are 'goal', \('arm', 'position'\)"):
        MAKERS[name]()(make_batch(apart=True))
    with pytest.raises(ValueError, match="in_keys must be a list"):
        MAKERS[name](in_keys="goal")


@pytest.mark.parametrize("key", [("next", "goal"), ("next", "reward"), "action"])
def test_any_missing_key_is_named(key):
    with pytest.raises(KeyError, match="keys are") as error:
        MAKERS["sac"](in_keys=KEYS)(make_batch(apart=True).exclude(key))
    assert f"no {key!r}" in error.value.args[0]


def test_sac_sees_the_goals_that_hindsight_gives():
    def observe(position):
        column = position.unsqueeze(-1)
        goal = torch.full_like(column, -1.0)
        return {"observation": column, "achieved_goal": column, "desired_goal": goal}

    def reward(steps):
        return (steps["next", "achieved_goal"] == steps["desired_goal"]).float()

    times = torch.arange(5.0)
    ends = (times == 4).unsqueeze(-1)
    following = observe(times + 1) | {"reward": torch.zeros(5, 1), "done": ends, "terminated": ends}
    buffer = relive.HERReplayBuffer(
        reward,
        her_ratio=0.5,
        strategy="final",
        achieved_goal_key=("next", "achieved_goal"),
        storage=relive.LazyTensorStorage(5),
    )
    buffer.extend(TensorDict(observe(times) | {"action": torch.zeros(5, 1), "next": following}, 5))

    goals = []
    networks = Gaussian(2, 1), Joined(3, 1), Joined(3, 1)
    for network in networks:  # the target critics get copies of the hooks
        network.register_forward_pre_hook(lambda _, inputs: goals.append(inputs[1].flatten()))
    loss = SACLoss(networks[0], networks[1:], in_keys=["observation", "desired_goal"])
    loss(buffer.sample(4))
    # The actor is called twice, each critic twice, and each target critic once.
    assert [goal.tolist() for goal in goals] == [[5, 5, -1, -1]] * 8
