"""``relive verify``."""

import argparse

from relive.cli.errors import FAILED, CommandError, mistakes, printable, typed_path
from relive.cli.progress import tracked


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = "Check every checksum of a checkpoint, and name each damaged file."
    parser.add_argument(
        "path", metavar="PATH", type=typed_path, help="a checkpoint or a run folder"
    )
    parser.set_defaults(execute=execute)


def execute(arguments: argparse.Namespace) -> None:
    from relive.inspection.damage import find_damage

    with mistakes():
        files, damage = find_damage(arguments.path, lambda names: tracked(names, "checking"))
    for line in damage:
        print(printable(line))
    if damage:
        raise CommandError(f"{len(damage):,} of {files:,} files failed the check", FAILED)
    print(printable(f"{arguments.path}: all {files:,} files are intact"))
