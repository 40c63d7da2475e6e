"""Paths that a dataset's metadata gives, which anyone may have written."""

from __future__ import annotations

from pathlib import Path, PureWindowsPath


def inside(folder: Path, relative: str) -> Path:
    """`folder / relative`, or a ValueError if that would leave the folder.

    Links are followed wherever they lead, since a Hugging Face cache consists of them.
    """
    path = PureWindowsPath(relative)  # which knows both kinds of separator
    if path.anchor or ".." in path.parts or "\0" in relative:
        raise ValueError(f"The metadata in {folder} names {relative!r}, which is not inside it")
    return folder / relative
