"""Finding every damaged file of a checkpoint."""

import fcntl
from collections.abc import Callable, Iterable
from pathlib import Path

import safetensors

from relive.checkpoint.descriptors import locked
from relive.checkpoint.folder import CheckpointError, FolderReader
from relive.inspection.paths import POLICY_FILE, checkpoint_in, find_checkpoint, is_run

Track = Callable[[list[str]], Iterable[str]]


def find_damage(path: Path, track: Track) -> tuple[int, list[str]]:
    """The number of files checked, and a line for each damaged one. Holds one chunk at a time."""
    if not (is_run(path) and (policy := path / POLICY_FILE).exists()):
        return _of_checkpoint(checkpoint_in(path), track)
    folder = find_checkpoint(path)
    files, damage = (0, []) if folder is None else _of_checkpoint(folder, track)
    return files + 1, damage + _of_policy(policy)


def _of_policy(file: Path) -> list[str]:
    """It has no checksum, so only its header and its length can be checked."""
    try:
        safetensors.deserialize(file.read_bytes())  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        return [f"{file} is truncated or damaged: {error}"]
    return []


def _of_checkpoint(folder: Path, track: Track) -> tuple[int, list[str]]:
    with locked(folder, fcntl.LOCK_SH):  # `reading` would stop at the first wrong size
        try:
            reader = FolderReader(folder)
        except CheckpointError as error:
            return 1, [f"{error}; without it the chunks cannot be checked"]
        damage = []
        for name in track(list(reader.chunks)):
            try:
                reader.chunk(name)
            except CheckpointError as error:
                damage.append(str(error))
            except OSError as error:
                if error.errno is None:  # a signal handler's
                    raise
                damage.append(f"{folder / name} cannot be read: {error.strerror}")
        return len(reader.chunks) + 1, damage
