"""``relive verify``."""

import argparse

from relive.cli.errors import FAILED, CommandError, mistakes, plain_warnings, printable, typed_path
from relive.cli.progress import tracked


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = "Name a checkpoint's damaged files, or a dataset's missing and cut ones."
    parser.add_argument(
        "path", metavar="PATH", type=typed_path, help="a checkpoint, a run folder or a dataset"
    )
    parser.set_defaults(execute=execute)


def execute(arguments: argparse.Namespace) -> None:
    from relive.inspection.damage import find_damage

    with mistakes(), plain_warnings():
        found = find_damage(arguments.path, tracked)
    for line in dict.fromkeys(found.damage):
        print(printable(line))
    checked = f"{found.checked:,} {found.unit}"
    if found.damage:
        raise CommandError(f"{len(found.damage):,} of {checked} failed the check", FAILED)
    verdict = "are intact" if found.unit == "files" else "have a readable first and last step"
    print(printable(f"{arguments.path}: all {checked} {verdict}"))
