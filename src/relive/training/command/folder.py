"""The folder that a run writes to."""

import fcntl
import os
import re
import weakref
from pathlib import Path

from relive.training.command.config_file import read_settings
from relive.training.files import make_folder

CONFIG_FILE = "config.yaml"
CHECKPOINT_FOLDER = "checkpoint"
CURVE_FILE = "curve.png"


def holds_run(folder: Path) -> bool:
    return (folder / CONFIG_FILE).is_file()


def claim_folder(folder: Path, config_text: str) -> Path:
    """Take a new or empty folder by writing the run's config into it."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        hint = "; --resume goes on with its run" if holds_run(folder) else ""
        raise FileExistsError(f"{folder} already exists and is not an empty folder{hint}")
    make_folder(folder)
    # Exclusive creation: of two runs started together, only one gets the folder.
    with (folder / CONFIG_FILE).open("x", encoding="utf-8") as file:
        file.write(config_text)
    return folder


def claim_numbered_folder(parent: Path, name: str, config_text: str) -> Path:
    """Take the first free one of ``parent/name-1``, ``parent/name-2`` and so on."""
    make_folder(parent)
    stem = re.sub(r"[^\w.-]", "-", name)
    number = 1
    while True:
        try:
            return claim_folder(parent / f"{stem}-{number}", config_text)
        except FileExistsError:
            number += 1


def saved_settings(folder: Path) -> dict[str, str]:
    if not holds_run(folder):
        raise FileNotFoundError(f"{folder} is not the folder of a run: it has no {CONFIG_FILE}")
    settings = read_settings(folder / CONFIG_FILE)
    if not {"algorithm", "env"} <= settings.keys():
        raise ValueError(f"{folder / CONFIG_FILE} must name the run's algorithm and env")
    return settings


class FolderLock:
    """Keeps other runs out of a folder until ``close``, or until this process ends."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._descriptor = os.open(folder, os.O_RDONLY)
        self._close = weakref.finalize(self, os.close, self._descriptor)

    def acquire(self) -> None:
        self._flock(fcntl.LOCK_EX | fcntl.LOCK_NB)

    def close(self) -> None:
        if self._close.alive:
            self._flock(fcntl.LOCK_UN)  # first, since unlike closing it can be repeated
            self._close()

    def _flock(self, operation: int) -> None:
        try:
            fcntl.flock(self._descriptor, operation)
        except BlockingIOError:
            raise FileExistsError(f"the run in {self._folder} is still going") from None
        except OSError as error:  # some network file systems have no such locks
            if error.errno is None:  # a signal handler's
                raise
