"""Resolves users' paths, and replaces files atomically."""

import os
from pathlib import Path


def full_path(path: str | os.PathLike[str]) -> Path:
    """An absolute path, with ``~`` expanded."""
    return Path(os.path.expanduser(path)).absolute()


def real_path(path: str | os.PathLike[str]) -> Path:
    """``full_path`` with symbolic links resolved, even those whose target does not exist yet."""
    return Path(os.path.realpath(full_path(path)))


def make_folder(path: Path) -> None:
    real_path(path).mkdir(parents=True, exist_ok=True)


def replace_file(path: Path, content: bytes) -> None:
    path = real_path(path)  # a symbolic link stays one
    temporary = path.with_name(f"{path.name}.tmp")
    with temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # or a power cut could leave the name on an empty file
    temporary.replace(path)
