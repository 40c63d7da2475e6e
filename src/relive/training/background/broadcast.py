"""Passes bytes from one process to others, with no lock that a dead reader could hold."""

import io
import os
import struct
import time
from multiprocessing import reduction
from typing import Any

import xxhash

from relive.runtime.compat import memfd_create
from relive.runtime.interrupts import finish

_HEADER = struct.Struct("QQQ")  # version, length, checksum


class Broadcast:
    """Holds the latest message in a nameless file. One process publishes and never waits.

    A reader that overlaps a write finds that the checksum fails, and reads again.
    """

    def __init__(self, sent_file: Any = None) -> None:
        fd = memfd_create("relive-broadcast") if sent_file is None else sent_file.detach()
        self._file = io.FileIO(fd, "r+")
        self._version = 0  # the last that this process published or read

    def publish(self, message: bytes) -> None:
        self._version += 1
        checksum = xxhash.xxh3_64_intdigest(message, seed=self._version)
        # Must complete, since readers retry for as long as a message is half written.
        finish(
            self._write, memoryview(_HEADER.pack(self._version, len(message), checksum) + message)
        )

    def _write(self, content: memoryview) -> None:
        done = 0
        while done < len(content):
            done += os.pwrite(self._file.fileno(), content[done:], done)

    def read_new(self) -> bytes | None:
        """The latest message, or None if this process has read it already."""
        while len(header := self._read(0, _HEADER.size)) == _HEADER.size:
            version, length, checksum = _HEADER.unpack(header)
            if version == self._version:
                break
            message = self._read(_HEADER.size, length)
            if xxhash.xxh3_64_intdigest(message, seed=version) == checksum:
                self._version = version
                return message
            time.sleep(0.001)
        return None

    def close(self) -> None:
        self._file.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Broadcast, (reduction.DupFd(self._file.fileno()),)

    def _read(self, offset: int, length: int) -> bytes:
        content = b""
        while part := os.pread(self._file.fileno(), length - len(content), offset + len(content)):
            content += part
        return content
