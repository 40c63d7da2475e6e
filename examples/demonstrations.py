"""A combination lock: Q-learning opens it with demonstrations in its batches, and not without.

Each step takes one of four digits. A wrong one ends the episode, and only the last right one pays,
so a random agent opens a lock of twelve digits once in 17 million tries.
"""

import argparse

import gymnasium as gym
import numpy as np
import torch

import relive

CODE = (2, 0, 3, 3, 1, 2, 1, 0, 3, 2, 2, 1)
CHOICES = 4
FRAMES_PER_BATCH = 20


class Lock(gym.Env):
    observation_space = gym.spaces.Discrete(len(CODE) + 1)
    action_space = gym.spaces.Discrete(CHOICES)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.entered = 0
        return self.entered, {}

    def step(self, action):
        right = action == CODE[self.entered]
        self.entered += right
        opened = self.entered == len(CODE)
        return self.entered, float(opened), opened or not right, False, {}


def demonstrate(episodes):
    """Record an expert. `relive.load_minari` gives such a buffer from a dataset on disk."""
    frames = episodes * len(CODE)
    buffer = relive.ReplayBuffer(storage=relive.LazyTensorStorage(frames))

    def expert(step):
        return step.set("action", torch.tensor(CODE)[step["observation"]])

    for batch in relive.Collector(Lock, expert, frames_per_batch=frames, total_frames=frames):
        buffer.extend(batch)
    return buffer


def train(buffer, frames, seed):
    """Whether the greedy policy opens the lock after training."""
    values, random = torch.zeros(len(CODE) + 1, CHOICES), np.random.default_rng(seed)

    def policy(step):
        row = values[step["observation"]]
        explores = random.random() < 0.1 or not row.any()
        return step.set(
            "action", torch.tensor(random.integers(CHOICES)) if explores else row.argmax()
        )

    collector = relive.Collector(
        Lock, policy, frames_per_batch=FRAMES_PER_BATCH, total_frames=frames, seed=seed
    )
    for number, steps in enumerate(collector):
        buffer.extend(steps)
        if isinstance(buffer, relive.OfflineToOnlineReplayBuffer):
            buffer.anneal(number * FRAMES_PER_BATCH, frames)
        batch = buffer.sample(64)
        after = batch["next"]
        future = values[after["observation"]].amax(-1) * ~after["terminated"][:, 0]
        values[batch["observation"], batch["action"]] = after["reward"][:, 0] + 0.9 * future
    return tuple(values[:-1].argmax(-1).tolist()) == CODE


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    torch.manual_seed(options.seed)
    buffers = {
        "online only": relive.ReplayBuffer(storage=relive.LazyTensorStorage(options.frames)),
        "with demonstrations": relive.OfflineToOnlineReplayBuffer(
            demonstrate(episodes=1), online_capacity=options.frames, offline_fraction=0.5
        ),
    }
    opened = {name: train(buffer, options.frames, options.seed) for name, buffer in buffers.items()}
    for name, success in opened.items():
        print(f"{name}: the lock {'opens' if success else 'stays shut'}")
    return opened


if __name__ == "__main__":
    main()
