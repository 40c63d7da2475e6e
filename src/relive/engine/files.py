"""The named file of a disk-backed buffer."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from relive.engine.memory import FileMemory

FILE_NAME = "buffer.relive"

_subfolder: ContextVar[str] = ContextVar("subfolder", default="")


@contextmanager
def in_subfolder(name: str) -> Iterator[None]:
    """Storages made in this block go one folder deeper, so that shards can share a factory."""
    token = _subfolder.set(name)
    try:
        yield
    finally:
        _subfolder.reset(token)


def buffer_folder(scratch_dir: str | os.PathLike[str]) -> Path:
    return Path(scratch_dir, _subfolder.get()).absolute()


def create_buffer_file(directory: Path, *, replace: bool) -> FileMemory:
    path = directory / FILE_NAME
    if replace:  # processes that have the old file open keep it
        path.unlink(missing_ok=True)
    try:
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise FileExistsError(
            f"{directory} already holds a buffer; pass existsok=True to replace it"
        ) from None
    fcntl.flock(fd, fcntl.LOCK_SH)
    return FileMemory(fd, on_disk=True, name=str(path))


def open_buffer_file(directory: Path) -> tuple[FileMemory, bool]:
    """The file, and whether nobody else has it open. If so, others wait for `admit_others`."""
    path = directory / FILE_NAME
    try:
        fd = os.open(path, os.O_RDWR)
    except FileNotFoundError:
        raise FileNotFoundError(f"{directory} holds no disk-backed buffer ({FILE_NAME})") from None
    memory = FileMemory(fd, on_disk=True, name=str(path))
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        admit_others(memory)
        return memory, False
    return memory, True


def admit_others(memory: FileMemory) -> None:
    fcntl.flock(memory.fd, fcntl.LOCK_SH)
