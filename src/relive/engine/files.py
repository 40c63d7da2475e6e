"""The named file of a disk-backed buffer."""

from __future__ import annotations

import errno
import fcntl
import os
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from relive import _native
from relive.engine.header import ON_TRIAL, REPLACED, UNWRITTEN, Header
from relive.engine.memory import PAGE, FileMemory
from relive.engine.store import Store
from relive.runtime.interrupts import all_or_none, always, contextmanager

FILE_NAME = "buffer.relive"
_DRAFT_NAME = f"{FILE_NAME}.new"

_subfolder: ContextVar[str] = ContextVar("subfolder", default="")


@contextmanager
def in_subfolder(name: str) -> Iterator[None]:
    """Storages made in this block go one folder deeper, so that shards can share a factory."""
    with always(_subfolder.set, _subfolder.get()):
        _subfolder.set(name)
        yield


def buffer_folder(scratch_dir: str | os.PathLike[str]) -> Path:
    return Path(scratch_dir, _subfolder.get()).expanduser().absolute()


@contextmanager
def creating(directory: Path, *, replace: bool, is_finished: bool = False) -> Iterator[FileMemory]:
    """A new file, which gets its name once the block has made an arena in it.

    Processes that use a file hold a shared `flock` on it. Unless it `is_finished` by then, it
    counts as a failed attempt until it has room for records.
    """
    path, draft = directory / FILE_NAME, directory / _DRAFT_NAME
    fd = os.open(draft, os.O_RDWR | os.O_CREAT, 0o600)
    memory = FileMemory(fd, on_disk=True, name=str(path))
    with all_or_none() as outcome:
        outcome.if_failed(fcntl.flock, fd, fcntl.LOCK_UN)
        if not (_is_alone(fd) and is_file_of(fd, draft)):
            raise FileExistsError(f"another process is making a buffer in {directory}")
        outcome.if_failed(_remove, fd, draft)
        with _existing(path) as old:
            if old is not None and not replace and not _was_never_used(old):
                raise FileExistsError(
                    f"{directory} already holds a buffer; use relive.attach to go on with it, "
                    "or pass existsok=True to discard it"
                )
            os.ftruncate(fd, 0)
            yield memory
            if not is_finished:
                words = Header(memory.map(0, PAGE)).words
                words[UNWRITTEN], words[ON_TRIAL] = 1, os.getpid()
            if old is not None and (header := _header_of(old)) is not None:
                outcome.if_failed(header.words.__setitem__, REPLACED, 0)
                header.words[REPLACED] = 1  # first, so that a kill leaves no writer unaware
        outcome.if_done(_rename, fd, draft, path)
        outcome.if_done(fcntl.flock, fd, fcntl.LOCK_SH)


@contextmanager
def opening(directory: Path) -> Iterator[tuple[FileMemory, bool]]:
    """The file, and whether nobody else has it open. If so, others wait until the block ends."""
    path = directory / FILE_NAME
    try:
        fd = os.open(path, os.O_RDWR)
    except FileNotFoundError:
        raise FileNotFoundError(f"{directory} holds no disk-backed buffer ({FILE_NAME})") from None
    memory = FileMemory(fd, on_disk=True, name=str(path))
    with all_or_none() as outcome:
        outcome.if_failed(fcntl.flock, fd, fcntl.LOCK_UN)
        if not (alone := _is_alone(fd)):
            fcntl.flock(fd, fcntl.LOCK_SH)
        yield memory, alone
        header = Header(memory.map(0, PAGE))
        # It may be a hard link to a replaced file, or one whose successor's maker was killed.
        if header.words[REPLACED] and alone and not _has_successor(path) and is_file_of(fd, path):
            header.words[REPLACED] = 0
        fcntl.flock(fd, fcntl.LOCK_SH)
        # The lock is let go for an instant, in which another may have found itself alone.
        if (reason := header.why_elsewhere()) is not None:
            raise RuntimeError(reason)


def remove(directory: Path, store: Store) -> bool:
    """Held. Delete the store's file unless another replaced it, and then an empty `directory`."""
    arena = store.arena
    assert isinstance(arena.memory, FileMemory)
    path = directory / FILE_NAME
    if is_ours := is_file_of(arena.memory.fd, path):
        with always(_remove, arena.memory.fd, path):
            arena.words[REPLACED] = 1
            store.wake()
    return remove_if_empty(directory) or is_ours


def remove_if_empty(directory: Path) -> bool:
    try:
        directory.rmdir()
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.ENOENT, errno.ENOTDIR, errno.EBUSY):
            raise
        return False
    return True


@contextmanager
def _existing(path: Path) -> Iterator[BinaryIO | None]:
    if not path.exists():
        yield None
        return
    with path.open("r+b") as file, always(fcntl.flock, file, fcntl.LOCK_UN):
        yield file


def _was_never_used(file: BinaryIO) -> bool:
    """Whether it is what a failed attempt left, which must not stand in the way of the next."""
    alone, header = _is_alone(file.fileno()), _header_of(file)
    if header is None or not header.words[UNWRITTEN]:
        return False
    return alone or header.words[ON_TRIAL] == os.getpid()


def _has_successor(path: Path) -> bool:
    """Whether a process is about to put a new file at `path`."""
    with _existing(path.with_name(_DRAFT_NAME)) as draft:
        return draft is not None and not _is_alone(draft.fileno())


def _header_of(file: BinaryIO) -> Header | None:
    if os.fstat(file.fileno()).st_size < PAGE:
        return None
    header = Header(_native.map_memory(file.fileno(), 0, PAGE))
    return header if header.is_signed else None


def _is_alone(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_file_of(fd: int, path: Path) -> bool:
    return path.exists() and os.path.samestat(os.fstat(fd), path.stat())


def _rename(fd: int, draft: Path, path: Path) -> None:
    if is_file_of(fd, draft):
        draft.replace(path)


def _remove(fd: int, draft: Path) -> None:
    if is_file_of(fd, draft):
        draft.unlink()
