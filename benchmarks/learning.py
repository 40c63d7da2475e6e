"""Does ``relive train dqn CartPole-v1`` learn? Trains on each seed and scores the saved policy.

    python benchmarks/learning.py [key=value ...] [--seeds 1 2 3]

Exits with 1 unless four seeds in five average 475 over 100 fresh episodes.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import torch
from rich import box
from rich.console import Console
from rich.table import Table

from relive.training import evaluate, load_policy

ENV_ID = "CartPole-v1"
TARGET_RETURN = 475
FRAME_LIMIT = 50_000
SECONDS_LIMIT = 300
FRESH_EPISODES = 100
FRESH_SEED = 10**9  # far from the seeds that a run trains and evaluates with


class Result(NamedTuple):
    seed: int
    seconds: float
    first_solved_frames: int | None
    saved_frames: int
    final_return: float
    fresh_returns: torch.Tensor

    @property
    def passed(self) -> bool:
        return (
            self.fresh_returns.mean().item() >= TARGET_RETURN
            and self.saved_frames <= FRAME_LIMIT
            and self.seconds < SECONDS_LIMIT
        )


def measure(seed: int, overrides: list[str], folder: Path) -> Result:
    command = [sys.executable, "-m", "relive", "train", "dqn", ENV_ID, *overrides, f"seed={seed}"]
    started = time.perf_counter()
    subprocess.run([*command, "--out", str(folder)], check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - started

    with (folder / "metrics.csv").open(newline="") as file:
        curve = {int(row["frames"]): float(row["eval_return"]) for row in csv.DictReader(file)}
    solved = (frames for frames, score in curve.items() if score >= TARGET_RETURN)
    with gym.make(ENV_ID) as env:
        fresh = evaluate(load_policy(folder), env, episodes=FRESH_EPISODES, seed=FRESH_SEED + seed)
    return Result(
        seed=seed,
        seconds=seconds,
        first_solved_frames=next(solved, None),
        saved_frames=max(curve, key=lambda frames: (curve[frames], frames)),
        final_return=curve[max(curve)],
        fresh_returns=fresh,
    )


def tabulate(results: list[Result]) -> Table:
    table = Table(box=box.MARKDOWN)
    for heading in (
        "seed",
        "seconds",
        f"first {TARGET_RETURN} at",
        "last eval",
        "saved at",
        "fresh mean",
        "fresh min",
        "passed",
    ):
        table.add_column(heading, justify="right")
    for result in results:
        table.add_row(
            str(result.seed),
            f"{result.seconds:.0f}",
            "never" if result.first_solved_frames is None else f"{result.first_solved_frames:,}",
            f"{result.final_return:.1f}",
            f"{result.saved_frames:,}",
            f"{result.fresh_returns.mean():.1f}",
            f"{result.fresh_returns.min():.0f}",
            "yes" if result.passed else "no",
        )
    return table


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("overrides", metavar="key=value", nargs="*", help="passed to relive train")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        results = [
            measure(seed, arguments.overrides, Path(scratch, str(number)))
            for number, seed in enumerate(arguments.seeds)
        ]
    passed = sum(result.passed for result in results)
    Console(width=100).print(tabulate(results))
    print(
        f"{passed} of {len(results)} seeds average {TARGET_RETURN} or more over {FRESH_EPISODES} "
        f"fresh episodes, within {FRAME_LIMIT:,} frames and {SECONDS_LIMIT} seconds"
    )
    return 0 if 5 * passed >= 4 * len(results) else 1


if __name__ == "__main__":
    sys.exit(main())
