"""A camera as MP4 files: encoded, or copied from another LeRobot dataset."""

from __future__ import annotations

import bisect
import shutil
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from relive.datasets.export.cameras import Camera, Encoding
from relive.datasets.export.lerobot.tables import VIDEO_MB, new_file
from relive.datasets.formats.lerobot import Clip
from relive.datasets.formats.lerobot.cameras import TOLERANCE
from relive.media import video
from relive.media.pixels import Image
from relive.records.structure import describe

_KEYFRAME_INTERVAL = 2  # as in LeRobot, since training reads single frames
_MOST_SECONDS = 1000  # in a file: LeRobot's float32 times miss its tolerance past 1,024


class Place(NamedTuple):
    """Where an episode begins."""

    file: int
    seconds: float


class EncodedVideo:
    def __init__(self, camera: Camera, encoding: Encoding, fps: float) -> None:
        assert encoding.codec is not None
        self._av, self._codec, self._fps = video.av(), video.CODECS[encoding.codec], fps
        self._quantizer = self._codec.quantizer(encoding.quality or video.DEFAULT_QUALITY)
        height, width, _ = camera.shape
        is_odd = bool(height % 2 or width % 2)
        if encoding.codec == "av1" and (is_odd or min(height, width) < self._codec.least_side):
            raise ValueError(
                f"av1 needs even sides of at least {self._codec.least_side}, and "
                f"{describe(camera.path)} is {height} x {width}; choose h264 or jpeg"
            )
        self._size, self._pixels = (height, width), "yuv444p" if is_odd else "yuv420p"
        facts = {"height": height, "width": width, "channels": 3, "fps": fps}
        named = {"codec": encoding.codec, "pix_fmt": self._pixels, "g": _KEYFRAME_INTERVAL}
        self.info = {f"video.{name}": value for name, value in (facts | named).items()}
        self.info |= {"is_depth_map": False, "has_audio": False}
        self._container: Any = None
        self._number, self._frames, self._bytes, self._first = -1, 0, 0, 0

    def begin_episode(self, folder: Path, length: int) -> Place:
        is_full = self._bytes >= VIDEO_MB << 20
        if is_full or (self._frames + length) / self._fps > _MOST_SECONDS:
            self.finish()
        if self._container is None:
            self._number, self._frames, self._bytes = self._number + 1, 0, 0
            self._open(new_file(folder, self._number, ".mp4"))
        self._first = self._frames
        return Place(self._number, self._frames / self._fps)

    def add(self, images: Image) -> None:
        for image in images:
            rgb = np.ascontiguousarray(np.broadcast_to(image, (*self._size, 3)))
            frame = self._av.VideoFrame.from_ndarray(rgb, "rgb24")
            if self._frames == self._first:  # so that an episode can be cut out
                frame.pict_type = self._av.video.frame.PictureType.I
            frame.pts, self._frames = self._frames, self._frames + 1
            self._encode(frame)

    def finish(self) -> None:
        if self._container is not None:
            self._encode(None)
            self.close()

    def close(self) -> None:
        container, self._container = self._container, None
        if container is not None:
            container.close()

    def _open(self, path: Path) -> None:
        self._container = self._av.open(str(path), "w", format="mp4")
        rate = Fraction(self._fps).limit_denominator(1001)
        options = self._codec.options | {"qp": str(self._quantizer), "g": str(_KEYFRAME_INTERVAL)}
        self._stream = self._container.add_stream(self._codec.encoder, rate, options)
        context = self._stream.codec_context
        (context.height, context.width), context.pix_fmt = self._size, self._pixels
        context.thread_count = torch.get_num_threads()
        video.open_encoder(context)

    def _encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            self._bytes += packet.size
            self._container.mux(packet)


def copy_videos(
    folder: Path, clips: Sequence[Clip], seconds: Sequence[float], whole: set[Path]
) -> list[Place]:
    """Files in `whole` are copied, and the others cut down to the clips, without decoding."""
    by_file: dict[Path, list[int]] = {}
    for index, clip in sorted(enumerate(clips), key=lambda pair: pair[1]):
        by_file.setdefault(clip.file, []).append(index)
    places: dict[int, Place] = {}
    for number, (source, indexes) in enumerate(by_file.items()):
        starts, target = [clips[i].start for i in indexes], new_file(folder, number, ".mp4")
        if source in whole:
            shutil.copyfile(source, target)
        else:
            starts = _cut(source, target, starts, [clips[i].start + seconds[i] for i in indexes])
        places |= {i: Place(number, start) for i, start in zip(indexes, starts, strict=True)}
    return [places[index] for index in range(len(clips))]


def _cut(source: Path, target: Path, starts: list[float], lasts: list[float]) -> list[float]:
    """Keep the groups of pictures that have a frame of a clip. Returns the clips' new starts."""
    av, moved = video.av(), dict[int, float]()
    with (
        av.open(str(source), format="mp4") as given,
        av.open(str(target), "w", format="mp4") as made,
    ):
        stream = given.streams.video[0]
        copy = made.add_stream_from_template(stream, opaque=True)
        copy.time_base = unit = stream.time_base
        kept = 0  # in units, as are the packets' times
        for group in _groups(given.demux(stream)):
            first, last = (pick(packet.pts for packet in group) for pick in (min, max))
            begin = bisect.bisect_left(lasts, first * unit - TOLERANCE)
            if not (clips := range(begin, bisect.bisect_right(starts, last * unit + TOLERANCE))):
                continue
            shift, kept = first - kept, kept + sum(packet.duration for packet in group)
            for clip in clips:
                moved.setdefault(clip, max(starts[clip] - float(shift * unit), 0.0))
            for packet in group:
                packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, copy
                made.mux(packet)
    return [moved[clip] for clip in range(len(starts))]


def _groups(packets: Iterator[Any]) -> Iterator[list[Any]]:
    group: list[Any] = []
    for packet in packets:
        if group and (packet.is_keyframe or not packet.size):  # the last packet is empty
            yield group
            group = []
        group.append(packet)
