"""The cameras of a LeRobot dataset as they are encoded, which an export need not decode."""

from __future__ import annotations

from pathlib import Path as FilePath
from typing import Any

import numpy as np

from relive.datasets.contents import InPlace
from relive.datasets.export.lerobot.videos import Place, copy_videos
from relive.datasets.export.steps import Episode, Piece, Steps
from relive.datasets.formats.lerobot import Clip, LeRobotFolder
from relive.datasets.formats.lerobot.cameras import TOLERANCE, ImageArray
from relive.records.structure import Path


class LeRobotSource:
    """Keys are those of the steps, which may have been renamed."""

    def __init__(self, steps: Steps) -> None:
        assert steps.dataset is not None
        self._steps, self.folder = steps, LeRobotFolder(steps.dataset.path)
        self._entries = self.folder.load([*steps.dataset.episodes])
        features = self.folder.info["features"]
        self.features: dict[Path, dict[str, Any]] = {
            path: features[key] for path, (key,) in steps.stored_keys.items() if key in features
        }

    def cells(self, path: Path, episode: Episode, piece: Piece) -> list[bytes]:
        entry = self._entries[self._steps.stored_keys[path]]
        assert isinstance(entry, InPlace) and isinstance(entry.array, ImageArray)
        return entry.array.cells(episode.slots[piece.start : piece.stop])

    def _first_timestamps(self, fps: float) -> list[float]:
        """Each episode's. Raises unless its frames are `1 / fps` apart."""
        every = np.asarray(self._entries["timestamp",]).reshape(-1)
        for episode in self._steps.episodes:
            times = every[episode.slots] - every[episode.slots[0]]
            if not np.allclose(times, np.arange(len(times)) / fps, 2e-7, TOLERANCE):
                raise ValueError(
                    f"the video of episode {episode.source_number} does not have fps={fps:g}, so "
                    "it cannot be copied; choose a codec"
                )
        return [float(every[episode.slots[0]]) for episode in self._steps.episodes]

    def copy_videos(self, path: Path, folder: FilePath, fps: float) -> list[Place]:
        """Each episode's place in the copies."""
        key, episodes = str(self._steps.stored_keys[path][0]), self._steps.episodes
        clips = [self.folder.video(key, episode.source_number) for episode in episodes]
        firsts = self._first_timestamps(fps)
        for episode in episodes:  # so that a cut file raises, and is not copied
            self._steps.read(episode, slice(-1, None), [path])
        clips = [
            Clip(file, start + first) for (file, start), first in zip(clips, firsts, strict=True)
        ]
        others = self.folder.lengths.keys() - {episode.source_number for episode in episodes}
        whole = {clip.file for clip in clips} - {self.folder.video(key, n).file for n in others}
        return copy_videos(folder, clips, [(len(each.slots) - 1) / fps for each in episodes], whole)
