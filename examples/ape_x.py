"""Ape-X (Horgan et al. 2018) on CartPole-v1: Ray collectors, prioritized shards, one learner.

Each collector explores with an epsilon of its own, and gives its steps their first priorities.
The learner trains double DQN on 3-step returns until the greedy policy reaches `--target`.
It needs `relive[ray]`, and starts a cluster on this machine unless RAY_ADDRESS names one.

    python examples/ape_x.py --checkpoint runs/ape_x

The same command resumes a run that was killed, also with another number of `--shards`.
"""

import argparse
import time
from contextlib import closing
from itertools import islice
from pathlib import Path

import gymnasium as gym
import torch
from torch import nn

import relive
from relive import training

SHARD_SIZE, GAMMA = 100_000, 0.99
FRAMES_PER_BATCH, UPDATES_PER_BATCH, RANDOM_FRAMES, BATCHES_PER_EVALUATION = 200, 25, 1000, 10


def make_env():
    return gym.make("CartPole-v1")


def make_buffer(shards):
    return relive.RayReplayBuffer(
        replay_buffer_cls=relive.TensorDictReplayBuffer,
        num_shards=shards,
        storage=lambda: relive.LazyTensorStorage(SHARD_SIZE),
        sampler=lambda: relive.PrioritizedSampler(SHARD_SIZE, alpha=0.6, beta=0.4, eps=0.01),
        sample_unit=lambda: relive.NStep(3, GAMMA),
        batch_size=128,
        prefetch=2,
    )


def make_collector(actor, loss, buffer, options):
    def exploring(epsilon):
        explore = training.EGreedyModule(make_env().action_space, epsilon, epsilon)
        return nn.Sequential(actor, explore)

    def prioritize(batch):
        loss(batch)  # writes the one-step "td_error", which the buffer takes for the priority
        return batch

    epsilons = 0.4 ** torch.linspace(1, 4, options.collectors)
    return relive.RayCollector(
        [make_env] * options.collectors,
        [exploring(epsilon) for epsilon in epsilons.tolist()],
        postproc=prioritize,
        replay_buffer=buffer,
        frames_per_batch=FRAMES_PER_BATCH,
        total_frames=options.frames,
        init_random_frames=RANDOM_FRAMES,
        remote_configs={"num_cpus": 0.25},  # they mostly wait for the learner
        seed=options.seed,
    )


def learn(actor, loss, buffer, collector, options):
    optimizer = torch.optim.Adam(actor.parameters(), lr=2e-3, fused=True)
    updater = training.HardUpdate(loss, value_network_update_interval=20)
    # Saving the collector, with its frame count, pauses its workers. So the buffer, which comes
    # after it, holds just the frames that were counted.
    learner = {"networks": loss, "optimizer": optimizer, "updater": updater}
    run = relive.CheckpointGroup(learner | {"collector": collector, "buffer": buffer})
    if options.checkpoint and (options.checkpoint / "manifest.json").exists():
        run.loads(options.checkpoint, shrink=True)  # fewer shards may lack room for the oldest
        print(f"resumed after {collector.collected_frames:,} frames, with {len(buffer):,} stored")
    while True:
        score = training.evaluate(actor, make_env(), episodes=10, seed=0).mean()
        print(f"{collector.collected_frames:>7,} frames: greedy return {score:.0f}", flush=True)
        if score >= options.target or collector.collected_frames >= options.frames:
            return
        for _ in islice(collector, BATCHES_PER_EVALUATION):  # the steps went to the shards
            if collector.collected_frames < RANDOM_FRAMES:
                continue
            for _ in range(UPDATES_PER_BATCH):
                batch = buffer.sample()
                optimizer.zero_grad()
                loss(batch)["loss"].backward()
                optimizer.step()
                updater.step()
                buffer.update_tensordict_priority(batch)
            collector.update_policy_weights_()
        if options.checkpoint:
            run.dumps(options.checkpoint)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--collectors", type=int, default=3)
    parser.add_argument("--shards", type=int, default=2)
    parser.add_argument("--checkpoint", type=Path, help="a folder to save to, and resume from")
    parser.add_argument("--frames", type=int, default=100_000, help="the most to collect")
    parser.add_argument("--target", type=float, default=495, help="the return at which to stop")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)

    started = time.monotonic()
    torch.manual_seed(options.seed)
    layers = nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)
    actor = training.QValueActor(nn.Sequential(*layers))
    loss = training.DQNLoss(actor, loss_function="smooth_l1", double_dqn=True, gamma=GAMMA)
    with (
        closing(make_buffer(options.shards)) as buffer,
        make_collector(actor, loss, buffer, options) as collector,
    ):
        learn(actor, loss, buffer, collector, options)
    score = training.evaluate(actor, make_env(), episodes=20, seed=1).mean().item()
    frames, seconds = collector.collected_frames, time.monotonic() - started
    print(f"greedy return {score:.0f} on 20 new episodes, after {frames:,} frames, {seconds:.0f} s")
    return score


if __name__ == "__main__":
    torch.set_num_threads(1)
    main()
