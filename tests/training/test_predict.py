"""`predict`, and the policy files that it depends on.

Run as a script, this writes the fixture of version 2; it never replaces it.
"""

import json
import shutil
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import safetensors.torch
import torch
from dict_envs import ROBOT, STEERING, Noise, train
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.testing import assert_allclose
from tensordict import TensorDict
from torch import nn

from relive.training import Actor, QValueActor, evaluate, load_policy
from relive.training.algorithms import ALGORITHMS

FIXTURES = Path(__file__).parents[1] / "fixtures"
VERSION_2 = FIXTURES / "format-2" / "policies" / "dict_sac.zip"
HAND = Tuple([Discrete(4, start=-1), MultiDiscrete([[2, 3]], start=[[1, 2]]), Box(0, 1, (2, 2))])


def samples(space, count):
    space.seed(0)
    return [space.sample() for _ in range(count)]


def stacked(space, observations):
    """As a vector environment returns them."""
    return concatenate(space, observations, create_empty_array(space, len(observations)))


def recipe_of(run):
    with safetensors.safe_open(run / "policy.safetensors", framework="pt") as saved:
        return json.loads(saved.metadata()["relive.policy"])


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    return train("sac", lambda: Noise(ROBOT, STEERING), tmp_path_factory.mktemp("robot") / "run")


@pytest.fixture(scope="module")
def hand(tmp_path_factory):
    return train("ddpg", lambda: Noise(HAND, STEERING), tmp_path_factory.mktemp("hand") / "run")


def test_it_flattens_as_the_run_did(hand):
    policy, observations = load_policy(hand), samples(HAND, 20)
    flat = torch.tensor(np.array([gym.spaces.flatten(HAND, one) for one in observations]))
    expected = policy(TensorDict(observation=flat, batch_size=20))["action"].detach()
    assert_allclose([policy.predict(one) for one in observations], expected, rtol=1e-5)


def test_it_takes_a_dict_flattened_too_as_programs_of_release_1_give_it(robot):
    policy, env = load_policy(robot), Noise(ROBOT, STEERING)
    flat = evaluate(policy, gym.wrappers.FlattenObservation(env), episodes=2, seed=0)
    torch.testing.assert_close(flat, evaluate(policy, env, episodes=2, seed=0))
    with pytest.raises(KeyError, match="or else all of them as one vector of 121"):
        policy(TensorDict(observation=torch.zeros(7)))


@pytest.mark.parametrize(("run", "space"), [("robot", ROBOT), ("hand", HAND)])
def test_a_batch_is_a_list_or_stacked_arrays(run, space, request):
    policy, observations = load_policy(request.getfixturevalue(run)), samples(space, 3)
    actions = [policy.predict(one) for one in observations]
    assert all(STEERING.contains(action) for action in actions)
    assert len({tuple(action) for action in actions}) == 3
    assert_allclose(policy.predict(observations), actions, rtol=1e-5)
    assert_allclose(policy.predict(stacked(space, observations)), actions, rtol=1e-5)


def test_discrete_observations_and_actions_are_ints(tmp_path):
    run = train("dqn", lambda: Noise(Discrete(3, start=1), Discrete(2)), tmp_path / "run")
    policy = load_policy(run)
    expected = policy(TensorDict(observation=torch.eye(3), batch_size=3))["action"].tolist()
    assert type(policy.predict(1)) is int
    assert [policy.predict(n) for n in (1, 2, 3)] == policy.predict([1, 2, 3]).tolist() == expected


def test_pixels_are_pixels_however_they_are_held(robot):
    policy, (one,) = load_policy(robot), samples(ROBOT, 1)
    image = one["camera"]
    for same in (image.tolist(), torch.tensor(image), image[::-1].copy()[::-1]):
        assert_allclose(policy.predict(one | {"camera": same}), policy.predict(one))


