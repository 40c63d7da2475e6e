"""The folder that a run writes to."""

import fcntl
import os
import re
from contextlib import ExitStack
from pathlib import Path

from relive.training.command.config_file import read_settings

CONFIG_FILE = "config.yaml"
CHECKPOINT_FOLDER = "checkpoint"


def claim_folder(folder: Path, config_text: str) -> Path:
    """Take a new or empty folder by writing the run's config into it."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        hint = "; --resume goes on with its run" if (folder / CONFIG_FILE).exists() else ""
        raise FileExistsError(f"{folder} already exists and is not an empty folder{hint}")
    folder.mkdir(parents=True, exist_ok=True)
    # Exclusive creation: of two runs started together, only one gets the folder.
    with (folder / CONFIG_FILE).open("x", encoding="utf-8") as file:
        file.write(config_text)
    return folder


def claim_numbered_folder(parent: Path, name: str, config_text: str) -> Path:
    """Take the first free one of ``parent/name-1``, ``parent/name-2`` and so on."""
    parent.mkdir(parents=True, exist_ok=True)
    stem = re.sub(r"[^\w.-]", "-", name)
    number = 1
    while True:
        try:
            return claim_folder(parent / f"{stem}-{number}", config_text)
        except FileExistsError:
            number += 1


def saved_settings(folder: Path) -> dict[str, str]:
    if not (folder / CONFIG_FILE).is_file():
        raise FileNotFoundError(f"{folder} is not the folder of a run: it has no {CONFIG_FILE}")
    settings = read_settings(folder / CONFIG_FILE)
    if not {"algorithm", "env"} <= settings.keys():
        raise ValueError(f"{folder / CONFIG_FILE} must name the run's algorithm and env")
    return settings


def occupy(folder: Path) -> ExitStack:
    """Keep other runs out until the result is closed, or this process ends."""
    with ExitStack() as occupation:
        descriptor = os.open(folder, os.O_RDONLY)
        occupation.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileExistsError(f"the run in {folder} is still going") from None
        except OSError:  # some network file systems have no such locks
            pass
        return occupation.pop_all()
