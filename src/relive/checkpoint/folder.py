"""Reading a checkpoint's files: a manifest, and chunks that are named by their checksum."""

from __future__ import annotations

import errno
import fcntl
import json
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xxhash

from relive.checkpoint.descriptors import locked, opened
from relive.runtime.interrupts import contextmanager
from relive.runtime.refusals import is_refusal

FORMAT, VERSIONS = "relive-checkpoint", (1, 2)
MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 64 << 20

CHUNK_NAME = re.compile(r"[0-9a-f]{32}\.safetensors")

PathLike = str | os.PathLike[str]


class CheckpointError(ValueError):
    """A checkpoint or disk-backed buffer is damaged, too new, or does not fit the buffer.

    The message names the file and the cause. Whatever was to load it is as it was.
    """


class OtherVersion(CheckpointError):
    pass


def full_path(path: PathLike) -> Path:
    """A path as people type it. It stays the same if the working directory changes."""
    return Path(os.path.expanduser(os.fsdecode(path))).absolute()


def _checksum(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def chunk_name(data: bytes) -> str:
    return f"{_checksum(data)}.safetensors"


def body_checksum(body: dict[str, Any]) -> str:
    return _checksum(json.dumps(body, sort_keys=True, separators=(",", ":")).encode())


def read_file(path: Path, limit: int) -> bytes:
    try:
        # No link is followed out of the folder, and a pipe cannot block us.
        with opened(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK) as fd:
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode):
                raise CheckpointError(f"{path} is not a regular file")
            if (size := status.st_size) > limit:
                raise CheckpointError(f"{path} has {size:,} bytes, more than its {limit:,}")
            with open(fd, "rb", buffering=0, closefd=False) as file:
                return file.readall()
    except OSError as error:
        cause = {errno.ENOENT: "is missing", errno.ELOOP: "is a link"}.get(error.errno or 0)
        if cause is None:
            raise
        raise CheckpointError(f"{path} {cause}") from None


def read_chunk(path: Path, size: int) -> bytes:
    data = read_file(path, size)
    if chunk_name(data) != path.name:
        raise CheckpointError(f"{path} is damaged: its checksum does not match")
    return data


def status_of(path: Path) -> os.stat_result | None:
    """`os.path.lexists` would take a handler's `TimeoutError` for a missing file."""
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


class FolderReader:
    """`body` is the manifest's checked content; `chunks` maps each chunk's name to its size."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.manifest = path = directory / MANIFEST
        text = read_file(path, MAX_MANIFEST_BYTES)
        try:
            manifest = json.loads(text)
            form, version = manifest["format"], manifest["version"]
            if form == FORMAT and version in VERSIONS:
                self.body: dict[str, Any] = manifest["body"]
                intact = manifest["checksum"] == body_checksum(self.body)
                self.chunks: dict[str, int] = dict(self.body["chunks"])
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            if not is_refusal(error):
                raise
            raise CheckpointError(
                f"{path} is damaged, or is no Relive manifest: {error!r}"
            ) from None
        if form != FORMAT:
            raise CheckpointError(f"{path} is no Relive manifest")
        if version not in VERSIONS:
            raise OtherVersion(
                f"{path} has format version {version!r}, and this Relive reads up to version "
                f"{VERSIONS[-1]}; a newer Relive may read it"
            )
        if not intact:
            raise CheckpointError(f"{path} is damaged: its checksum does not match")
        for name, size in self.chunks.items():
            if not (isinstance(name, str) and CHUNK_NAME.fullmatch(name) and type(size) is int):
                raise CheckpointError(f"{path} names an invalid chunk {name!r}")

    def check_sizes(self) -> None:
        """Find missing and truncated chunks before any work is done."""
        for name, size in self.chunks.items():
            path = self.directory / name
            if (status := status_of(path)) is None:
                raise CheckpointError(f"{path} is missing")
            if not stat.S_ISLNK(status.st_mode) and (found := status.st_size) != size:
                raise CheckpointError(
                    f"{path} is truncated or damaged: {found:,} bytes of {size:,}"
                )

    def chunk(self, name: str) -> bytes:
        return read_chunk(self.directory / name, self.chunks[name])

    def is_in_reach(self) -> bool:
        """For a copy in another process: whether that finds this very checkpoint at its path."""
        try:
            if FolderReader(self.directory).body != self.body:
                return False
            self.check_sizes()
        except (CheckpointError, NotADirectoryError, PermissionError):
            return False
        return True


@contextmanager
def reading(path: PathLike, *, whole: bool = True) -> Iterator[FolderReader]:
    """No save changes the folder inside this block.

    Unless the `whole` is to be read, a missing chunk is an error only once it is needed.
    """
    directory = full_path(path)
    with locked(directory, fcntl.LOCK_SH):
        reader = FolderReader(directory)
        if whole:
            reader.check_sizes()
        yield reader
