"""Replacing a folder's checkpoint atomically: new chunks first, and the manifest last.

Other processes may write some of the chunks. Each does so in an *inbox*, a subfolder with a random
name, and only the holder of the folder's lock moves chunks out of there. So one that outlives its
save can touch no file of a later one, and stops when its inbox is gone.
"""

from __future__ import annotations

import _thread
import errno
import fcntl
import json
import os
import secrets
import stat
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from relive.checkpoint.descriptors import locked, opened
from relive.checkpoint.folder import (
    CHUNK_NAME,
    FORMAT,
    MANIFEST,
    MAX_MANIFEST_BYTES,
    CheckpointError,
    FolderReader,
    OtherVersion,
    PathLike,
    body_checksum,
    chunk_name,
    full_path,
    read_chunk,
    read_file,
    status_of,
)
from relive.runtime.interrupts import always, contextmanager

_NEXT_MANIFEST = "manifest.json.relive-next"
# Lists the chunks that a save under way may leave behind, so that the next one can tell them
# from other people's files.
_UNFINISHED = "unfinished.relive-save"
_INBOXES = "parts.relive-save"
_OUT_OF_REACH = {errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.EROFS}
_REMOVAL_ATTEMPTS = 5


class ChunkWriter(Protocol):
    directory: Path
    version: int  # raised by what an older Relive could not read

    def add(self, data: bytes) -> str:
        """Store a chunk unless it is there, and return its name."""

    def reuse(self, name: str) -> bytes:
        """A chunk of the previous checkpoint, checked, which the new one may then name."""


class Inbox(NamedTuple):
    path: Path
    published: dict[str, int]  # the sizes of the previous checkpoint's chunks


class Delivered(NamedTuple):
    """The chunks that a part of a checkpoint needs."""

    sizes: dict[str, int]
    files: dict[str, Path]  # of those that are new, and durable in an inbox
    version: int


class _Background:
    """Writes one chunk while the next is encoded."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pending: tuple[Path, bytes] | None = None

    def start(self, path: Path, data: bytes) -> None:
        self.finish()
        self._pending = path, data
        # An exception can leave `Thread.start` and `join` wrong about whether the thread runs.
        _thread.start_new_thread(self._attempt, ())

    def finish(self) -> None:
        """Wait for the write, or make it here if the thread has not."""
        with self._lock:
            if self._pending is not None:
                _write(*self._pending)
                self._pending = None

    def cancel(self) -> None:
        with self._lock:
            self._pending = None

    def _attempt(self) -> None:
        try:
            self.finish()
        except Exception:  # the write is still pending, so the saving thread meets the error
            return


class FolderWriter:
    def __init__(self, directory: Path, directory_fd: int) -> None:
        self.directory = directory
        self.version = 1
        self.previous: dict[str, Any] = {}  # the body of the manifest being replaced
        self.sizes: dict[str, int] = {}  # of the chunks known to be whole
        self._fd = directory_fd
        self._background = _Background()
        self._previous: FolderReader | None = None
        self._published: set[str] = set()
        self._synced: set[str] = set()  # by the processes that wrote them
        self._ours = _left_behind(directory)
        if status_of(directory / MANIFEST) is not None:
            self._read_previous()

    def begin(self) -> None:
        """Clear away what killed saves left, or a run of them would fill the disk."""
        self._delete(self._ours - self._published)
        self._note(*self._published)

    def add(self, data: bytes) -> str:
        name = chunk_name(data)
        if name not in self.sizes and not self._holds(name, data):
            self._note(name)
            self._background.start(self.directory / name, data)
        self.sizes[name] = len(data)
        return name

    def reuse(self, name: str) -> bytes:
        if self._previous is None or name not in self._published:
            raise CheckpointError(f"{self.directory / name} is missing")
        self._background.finish()
        data = self._previous.chunk(name)
        self.sizes[name] = len(data)
        return data

    def new_inbox(self) -> Inbox:
        path = self.directory / _INBOXES / secrets.token_hex(16)
        path.mkdir(parents=True)
        sizes = {} if self._previous is None else self._previous.chunks
        return Inbox(path, {name: sizes[name] for name in self._published})

    def accept(self, delivered: Delivered) -> None:
        """Take over the chunks of an `InboxWriter` that has finished."""
        self._background.finish()  # which may be writing one of these names
        self._note(*delivered.files)
        for name, file in delivered.files.items():
            os.replace(file, self.directory / name)
        self._synced.update(delivered.files)
        self.sizes |= delivered.sizes
        self.version = max(self.version, delivered.version)

    def publish(self, body: dict[str, Any], chunks: set[str]) -> None:
        body = body | {"chunks": {name: self.sizes[name] for name in sorted(chunks)}}
        manifest = {"format": FORMAT, "version": self.version, "checksum": body_checksum(body)}
        text = json.dumps(
            manifest | {"body": body}, separators=(",", ":"), allow_nan=False
        ).encode()
        if len(text) > MAX_MANIFEST_BYTES:
            raise ValueError(f"the manifest would exceed its limit of {MAX_MANIFEST_BYTES:,} bytes")
        self._background.finish()
        _write(self.directory / _NEXT_MANIFEST, text)
        for name in [*(chunks - self._published - self._synced), _NEXT_MANIFEST]:
            _sync(self.directory / name)
        with _naming(self.directory / MANIFEST):
            os.fsync(self._fd)
            os.replace(self.directory / _NEXT_MANIFEST, self.directory / MANIFEST)
            os.fsync(self._fd)
        if self._previous is None:  # a lost or damaged manifest no longer says which were ours
            names = {*filter(CHUNK_NAME.fullmatch, os.listdir(self.directory))} - chunks
            self._note(*(name for name in names if _is_chunk(self.directory / name)))

    def close(self) -> None:
        """Delete the files of ours that the manifest on disk, old or new, does not need."""
        self._background.cancel()
        try:
            needed = set(FolderReader(self.directory).chunks)
        except CheckpointError:
            needed = self._published
        self._delete(self._ours - needed)

    def _delete(self, chunks: set[str]) -> None:
        _remove(self.directory / _INBOXES)
        for name in [*chunks, _NEXT_MANIFEST, _UNFINISHED]:
            (self.directory / name).unlink(missing_ok=True)

    def _read_previous(self) -> None:
        path = self.directory / MANIFEST
        try:
            self._previous = reader = FolderReader(self.directory)
            self.previous, self._published = reader.body, set(reader.chunks)
        except OtherVersion:
            raise
        except CheckpointError:
            if not any(map(CHUNK_NAME.fullmatch, os.listdir(self.directory))):
                message = "refusing to replace a file that is no Relive manifest"
                raise FileExistsError(errno.EEXIST, message, str(path)) from None

    def _holds(self, name: str, data: bytes) -> bool:
        # Read back, so that damage to an earlier save does not carry into this one.
        if _content(self.directory / name, len(data)) == data:
            return True
        self._published.discard(name)
        return False

    def _note(self, *names: str) -> None:
        self._ours.update(names)
        path, flags = self.directory / _UNFINISHED, os.O_WRONLY | os.O_CREAT | os.O_APPEND
        with _naming(path), opened(path, flags) as fd:
            _write_all(fd, "".join(f"\n{name}" for name in names).encode())


class InboxWriter:
    """Reads the previous checkpoint's chunks from their folder, and writes only to an inbox."""

    def __init__(self, inbox: Inbox) -> None:
        self.directory, self.version = inbox.path.parents[1], 1
        self._inbox, self._background = inbox, _Background()
        self._sizes: dict[str, int] = {}
        self._files: dict[str, Path] = {}
        self._name = secrets.token_hex(8)  # an earlier attempt may have used this inbox

    def is_in_reach(self) -> bool:
        """Whether this process can write to the very inbox that the save made."""
        try:
            _write(self._inbox.path / self._name, b"")
        except OSError as error:
            if error.errno not in _OUT_OF_REACH:
                raise
            return False
        return True

    def add(self, data: bytes) -> str:
        name = chunk_name(data)
        if name not in self._sizes and not (
            name in self._inbox.published and _content(self.directory / name, len(data)) == data
        ):
            self._files[name] = self._inbox.path / f"{self._name}-{name}"
            self._background.start(self._files[name], data)
        self._sizes[name] = len(data)
        return name

    def reuse(self, name: str) -> bytes:
        if name not in self._inbox.published:
            raise CheckpointError(f"{self.directory / name} is missing")
        data = read_chunk(self.directory / name, self._inbox.published[name])
        self._sizes[name] = len(data)
        return data

    def deliver(self, chunks: set[str]) -> Delivered:
        self._background.finish()
        files = {name: file for name, file in self._files.items() if name in chunks}
        for file in files.values():
            _sync(file)
        return Delivered({name: self._sizes[name] for name in chunks}, files, self.version)

    def close(self) -> None:
        self._background.cancel()


