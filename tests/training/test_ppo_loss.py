import math

import pytest
import torch
from tensordict import TensorDict
from torch import nn
from torch.distributions import Categorical, Normal, TransformedDistribution
from torch.testing import assert_close

from relive.training import GAE, ClipPPOLoss


def make_steps():
    """A step, a truncated one, a terminated one, and two of an episode that goes on."""
    following = {
        "observation": torch.tensor([2.0, 8, 100, 4, 6]),
        "reward": torch.ones(5),
        "terminated": torch.tensor([0, 0, 1, 0, 0]).bool(),
        "done": torch.tensor([0, 1, 1, 0, 0]).bool(),
    }
    fields = {"observation": torch.tensor([1.0, 2, 3, 2, 4]), "next": following}
    return TensorDict(fields, batch_size=[5]).apply(lambda values: values.unsqueeze(-1))


def estimate(steps, lmbda=0.5):
    return GAE(gamma=0.5, lmbda=lmbda, value_network=nn.Identity())(steps)


def test_advantages_bootstrap_at_truncation_and_never_cross_an_episodes_end():
    steps = estimate(make_steps())  # one-step errors: 1, 3, -2, 1, 0
    assert steps["advantage"].tolist() == [[1.75], [3], [-2], [1], [0]]
    assert steps["value_target"].tolist() == [[2.75], [5], [1], [3], [4]]


def test_advantages_take_the_rows_own_discounts():
    steps = estimate(make_steps().set("gamma", torch.ones(5)), lmbda=1)
    assert steps["value_target"].flatten().tolist() == [10, 9, 1, 8, 7]


def test_each_lane_has_its_own_advantages():
    lanes = [make_steps(), make_steps()[[3, 4, 2, 0, 1]]]
    together = estimate(torch.stack(lanes))
    for lane, steps in zip(together, lanes, strict=True):
        assert_close(lane["advantage"], estimate(steps)["advantage"])


class Logits(nn.Module):
    """Has its own two logits for each of four rows."""

    def __init__(self):
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(4, 2))

    def forward(self, observation):
        return Categorical(logits=self.logits)


def make_batch():
    """Probability ratios of 2, 2, 0.5 and 0.5."""
    fields = {
        "observation": torch.ones(4, 1),
        "action": torch.zeros(4, dtype=torch.long),
        "action_log_prob": torch.tensor([0.25, 0.25, 1, 1]).log(),
        "advantage": torch.tensor([[1.0], [-1], [1], [-1]]),
        "value_target": torch.tensor([[1.0], [2], [3], [4]]),
        "priority_weight": torch.tensor([1, 1, 1, 0.5]),
    }
    return TensorDict(fields, batch_size=[4])


def test_only_a_gain_is_clipped():
    loss = ClipPPOLoss(Logits(), nn.Identity(), entropy_coeff=0.1, critic_coeff=0.5)
    terms = loss(batch := make_batch())
    assert batch["td_error"].tolist() == [0, 1, 2, 3]
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(
        {
            "loss_objective": -(1.2 - 2 + 0.5 - 0.5 * 0.8) / 4,
            "loss_critic": 0.5 * (0 + 1 + 4 + 0.5 * 9) / 4,
            "loss_entropy": -0.1 * math.log(2) * 3.5 / 4,
            "kl_approx": 0.25,
        }
    )
    terms["loss_objective"].backward()
    assert_close(loss.actor_network.logits.grad[:, 0], torch.tensor([0, 1, -0.25, 0]) / 4)


def test_normalized_advantages_lose_their_scale_and_offset():
    loss = ClipPPOLoss(Logits(), nn.Identity(), entropy_coeff=0, normalize_advantage=True)
    batch = make_batch()
    terms = loss(batch.set("advantage", 7 * batch["advantage"] + 3))
    assert terms["loss_objective"].item() == pytest.approx(0.175 * math.sqrt(3 / 4))
    assert "loss_entropy" not in terms


def test_an_entropy_with_no_formula_is_sampled():
    class Transformed(nn.Module):
        def forward(self, observation):
            return TransformedDistribution(Normal(observation.squeeze(-1), 1.0), [])

    torch.manual_seed(0)
    batch = make_batch()[[0] * 4000].set("action", torch.zeros(4000))
    terms = ClipPPOLoss(Transformed(), nn.Identity(), entropy_coeff=1)(batch)
    assert -terms["loss_entropy"].item() == pytest.approx(Normal(0, 1).entropy().item(), abs=0.05)
