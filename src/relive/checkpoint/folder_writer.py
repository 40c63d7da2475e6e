"""Replacing a folder's checkpoint atomically: new chunks first, and the manifest last."""

from __future__ import annotations

import errno
import fcntl
import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from relive.checkpoint.folder import (
    CHUNK_NAME,
    FORMAT,
    MANIFEST,
    MAX_MANIFEST_BYTES,
    VERSION,
    CheckpointError,
    FolderReader,
    OtherVersion,
    PathLike,
    body_checksum,
    chunk_name,
    locked,
    read_file,
)

_NEXT_MANIFEST = "manifest.json.relive-next"
# Lists the chunks that a save under way may leave behind, so that the next one can tell them
# from other people's files.
_UNFINISHED = "unfinished.relive-save"


class _Background(threading.Thread):
    """Writes one chunk while the next is encoded."""

    def __init__(self, write: Callable[[str, bytes], None], name: str, data: bytes) -> None:
        super().__init__(target=write, args=(name, data), name="relive-save")
        self._error: Exception | None = None
        self.start()

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:
            self._error = error

    def finish(self) -> None:
        self.join()
        if self._error is not None:
            raise self._error


class FolderWriter:
    def __init__(self, directory: Path, directory_fd: int) -> None:
        self.directory = directory
        self.previous: dict[str, Any] = {}  # the body of the manifest being replaced
        self.sizes: dict[str, int] = {}  # of the chunks known to be whole
        self._fd = directory_fd
        self._writing: _Background | None = None
        self._previous: FolderReader | None = None
        self._published: set[str] = set()
        self._ours = self._left_behind()
        if os.path.lexists(directory / MANIFEST):
            self._read_previous()
        with self._naming(_UNFINISHED):
            self._log = open(directory / _UNFINISHED, "ab", buffering=0)  # noqa: SIM115
        self._note(*self._published)

    def add(self, data: bytes) -> str:
        """Store a chunk unless it is there, and return its name."""
        name = chunk_name(data)
        if name not in self.sizes and not self._holds(name, data):
            self._note(name)
            self._finish_write()
            self._writing = _Background(self._write, name, data)
        self.sizes[name] = len(data)
        return name

    def reuse(self, name: str) -> bytes:
        """A chunk of the previous checkpoint, checked, which the new one may then name."""
        if self._previous is None or name not in self._published:
            raise CheckpointError(f"{self.directory / name} is missing")
        self._finish_write()
        data = self._previous.chunk(name)
        self.sizes[name] = len(data)
        return data

    def publish(self, body: dict[str, Any], chunks: set[str]) -> None:
        body = body | {"chunks": {name: self.sizes[name] for name in sorted(chunks)}}
        manifest = {"format": FORMAT, "version": VERSION, "checksum": body_checksum(body)}
        text = json.dumps(
            manifest | {"body": body}, separators=(",", ":"), allow_nan=False
        ).encode()
        if len(text) > MAX_MANIFEST_BYTES:
            raise ValueError(f"the manifest would exceed its limit of {MAX_MANIFEST_BYTES:,} bytes")
        self._finish_write()
        self._write(_NEXT_MANIFEST, text)
        for name in [*(chunks - self._published), _NEXT_MANIFEST]:
            with self._naming(name), open(self.directory / name, "rb") as file:
                os.fsync(file.fileno())
        with self._naming(MANIFEST):
            os.fsync(self._fd)
            os.replace(self.directory / _NEXT_MANIFEST, self.directory / MANIFEST)
            os.fsync(self._fd)

    def close(self) -> None:
        """Delete the files of ours that the manifest on disk, old or new, does not need."""
        with suppress(OSError):  # either it was raised already, or another error is on its way
            self._finish_write()
        self._log.close()
        try:
            needed = set(FolderReader(self.directory).chunks)
        except CheckpointError:
            needed = self._published
        for name in [*(self._ours - needed), _NEXT_MANIFEST, _UNFINISHED]:
            (self.directory / name).unlink(missing_ok=True)

    def _finish_write(self) -> None:
        if self._writing is not None:
            self._writing.finish()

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

    def _left_behind(self) -> set[str]:
        with suppress(CheckpointError):
            log = read_file(self.directory / _UNFINISHED, MAX_MANIFEST_BYTES)
            return set(CHUNK_NAME.findall(log.decode(errors="replace")))
        return set()

    def _holds(self, name: str, data: bytes) -> bool:
        # Read back, so that damage to an earlier save does not carry into this one.
        with suppress(CheckpointError):
            if read_file(self.directory / name, len(data)) == data:
                return True
        self._published.discard(name)
        return False

    def _note(self, *names: str) -> None:
        self._ours.update(names)
        with self._naming(_UNFINISHED):
            self._log.write("".join(f"\n{name}" for name in names).encode())

    def _write(self, name: str, data: bytes) -> None:
        path = self.directory / name
        with self._naming(name):
            path.unlink(missing_ok=True)  # a link here must not lead the write elsewhere
            with open(path, "xb") as file:
                file.write(data)
                file.flush()
                if hasattr(os, "posix_fadvise"):  # sets the disk to work while we go on
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    @contextmanager
    def _naming(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.directory / name)) from None


@contextmanager
def writing(path: PathLike) -> Iterator[FolderWriter]:
    """Until `publish`, the folder goes on holding its previous checkpoint."""
    directory = Path(path).absolute()
    created = [folder for folder in (directory, *directory.parents) if not folder.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    for folder in created:
        fd = os.open(folder.parent, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
    with locked(directory, fcntl.LOCK_EX) as fd:
        writer = FolderWriter(directory, fd)
        try:
            yield writer
        finally:
            writer.close()
