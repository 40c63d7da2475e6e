"""Frames a second in training, against Stable-Baselines3 with the same hyper-parameters.

The two take turns on one thread. A turn trains a new agent, with no evaluation, log or
checkpoint. Exits with 1 unless every speed-up is at least 1.3 by the clock.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.sb3_agents import make_agent
from relive.training.algorithms import find_algorithm
from relive.training.algorithms.environments import Environments, make_env

TARGET = 1.3


class Case(NamedTuple):
    algorithm: str
    env_id: str
    sizes: str
    settings: dict[str, Any]


# Stable-Baselines3's DQN is neither double nor prioritized. Exploration is at its final rate.
PLAIN_DQN = {"double_dqn": False, "prioritized": False, "eps_init": 0.05, "eps_end": 0.05}
SB3_DQN = {"frames_per_batch": 4, "batch_size": 32, "hidden_sizes": (64, 64), "lr": 1e-4}
SB3_SAC = {"frames_per_batch": 1, "batch_size": 256, "hidden_sizes": (256, 256), "lr": 3e-4}
SB3_BOTH = {"optim_steps_per_batch": 1, "n_step": 1, "anneal_lr": False}
CASES = (
    Case("dqn", "CartPole-v1", "Relive's", {**PLAIN_DQN, "total_frames": 1_000}),
    Case(
        "dqn", "CartPole-v1", "SB3's", {**PLAIN_DQN, **SB3_DQN, **SB3_BOTH, "total_frames": 1_600}
    ),
    Case("sac", "Pendulum-v1", "Relive's", {"total_frames": 400}),
    Case("sac", "Pendulum-v1", "SB3's", {**SB3_SAC, **SB3_BOTH, "total_frames": 100}),
)


class Turn(NamedTuple):
    clock: float
    cpu: float


def timed(call: Callable[[], object]) -> Turn:
    clock, cpu = time.perf_counter(), time.process_time()
    call()
    return Turn(time.perf_counter() - clock, time.process_time() - cpu)


def take_turns(case: Case, seed: int) -> tuple[Turn, Turn]:
    algorithm = find_algorithm(case.algorithm)
    config = algorithm.config_class(**case.settings, init_random_frames=0, seed=seed)
    torch.manual_seed(seed)
    policy = algorithm.make_policy(**algorithm.describe_policy(make_env(case.env_id), config))
    envs = Environments(make_env(case.env_id), lambda: make_env(case.env_id))
    trainer = algorithm.make_trainer(envs, policy, config)
    trainer.progress_bar = False
    agent = make_agent(case.algorithm, case.env_id, config)
    ours, theirs = timed(trainer.train), timed(lambda: agent.learn(config.total_frames))
    work = (trainer.collected_frames, trainer.optim_steps)
    if work != (their_work := (agent.num_timesteps, agent._n_updates)):
        raise RuntimeError(f"frames and updates differ: {work} against {their_work}")
    return ours, theirs


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.training_speed", description=__doc__
    )
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    headings = ("Algorithm", "Defaults", "Relive, frames/s", "SB3, frames/s", "Speed-up")
    table = Table(*headings, "By CPU time", "Met", box=box.MARKDOWN)
    all_met = True
    for case in CASES:
        _warm_up, *pairs = (take_turns(case, seed) for seed in range(rounds + 1))
        rates = (
            case.settings["total_frames"] / statistics.median(turn.clock for turn in side)
            for side in zip(*pairs, strict=True)
        )
        by_clock = statistics.median(theirs.clock / ours.clock for ours, theirs in pairs)
        by_cpu = statistics.median(theirs.cpu / ours.cpu for ours, theirs in pairs)
        all_met &= by_clock >= TARGET
        table.add_row(
            case.algorithm,
            case.sizes,
            *(f"{rate:,.0f}" for rate in rates),
            f"{by_clock:.2f}x",
            f"{by_cpu:.2f}x",
            "yes" if by_clock >= TARGET else "NO",
        )
    Console(width=120).print(table)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
