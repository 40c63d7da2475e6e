"""What a path from the command line holds."""

from pathlib import Path

from relive.checkpoint.folder import MANIFEST
from relive.engine.files import FILE_NAME


def live_buffer_in(path: Path) -> Path | None:
    """The directory of a disk-backed buffer. A checkpoint beside its file comes first."""
    if path.name == FILE_NAME:
        return path.parent if path.exists() else None
    return path if (path / FILE_NAME).exists() and not (path / MANIFEST).exists() else None


def checkpoint_in(path: Path) -> Path:
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    for folder in (path, path / "checkpoint"):
        if (folder / MANIFEST).exists() or any(folder.glob("[0-9a-f]" * 32 + ".safetensors")):
            return folder
    if path.name == FILE_NAME or (path / FILE_NAME).exists():
        raise ValueError(
            f"{path} is a disk-backed buffer, whose file has no checksums; "
            "save it with dumps to get a checkpoint"
        )
    raise ValueError(f"{path} is not the folder of a Relive checkpoint or run")
