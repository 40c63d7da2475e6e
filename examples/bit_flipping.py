"""Bit flipping (Andrychowicz et al. 2017): DQN succeeds with hindsight and fails without.

The agent flips one bit a step, and has as many steps as bits to match a random goal. Every miss
pays -1. With 20 bits it all but never meets the goal by chance, so it has nothing to learn from,
unless the buffer pretends that a pattern it did reach was the goal.
"""

import argparse

import gymnasium as gym
import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

import relive
from relive import training

LANES = 16
EVALUATIONS = 20


class BitFlipping(gym.Env):
    def __init__(self, bits):
        pattern = gym.spaces.MultiBinary(bits)
        self.observation_space = gym.spaces.Dict(achieved_goal=pattern, desired_goal=pattern)
        self.action_space = gym.spaces.Discrete(bits)
        self.bits = bits

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.goal = None
        while np.array_equal(self.state, self.goal):
            self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.state[action] ^= 1
        self.steps += 1
        matched = np.array_equal(self.state, self.goal)
        return self.observe(), matched - 1.0, matched, self.steps == self.bits, {}

    def observe(self):
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal.copy()}


def reward(steps):
    matched = steps["next", "achieved_goal"] == steps["desired_goal"]
    return matched.all(-1, keepdim=True).float() - 1


class QNetwork(nn.Sequential):
    def forward(self, pattern, goal):
        """The layers see the pattern beside the goal, as -1s and 1s."""
        return super().forward(2.0 * torch.cat([pattern, goal], -1) - 1)


def end_at_goals(batch):
    # The buffer relabels goals and rewards but not end flags, and meeting any goal is an end.
    return batch.set(("next", "terminated"), batch["next", "reward"] == 0)


def make_buffer(size, hindsight):
    options = {"storage": relive.LazyTensorStorage(size, ndim=2), "batch_size": 128}
    if not hindsight:
        return relive.TensorDictReplayBuffer(**options)
    return relive.HERReplayBuffer(
        reward, strategy="future", achieved_goal_key=("next", "achieved_goal"), **options
    )


def learning_curve(bits, frames, hindsight, seed):
    """Train, and return (frames, share of 100 fresh goals met) pairs."""
    torch.manual_seed(seed)
    network = QNetwork(nn.Linear(2 * bits, 256), nn.ReLU(), nn.Linear(256, bits))
    actor = training.QValueActor(network, in_keys=["achieved_goal", "desired_goal"])
    explore = training.EGreedyModule(gym.spaces.Discrete(bits), eps_init=0.2, eps_end=0.2)
    loss = training.DQNLoss(actor, double_dqn=True, gamma=0.9)

    trainer = training.Trainer(
        collector=relive.Collector(
            lambda: gym.vector.SyncVectorEnv([lambda: BitFlipping(bits)] * LANES),
            lambda step: explore(actor(step)),
            frames_per_batch=LANES * bits,
            total_frames=-1,
            seed=seed * LANES,
        ),
        total_frames=frames,
        optim_steps_per_batch=40,
        loss_module=loss,
        optimizer=torch.optim.Adam(network.parameters(), lr=1e-3, fused=True),
        progress_bar=False,
    )
    curve = []

    def evaluate():
        if trainer.collected_frames * EVALUATIONS >= (len(curve) + 1) * frames:
            returns = training.evaluate(actor, BitFlipping(bits), episodes=100, seed=10**6)
            curve.append((trainer.collected_frames, (returns > -bits).double().mean().item()))

    training.ReplayBufferTrainer(make_buffer(frames, hindsight)).register(trainer)
    trainer.register_op("process_optim_batch", end_at_goals)
    trainer.register_op("post_steps", training.SoftUpdate(loss, tau=0.5).step)
    trainer.register_op("post_steps", evaluate)
    trainer.train()
    return curve


def plot(bits, results, path):
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, curves in results.items():
        frames, success = np.transpose(curves)
        axes.plot(frames[:, 0], np.median(success, axis=1), "o-", markersize=3, label=name)
        axes.fill_between(frames[:, 0], success.min(axis=1), success.max(axis=1), alpha=0.2)
    axes.set(xlabel="frames", ylabel="share of goals met", ylim=(-0.05, 1.05))
    axes.set_title(f"Flipping {bits} bits: median and range over seeds")
    axes.legend()
    figure.savefig(path, dpi=100)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bits", type=int, default=20)
    parser.add_argument("--frames", type=int, default=80_000, help="steps in a run")
    parser.add_argument("--seeds", type=int, default=3, help="how many runs of each kind")
    parser.add_argument("--out", default="bit_flipping.png")
    args = parser.parse_args(argv)
    if min(args.bits, args.frames, args.seeds) < 1:
        parser.error("--bits, --frames and --seeds must be at least 1")
    torch.set_num_threads(1)

    results = {"DQN": [], "DQN with hindsight": []}
    for seed in range(args.seeds):
        for name, curves in results.items():
            curves.append(learning_curve(args.bits, args.frames, "hindsight" in name, seed))
            print(f"seed {seed}, {name:18}: meets {curves[-1][-1][1]:.0%} of goals", flush=True)
    plot(args.bits, results, args.out)
    return results


if __name__ == "__main__":
    main()