def test_it_samples_only_when_asked(robot):
    policy, (one,) = load_policy(robot).train(), samples(ROBOT, 1)
    assert np.array_equal(policy.predict(one), policy.predict(one))
    first, second = (policy.eval().predict(one, deterministic=False) for _ in range(2))
    assert STEERING.contains(first) and not np.array_equal(first, second)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"arm": {"joint": 0}}, r"\['arm'\] must have the keys \[.*'joints'.*\], got \['joint'\]"),
        ({"arm": np.zeros(4)}, r"\['arm'\] must be a dict with the keys .* got ndarray"),
        ({"camera": np.zeros((3, 6, 5))}, r"\['camera'\] .* \(6, 5, 3\), .* got shape \(3, 6, 5\)"),
        ({"camera": np.full((6, 5, 3), 0.5)}, r"\['camera'\] is 0.5, .* uint8"),
        ({"charge": None}, r"\['charge'\] must be numbers .* got NoneType"),
        ({"task": 0}, r"\['task'\] must be from 5 to 7, got 0"),
        ({"dials": [3, 0]}, r"\['dials'\] must be from \[ 1 -1\] to \[2 1\], got 3"),
        ({"task": [5, 6]}, r"one batch shape, .*\['task'\] has \(2,\)"),
    ],
)
def test_a_wrong_entry_is_named(robot, change, message):
    with pytest.raises(ValueError, match=message):
        load_policy(robot).predict(samples(ROBOT, 1)[0] | change)


def test_a_wrong_tuple_is_refused(hand):
    policy, (one,) = load_policy(hand), samples(HAND, 1)
    with pytest.raises(ValueError, match="must be a tuple of 3, got one of 2"):
        policy.predict(one[:2])
    with pytest.raises(ValueError, match="must be a tuple of 3, got ndarray"):
        policy.predict(gym.spaces.flatten(HAND, one))


def test_an_actor_of_your_own_predicts_without_gradients():
    class Difference(nn.Module):
        def forward(self, goal, position):
            assert not torch.is_grad_enabled()
            return goal - position

    actor = Actor(Difference(), in_keys=["goal", ("arm", "position")])
    assert actor.predict({"arm": {"position": [1.0]}, "goal": [3.0]}).tolist() == [2.0]
    assert torch.is_grad_enabled()
    assert QValueActor.for_space(nn.Identity(), Discrete(2, start=5)).predict([0.0, 1.0]) == 6


def test_it_loads_onto_a_device(robot):
    assert all(value.is_meta for value in load_policy(robot, device="meta").state_dict().values())


def test_only_what_release_1_cannot_read_has_version_2(robot, hand):
    assert (recipe_of(robot)["version"], recipe_of(hand)["version"]) == (2, 1)


def test_a_later_version_is_refused(robot, tmp_path):
    metadata = {"relive.policy": json.dumps(recipe_of(robot) | {"version": 3})}
    safetensors.torch.save_file({}, tmp_path / "policy.safetensors", metadata)
    with pytest.raises(ValueError, match=r"format version 3, .* upgrade"):
        load_policy(tmp_path)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_policy_of_release_1_predicts(name, tmp_path):
    shutil.unpack_archive(FIXTURES / "format-1" / "runs" / f"{name}.zip", tmp_path)
    policy, saved = load_policy(tmp_path), json.loads((tmp_path / "behaviour.json").read_text())
    assert_allclose(policy.predict(saved["observation"]), saved["action"], atol=1e-5)
    assert_allclose(policy.predict(saved["observation"][0]), saved["action"][0], atol=1e-5)
    with pytest.raises(ValueError, match=r"got dict; .*gymnasium\.spaces\.flatten"):
        policy.predict({"position": 0})


def test_a_policy_of_version_2_acts_as_it_did(tmp_path):
    shutil.unpack_archive(VERSION_2, tmp_path)
    saved = json.loads((tmp_path / "behaviour.json").read_text())
    assert recipe_of(tmp_path)["version"] == 2
    assert_allclose(load_policy(tmp_path).predict(saved["observation"]), saved["action"], atol=1e-5)


if __name__ == "__main__" and not VERSION_2.exists():
    space = Dict(ROBOT.spaces | {"arm": Dict(joints=ROBOT["arm"]["joints"])})
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as kept:
        run = train("sac", lambda: Noise(space, STEERING), Path(scratch, "run"), "lr=0.003")
        batch = stacked(space, samples(space, 4))
        behaviour = {"observation": batch, "action": load_policy(run).predict(batch)}
        Path(kept, "behaviour.json").write_text(json.dumps(behaviour, default=np.ndarray.tolist))
        shutil.copy(run / "policy.safetensors", kept)
        shutil.make_archive(VERSION_2.with_suffix(""), "zip", kept)
