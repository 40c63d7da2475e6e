"""What the readers of a dataset's files share: where steps are, caching, and errors."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from relive.datasets.formats.errors import checked_read

T = TypeVar("T")
Numbers = NDArray[np.int64]
_ENTRY_BYTES = 2000  # of Python objects around an entry's arrays


class Part(NamedTuple):
    """The positions of a read that are in one file."""

    file: Path
    places: Numbers  # among all the positions
    episodes: Numbers


class Layout(NamedTuple):
    """The episodes that are open, and a file for each."""

    episodes: Numbers
    ends: Numbers  # the position after each one's last step
    files: Sequence[Path]
    file_numbers: Numbers

    @classmethod
    def of(cls, lengths: dict[int, int], files: Sequence[Path]) -> Layout:
        """Raises FileNotFoundError now, and not in the middle of a training run."""
        numbers: dict[Path, int] = {}
        for episode, file in zip(lengths, files, strict=True):
            if file not in numbers and not file.is_file():
                raise FileNotFoundError(
                    f"episode {episode} needs {file}, which is missing; download it, or choose "
                    "the episodes that are there with episodes="
                )
            numbers.setdefault(file, len(numbers))
        file_numbers = np.array([numbers[file] for file in files])
        return cls(np.array([*lengths]), np.cumsum([*lengths.values()]), [*numbers], file_numbers)

    def locate(self, position: int) -> tuple[Path, int]:
        """Its file and episode."""
        owner = self.ends.searchsorted(position, "right")
        return self.files[self.file_numbers[owner]], int(self.episodes[owner])

    def split(self, positions: Numbers) -> list[Part]:
        owners = self.ends.searchsorted(positions, "right")
        return [
            Part(self.files[number], places, self.episodes[owners[places]])
            for number, places in grouped(self.file_numbers[owners])
        ]


def grouped(values: NDArray[Any]) -> list[tuple[int, Numbers]]:
    """Each distinct value, and where it is."""
    order = values.argsort(kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return [*zip(distinct.tolist(), np.split(order, starts)[1:], strict=True)]


def episode_read(file: Path, episode: int, read: Callable[..., T], *arguments: Any) -> T:
    """`read(*arguments)`, with the file and the episode named in its error."""
    return checked_read(f"episode {episode} from {file}", partial(read, *arguments))


class FileCache:
    """Values made from files, up to about `limit` bytes in a process. Each has `nbytes`.

    When the newer half is full, the older is dropped. That needs no lock, which a fork could copy
    held; a race between threads only makes a value twice.
    """

    def __init__(self, limit: int) -> None:
        self._half, self._bytes = limit // 2, 0
        self._newer: dict[Hashable, Any] = {}
        self._older: dict[Hashable, Any] = {}

    def get(self, fd: int, part: Hashable, make: Callable[[], T]) -> T:
        """What `make` gives for a `part` of the open file, as that is now."""
        status = os.fstat(fd)
        key = status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns, part
        value: Any = self._newer.get(key)
        if value is None:
            value = self._older.get(key)
            value = make() if value is None else value
            if self._bytes > self._half:
                self._older, self._newer, self._bytes = self._newer, {}, 0
            self._newer[key] = value
            self._bytes += value.nbytes + _ENTRY_BYTES
        return value  # type: ignore[no-any-return]


INDEXES = FileCache(128 << 20)
