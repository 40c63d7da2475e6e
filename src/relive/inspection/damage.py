"""Finding every damaged file of a checkpoint."""

import fcntl
from collections.abc import Callable, Iterable
from pathlib import Path

from relive.checkpoint.descriptors import locked
from relive.checkpoint.folder import CheckpointError, FolderReader
from relive.inspection.paths import checkpoint_in


def find_damage(path: Path, track: Callable[[list[str]], Iterable[str]]) -> tuple[int, list[str]]:
    """The number of files checked, and a line for each damaged one. Holds one chunk at a time."""
    folder = checkpoint_in(path)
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
