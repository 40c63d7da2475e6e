"""``relive convert``."""

import argparse

from relive.cli.errors import MISTAKE, CommandError, mistakes, printable, typed_path
from relive.cli.progress import busy


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = "Turn a TorchRL checkpoint or a local Minari dataset into a checkpoint."
    parser.add_argument("source", metavar="SOURCE", help="its folder, or a local Minari id")
    parser.add_argument(
        "destination", metavar="DESTINATION", type=typed_path, help="new or empty folder"
    )
    parser.set_defaults(execute=execute)


def execute(arguments: argparse.Namespace) -> None:
    from relive.inspection.conversion import convert

    try:
        with mistakes():
            records = convert(arguments.source, arguments.destination, busy)
    except (ImportError, MemoryError, TypeError) as error:
        raise CommandError(f"cannot convert {arguments.source}: {error}", MISTAKE) from error
    print(printable(f"Wrote {records:,} records to {arguments.destination}"))
