"""The files of a zarr group, in a folder or in a zip file."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from relive.datasets.formats.archives import data_offset
from relive.datasets.formats.arrays import read_bytes

WHOLE = slice(None)


class Store(Protocol):
    def below(self, name: str) -> Store:
        """The part of it in one folder."""

    def folders(self) -> list[str]: ...

    def get(self, name: str, span: slice = WHOLE) -> bytes | None:
        """Some of a file's bytes, or None if there is no such file."""


@dataclass(frozen=True)
class Folder:
    path: Path

    def below(self, name: str) -> Folder:
        return Folder(self.path / name)

    def folders(self) -> list[str]:
        return sorted(each.name for each in self.path.iterdir() if each.is_dir())

    def get(self, name: str, span: slice = WHOLE) -> bytes | None:
        try:
            file = (self.path / name).open("rb", buffering=0)
        except FileNotFoundError:
            self.path.stat()  # which raises if the whole array is gone
            return None
        with file:
            start, stop, _ = span.indices(os.fstat(file.fileno()).st_size)
            return read_bytes(file, start, stop - start)


class _Member(NamedTuple):
    header_offset: int
    size: int
    method: int


@dataclass(frozen=True)
class Archive:
    path: Path
    members: dict[str, _Member]

    @classmethod
    def of(cls, path: Path, members: Iterable[zipfile.ZipInfo]) -> Archive:
        places = {
            each.filename: _Member(each.header_offset, each.compress_size, each.compress_type)
            for each in members
        }
        return cls(path, places)

    def below(self, name: str) -> Archive:
        prefix = f"{name}/" if name else ""
        members = {
            each.removeprefix(prefix): member
            for each, member in self.members.items()
            if each.startswith(prefix)
        }
        return Archive(self.path, members)

    def folders(self) -> list[str]:
        return sorted({name.partition("/")[0] for name in self.members if "/" in name})

    def get(self, name: str, span: slice = WHOLE) -> bytes | None:
        if (member := self.members.get(name)) is None:
            return None
        with self.path.open("rb", buffering=0) as file:
            offset = data_offset(file, member.header_offset)
            if member.method == zipfile.ZIP_STORED:
                start, stop, _ = span.indices(member.size)
                return read_bytes(file, offset + start, stop - start)
            if member.method != zipfile.ZIP_DEFLATED:
                raise ValueError(f"{name} is neither stored nor deflated; unzip the file")
            return zlib.decompress(read_bytes(file, offset, member.size), -zlib.MAX_WBITS)[span]
