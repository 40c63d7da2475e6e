"""Paths as people type them, and rewriting a file so that a kill leaves it whole."""

import os
from pathlib import Path


def full_path(path: str | os.PathLike[str]) -> Path:
    """With ``~`` expanded, and the same place after any change of the working directory."""
    return Path(os.path.expanduser(path)).absolute()


def real_path(path: str | os.PathLike[str]) -> Path:
    """The same, and past symbolic links, even one to a folder that is yet to be made."""
    return Path(os.path.realpath(full_path(path)))


def make_folder(path: Path) -> None:
    real_path(path).mkdir(parents=True, exist_ok=True)


def replace_file(path: Path, content: bytes) -> None:
    path = real_path(path)  # a symbolic link stays one
    draft = path.with_name(f"{path.name}.tmp")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # or a power cut could leave the name on an empty file
    draft.replace(path)
