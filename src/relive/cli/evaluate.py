"""``relive eval``."""

import argparse
import json
import statistics
from pathlib import Path

from relive.cli.errors import mistakes
from relive.cli.progress import tracked


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = "Play greedy episodes with the best policy of a run, and print its return."
    parser.add_argument("run", metavar="RUN", type=Path, help="the folder of a relive train run")
    parser.add_argument("--episodes", metavar="N", type=int, default=20, help="default: 20")
    parser.add_argument(
        "--seed", metavar="N", type=int, default=10**9, help="default: one far from a run's own"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with every return")
    parser.set_defaults(execute=execute)


def execute(arguments: argparse.Namespace) -> None:
    with mistakes():
        from relive.runtime.interrupts import always
        from relive.training.command.folder import saved_settings
        from relive.training.files import full_path

        settings = saved_settings(folder := full_path(arguments.run))
        from relive.training import evaluate, load_policy
        from relive.training.algorithms.config import RunConfig
        from relive.training.algorithms.environments import make_env
        from relive.training.checks import check_count
        from relive.training.command.settings import parse_config

        episodes = range(check_count("--episodes", arguments.episodes))
        seed = check_count("--seed", arguments.seed, minimum=0)
        limit = {key: text for key, text in settings.items() if key == "eval_max_steps"}
        max_steps = parse_config(RunConfig, {}, limit).eval_max_steps
        policy, env = load_policy(folder), make_env(settings["env"])

    with always(env.close):
        returns = [
            evaluate(policy, env, episodes=1, max_steps=max_steps, seed=None if n else seed).item()
            for n in tracked(episodes, "playing")
        ]
    mean, std = statistics.fmean(returns), statistics.pstdev(returns)
    if arguments.json:
        print(json.dumps({"env": settings["env"], "mean": mean, "std": std, "returns": returns}))
    else:
        print(
            f"{settings['env']}: mean return {mean:.1f} ± {std:.1f} over {len(returns)} episodes "
            f"(from {min(returns):.1f} to {max(returns):.1f})"
        )
