"""Minari's folder: metadata, and an HDF5 file with a group for each episode."""

from __future__ import annotations

import json
import math
import re
from pathlib import Path as FilePath
from typing import Any, ClassVar, NamedTuple

import numpy as np

from relive.datasets.export.cameras import Camera, Encoding, encode_each
from relive.datasets.export.columns import Array, Column
from relive.datasets.export.hdf5_files import new_array, new_file
from relive.datasets.export.keys import TRAJECTORY_IDS, check_names, slashed, split_next
from relive.datasets.export.steps import Episode, Piece, Steps
from relive.datasets.export.transitions import Transitions
from relive.datasets.formats.libraries import h5py
from relive.datasets.opening import minari_root
from relive.records.structure import Path, describe

_VERSION, _JPEG_VERSION = "0.5.2", "0.5.3"  # of Minari: the oldest that reads it
_LEAST_JPEG_SIDE = 32  # Minari takes nothing smaller for an image
_FLAG, _REWARD = Column(np.dtype(bool), ()), Column(np.dtype(np.float64), ())


class Series(NamedTuple):
    """An array with a row more than the episode has steps. A lacking end repeats its neighbour."""

    now: Path | None
    following: Path | None


class MinariWriter:
    is_folder: ClassVar[bool] = True
    codecs: ClassVar[tuple[str, ...]] = ("jpeg",)

    def __init__(self, steps: Steps, encoding: Encoding, destination: FilePath) -> None:
        self._steps, self._encoding, self._id = steps, encoding, _id_of(destination)
        self._keys = keys = Transitions(steps)
        if not (keys.observations and keys.actions):
            needed = "action" if keys.observations else "observation"
            raise ValueError(f"Minari needs an {needed!r}, and the records have none; see rename")
        self._actions = {keys.under("actions", key): path for key, path in keys.actions.items()}
        self._series = {
            keys.under("observations", key): Series(
                path, keys.next_observations.get(("next", *key))
            )
            for key, path in keys.observations.items()
        }
        if lacking := [s.now for s in self._series.values() if s.now and not s.following]:
            steps.warn(
                f"Minari needs each episode's final observation, which is not stored for "
                f"{', '.join(map(describe, lacking))}; the last step's is repeated"
            )
        self._series |= _infos(keys.others)
        self._spaces = {
            place: Space(steps.columns[path])
            for place, paths in (self._series | {p: (a,) for p, a in self._actions.items()}).items()
            for path in filter(None, paths)
        }
        for now, following in self._series.values():
            if now and following and steps.columns[now] != steps.columns[following]:
                raise ValueError(f"{describe(following)} must be {steps.columns[now]}, as its twin")
        if keys.reward is None:
            steps.warn("Minari needs rewards, and none are stored; all are written as 0")
        elif (reward := steps.columns[keys.reward]).size != 1:
            raise ValueError(f"Minari has one reward a step; {describe(keys.reward)} is {reward}")
        self._jpegs = self._jpeg_cameras() if encoding.codec else {}

    def _jpeg_cameras(self) -> dict[Path, Camera]:
        """Minari takes every observation or action that looks like an image for JPEG, or none."""
        found = {}
        for place, space in self._spaces.items():
            path = self._series[place].now if place[0] == "observations" else None
            if (camera := self._steps.cameras.get(path or ())) is not None:
                if min(camera.shape[:2]) < _LEAST_JPEG_SIDE:
                    raise ValueError(
                        f"Minari's JPEG needs {_LEAST_JPEG_SIDE} pixels a side, and "
                        f"{describe(camera.path)} is {space.column}; give no codec"
                    )
                shape = camera.shape[: 2 if camera.shape[2] == 1 else 3]
                found[place], space.column = camera, Column(np.dtype(np.uint8), shape)
            elif place[0] != "infos" and _looks_like_image(space.column):
                raise ValueError(
                    f"Minari would take {slashed(place)}, which is {space.column}, for JPEG too; "
                    "give no codec, or exclude it"
                )
        return found

    def write(self, path: FilePath) -> None:
        (folder := path / "data").mkdir(parents=True)
        with new_file(data := folder / "main_data.hdf5") as file:
            for episode in self._steps.episodes:
                self._write_episode(file.create_group(f"episode_{episode.number}"), episode)
        spaces = {place: space.description() for place, space in self._spaces.items()}
        metadata = {
            "dataset_id": self._id,
            "total_episodes": len(self._steps.episodes),
            "total_steps": self._steps.total,
            "data_format": "hdf5",
            "jpeg_encoding": bool(self._jpegs),
            "observation_space": json.dumps(_nested(spaces, ("observations",))),
            "action_space": json.dumps(_nested(spaces, ("actions",))),
            "minari_version": _JPEG_VERSION if self._jpegs else _VERSION,
            "dataset_size": round(data.stat().st_size / 1e6, 1),
        } | ({} if self._steps.fps is None else {"fps": self._steps.fps})
        (folder / "metadata.json").write_text(json.dumps(metadata))

    def _write_episode(self, group: Any, episode: Episode) -> None:
        length, reward = len(episode.slots), self._keys.reward
        group.attrs.update(id=episode.number, total_steps=length)
        jpeg = h5py().vlen_dtype(np.uint8)
        arrays = {
            place: group.create_dataset(slashed(place), (length + 1,), jpeg)
            if place in self._jpegs
            else new_array(group, place, space.column, length + (place in self._series))
            for place, space in self._spaces.items()
        }
        ends = [
            new_array(group, (name,), _FLAG, length) for name in ("terminations", "truncations")
        ]
        rewards = new_array(group, ("rewards",), _REWARD, length)
        group.require_group("infos")
        expected: dict[Path, Array] = {}  # the next value of the piece before
        for piece in self._steps.pieces(episode, self._steps.columns):
            rows = slice(piece.start, piece.stop)
            ends[0][rows], ends[1][rows] = self._keys.ends(piece)
            rewards[rows] = 0 if reward is None else piece.values[reward].reshape(-1).astype(float)
            for place, path in self._actions.items():
                self._put(arrays[place], place, piece.start, piece.values[path])
            for place, series in self._series.items():
                self._put(arrays[place], place, piece.start, self._rows(series, piece, expected))

    def _rows(self, series: Series, piece: Piece, expected: dict[Path, Array]) -> Array:
        """Those from the piece's start to its stop, which the next piece writes again."""
        now, following = (None if path is None else piece.values[path] for path in series)
        if following is None:
            assert now is not None
            return np.concatenate([now, now[-1:]])
        assert series.following is not None
        first = expected.get(series.following, (following if now is None else now)[:1])
        rows, expected[series.following] = np.concatenate([first, following]), following[-1:].copy()
        if now is not None and not np.array_equal(now, rows[:-1], now.dtype.kind == "f"):
            self._steps.warn(
                f"{describe(series.following)} is not always the following step's value; Minari "
                "keeps it only for an episode's last step"
            )
            rows[:-1] = now
        return rows

    def _put(self, array: Any, place: Path, start: int, values: Array) -> None:
        if (camera := self._jpegs.get(place)) is None:
            self._spaces[place].see(values)
            array[start : start + len(values)] = values
            return
        files = encode_each(camera.images(values, self._encoding), self._encoding)
        for row, file in enumerate(files, start):
            array[row] = np.frombuffer(file, np.uint8)


