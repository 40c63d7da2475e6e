"""``relive train``."""

import argparse
import os
import shlex
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from relive.cli.errors import FAILED, MISTAKE, CommandError, mistakes, status_of_signal


def declare(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s ALGORITHM ENV [key=value ...] [--config FILE] [--out DIR] [--resume [DIR]]"
    )
    parser.description = (
        "Train an agent. The run folder gets config.yaml (every setting), metrics.csv, curve.png, "
        "policy.safetensors (the best policy) and a checkpoint. Ctrl-C and SIGTERM save first."
    )
    parser.epilog = "example: relive train sac Pendulum-v1 seed=1 total_frames=2e4"
    parser.add_argument(
        "words",
        metavar="ALGORITHM ENV key=value",
        nargs="*",
        default=[],
        help="dqn, ddpg, td3, sac or ppo; a Gymnasium id, such as CartPole-v1; and settings to "
        "change, such as seed, total_frames, lr, batch_size or hidden_sizes",
    )
    parser.add_argument(
        "--config",
        metavar="FILE",
        type=Path,
        help="a YAML file of settings, which may name the algorithm and env; key=value wins",
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        help="the run folder, new or empty (default: runs/ALGORITHM-ENV-N, the first free N)",
    )
    parser.add_argument(
        "--resume",
        metavar="DIR",
        nargs="?",
        const="",
        help="go on from the checkpoint of the run in DIR, or in --out; a larger total_frames "
        "extends it",
    )
    parser.set_defaults(execute=execute)


def execute(arguments: argparse.Namespace) -> None:
    with mistakes():
        out, resume = _folder(arguments), arguments.resume is not None
        settings = _settings(arguments.words, arguments.config, complete=not resume)
        from relive.runtime.interrupts import always
        from relive.training.command.run import Run

        try:
            run = Run(settings, out, resume=resume)
        except (MemoryError, RuntimeError) as error:  # as torch reports a failed allocation
            if isinstance(error, RuntimeError) and type(error) is not RuntimeError:
                raise  # such as a signal handler's
            raise CommandError(f"cannot set up the run: {error}", MISTAKE) from error

    trainer = run.trainer
    start = f", from frame {trainer.collected_frames:,}" if resume else ""
    received: list[int] = []
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with always(run.close), always(_set_handlers, handlers):
            _set_handlers(dict.fromkeys(handlers, _stopper(trainer.request_stop, received)))
            for note in run.notes:
                print(f"relive: warning: {note}", file=sys.stderr)
            print(
                f"Training {run.algorithm_name} on {run.env_id} into {run.folder}{start}",
                flush=True,
            )
            run.train()
    except (FloatingPointError, MemoryError, OSError) as error:
        if isinstance(error, TimeoutError) and error.errno is None:  # a signal handler's
            raise
        raise CommandError(f"training stopped: {error}", FAILED) from error
    finally:
        if run.best is not None:
            print(
                f"Best policy: mean return {run.best.mean:.1f} over {run.config.eval_episodes} "
                f"episodes at frame {run.best.frames:,}, saved in {run.folder}"
            )
    if received and trainer.collected_frames < trainer.total_frames:
        raise CommandError(
            f"stopped and saved at frame {trainer.collected_frames:,}; "
            f"to go on: relive train --resume {shlex.quote(str(run.folder))}",
            status_of_signal(received[0]),
        )


def _folder(arguments: argparse.Namespace) -> Path | None:
    out = None if arguments.out is None else Path(os.path.expanduser(arguments.out))
    resumed = Path(os.path.expanduser(arguments.resume or ""))
    if out is not None and arguments.resume and not resumed.exists():
        from relive.training.algorithms import ALGORITHMS

        # It is the command's next word, which argparse took for DIR.
        word, words = arguments.resume, arguments.words
        arguments.words = [word, *words] if word in ALGORITHMS else [*words, word]
    elif arguments.resume:
        if out is not None and out.resolve() != resumed.resolve():
            raise ValueError("a run resumes in its own folder, so --out must not name another")
        return resumed
    if out is None and arguments.resume is not None:
        raise ValueError("--resume needs the run's folder, after it or in --out")
    return out


def _settings(words: list[str], config: Path | None, *, complete: bool) -> dict[str, str]:
    from relive.training.command.config_file import read_settings

    settings = {} if config is None else read_settings(config)
    positions = ["algorithm", "env"]
    for word in words:
        key, equals, text = word.partition("=")
        if not (equals or positions):
            raise ValueError(f"expected key=value, got {word!r}")
        settings |= {key: text} if equals else {positions.pop(0): word}
    if complete and (missing := [key.upper() for key in positions if key not in settings]):
        raise ValueError(f"required: {' and '.join(missing)} (see 'relive train --help')")
    return settings


def _stopper(
    stop: Callable[[], None], received: list[int]
) -> Callable[[int, FrameType | None], None]:
    """A handler: the first Ctrl-C or SIGTERM asks to stop; a second Ctrl-C does not wait."""

    def handle(number: int, frame: FrameType | None) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)
        stop()

    return handle


def _set_handlers(handlers: dict[signal.Signals, Any]) -> None:
    for number, handler in handlers.items():
        signal.signal(number, handler)
