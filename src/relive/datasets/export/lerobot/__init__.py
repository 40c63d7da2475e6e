"""LeRobot's format 3: steps and images in parquet, video in MP4, and metadata."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Container, Iterator
from pathlib import Path as FilePath
from typing import Any, ClassVar

import numpy as np

from relive.datasets.export.cameras import CODECS, Encoding, encode_each
from relive.datasets.export.columns import TEXT, Array, Column
from relive.datasets.export.keys import (
    TASK,
    TIMESTAMP,
    TRAJECTORY_IDS,
    check_names,
    lerobot_name,
    split_next,
)
from relive.datasets.export.lerobot import tables
from relive.datasets.export.lerobot.original import LeRobotSource
from relive.datasets.export.lerobot.stats import Summary
from relive.datasets.export.lerobot.videos import EncodedVideo, Place
from relive.datasets.export.steps import Episode, Piece, Steps
from relive.datasets.formats.lerobot.cameras import TOLERANCE
from relive.records.structure import Path, describe
from relive.runtime.interrupts import all_of, always
from relive.runtime.threads import in_threads

_DEFAULT_FPS = 30
_MINARI_TASK: Path = ("info", *TASK)  # where an export to Minari puts it
_NUMBERING = ("frame_index", "episode_index", "index", "task_index")
_MOST_DIMS = 5
_FRAMES_FOR_STATS, _SPARSEST_STATS = 1000, 20  # of all frames, at least these and one in this many


class LeRobotWriter:
    is_folder: ClassVar[bool] = True
    codecs: ClassVar[tuple[str, ...]] = CODECS

    def __init__(self, steps: Steps, encoding: Encoding, destination: FilePath) -> None:
        self._steps, self._encoding, fps = steps, encoding, steps.fps or _DEFAULT_FPS
        self._fps = int(fps) if fps == int(fps) else fps
        is_lerobot = steps.dataset is not None and steps.dataset.format == "lerobot"
        self._original = original = LeRobotSource(steps) if is_lerobot else None
        known = original.features if original else {}
        self._names = names = _names_of(steps, known)
        # Depth is no camera to a codec, so it is copied whatever that is.
        self._copied = {
            path: feature
            for path, feature in known.items()
            if path in names and feature["dtype"] in ("image", "video")
            if not (encoding.codec and path in steps.cameras)
        }
        self._encoded = {
            p: camera for p, camera in steps.cameras.items() if p in names and p not in self._copied
        }
        self._plain = [path for path in names if path not in self._copied | self._encoded]
        self._videos = {
            path: EncodedVideo(camera, encoding, self._fps)
            for path, camera in self._encoded.items()
            if encoding.codec not in (None, "jpeg")
        }
        self._features = {name: self._feature(p, known.get(p, {})) for p, name in names.items()}
        self._features["timestamp"] = _feature_of(Column(np.dtype(np.float32), ()))
        self._features |= dict.fromkeys(_NUMBERING, _feature_of(Column(np.dtype(np.int64), ())))
        self._task = next((p for p in (TASK, _MINARI_TASK) if steps.columns.get(p) == TEXT), TASK)
        self._tasks: dict[str, int] = {}
        if original and steps.is_stored(TASK):  # whose numbers a policy may have learned
            for _, task in sorted(original.folder.tasks.items()):
                self._tasks.setdefault(task, len(self._tasks))
        self._summaries: dict[str, Summary] = defaultdict(Summary)
        self._rows = 0

    def _feature(self, path: Path, known: dict[str, Any]) -> dict[str, Any]:
        if path in self._copied:
            return known
        if (camera := self._encoded.get(path)) is None:
            return _feature_of(self._steps.columns[path], known.get("names"))
        image = {"dtype": "image", "shape": camera.shape, "names": ["height", "width", "channels"]}
        if (video := self._videos.get(path)) is None:
            return image
        return image | {"dtype": "video", "shape": (*camera.shape[:2], 3), "info": video.info}

    def write(self, path: FilePath) -> None:
        data, episodes = tables.Tables(path / "data"), tables.Tables(path / "meta" / "episodes")
        folders = {key: path / "videos" / name for key, name in self._names.items()}
        copies = {
            key: self._original.copy_videos(key, folders[key], self._fps)
            for key, feature in self._copied.items()
            if self._original and feature["dtype"] == "video"
        }
        files: list[tables.Tables | EncodedVideo] = [data, episodes, *self._videos.values()]
        with all_of([always(each.close) for each in files]):
            for episode in self._steps.episodes:
                places = {key: each[episode.number] for key, each in copies.items()}
                for key, video in self._videos.items():
                    places[key] = video.begin_episode(folders[key], len(episode.slots))
                row = self._write_episode(episode, data, places)
                row |= tables.place_of(episodes.begin_episode(), "meta/episodes/")
                episodes.add({name: [value] for name, value in row.items()})
            for each in files:
                each.finish()
        tables.write_tasks(path / "meta" / "tasks.parquet", [*self._tasks])
        stats = {name: summary.report() for name, summary in self._summaries.items()}
        for name, content in ("stats", stats), ("info", self._info()):
            (path / "meta" / f"{name}.json").write_text(json.dumps(content, indent=4))

    def _write_episode(
        self, episode: Episode, data: tables.Tables, places: dict[Path, Place]
    ) -> dict[str, Any]:
        """Returns its row in the table of episodes."""
        steps, length, tasks = self._steps, len(episode.slots), dict[str, None]()
        row: dict[str, Any] = {"episode_index": episode.number, "tasks": [], "length": length}
        row |= tables.place_of(data.begin_episode(), "data/")
        row |= {"dataset_from_index": self._rows, "dataset_to_index": self._rows + length}
        for key, (file, start) in places.items():
            prefix = f"videos/{self._names[key]}/"
            row |= tables.place_of(file, prefix) | {f"{prefix}from_timestamp": start}
            row[f"{prefix}to_timestamp"] = start + length / self._fps
        own: dict[str, Summary] = defaultdict(Summary)
        read = [*self._plain, *self._encoded, *{self._task, TIMESTAMP} & steps.columns.keys()]
        for piece in steps.pieces(episode, read):
            texts = piece.values.get(self._task, [""] * (piece.stop - piece.start))
            tasks |= dict.fromkeys(texts)
            values = {self._names[key]: _widened(piece.values[key]) for key in self._plain}
            values |= self._numbering(episode, piece, texts)
            columns = {name: tables.column_of(array) for name, array in values.items()}
            columns |= self._write_cameras(episode, piece)
            data.add({name: columns[name] for name in self._features if name in columns})
            samples = [*self._camera_samples(episode, piece)]
            for summaries in own, self._summaries:
                for name, array in values.items():
                    if array.dtype != object:
                        summaries[name].add(array)
                for name, images, unit in samples:
                    summaries[name].add_images(images, unit)
        self._rows += length
        stats = {f"stats/{n}/{what}": v for n, s in own.items() for what, v in s.report().items()}
        return row | {"tasks": [*tasks]} | stats

    def _numbering(self, episode: Episode, piece: Piece, texts: Any) -> dict[str, Array]:
        frames = np.arange(piece.start, piece.stop)
        times, stored = (frames / self._fps).astype(np.float32), piece.values.get(TIMESTAMP)
        if stored is not None and not np.allclose(stored.reshape(-1), times, 2e-7, TOLERANCE):
            self._steps.warn(
                "key 'timestamp' is written as frame_index / fps, which is not what is stored; "
                "rename it to keep that too"
            )
        tasks = [self._tasks.setdefault(text, len(self._tasks)) for text in texts]
        numbers = frames, np.full_like(frames, episode.number), self._rows + frames, np.array(tasks)
        return {"timestamp": times, **dict(zip(_NUMBERING, numbers, strict=True))}

    def _write_cameras(self, episode: Episode, piece: Piece) -> dict[str, Any]:
        """Returns the columns of those that are images."""
        images = {p: c.images(piece.values[p], self._encoding) for p, c in self._encoded.items()}
        in_threads(lambda path: self._videos[path].add(images[path]), [*self._videos])
        files = {p: encode_each(images[p], self._encoding) for p in images if p not in self._videos}
        for path, feature in self._copied.items():
            if self._original and feature["dtype"] == "image":
                files[path] = self._original.cells(path, episode, piece)
        return {self._names[path]: tables.column_of_images(each) for path, each in files.items()}

    def _camera_samples(self, episode: Episode, piece: Piece) -> Iterator[tuple[str, Array, int]]:
        """For statistics: each camera's name, some of its images, and what stands for 1 in them."""
        steps = self._steps
        stride = min(max(steps.total // _FRAMES_FOR_STATS, 1), _SPARSEST_STATS)
        found = steps.read(episode, slice(piece.start, piece.stop, stride), self._copied)
        found |= {path: piece.values[path][::stride] for path in self._encoded}
        for path, values in found.items():
            if (camera := steps.cameras.get(path)) is not None:
                images, unit = camera.images(values, self._encoding), 255
                if path in self._videos:  # which has no grey
                    images = np.broadcast_to(images, (*images.shape[:3], 3))
            else:  # depth, which was read in millimetres, or an image with alpha
                is_metres = (self._copied[path].get("info") or {}).get("depth_unit") == "m"
                images = np.moveaxis(values, 1, -1)
                unit = 255 if values.dtype == np.uint8 else 1000 if is_metres else 1
            yield self._names[path], images, unit

    def _info(self) -> dict[str, Any]:
        count = len(self._steps.episodes)
        has_video = any(feature["dtype"] == "video" for feature in self._features.values())
        return {
            "codebase_version": "v3.0",
            "robot_type": self._original and self._original.folder.info.get("robot_type"),
            "total_episodes": count,
            "total_frames": self._steps.total,
            "total_tasks": len(self._tasks),
            "chunks_size": tables.FILES_IN_A_CHUNK,
            "data_files_size_in_mb": tables.DATA_MB,
            "video_files_size_in_mb": tables.VIDEO_MB,
            "fps": self._fps,
            "splits": {"train": f"0:{count}"},
            "data_path": f"data/{tables.FILE}.parquet",
            "video_path": f"videos/{{video_key}}/{tables.FILE}.mp4" if has_video else None,
            "features": self._features,
        }


def _names_of(steps: Steps, features: Container[Path]) -> dict[Path, str]:
    """The feature that each key becomes, but for those that LeRobot keeps in its own way.

    The `features` of a LeRobot source keep their names.
    """
    own = [TASK, TRAJECTORY_IDS, TIMESTAMP, *((name,) for name in _NUMBERING)]
    for path, is_text in (TASK, True), (TIMESTAMP, False):
        column = steps.columns.get(path)
        if column and (column.is_text, column.size) != (is_text, 1):
            raise ValueError(
                f"{describe(path)} is {column}, unlike LeRobot's; rename or exclude it"
            )
    columns = {path: column for path, column in steps.columns.items() if path not in own}
    later = [path for path in columns if path in steps.cameras and split_next(path)[0]]
    steps.leave_out(
        later, "LeRobot has no next image; it is the following step's, but for the last"
    )
    unfit = [path for path, (_, shape) in columns.items() if 0 in shape or len(shape) > _MOST_DIMS]
    steps.leave_out(unfit, f"LeRobot holds no empty value, nor more than {_MOST_DIMS} dimensions")
    mapped = {p for p in steps.observations if p not in features or steps.stored_keys[p] != p}
    names = {
        path: lerobot_name(path, mapped, steps.cameras)
        for path in columns
        if path not in (*later, *unfit)
    }
    check_names(
        ((path, (name,)) for path, name in names.items()), ["task", "timestamp", *_NUMBERING]
    )
    return names


def _feature_of(column: Column, names: Any = None) -> dict[str, Any]:
    dtype = "string" if column.is_text else _widened(np.empty(0, column.dtype)).dtype.name
    return {"dtype": dtype, "shape": column.shape or (1,), "names": names}


def _widened(values: Array) -> Array:
    """Older readers of parquet lack float16."""
    return values.astype(np.float32) if values.dtype == np.float16 else values
