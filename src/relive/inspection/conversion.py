"""Turning other libraries' data into a checkpoint."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import relive
from relive.checkpoint.folder import MANIFEST
from relive.checkpoint.torchrl_state import is_torchrl_checkpoint


def convert(
    source: str, destination: Path, busy: Callable[[str], AbstractContextManager[Any]]
) -> int:
    """Return the number of records written."""
    _check_free(destination)
    if (Path(source) / MANIFEST).exists():
        raise ValueError(f"{source} has a {MANIFEST}: a Relive checkpoint needs no converting")
    if is_torchrl_checkpoint(source):
        with busy("reading"):
            buffer = relive.load(source)
    else:
        buffer = relive.load_minari(source)  # which shows its own progress
    _check_free(destination)  # loading may have taken minutes
    with busy("writing"):
        buffer.dumps(destination, allow_pickle=False)
    return len(buffer)


def _check_free(destination: Path) -> None:
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise ValueError(f"{destination} is in use; name a new or empty folder")