class Space:
    """Gymnasium's description of a column. Records have no bounds, so a Box has its dtype's."""

    def __init__(self, column: Column) -> None:
        self.column, self._letters = column, set[str]()
        self._low, self._high = 0, 0  # of a whole number, or of a text's length

    def see(self, values: Array) -> None:
        if self.column.is_text:
            self._letters.update(*set(values))
            self._high = max(self._high, *map(len, values))
        elif self._is_discrete:
            self._low, self._high = min(self._low, values.min()), max(self._high, values.max())

    @property
    def _is_discrete(self) -> bool:
        return self.column == Column(np.dtype(np.int64), ())

    def description(self) -> dict[str, Any]:
        (dtype, shape), low, high = self.column, int(self._low), int(self._high)
        if self.column.is_text:
            letters = "".join(sorted(self._letters))
            return {"type": "Text", "min_length": 0, "max_length": high, "charset": letters}
        if self._is_discrete and high - low < 2**31:
            return {"type": "Discrete", "dtype": "int64", "start": low, "n": high - low + 1}
        limits = np.iinfo(dtype) if dtype.kind in "iu" else None
        bounds = (-math.inf, math.inf) if dtype.kind == "f" else (0, 1)
        lows, highs = (
            np.full(shape, bound, dtype).tolist()
            for bound in ((limits.min, limits.max) if limits else bounds)
        )
        return {"type": "Box", "dtype": dtype.name, "shape": shape, "low": lows, "high": highs}


def _nested(spaces: dict[Path, dict[str, Any]], place: Path) -> dict[str, Any]:
    if place in spaces:
        return spaces[place]
    names = dict.fromkeys(each[len(place)] for each in spaces if each[: len(place)] == place)
    return {"type": "Dict", "subspaces": {str(n): _nested(spaces, (*place, n)) for n in names}}


def _infos(others: dict[Path, Path]) -> dict[Path, Series]:
    """All else goes among the infos. The ids do not, since the episodes are apart."""
    owners = [*dict.fromkeys(split_next(key)[1] for key in others if key != TRAJECTORY_IDS)]
    places = {key: ("infos", *key[key[0] == "info" and len(key) > 1 :]) for key in owners}
    check_names(places.items())
    return {p: Series(others.get(key), others.get(("next", *key))) for key, p in places.items()}


def _looks_like_image(column: Column) -> bool:
    sides = column.shape[:2] if len(column.shape) in (2, 3) else (0,)
    return column.dtype == np.uint8 and min(sides) >= _LEAST_JPEG_SIDE


def _id_of(folder: FilePath) -> str:
    """The folder's path among Minari's datasets, or else its name, with a version."""
    root = minari_root().resolve()
    name = str(folder.relative_to(root)) if root in folder.parents else folder.name
    name = re.sub(r"[^\w/-]", "_", name)
    return name if re.search(r".-v\d+$", name) else f"{name}-v0"
