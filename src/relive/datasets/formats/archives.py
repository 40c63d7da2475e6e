"""Members of a zip file, read by offset: a `ZipFile` has a position, which a fork would share."""

from __future__ import annotations

import struct
import zipfile
from pathlib import Path
from typing import Any

from relive.datasets.formats.arrays import read_bytes
from relive.datasets.formats.errors import checked_read

_SIGNATURE = b"PK\x03\x04"
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field


def members_of(path: Path) -> dict[str, zipfile.ZipInfo]:
    """By name; empty if it is no zip file."""
    if not path.is_file():
        return {}
    with path.open("rb") as file:
        if file.read(len(_SIGNATURE)) != _SIGNATURE:
            return {}
    with checked_read(f"{path}, which may be cut short", lambda: zipfile.ZipFile(path)) as archive:
        return {member.filename: member for member in archive.infolist()}


def data_offset(file: Any, header_offset: int) -> int:
    lengths: tuple[int, int] = _LOCAL_HEADER.unpack(
        read_bytes(file, header_offset, _LOCAL_HEADER.size)
    )
    return header_offset + _LOCAL_HEADER.size + sum(lengths)
