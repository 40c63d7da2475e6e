"""Making a file or a folder appear whole, or not at all."""

from __future__ import annotations

import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import xxhash

from relive.checkpoint.descriptors import locked, opened
from relive.runtime.interrupts import always, contextmanager


def check_free(destination: Path, *, is_folder: bool) -> None:
    if not os.path.lexists(destination):
        return
    if not is_folder:
        raise FileExistsError(f"{destination} is in use; name a new file")
    if not destination.is_dir() or os.listdir(destination):
        raise FileExistsError(f"{destination} is in use; name a new or empty folder")
    if os.path.ismount(destination) or destination.samefile("."):
        raise ValueError(
            f"{destination} cannot be replaced in one step, since it is a mount point or the "
            "working directory; name a folder inside it"
        )


@contextmanager
def staging(destination: Path) -> Iterator[Path]:
    """Gives an empty hidden folder beside `destination` to work in, and removes it afterwards.

    It is within one that is named after the destination and locked, so the next export can clear
    what a killed one left.
    """
    name = xxhash.xxh3_64_hexdigest(os.fsencode(destination.name))
    outer = destination.with_name(f".relive-export-{name}")
    folder, is_ours = outer / "work", False
    with always(_remove_if_empty, outer):
        outer.mkdir(parents=True, exist_ok=True)
        try:
            with locked(outer, fcntl.LOCK_EX | fcntl.LOCK_NB), always(_remove, folder):
                is_ours = True
                _remove(folder)
                folder.mkdir()
                yield folder
        except BlockingIOError:
            if is_ours:
                raise
            raise FileExistsError(f"another export is writing {destination}") from None


def publish(made: Path, destination: Path) -> None:
    for path in (*made.rglob("*"), made):
        _sync(path)
    check_free(destination, is_folder=made.is_dir())  # again, since writing may have taken hours
    os.rename(made, destination)
    _sync(destination.parent)


def _remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


def _remove_if_empty(folder: Path) -> None:
    if folder.is_dir() and not os.listdir(folder):
        folder.rmdir()


def _sync(path: Path) -> None:
    with opened(path, os.O_RDONLY) as fd:
        os.fsync(fd)
