"""The ``relive`` command. Commands import torch only when they run, so that help is instant."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from relive.cli import train
from relive.cli.errors import INTERRUPTED, MISTAKE, CommandError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CommandError(f"{message} (see '{self.prog} --help')", MISTAKE)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    parser = _Parser(prog="relive", description="Experience replay for PyTorch.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    train.declare(commands.add_parser("train", help="train an agent on a Gymnasium environment"))
    try:
        # argparse stops filling a list of positionals at the first option; it leaves the rest.
        arguments, rest = parser.parse_known_args(argv)
        if rest and ("overrides" not in arguments or any(word.startswith("-") for word in rest)):
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        if rest:
            arguments.overrides = [*arguments.overrides, *rest]
        arguments.execute(arguments)
    except CommandError as error:
        print("relive:", *str(error).split(), file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        print("relive: interrupted", file=sys.stderr)
        return INTERRUPTED
    return 0
