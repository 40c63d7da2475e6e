"""A policy that is saved from the device, loaded onto it, and asked for actions there."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from relive.training import load_policy
from relive.training.algorithms import sac
from relive.training.command.policy_file import save_policy
from relive.training.models.entries import entries_of, entries_to_json

pytestmark = pytest.mark.xdist_group("accelerators")


def saves_loads_and_predicts(device, file):
    space = Dict(arm=Box(-1, 1, (2,)), task=Discrete(3, start=1))
    shape = entries_to_json(entries_of(space))
    architecture = {"observation_shape": shape, "hidden_sizes": [4], "low": [0], "high": [1]}
    weights = sac.make_policy(**architecture).state_dict()
    on_device = {name: weight.to(device) for name, weight in weights.items()}
    save_policy(file, on_device, {"algorithm": "sac", "architecture": architecture})

    here, there = load_policy(file), load_policy(file, device=device)
    assert {weight.device.type for weight in here.parameters()} == {"cpu"}
    assert {weight.device for weight in there.parameters()} == {device}
    observations = [space.sample() for _ in range(3)]
    np.testing.assert_allclose(there.predict(observations), here.predict(observations), atol=1e-3)


def test_a_policy_is_saved_from_the_device_and_predicts_on_it(run, tmp_path):
    run(saves_loads_and_predicts, tmp_path / "policy.safetensors")
