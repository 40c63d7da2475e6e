"""Rewrites a file so that a kill leaves it whole."""

from pathlib import Path


def replace_file(path: Path, content: bytes) -> None:
    draft = path.with_suffix(".tmp")
    draft.write_bytes(content)
    draft.replace(path)
