"""The built-in policies' distributions and critics, against torch's and SciPy's own."""

import torch
from scipy.stats import norm
from torch import distributions
from torch.testing import assert_close

from relive.training.models.bounds import ActionBounds
from relive.training.models.critics import Critics
from relive.training.models.distributions import ClippedNormal, TanhNormal

BOUNDS = ActionBounds([0.0, -8.0], [4.0, 0.0])


def test_a_tanh_normal_agrees_with_torchs_transformed_one():
    torch.manual_seed(0)
    loc, log_scale = torch.randn(50, 2) / 2, -torch.rand(50, 2)
    ours = TanhNormal(loc, log_scale, BOUNDS)
    theirs = distributions.TransformedDistribution(
        distributions.Normal(loc, log_scale.exp()), distributions.TanhTransform()
    )
    action = ours.rsample()
    expected = theirs.log_prob((action - torch.tensor([2, -4])) / torch.tensor([2, 4])).sum(-1)
    assert_close(ours.log_prob(action), expected, atol=1e-3, rtol=0)
    assert_close(ours.log_prob(action.clone()), expected, atol=1e-3, rtol=0)


def test_a_saturated_tanh_keeps_its_gradient():
    loc = torch.tensor([50.0, -50.0], requires_grad=True)
    distribution = TanhNormal(loc, torch.zeros(2), BOUNDS)
    action = distribution.rsample()
    distribution.log_prob(action).backward()
    assert (action.tolist(), loc.grad.tolist()) == ([4, -8], [2, -2])


def test_a_clipped_normal_has_its_tails_at_the_bounds():
    distribution = ClippedNormal(torch.tensor([0.5, 0.0]), torch.full((2,), 2.0).log(), BOUNDS)
    first, second = norm(0.5, 2), norm(0, 2)
    expected = [first.logsf(1) + second.logpdf(0.5), first.logcdf(-1) + second.logsf(1)]
    actions = torch.tensor([[4.0, -2.0], [0.0, 0.0]])
    assert_close(distribution.log_prob(actions), torch.tensor(expected).float())
    assert_close(distribution.entropy(), torch.tensor(2 * first.entropy()).float())
    torch.manual_seed(0)
    assert abs((distribution.sample((5000,))[:, 0] == 4).float().mean() - first.sf(1)) < 0.03


def test_batched_critics_are_independent():
    torch.manual_seed(0)
    critics = Critics([3], BOUNDS, [8], count=2)
    values = critics(torch.randn(5, 3), torch.randn(5, 2))
    assert values.shape == (2, 5)
    assert not torch.allclose(*values)
    values[0].sum().backward()
    assert all(p.grad[0].any() and not p.grad[1].any() for p in critics.parameters())
