"""`relive train` on observations that are dicts."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from dict_envs import IMAGE, ROBOT, STEERING, Noise, relive, train
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple
from torch import nn

from relive.training import evaluate, load_policy
from relive.training.algorithms import find_algorithm
from relive.training.algorithms.environments import Environments
from relive.training.algorithms.observations import fit_observations

ACTIONS = {
    "dqn": Discrete(3),
    "ddpg": STEERING,
    "td3": STEERING,
    "sac": STEERING,
    "ppo": Discrete(3),
}


@pytest.mark.parametrize("name", ACTIONS)
def test_each_algorithm_trains_resumes_and_plays(name, tmp_path):
    def make():
        return Noise(ROBOT, ACTIONS[name])

    run = train(name, make, tmp_path / "run", "total_frames=100 frames_per_batch=50")
    relive(make, f"train --resume {run} total_frames=200")
    policy, env = load_policy(run), make()
    first_layers = [m for m in policy.modules() if isinstance(m, nn.Conv2d) and m.in_channels < 4]
    assert sorted(layer.in_channels for layer in first_layers) == [1, 3]
    head = next(m for m in policy.modules() if isinstance(m, nn.Linear))
    # Each CNN ends with 32 channels at half the size. The discrete entries are one-hot.
    assert head.in_features == 32 * (3 * 3 + 2 * 2) + 4 + 3 + (2 + 3) + 2 + 1

    observation, _ = env.reset(seed=0)
    total = 0.0
    for _ in range(5):
        observation, reward, *_ = env.step(policy.predict(observation))
        total += reward
    assert evaluate(policy, env, episodes=1, seed=0).item() == total


@pytest.mark.parametrize("name", ACTIONS)
def test_every_encoder_of_actors_and_critics_learns(name):
    algorithm, env = find_algorithm(name), Noise(ROBOT, ACTIONS[name])
    sizes = {"total_frames": 16, "frames_per_batch": 16, "batch_size": 8}
    own = {"epochs": 1} if name == "ppo" else {"init_random_frames": 0, "optim_steps_per_batch": 2}
    config = algorithm.config_class(**sizes, **own)
    policy = algorithm.make_policy(**algorithm.describe_policy(env, config))
    trainer = algorithm.make_trainer(Environments(env, lambda: env), policy, config)
    layers = [m for m in trainer.loss_module.modules() if isinstance(m, nn.Conv2d)]
    before = {layer: layer.weight.clone() for layer in layers if layer.weight.requires_grad}
    assert len(before) == (4 if name == "dqn" else 8)
    trainer.progress_bar = False
    trainer.train()
    assert not any(torch.equal(layer.weight, weight) for layer, weight in before.items())


class Lamps(gym.Env):
    """Two lamps are each on or off. The goal names one, and the action must say which it is."""

    observation_space = Dict(image=Box(0, 255, (4, 4), np.uint8), goal=Discrete(2))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        *lamps, goal = self.np_random.integers(2, size=3)
        self.answer = lamps[goal]
        image = np.tile(np.repeat(lamps, 2) * 255, (4, 1)).astype(np.uint8)
        return {"image": image, "goal": goal}, {}

    def step(self, action):
        reward = float(action == self.answer)
        return self.reset()[0], reward, True, False, {}


def test_it_learns_from_an_image_and_a_goal_together(tmp_path):
    words = "total_frames=400 frames_per_batch=200 init_random_frames=200 batch_size=32 lr=0.005"
    words += " optim_steps_per_batch=120 hidden_sizes=32 n_step=1 prioritized=false"
    policy = load_policy(train("dqn", Lamps, tmp_path / "run", words))
    assert evaluate(policy, Lamps(), episodes=60, seed=0).min() == 1  # either alone gets 75%


def test_image_defaults_apply_if_any_entry_is_an_image():
    def defaults(space, flatten_dicts=False):
        env = fit_observations(Noise(space, STEERING), flatten_dicts=flatten_dicts)
        return find_algorithm("sac").config_class.defaults_for(env)

    assert defaults(Dict(a=Dict(b=IMAGE), c=STEERING)) == defaults(IMAGE) != {}
    assert defaults(Dict(c=STEERING)) == defaults(ROBOT, flatten_dicts=True) == {}


@pytest.mark.parametrize(
    "space",
    [
        Dict(action=STEERING, reward=Box(0, 1, ()), camera=IMAGE),
        Dict(gamma=STEERING, index=Discrete(4), camera=IMAGE),
        Dict({7: STEERING, 10: Tuple([IMAGE, Discrete(2)])}),
    ],
    ids=["a step's keys", "a sample's keys", "numbers and a tuple"],
)
def test_keys_that_a_step_cannot_hold_are_learnt_from(space, tmp_path):
    def make():
        return Noise(space, STEERING)

    run = train("sac", make, tmp_path / "run", "prioritized=true")
    relive(make, f"eval {run} --episodes 1")
    policy, plain = load_policy(run), make()
    assert any(isinstance(layer, nn.Conv2d) for layer in policy.modules())
    fitted = fit_observations(make(), flatten_dicts=False)
    action = policy.predict(plain.reset(seed=0)[0])
    assert evaluate(policy, fitted, episodes=1, max_steps=1, seed=0).item() == action.sum()


def test_a_dict_with_text_is_flattened_whole(tmp_path):
    space = Dict(word=Text(3), arm=STEERING)
    policy = load_policy(train("sac", lambda: Noise(space, STEERING), tmp_path / "run"))
    assert STEERING.contains(policy.predict(gym.spaces.flatten(space, space.sample())))
