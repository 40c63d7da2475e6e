"""Claims the folder that a run writes to."""

import re
from pathlib import Path

CONFIG_FILE = "config.yaml"


def claim_folder(folder: Path, config_text: str) -> Path:
    """Take a new or empty folder by writing the run's config into it."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} already exists and is not an empty folder")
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
