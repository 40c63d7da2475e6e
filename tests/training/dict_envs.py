"""Tiny environments with structured observations, and short runs of `relive train` on them."""

from unittest import mock

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from relive.cli import main

IMAGE = Box(0, 255, (6, 5, 3), np.uint8)
ROBOT = Dict(
    camera=IMAGE,
    arm=Dict(joints=Box(-1, 1, (2, 2), np.float64), depth=Box(0, 255, (4, 4), np.uint8)),
    task=Discrete(3, start=5),
    dials=MultiDiscrete([2, 3], start=[1, -1]),
    switches=MultiBinary(2),
    charge=Box(0, 1, ()),
)
STEERING = Box(2, 3, (2,))


class Noise(gym.Env):
    """Shows random observations, in episodes of five steps."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1000)))
        self.age = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.age += 1
        return self.observation_space.sample(), float(np.sum(action)), False, self.age == 5, {}


def relive(make_env, words):
    """Run the command, in which `Tiny-v0` is that environment."""
    spec = gym.envs.registration.EnvSpec("Tiny-v0", make_env, disable_env_checker=True)
    threads = torch.get_num_threads()
    with mock.patch.dict(gym.registry, {spec.id: spec}):
        assert main(words.split()) == 0
    torch.set_num_threads(threads)


def train(algorithm, make_env, folder, words=""):
    brief = "total_frames=40 frames_per_batch=20 batch_size=8 hidden_sizes=8 eval_episodes=1"
    if algorithm != "ppo":
        brief += " init_random_frames=20 optim_steps_per_batch=2"
    settings = dict(word.split("=") for word in f"{brief} {words}".split())
    words = " ".join(f"{key}={value}" for key, value in settings.items())
    relive(make_env, f"train {algorithm} Tiny-v0 {words} --out {folder}")
    return folder
