import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import InteractionType, set_interaction_type
from torch import nn
from torch.testing import assert_close

from relive.training import AdditiveGaussianModule, NoisyLinear, reset_noise

WIDE = gym.spaces.Box(-np.inf, np.inf, (2,))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def perturb(module, rows=5000):
    return module(TensorDict(action=torch.zeros(rows, 2), batch_size=[rows]))["action"]


def test_gaussian_noise_anneals_and_goes_on_from_a_save():
    def make():
        return AdditiveGaussianModule(WIDE, 1.0, 0.2, 100, mean=2.0, std=torch.tensor([1.0, 3.0]))

    module, resumed = make(), make()
    module.step(50)
    resumed.load_state_dict(module.state_dict())
    actions = perturb(resumed)
    assert_close(actions.mean(0), torch.tensor([1.2, 1.2]), rtol=0.05, atol=0)
    assert_close(actions.std(0), torch.tensor([0.6, 1.8]), rtol=0.05, atol=0)
    resumed.step(500)
    assert resumed.sigma == 0.2


def test_noisy_actions_stay_in_bounds_that_float32_cannot_hold():
    space = gym.spaces.Box(np.array([-0.1, 0.7]), np.array([0.1, 0.9]), dtype=np.float64)
    actions = perturb(AdditiveGaussianModule(space), rows=100)
    assert all(space.contains(action) for action in actions.double().numpy())
    assert_close(actions.amax(0), torch.tensor([0.1, 0.9]))


def test_an_evaluation_has_no_noise():
    layer, features = NoisyLinear(3, 2), torch.ones(3)
    plain = nn.functional.linear(features, layer.weight, layer.bias)
    with set_interaction_type(InteractionType.DETERMINISTIC):
        assert not perturb(AdditiveGaussianModule(WIDE)).any()
        assert torch.equal(layer(features), plain)
    assert not torch.equal(layer(features), plain)
    assert torch.equal(layer.eval()(features), plain)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"spec": gym.spaces.Discrete(2)}, "needs a Box"),
        ({"spec": WIDE, "sigma_end": -1}, "sigma_end must be"),
        ({"spec": WIDE, "mean": math.nan}, "mean must be"),
        ({"spec": WIDE, "std": torch.ones(3)}, "std must be"),
    ],
)
def test_unfit_gaussian_settings_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        AdditiveGaussianModule(**arguments)


def test_a_layers_noise_is_factorised_and_lasts_until_it_is_reset():
    model = nn.Sequential(NoisyLinear(4, 3, bias=False, std_init=0.5), nn.Identity())
    first = model(torch.eye(4))
    assert torch.equal(model(torch.eye(4)), first)
    assert torch.linalg.matrix_rank(first - model[0].weight.T, atol=1e-5) == 1
    with torch.no_grad():
        draws = torch.stack([model.apply(reset_noise)(torch.eye(4)) for _ in range(500)])
    # The square of each factor is the absolute value of a standard normal.
    assert draws.std(0).mean().item() == pytest.approx(0.25 * math.sqrt(2 / math.pi), rel=0.05)
    first.sum().backward()
    assert model[0].weight_sigma.grad.all()
