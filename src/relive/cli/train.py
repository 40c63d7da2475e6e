"""``relive train``."""

import argparse
from pathlib import Path

from relive.cli.errors import FAILED, MISTAKE, CommandError


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Train an agent. The run folder gets config.yaml (every setting), metrics.csv, "
        "curve.png and policy.safetensors (the best policy)."
    )
    parser.epilog = "example: relive train dqn CartPole-v1 seed=1 total_frames=2e4"
    parser.add_argument("algorithm", metavar="ALGORITHM", help="dqn")
    parser.add_argument("env", metavar="ENV", help="a Gymnasium id, such as CartPole-v1")
    parser.add_argument(
        "overrides",
        metavar="key=value",
        nargs="*",
        default=[],
        help="settings to change, such as seed, total_frames, lr, batch_size or hidden_sizes",
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        help="the run folder, new or empty (default: runs/ALGORITHM-ENV-N, the first free N)",
    )
    parser.set_defaults(execute=execute)


def execute(arguments: argparse.Namespace) -> None:
    from relive.training.run import Run

    try:
        run = Run(arguments.algorithm, arguments.env, arguments.overrides, arguments.out)
    except (ValueError, OSError) as error:
        raise CommandError(str(error), MISTAKE) from error
    except (MemoryError, RuntimeError) as error:  # torch reports a failed allocation as the latter
        raise CommandError(f"cannot set up the run: {error}", MISTAKE) from error

    print(f"Training {arguments.algorithm} on {arguments.env} into {run.folder}", flush=True)
    try:
        run.train()
    except (FloatingPointError, MemoryError, OSError) as error:
        raise CommandError(f"training stopped: {error}", FAILED) from error
    finally:
        if run.best is not None:
            print(
                f"Best policy: mean return {run.best.mean:.1f} over {run.config.eval_episodes} "
                f"episodes at frame {run.best.frames:,}, saved in {run.folder}"
            )
