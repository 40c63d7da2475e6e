"""Cameras as `ExternalArray`s of `[C, H, W]`, from videos or from images in the tables."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.datasets.formats.lerobot.files import INDEXES, Layout, Numbers, Part, episode_read
from relive.datasets.formats.lerobot.metadata import Feature
from relive.datasets.formats.lerobot.pages import read_cells
from relive.datasets.formats.lerobot.tables import Column
from relive.media import jpeg
from relive.media.mp4 import Stream, read_track
from relive.media.pixels import copy_planes
from relive.media.playback import Decoder, first_plane, read_packets, with_decoder
from relive.media.repeats import read_once
from relive.runtime.threads import in_threads

Shape = tuple[int, int, int]
TOLERANCE = 1e-4  # in seconds, between a step's timestamp and its frame's, as in LeRobot
_RUN_PIXELS = 120_000
_IMAGE_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP")


def _check_size(height: int, width: int, shape: Shape) -> None:
    if (height, width) != shape[1:]:
        raise ValueError(
            f"an image has height {height} and width {width}, but meta/info.json says "
            f"{shape[1]} and {shape[2]}"
        )


class _Group(NamedTuple):
    """A group of pictures, from its keyframe to the last frame that is needed."""

    file: Path
    episode: int
    stream: Stream
    packets: list[Any]
    places: dict[int, list[int]]  # of each frame that is needed


class VideoArray:
    """`starts` has where each episode begins in its video, and `timestamps` each step in that."""

    def __init__(
        self,
        feature: Feature,
        layout: Layout,
        starts: NDArray[np.float64],
        timestamps: NDArray[np.float32],
    ) -> None:
        self._layout, self._starts, self._timestamps = layout, starts, timestamps
        self._depths = feature.depths
        self.dtype = torch.uint8 if self._depths is None else torch.float32
        self.shape = 3 if self._depths is None else 1, *feature.image_shape()[1:]

    def read(self, positions: Numbers) -> Tensor:
        return read_once(positions, self.shape, self.dtype, self._fill)

    def _fill(self, positions: Numbers, batch: NDArray[Any], rows: Numbers) -> None:
        outputs = [batch[row] for row in rows.tolist()]

        def convert(group: _Group, frames: list[Any], decoder: Decoder) -> None:
            for frame in frames:
                _check_size(frame.height, frame.width, self.shape)
                for place in group.places[frame.pts]:
                    if self._depths is None:
                        decoder.to_planes(frame, outputs[place])
                    else:
                        self._depths.take(first_plane(frame), out=outputs[place][0], mode="clip")

        def decode(run: list[_Group], decoder: Decoder) -> None:
            found = [
                episode_read(g.file, g.episode, decoder.frames, g.packets, g.places) for g in run
            ]
            for group, frames in zip(run, found, strict=True):
                episode_read(group.file, group.episode, convert, group, frames, decoder)

        def play(run: list[_Group]) -> None:
            with_decoder(run[0].stream, decode, run)

        # Small frames are decoded several at a time, so that the decoder stays in the caches.
        size = max(_RUN_PIXELS // (self.shape[1] * self.shape[2]), 1)
        files = in_threads(lambda part: self._fetch(part, positions), self._layout.split(positions))
        in_threads(play, [own[n : n + size] for own in files for n in range(0, len(own), size)])

    def _fetch(self, part: Part, positions: Numbers) -> list[_Group]:
        file, positions, episodes = part.file, positions[part.places], part.episodes.tolist()
        timestamps = self._timestamps[positions]
        times = self._starts[self._layout.ends.searchsorted(positions, "right")] + timestamps
        with episode_read(file, episodes[0], file.open, "rb", 0) as source:
            fd = source.fileno()
            track = episode_read(
                file, episodes[0], INDEXES.get, fd, "track", lambda: read_track(fd)
            )
            frames, found, keyframes = track.nearest(times)
            # Late in a long episode, a float32 is coarser than the tolerance.
            is_near = abs(found - times) <= TOLERANCE + np.spacing(timestamps)
            if not is_near[worst := is_near.argmin()]:
                raise ValueError(
                    f"cannot read episode {episodes[worst]} from {file}: it has no frame at "
                    f"{times[worst]:.4f} s; the nearest is at {found[worst]:.4f} s"
                )
            groups: dict[int, _Group] = {}
            steps = keyframes.tolist(), frames.tolist(), part.places.tolist(), episodes
            for keyframe, frame, place, episode in zip(*steps, strict=True):
                if keyframe not in groups:
                    groups[keyframe] = _Group(file, episode, track.stream, [], {})
                groups[keyframe].places.setdefault(frame, []).append(place)
            for first, group in groups.items():
                span = first, max(group.places)
                group.packets.extend(
                    episode_read(file, group.episode, read_packets, fd, track, *span)
                )
        return [*groups.values()]


class ImageArray:
    """Those of 8 bits are uint8. Deeper ones are float32, and depth is in millimetres."""

    def __init__(self, feature: Feature, column: Column) -> None:
        self._column, self.shape, self.dtype = column, feature.image_shape(), torch.uint8
        self._scale = 1000 if feature.is_depth and feature.info.get("depth_unit") == "m" else 1
        if self.shape[0] == 1:  # whose bits the metadata does not give
            (cell,) = self.cells(np.zeros(1, np.int64))
            image = episode_read(*column.layout.locate(0), _load_image, cell, self.shape)
            if image.mode.startswith(("I", "F")):
                self.dtype = torch.float32

    def cells(self, positions: Numbers) -> list[bytes]:
        """The images as they are stored."""
        return self._column.read(positions, read_cells)

    def read(self, positions: Numbers) -> Tensor:
        return read_once(positions, self.shape, self.dtype, self._fill)

    def _fill(self, positions: Numbers, batch: NDArray[Any], rows: Numbers) -> None:
        outputs = [batch[row] for row in rows.tolist()]
        sources = map(self._column.layout.locate, positions.tolist())
        tasks = [*zip(sources, self.cells(positions), outputs, strict=True)]
        in_threads(lambda task: episode_read(*task[0], self._decode, *task[1:]), tasks)

    def _decode(self, cell: bytes, output: NDArray[Any]) -> None:
        channels, height, width = self.shape
        if cell.startswith(b"\xff\xd8") and channels in (1, 3):
            copy_planes(output, jpeg.decode(cell, (height, width, channels)))
            return
        image = _load_image(cell, self.shape)
        if self.dtype is torch.float32:
            output[0] = np.asarray(image, np.float32) * self._scale
        else:
            mode = {1: "L", 2: "LA", 4: "RGBA"}.get(channels, "RGB")
            pixels = np.asarray(image if image.mode == mode else image.convert(mode))
            copy_planes(output, pixels.reshape(height, width, channels))


def _load_image(cell: bytes, shape: Shape) -> PIL.Image.Image:
    try:
        image = PIL.Image.open(io.BytesIO(cell), formats=_IMAGE_FORMATS)
        _check_size(image.height, image.width, shape)
        image.load()
    except (PIL.UnidentifiedImageError, PIL.Image.DecompressionBombError, SyntaxError) as error:
        raise ValueError("a cell holds no image that can be read") from error
    return image
