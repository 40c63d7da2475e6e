"""``relive train``."""

import argparse
import os
import re
import shlex
import shutil
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

from relive.cli.errors import FAILED, MISTAKE, CommandError, mistakes, status_of_signal

if TYPE_CHECKING:
    from relive.training.command.curve import Score
    from relive.training.command.run import Run

_OPTIONS = ("--config", "--help", "--out", "--resume")
_SETTING = re.compile(r"[\w.]+=")


class _Help(argparse.Action):
    """After an algorithm's name it also lists the settings, for which it must import torch."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        settings = ""
        if names := [word for word in namespace.words if "=" not in word]:
            from relive.training.command.help import settings_help

            with mistakes():
                settings = f"\n{settings_help(names[0], shutil.get_terminal_size().columns - 2)}\n"
        print(parser.format_help(), settings, sep="", end="")
        parser.exit()


def declare(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s ALGORITHM ENV [key=value ...] [--config FILE] [--out DIR] [--resume [DIR]]"
    )
    parser.description = (
        "Train an agent. The run folder gets config.yaml (every setting), metrics.csv, curve.png, "
        "policy.safetensors (the best policy) and a checkpoint. Ctrl-C and SIGTERM save first."
    )
    parser.epilog = "example: relive train sac Pendulum-v1 seed=1 total_frames=2e4 num_envs=4"
    parser.add_argument(
        "words",
        metavar="ALGORITHM ENV key=value",
        nargs="*",
        default=[],
        help="dqn, ddpg, td3, sac or ppo; a Gymnasium id, such as CartPole-v1, or your own "
        "module:Class; and settings to change, as seed=3 or --seed 3",
    )
    parser.add_argument(
        "-h",
        "--help",
        action=_Help,
        nargs=0,
        help="show this; after ALGORITHM, also its settings and their defaults",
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
        help="go on with the run in DIR, or in --out, or start it if there is none yet; a larger "
        "total_frames extends it",
    )
    parser.set_defaults(execute=execute)


def with_settings_as_words(argv: Sequence[str]) -> list[str]:
    """Turns ``--eval-episodes 3`` into ``eval_episodes=3``, and a bare ``--noisy`` into true.

    argparse cannot, since the settings depend on the algorithm.
    """
    words, rest = [], list(argv)
    while rest:
        option, equals, value = (word := rest.pop(0)).partition("=")
        if not option.startswith("--") or any(known.startswith(option) for known in _OPTIONS):
            words.append(word)
            continue
        if not equals:
            has_value = rest and not (rest[0].startswith("--") or _SETTING.match(rest[0]))
            value = rest.pop(0) if has_value else "true"
        words.append(f"{option[2:].replace('-', '_')}={value}")
    return words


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
    start = f", from frame {trainer.collected_frames:,}" if run.is_resumed else ""
    received: list[int] = []
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with always(run.close), always(_set_handlers, handlers):
            _set_handlers(dict.fromkeys(handlers, _stopper(trainer.request_stop, received)))
            for note in run.settings.notes():
                print(f"relive: warning: {note}", file=sys.stderr)
            print(f"Training {run.title} into {run.folder}{start}", flush=True)
            run.train()
    except (FloatingPointError, MemoryError, OSError) as error:
        if isinstance(error, TimeoutError) and error.errno is None:  # a signal handler's
            raise
        raise CommandError(f"training stopped: {error}", FAILED) from error
    finally:
        _summarize(run)
    if received and trainer.collected_frames < trainer.total_frames:
        raise CommandError(
            f"stopped and saved at frame {trainer.collected_frames:,}; "
            f"to go on: relive train --resume {shlex.quote(str(run.folder))}",
            status_of_signal(received[0]),
        )


def _summarize(run: "Run") -> None:
    from relive.training.command.folder import CURVE_FILE

    def describe(score: "Score") -> str:
        episodes = run.config.eval_episodes
        return f"mean return {score.mean:.1f} over {episodes} episodes at frame {score.frames:,}"

    if run.last is not None:
        print(f"Last evaluation: {describe(run.last)}")
    if run.best is not None:
        print(f"Best policy: {describe(run.best)}, saved in {run.folder}")
        print(f"Learning curve: {run.folder / CURVE_FILE}")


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
        key, text = (key, text) if equals else (positions.pop(0), word)
        settings.pop(key, None)  # so that it comes last, and also wins over its other names
        settings[key] = text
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
