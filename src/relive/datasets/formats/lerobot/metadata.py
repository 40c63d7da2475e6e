"""The folder `meta` of a LeRobot dataset, in versions 2 and 3."""

from __future__ import annotations

import json
import math
import re
import string
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from relive.datasets.formats.lerobot.tables import open_parquet
from relive.datasets.formats.paths import inside

_PLACEHOLDERS = ("chunk_index", "file_index", "episode_chunk", "episode_index", "video_key")
_DTYPES = re.compile(r"bool|(float|int|uint)\d*|image|language|string|video")
_LAST_DEPTH_CODE = 4095
_NUMBER_FORMAT = re.compile(r"(\d{0,2}d)?")
_OF_BAD_CONTENT = (ArithmeticError, AttributeError, KeyError, OSError, TypeError, ValueError)


class Feature(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    names: Any
    info: dict[str, Any]
    depths: NDArray[np.float32] | None  # the millimetres of each code, in a video of depth

    @property
    def is_depth(self) -> bool:
        return bool(self.info.get("is_depth_map") or self.info.get("video.is_depth_map"))

    def image_shape(self) -> tuple[int, int, int]:
        """`[C, H, W]`. Writers give either order, and often names that do not match it."""
        if len(self.shape) != 3:
            raise ValueError(f"a camera has the shape {[*self.shape]}")
        first, middle, last = self.shape
        is_named_first = first <= 4 and str(self.names).startswith("['channel")
        is_first = last > 4 or is_named_first
        channels, height, width = self.shape if is_first else (last, first, middle)
        height, width = self.info.get("video.height", height), self.info.get("video.width", width)
        return channels, int(height), int(width)


class Place(NamedTuple):
    """Of an episode's rows or frames."""

    numbers: tuple[int, int]  # the chunk, and the file in it
    start: float = 0.0  # in seconds


class Episode(NamedTuple):
    length: int
    data: Place
    videos: dict[str, Place]


class Metadata:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._reading = folder / "meta" / "info.json"  # the file that an error is about
        self._files: dict[object, Path] = {}
        try:
            self._read()
        except (FileNotFoundError, PermissionError, TimeoutError):
            raise
        except _OF_BAD_CONTENT as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"cannot read {self._reading}: {cause}") from error

    def file(self, place: Place, video_key: str | None = None) -> Path:
        if (key := (place.numbers, video_key)) not in self._files:  # which episodes share
            template = self.info["data_path" if video_key is None else "video_path"]
            values = zip(_PLACEHOLDERS, (*place.numbers, *place.numbers, video_key), strict=True)
            self._files[key] = inside(self._folder, template.format_map(dict(values)))
        return self._files[key]

    def _read(self) -> None:
        self.info: dict[str, Any] = json.loads(self._reading.read_bytes())
        version = self.info["codebase_version"]
        if not re.fullmatch(r"v[23]\.\d+", version):
            raise ValueError(f"it is of LeRobot's format {version}, and Relive reads v2 and v3")
        self.fps = float(self.info["fps"])
        if not 0 < self.fps < math.inf:
            raise ValueError(f"its fps is {self.fps}")
        self.features = {key: _feature(entry) for key, entry in self.info["features"].items()}
        cameras = {k: f for k, f in self.features.items() if f.dtype in ("image", "video")}
        self.image_shapes = {key: feature.image_shape() for key, feature in cameras.items()}
        self.video_keys = [key for key, feature in cameras.items() if feature.dtype == "video"]
        for key in None, *self.video_keys:
            _check_template(self.info["data_path" if key is None else "video_path"])
            self.file(Place((0, 0)), key)
        self.episodes: dict[int, Episode] = {}
        total = int(self.info.get("total_episodes") or 0)
        if version.startswith("v2"):
            self._read_version_2()
        else:
            self._read_version_3()
        if len(self.episodes) < total:
            raise ValueError(
                f"it lists {len(self.episodes)} episodes, but total_episodes in info.json is "
                f"{total}; restore the list, or correct that number"
            )

    def _read_version_2(self) -> None:
        chunk_size = int(self.info["chunks_size"])
        self.tasks = dict(map(_task, self._lines("tasks.jsonl")))
        for row in self._lines("episodes.jsonl"):
            number = int(row["episode_index"])
            place = Place((number // chunk_size, number))
            self._add(row, place, dict.fromkeys(self.video_keys, place))

    def _read_version_3(self) -> None:
        meta = self._folder / "meta"
        self.tasks = dict(map(_task, self._rows(meta / "tasks.parquet")))
        for file in sorted(meta.glob("episodes/*/[!.]*.parquet")):
            for row in self._rows(file):
                videos = {key: _place(row, f"videos/{key}/") for key in self.video_keys}
                self._add(row, _place(row, "data/"), videos)
        self._reading = meta / "episodes"
        if not self.episodes:
            raise FileNotFoundError(
                f"{self._reading} lists no episodes; if the dataset is being recorded, call "
                "its finalize() first"
            )

    def _add(self, row: dict[str, Any], data: Place, videos: dict[str, Place]) -> None:
        number, length = int(row["episode_index"]), int(row["length"])
        if number in self.episodes:
            raise ValueError(f"episode {number} is listed twice")
        if length < 1:
            raise ValueError(f"episode {number} has length {length}")
        self.episodes[number] = Episode(length, data, videos)

    def _lines(self, name: str) -> list[Any]:
        self._reading = self._folder / "meta" / name
        return [
            json.loads(line) for line in self._reading.read_bytes().splitlines() if line.strip()
        ]

    def _rows(self, file: Path) -> list[dict[str, Any]]:
        self._reading = file
        with open_parquet(file) as parquet:
            names = [name for name in parquet.schema_arrow.names if not name.startswith("stats/")]
            rows: list[dict[str, Any]] = parquet.read(names, use_threads=False).to_pylist()
        return rows


def _feature(entry: dict[str, Any]) -> Feature:
    if not _DTYPES.fullmatch(str(entry["dtype"])):
        raise ValueError(f"a feature has the unknown dtype {entry['dtype']!r}")
    info = dict(entry.get("info") or entry.get("video_info") or {})
    # Depth from before LeRobot had an encoding for it is an ordinary video.
    depths = _depths(info) if "video.depth_max" in info else None
    return Feature(entry["dtype"], (*map(int, entry["shape"]),), entry.get("names"), info, depths)


def _depths(info: dict[str, Any]) -> NDArray[np.float32]:
    """In torch's float32, since NumPy's rounds a few of them otherwise than LeRobot does."""
    near, far, shift = info["video.depth_min"], info["video.depth_max"], info["video.shift"]
    codes = torch.arange(_LAST_DEPTH_CODE + 1, dtype=torch.float32, device="cpu")
    if info["video.use_log"]:
        low, high = math.log(near + shift), math.log(far + shift)
        metres = torch.exp(codes * ((high - low) / _LAST_DEPTH_CODE) + low) - shift
    else:
        metres = codes * ((far - near) / _LAST_DEPTH_CODE) + near
    return np.asarray((metres.clip(near, far) * 1000).round().clip(0, 65535))


def _task(row: dict[str, Any]) -> tuple[int, str]:
    text = row.get("task", row.get("__index_level_0__"))  # as pandas names an index
    if not isinstance(text, str):
        raise TypeError(f"task {row['task_index']} is {text!r}, and not text")
    return int(row["task_index"]), text


def _place(row: dict[str, Any], prefix: str) -> Place:
    numbers = int(row[f"{prefix}chunk_index"]), int(row[f"{prefix}file_index"])
    return Place(numbers, 0.0 if prefix == "data/" else float(row[f"{prefix}from_timestamp"]))


def _check_template(template: str) -> None:
    """`str.format` would also look up attributes, and pad to any width."""
    for _, name, spec, conversion in string.Formatter().parse(template):
        is_plain = name in _PLACEHOLDERS and not conversion and _NUMBER_FORMAT.fullmatch(spec or "")
        if name is not None and not is_plain:
            raise ValueError(f"the path {template!r} has a placeholder that LeRobot does not use")
