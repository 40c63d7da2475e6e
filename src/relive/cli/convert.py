"""``relive convert``."""

import argparse
import re

from relive.cli.errors import MISTAKE, CommandError, mistakes, plain_warnings, printable, typed_path
from relive.cli.progress import busy

_OPTIONS = ("format", "codec", "quality", "fps", "task", "episodes", "exclude", "rename")
_MOST_EPISODES = 10_000_000
Key = tuple[str, ...]


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = "Write a dataset or a checkpoint in another format."
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a dataset, a local Minari id, or a checkpoint")
    add("destination", metavar="DESTINATION", type=typed_path, help="new file or empty folder")
    add(
        "--format",
        choices=["lerobot", "minari", "hdf5", "npz", "relive"],
        help="by default a Relive checkpoint, unless DESTINATION ends in .hdf5, .h5 or .npz",
    )
    add("--codec", choices=["jpeg", "h264", "av1"], help="for cameras; without it, lossless")
    add("--quality", type=int, metavar="N", help="the codec's, from 1 to 100; higher is better")
    add("--fps", type=float, metavar="N", help="steps in a second; by default the source's")
    add("--task", metavar="TEXT", help="what every episode does")
    add("--episodes", type=_episodes, metavar="LIST", help="only these, such as 0-9,15")
    add("--exclude", type=_key, action="append", metavar="KEY", help="such as info/seed")
    add("--rename", type=_renaming, action="append", metavar="OLD=NEW", help="rename a key")
    parser.set_defaults(execute=execute)


def execute(arguments: argparse.Namespace) -> None:
    from relive.inspection.conversion import convert

    options = {name: value for name in _OPTIONS if (value := vars(arguments)[name]) is not None}
    if "rename" in options:
        options["rename"] = dict(options["rename"])
    try:
        with mistakes(), plain_warnings():
            records = convert(arguments.source, arguments.destination, busy, options)
    except (KeyError, MemoryError, TypeError) as error:
        cause = error.args[0] if isinstance(error, KeyError) else error
        raise CommandError(f"cannot convert {arguments.source}: {cause}", MISTAKE) from error
    print(printable(f"Wrote {records:,} records to {arguments.destination}"))


def _episodes(text: str) -> list[int]:
    numbers: list[int] = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*", part)
        if not (span := found and range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise argparse.ArgumentTypeError(f"expected numbers such as 0-9,15; got {text!r}")
        if len(numbers) + len(span) > _MOST_EPISODES:
            raise argparse.ArgumentTypeError(f"that is more than {_MOST_EPISODES:,} episodes")
        numbers += span
    return numbers


def _key(text: str) -> Key:
    return tuple(text.split("/"))


def _renaming(text: str) -> tuple[Key, Key]:
    old, _, new = text.partition("=")
    if not (old and new):
        raise argparse.ArgumentTypeError(f"expected OLD=NEW; got {text!r}")
    return _key(old), _key(new)
