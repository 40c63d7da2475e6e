"""LeRobot's datasets, in versions 2 and 3: tables in parquet, and cameras in them or in MP4."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path as FilePath
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from relive.datasets.contents import Entry, InPlace, VariableLength
from relive.datasets.formats.lerobot.cameras import ImageArray, VideoArray
from relive.datasets.formats.lerobot.files import Layout, Numbers, episode_read, grouped
from relive.datasets.formats.lerobot.metadata import Metadata
from relive.datasets.formats.lerobot.tables import (
    Column,
    WideArray,
    as_numbers,
    as_objects,
    open_parquet,
)
from relive.fields import Json
from relive.fields.external import ExternalArray
from relive.records.structure import Path

_MOST_NUMBERS = 4096  # in a step's value of a column that is kept in memory
_NUMERIC = ("bool", "float", "int", "uint")
_REQUIRED = ("episode_index", "task_index", "timestamp")

Table = dict[str, NDArray[Any]]


def find(path: FilePath) -> LeRobotFolder | None:
    return LeRobotFolder(path) if (path / "meta" / "info.json").is_file() else None


class Clip(NamedTuple):
    """Where an episode is in a camera's videos."""

    file: FilePath
    start: float  # in seconds


class LeRobotFolder:
    format = "lerobot"

    def __init__(self, path: FilePath) -> None:
        self.path, self._meta = path, Metadata(path)
        self.info, self.tasks = self._meta.info, self._meta.tasks
        self.fps: float | None = self._meta.fps
        self.lengths = {n: episode.length for n, episode in sorted(self._meta.episodes.items())}
        self._small = dict.fromkeys(_REQUIRED, as_numbers)  # the columns that are kept in memory
        for key, feature in self._meta.features.items():
            if feature.dtype.startswith(_NUMERIC):
                if math.prod(feature.shape) <= _MOST_NUMBERS:
                    self._small[key] = as_numbers
            elif key not in self._meta.image_shapes:
                self._small[key] = as_objects

    def data_file(self, episode: int) -> FilePath:
        return self._meta.file(self._meta.episodes[episode].data)

    def video(self, key: str, episode: int) -> Clip:
        place = self._meta.episodes[episode].videos[key]
        return Clip(self._meta.file(place, key), place.start)

    def load(self, episodes: Sequence[int]) -> dict[Path, Entry]:
        lengths = {episode: self.lengths[episode] for episode in episodes}
        layout = Layout.of(lengths, [self.data_file(episode) for episode in episodes])
        table, rows = self._read_tables(layout)
        positions, entries = np.arange(len(rows)), dict[str, Entry]()
        for key, feature in self._meta.features.items():
            array: ExternalArray
            if feature.dtype == "video":
                files, starts = zip(*(self.video(key, n) for n in episodes), strict=True)
                times = np.array(starts), table["timestamp"].reshape(-1)
                array = VideoArray(feature, Layout.of(lengths, files), *times)
            elif feature.dtype == "image":
                array = ImageArray(feature, Column(key, layout, rows))
            elif key not in table:
                array = WideArray(Column(key, layout, rows))
            else:
                continue
            entries[key] = InPlace(array, positions)
        entries |= {key: _entry(values) for key, values in table.items()}
        return {(key,): entry for key, entry in entries.items()}

    def _read_tables(self, layout: Layout) -> tuple[Table, Numbers]:
        """The small columns, and each step's row in its file."""
        table, rows = Table(), np.empty(layout.ends[-1], np.int64)

        def read(file: FilePath, owners: Numbers) -> None:
            columns = self._read_table(file)
            rows_of = dict(grouped(columns["episode_index"].reshape(-1)))
            for owner in owners.tolist():
                episode, end = int(layout.episodes[owner]), layout.ends[owner]
                own, length = rows_of.get(episode, rows[:0]), self.lengths[episode]
                if len(own) != length:
                    raise ValueError(f"it has {len(own)} rows of episode {episode}, not {length}")
                rows[end - length : end] = own
                for key, values in columns.items():
                    if key not in table:
                        table[key] = np.empty((len(rows), *values.shape[1:]), values.dtype)
                    if (values.dtype, values.shape[1:]) != (table[key].dtype, table[key].shape[1:]):
                        raise ValueError(f"{key!r} has another shape or type than in earlier files")
                    table[key][end - length : end] = values[own]

        for number, owners in grouped(layout.file_numbers):
            file = layout.files[number]
            episode_read(file, layout.episodes[owners[0]], read, file, owners)
        return table, rows

    def _read_table(self, file: FilePath) -> Table:
        with open_parquet(file) as parquet:
            keys = {*self._meta.features, *_REQUIRED} - {*self._meta.video_keys}
            if missing := keys - {*parquet.schema_arrow.names}:
                raise ValueError(f"it has no column {min(missing)!r}")
            if not parquet.metadata.num_rows:
                raise ValueError("it has no rows")
            stored, table = parquet.read([*self._small], use_threads=False), Table()
        for key, convert in self._small.items():
            try:
                table[key] = convert(stored[key])
            except ValueError as error:
                raise ValueError(f"in its column {key!r}, {error}") from error
        numbers, which = np.unique(table["task_index"].reshape(-1), return_inverse=True)
        if unknown := {*numbers.tolist()} - self.tasks.keys():
            raise ValueError(f"it has task_index {min(unknown)}, which the list of tasks lacks")
        return table | {"task": np.array([self.tasks[n] for n in numbers.tolist()], object)[which]}


def _entry(values: NDArray[Any]) -> Entry:
    if values.dtype != object:
        return torch.from_numpy(values)
    objects = values.tolist()
    return objects if {*map(type, objects)} == {str} else VariableLength(Json(), objects)
