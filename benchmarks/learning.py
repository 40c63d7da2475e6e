"""Do the algorithms of ``relive train`` learn with their defaults?

Trains each on ten seeds that were not tuned on. Exits with 1 unless nine in ten reach the target,
both in their last evaluation and on 100 fresh episodes of the saved policy. With --picture, it also
trains Stable-Baselines3 with the same hyper-parameters and draws both sets of curves.
"""

import argparse
import contextlib
import csv
import io
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import torch
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.learning_curves import Panel, draw_panels
from relive.cli import main as relive
from relive.training import evaluate, load_policy
from relive.training.algorithms import find_algorithm

SECONDS_LIMIT = 300
FRESH_EPISODES = 100
FRESH_SEED = 10**9  # far from the seeds that a run trains and evaluates with


class Task(NamedTuple):
    env_id: str
    target: float
    frame_limit: int
    has_peer: bool = True


TASKS = {
    "sac": Task("Pendulum-v1", -200, 10_000),
    "td3": Task("Pendulum-v1", -200, 20_000),
    "ddpg": Task("Pendulum-v1", -200, 20_000),
    "ppo": Task("CartPole-v1", 475, 50_000),
    # Stable-Baselines3's DQN is neither double nor prioritized.
    "dqn": Task("CartPole-v1", 475, 50_000, has_peer=False),
}


class Result(NamedTuple):
    curve: list[tuple[int, float]]  # frames, and the evaluation's mean return
    seconds: float
    fresh_return: float | None = None

    @property
    def saved_frames(self) -> int:
        return max(self.curve, key=lambda point: point[::-1])[0]

    def passes(self, task: Task) -> bool:
        return (
            min(self.curve[-1][1], self.fresh_return) >= task.target
            and self.saved_frames <= task.frame_limit
            and self.seconds < SECONDS_LIMIT
        )


def train_relive(algorithm: str, seed: int) -> Result:
    env_id = TASKS[algorithm].env_id
    with tempfile.TemporaryDirectory() as folder, gym.make(env_id) as env:
        started = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            status = relive(["train", algorithm, env_id, f"seed={seed}", "--out", folder])
        seconds = time.perf_counter() - started
        if status:
            sys.exit(status)
        with Path(folder, "metrics.csv").open(newline="") as file:
            curve = [
                (int(row["frames"]), float(row["eval_return"])) for row in csv.DictReader(file)
            ]
        fresh = evaluate(load_policy(folder), env, episodes=FRESH_EPISODES, seed=FRESH_SEED + seed)
    return Result(curve, seconds, fresh.mean().item())


def train_sb3(algorithm: str, seed: int) -> Result:
    from benchmarks.sb3_agents import learn_with_evaluations

    config = find_algorithm(algorithm).config_class(seed=seed)
    started = time.perf_counter()
    curve = learn_with_evaluations(algorithm, TASKS[algorithm].env_id, config)
    return Result(curve, time.perf_counter() - started)


def remembered(folder: Path, train: Callable[[str, int], Result], name: str, seed: int) -> Result:
    file = folder / f"{train.__name__}-{name}-{seed}.json"
    if not file.exists():
        file.write_text(json.dumps(train(name, seed)))
    return Result(*json.loads(file.read_text()))


def tabulate(results: dict[str, list[Result]], seeds: list[int]) -> Table:
    headings = ("Algorithm", "Seed", "Seconds", "Target first met at", "Last evaluation")
    table = Table(*headings, "Saved at", "Fresh mean", "Passed", box=box.MARKDOWN)
    for name, runs in results.items():
        task = TASKS[name]
        for seed, run in zip(seeds, runs, strict=True):
            met = (f"{frames:,}" for frames, score in run.curve if score >= task.target)
            table.add_row(
                name,
                str(seed),
                f"{run.seconds:.0f}",
                next(met, "never"),
                f"{run.curve[-1][1]:.1f}",
                f"{run.saved_frames:,}",
                f"{run.fresh_return:.1f}",
                "yes" if run.passes(task) else "NO",
            )
    return table


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning", description=__doc__)
    parser.add_argument("algorithms", nargs="*", help=f"any of {', '.join(TASKS)}; all by default")
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(1000, 1010)))
    parser.add_argument("--picture", type=Path, help="where to draw the curves")
    parser.add_argument("--keep", type=Path, help="a folder for results; those in it are reused")
    arguments = parser.parse_args()
    if unknown := set(arguments.algorithms) - set(TASKS):
        parser.error(f"unknown algorithm {unknown.pop()!r}; choose from {', '.join(TASKS)}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)

        def on_each_seed(train: Callable[[str, int], Result], name: str) -> list[Result]:
            return [remembered(folder, train, name, seed) for seed in arguments.seeds]

        results = {name: on_each_seed(train_relive, name) for name in arguments.algorithms or TASKS}
        if arguments.picture:
            panels = []
            for name, runs in results.items():
                task, curves = TASKS[name], {"Relive": [run.curve for run in runs]}
                if task.has_peer:
                    curves["Stable-Baselines3"] = [r.curve for r in on_each_seed(train_sb3, name)]
                panels.append(Panel(f"{name.upper()} on {task.env_id}", task.target, curves))
            draw_panels(arguments.picture, panels)

    Console(width=120).print(tabulate(results, arguments.seeds))
    all_met = True
    for name, runs in results.items():
        task = TASKS[name]
        passed = sum(run.passes(task) for run in runs)
        all_met &= 10 * passed >= 9 * len(runs)
        print(
            f"{name}: {passed} of {len(runs)} seeds average {task.target} or more on "
            f"{task.env_id}, within {task.frame_limit:,} frames and {SECONDS_LIMIT} seconds"
        )
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
