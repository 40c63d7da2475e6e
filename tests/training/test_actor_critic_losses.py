import math

import gymnasium as gym
import pytest
import torch
from tensordict import TensorDict
from torch import nn
from torch.distributions import Independent, Normal
from torch.testing import assert_close

from relive.training import DDPGLoss, SACLoss, SoftUpdate, TD3Loss

SPACE = gym.spaces.Box(-10.0, 10.0, (1,))


def linear(*weights):
    layer = nn.Linear(len(weights), 1, bias=False)
    layer.weight.data = torch.tensor([weights], dtype=torch.float32)
    return layer


class Critic(nn.Module):
    """Q(s, a) = u s + v a"""

    def __init__(self, u, v):
        super().__init__()
        self.layer = linear(u, v)

    def forward(self, observation, action):
        return self.layer(torch.cat([observation, action], -1))


class OneSigmaUp(Independent):
    def rsample(self):
        return self.mean + self.stddev


class GaussianActor(nn.Module):
    """Always draws the action w s + sigma, with w = 2 and sigma = 1 at first."""

    def __init__(self):
        super().__init__()
        self.layer = linear(2)
        self.sigma = nn.Parameter(torch.ones(1))

    def forward(self, observation):
        return OneSigmaUp(Normal(self.layer(observation), self.sigma), 1)


def column(*values):
    return torch.tensor(values).unsqueeze(-1)


def make_batch(**extra):
    """A truncated step and a terminated one, with their own discounts and weights."""
    following = {
        "observation": column(3.0, 4.0),
        "reward": column(1.0, 2.0),
        "terminated": column(False, True),
        "done": column(True, True),
    }
    fields = {
        "observation": column(1.0, 2.0),
        "action": column(1.0, 3.0),
        "next": following,
        "gamma": torch.tensor([0.5, 0.25]),
        "priority_weight": torch.tensor([1.0, 0.5]),
    }
    return TensorDict(fields | extra, batch_size=[2])


def gradients(loss, term):
    """Only those that exist, by the parameter's name."""
    loss.zero_grad()
    term.backward()
    found = {name: p.grad for name, p in loss.named_parameters() if p.grad is not None}
    return {name: pytest.approx(grad.flatten().tolist()) for name, grad in found.items()}


def make_td3(**options):
    options = {"action_spec": SPACE, "policy_noise": 0.0} | options
    return TD3Loss(linear(2), [Critic(1, 2), Critic(2, 1)], **options)


def test_ddpg():
    loss, batch = DDPGLoss(linear(2), Critic(1, 2)), make_batch()
    loss.target_actor_network.weight.fill_(1)
    loss.target_value_network.layer.weight.fill_(2)
    terms = loss(batch)
    # Targets 1 + 0.5 (2 * 3 + 2 * 3) = 7 and 2; values 3 and 8; values of the actor's 5 and 10.
    assert batch["td_error"].tolist() == [4, 6]
    assert terms.to_dict() == {"loss_value": (16 + 18) / 2, "loss_actor": -(5 + 5) / 2}
    assert gradients(loss, terms["loss_value"]) == {"value_network.layer.weight": [2, 5]}
    assert gradients(loss, terms["loss_actor"]) == {"actor_network.weight": [-2]}


def test_without_discounts_or_weights_in_the_batch_the_losses_own_apply():
    batch = make_batch().exclude("gamma", "priority_weight")
    terms = DDPGLoss(linear(2), Critic(1, 2), gamma=0.2, priority_key="error")(batch)
    assert batch["error"].tolist() == [1, 6]  # targets 1 + 0.2 * 15 and 2
    assert terms.to_dict() == {"loss_value": 37 / 2, "loss_actor": -15 / 2}


def test_td3():
    loss, batch = make_td3(policy_delay=1), make_batch()
    loss.target_actor_network.weight.fill_(3)
    loss.target_qvalue_network[1].layer.weight.fill_(1)
    terms = loss(batch)
    # Targets 1 + 0.5 min(21, 12) = 7 and 2; values 3 and 8 by one critic, 3 and 7 by the other.
    assert batch["td_error"].tolist() == [4, 6]
    assert terms.to_dict() == {"loss_qvalue": (32 + (36 + 25) / 2) / 2, "loss_actor": -5}
    assert gradients(loss, terms["loss_qvalue"]) == {
        "qvalue_network.0.layer.weight": [2, 5],
        "qvalue_network.1.layer.weight": [1, 3.5],
    }
    assert gradients(loss, terms["loss_actor"]) == {"actor_network.weight": [-2]}


