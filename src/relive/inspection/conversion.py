"""Turning other libraries' data into a checkpoint."""

from pathlib import Path

import relive
from relive.checkpoint.folder import MANIFEST
from relive.checkpoint.torchrl_state import is_torchrl_checkpoint


def convert(source: str, destination: Path) -> int:
    """Return the number of records written."""
    _check_free(destination)
    if (Path(source) / MANIFEST).exists():
        raise ValueError(f"{source} has a {MANIFEST}: a Relive checkpoint needs no converting")
    buffer = relive.load(source) if is_torchrl_checkpoint(source) else relive.load_minari(source)
    _check_free(destination)  # loading may have taken minutes
    buffer.dumps(destination, allow_pickle=False)
    return len(buffer)


def _check_free(destination: Path) -> None:
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise ValueError(f"{destination} is in use; name a new or empty folder")
