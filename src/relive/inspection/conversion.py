"""Turning other libraries' data into a checkpoint."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import relive
from relive.checkpoint.folder import full_path
from relive.checkpoint.folder_writer import is_free
from relive.checkpoint.torchrl_state import is_torchrl_checkpoint
from relive.inspection.paths import find_checkpoint, is_run


def convert(
    source: str, destination: Path, busy: Callable[[str], AbstractContextManager[Any]]
) -> int:
    """Return the number of records written."""
    _check_free(destination)
    path, theirs = full_path(source), is_torchrl_checkpoint(source)
    if not theirs and (find_checkpoint(path) is not None or is_run(path)):
        raise ValueError(f"{source} is Relive's own: a Relive checkpoint needs no converting")
    if theirs:
        with busy("reading"):
            buffer = relive.load(source)
    else:
        buffer = relive.load_minari(source)  # which shows its own progress
    _check_free(destination)  # loading may have taken minutes
    with busy("writing"):
        buffer.dumps(destination, allow_pickle=False)
    return len(buffer)


def _check_free(destination: Path) -> None:
    if destination.exists() and not (destination.is_dir() and is_free(destination)):
        raise ValueError(f"{destination} is in use; name a new or empty folder")