@pytest.mark.parametrize(("clip", "actions"), [(0.1, {5, 7}), (0.5, {1, 10})])
def test_td3_clips_its_noise_and_then_the_action(clip, actions):
    torch.manual_seed(0)
    batch = make_batch()[[0] * 32]
    make_td3(policy_noise=1e9, noise_clip=clip)(batch)
    targets = {1 + 0.5 * min(3 + 2 * action, 6 + action) for action in actions}
    assert set(batch["td_error"].tolist()) == {abs(target - 3) for target in targets}


def test_td3_keeps_its_delay_across_a_save():
    loss, resumed = make_td3(policy_delay=3), make_td3(policy_delay=3)
    assert ["loss_actor" in loss(make_batch()) for _ in range(4)] == [False, False, True, False]
    resumed.load_state_dict(loss.state_dict())
    assert ["loss_actor" in resumed(make_batch()) for _ in range(3)] == [False, True, False]


def test_sac():
    loss = SACLoss(GaussianActor(), [Critic(1, 2), Critic(2, 1)], alpha_init=0.5)
    loss.target_qvalue_network[1].layer.weight.fill_(1)
    terms = loss(batch := make_batch())
    entropy = 0.5 + 0.5 * math.log(2 * math.pi)  # minus the log-probability of every draw
    error = 1 + 0.5 * (min(17, 10) + 0.5 * entropy) - 3
    assert_close(batch["td_error"], torch.tensor([error, 6]))
    # The actor draws 3 and 5, for which the lower values are 5 and 9.
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(
        {
            "loss_qvalue": (2 * error**2 + (36 + 25) / 2) / 2,
            "loss_actor": -0.75 * 0.5 * entropy - (5 + 4.5) / 2,
            "loss_alpha": math.log(0.5) * 0.75 * (entropy + 1),
            "alpha": 0.5,
            "entropy": entropy,
        }
    )
    assert gradients(loss, terms["loss_qvalue"]) == {
        "qvalue_network.0.layer.weight": [6 - error, 9 - error],
        "qvalue_network.1.layer.weight": [5 - error, 7.5 - error],
    }
    assert gradients(loss, terms["loss_actor"]) == {
        "actor_network.layer.weight": [-1],
        "actor_network.sigma": [-0.75 * (0.5 + 1)],
    }
    assert gradients(loss, terms["loss_alpha"]) == {"log_alpha": [0.75 * (entropy + 1)]}


def test_sac_takes_a_fixed_temperature_or_a_target_entropy():
    critics = [Critic(1, 2), Critic(2, 1)]
    assert "loss_alpha" not in SACLoss(GaussianActor(), critics, fixed_alpha=True)(make_batch())
    loss = SACLoss(GaussianActor(), critics, target_entropy=5)
    loss(make_batch())["loss_alpha"].backward()
    assert loss.log_alpha.grad < 0


def test_a_critics_frozen_weights_stay_frozen_and_the_others_do_not():
    loss = make_td3(policy_delay=1)
    loss.qvalue_network[0].requires_grad_(False)
    loss(make_batch())
    assert [p.requires_grad for p in loss.qvalue_network.parameters()] == [False, True]


def test_a_soft_update_moves_every_target_and_copies_buffers():
    loss = DDPGLoss(nn.Sequential(linear(2), nn.BatchNorm1d(1)), Critic(1, 2))
    updater = SoftUpdate(loss, tau=0.5)
    loss.double()  # replaces the buffers
    for tensor in (*loss.actor_network.state_dict().values(), loss.value_network.layer.weight.data):
        tensor.fill_(4)
    updater.load_state_dict(updater.state_dict())
    updater.step()
    assert loss.target_actor_network[0].weight.item() == 3
    assert loss.target_actor_network[1].running_mean.item() == 4
    assert loss.target_value_network.layer.weight.tolist() == [[2.5, 3]]


class Unsummed(nn.Module):
    def forward(self, observation):
        return Normal(observation.expand(-1, 2), 1.0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: TD3Loss(linear(2), Critic(1, 2), action_spec=SPACE), "a list of critics"),
        (lambda: TD3Loss(linear(2), [Critic(1, 2)], action_spec=SPACE), "at least 2 critics"),
        (lambda: make_td3(action_spec=gym.spaces.Box(0, math.inf)), "a bounded Box"),
        (lambda: make_td3(policy_noise=-1), "policy_noise must be"),
        (lambda: SACLoss(linear(2), [Critic(1, 2)] * 2), "must return a torch.distributions"),
        (lambda: SACLoss(Unsummed(), [Critic(1, 2)] * 2), "Independent"),
        (lambda: SACLoss(linear(2), [Critic(1, 2)] * 2, target_entropy="a"), "target_entropy"),
        (lambda: DDPGLoss(linear(2), nn.Bilinear(1, 1, 3)), "one number a row"),
    ],
)
def test_unfit_networks_and_settings_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()(make_batch())
