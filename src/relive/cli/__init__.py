"""The ``relive`` command. Commands import torch only when they run, so that help is instant."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from relive import __version__
from relive.cli import convert, evaluate, inspect, train, verify
from relive.cli.errors import MISTAKE, CommandError, printable, status_of_signal


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CommandError(f"{message} (see '{self.prog} --help')", MISTAKE)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    parser = _Parser(prog="relive", description="Experience replay for PyTorch.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    train.declare(
        commands.add_parser(
            "train", help="train an agent on a Gymnasium environment", add_help=False
        )
    )
    evaluate.declare(commands.add_parser("eval", help="score the policy that a run saved"))
    inspect.declare(commands.add_parser("inspect", help="show what a buffer or a dataset holds"))
    verify.declare(commands.add_parser("verify", help="find damage in a checkpoint or a dataset"))
    convert.declare(
        commands.add_parser("convert", help="write a dataset or a checkpoint in another format")
    )
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] == "train":
        argv = train.with_settings_as_words(argv)
    try:
        # argparse stops filling a list of positionals at the first option; it leaves the rest.
        arguments, rest = parser.parse_known_args(argv)
        if rest and ("words" not in arguments or any(word.startswith("-") for word in rest)):
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        if rest:
            arguments.words = [*arguments.words, *rest]
        arguments.execute(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return status_of_signal(signal.SIGPIPE)
    except CommandError as error:
        print("relive:", *map(printable, str(error).split()), file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        print("relive: interrupted", file=sys.stderr)
        return status_of_signal(signal.SIGINT)
    return 0