def _remove(path: Path) -> None:
    """With all that is in it. What another process keeps from going is left to the next save."""
    if (status := status_of(path)) is None:
        return
    if not stat.S_ISDIR(status.st_mode):
        return path.unlink(missing_ok=True)
    for _ in range(_REMOVAL_ATTEMPTS):
        try:
            for name in os.listdir(path):
                _remove(path / name)
            return path.rmdir()
        except OSError as error:  # a file was added meanwhile, or is open on an NFS client
            if error.errno not in (errno.ENOTEMPTY, errno.EBUSY):
                raise


def _content(path: Path, limit: int) -> bytes | None:
    try:
        return read_file(path, limit)
    except CheckpointError:
        return None


def _is_chunk(path: Path) -> bool:
    data = _content(path, MAX_MANIFEST_BYTES)
    return data is not None and chunk_name(data) == path.name


def is_free(directory: Path) -> bool:
    """Whether a folder holds nothing, or only what a first save left when it was killed."""
    listed = _left_behind(directory) | {_NEXT_MANIFEST, _UNFINISHED, _INBOXES}
    return listed.issuperset(os.listdir(directory))


def _left_behind(directory: Path) -> set[str]:
    log = _content(directory / _UNFINISHED, MAX_MANIFEST_BYTES) or b""
    return set(CHUNK_NAME.findall(log.decode(errors="replace")))


def _make_folder(folder: Path) -> None:
    if folder.exists():
        return
    if folder.is_symlink():  # whose target is yet to be made
        folder.resolve()  # which refuses a loop
        return _make_folder(folder.parent / folder.readlink())
    _make_folder(folder.parent)
    try:
        folder.mkdir()
    except FileExistsError:  # another save made it meanwhile
        return
    _sync(folder.parent)


def _write(path: Path, data: bytes) -> None:
    path.unlink(missing_ok=True)  # a link here must not lead the write elsewhere
    with _naming(path), opened(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd:
        _write_all(fd, data)
        if hasattr(os, "posix_fadvise"):  # sets the disk to work while we go on
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)


def _write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]


def _sync(path: Path) -> None:
    with _naming(path), opened(path, os.O_RDONLY) as fd:
        os.fsync(fd)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is not None:
            error.filename = str(path)
        raise


@contextmanager
def writing(path: PathLike) -> Iterator[FolderWriter]:
    """Until `publish`, the folder goes on holding its previous checkpoint."""
    _make_folder(directory := full_path(path))
    with locked(directory, fcntl.LOCK_EX) as fd:
        writer = FolderWriter(directory, fd)
        with always(writer.close):
            writer.begin()
            yield writer
