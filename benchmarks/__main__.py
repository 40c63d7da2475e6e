"""Run the races and print their table."""

from __future__ import annotations

import argparse
import importlib
import logging
import os
import platform
import sys
from importlib.metadata import version

import torch
from rich.console import Console

from benchmarks import race
from benchmarks.workloads import Settings

SUITES = (
    "core",
    "trajectories",
    "ensembles",
    "growth",
    "shapes",
    "wide",
    "sharing",
    "checkpoints",
    "disk",
    "pixels",
    "cameras",
    "distributed",
    "cluster",
    "rollouts",
    "queues",
    "accelerators",
    "resident",
)
KNOWN = (*SUITES, "lerobot")  # which needs an environment of its own


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(KNOWN)}")
    parser.add_argument("--rows", type=int, default=Settings.rows)
    parser.add_argument("--batch", type=int, default=Settings.batch)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(KNOWN):
        parser.error(f"unknown suite {unknown.pop()!r}; choose from {', '.join(KNOWN)}")

    torch.set_num_threads(1)
    torch.manual_seed(0)
    logging.disable(logging.INFO)
    settings, console = Settings(arguments.rows, arguments.batch), Console(width=120)
    results = []
    for suite in arguments.suites or SUITES:
        for contest in importlib.import_module(f"benchmarks.{suite}").races(settings):
            Console(stderr=True).print(f"timing {contest.work}", style="dim")
            timed = isinstance(contest, race.Race)
            results.append(race.run(contest, arguments.rounds) if timed else contest)
    console.print(race.tabulate(results))
    known = ("torch", "torchrl", "cpprb", "stable_baselines3", "tianshou", "lerobot", "av")
    packages = [name for name in known if name in sys.modules]
    gpu = f"{torch.cuda.get_device_name()}; " if torch.cuda.is_initialized() else ""
    console.print(
        f"{settings.rows:,} rows, batch {settings.batch}, median of {arguments.rounds} rounds; "
        f"{os.cpu_count()} {platform.machine()} cores; {gpu}"
        + ", ".join(f"{name} {version(name)}" for name in packages)
    )


main()
