"""Decoding chosen frames of an MP4 file, through FFmpeg and without the GIL."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relive import _native
from relive.media.mp4 import Stream, Track
from relive.media.pixels import Image, copy_planes
from relive.media.video import av, packet_of
from relive.runtime.compat import major_and_minor

_MOST_IDLE = 16  # decoders kept for each stream, and streams
_BICUBIC = 4  # as FFmpeg's own tools and torchcodec have it
_OTHER_MATRICES = (1, 4, 7, 9)  # than BT.601: BT.709, FCC, SMPTE 240M and BT.2020
_FULL_RANGE = 2


def read_packets(fd: int, track: Track, first: int, last: int) -> list[Any]:
    """Those from `first` to `last`, with their numbers as `pts`."""
    packets = []
    for number, (offset, size) in enumerate(track.spans[first : last + 1].tolist(), first):
        if not 0 <= offset < offset + size <= track.file_size:
            raise ValueError(f"it is cut short at byte {track.file_size}, before frame {number}")
        packet = packet_of(os.pread(fd, size, offset))
        packet.pts = number
        packets.append(packet)
    return packets


class Decoder:
    """One that runs on its caller's thread alone, so that it outlives a fork."""

    def __init__(self, stream: Stream) -> None:
        self._context = context = av().CodecContext.create(stream.decoder, "r")
        context.extradata, context.thread_count = stream.extradata, 1
        context.options = {"max_frame_delay": "1"} if stream.decoder == "libdav1d" else {}
        # H.264 reports the missing references at the start of an open group as damage.
        if not (stream.decoder == "h264" and stream.has_open_groups):
            context.options["err_detect"] = "explode"
        reformat = av().video.reformatter.VideoReformatter().reformat
        self._to_rgb = functools.partial(reformat, format="rgb24", interpolation=_BICUBIC)
        self._is_old = major_and_minor(av().__version__) < (17,)

    def frames(self, packets: list[Any], wanted: Collection[int]) -> list[Any]:
        """The `wanted` frames of packets that start at a keyframe."""
        found = []
        try:
            for packet in [*packets, None]:  # None asks for the frames that are held back
                found += [frame for frame in self._context.decode(packet) if frame.pts in wanted]
                if len(found) == len(wanted):
                    break
        except av().FFmpegError as error:
            raise ValueError(f"a frame is damaged: {error.strerror}") from error
        finally:
            self._context.flush_buffers()
        if len(found) != len(wanted) or any(frame.is_corrupt for frame in found):
            raise ValueError("a frame is damaged")
        return found

    def to_planes(self, frame: Any, output: Image) -> None:
        """Fill `[3, H, W]` with the frame's RGB."""
        is_bt601 = frame.colorspace not in _OTHER_MATRICES and frame.color_range != _FULL_RANGE
        # The usual kind is converted here, since PyAV takes long over each call.
        if is_bt601 and frame.format.name == "yuv420p" and not (frame.width | frame.height) % 2:
            _native.from_studio_yuv(output.transpose(1, 2, 0), *frame.planes)
        else:
            copy_planes(output, self._rgb(frame))

    def _rgb(self, frame: Any) -> Image:
        """`[H, W, 3]`, whose rows may be padded."""
        if not self._is_old:  # it would start threads, which are slower and which a fork loses
            plane = self._to_rgb(frame, threads=1).planes[0]
        elif frame.colorspace in _OTHER_MATRICES:  # which it heeds only if the two differ
            ranges = {"src_color_range": frame.color_range} if "yuvj" in frame.format.name else {}
            plane = self._to_rgb(frame, dst_colorspace="DEFAULT", **ranges).planes[0]
        else:
            plane = self._to_rgb(frame).planes[0]
        shape, strides = (frame.height, frame.width, 3), (plane.line_size, 3, 1)
        return np.ndarray(shape, np.uint8, plane, strides=strides)


def first_plane(frame: Any) -> NDArray[Any]:
    """`[H, W]` of luma, as it is stored."""
    plane, size = frame.planes[0], 1 if frame.format.components[0].bits <= 8 else 2
    shape, strides = (frame.height, frame.width), (plane.line_size, size)
    return np.ndarray(shape, f"u{size}", plane, strides=strides)


@functools.lru_cache(_MOST_IDLE)
def _idle(stream: Stream) -> list[Decoder]:
    return []


def with_decoder(stream: Stream, use: Callable[..., None], *arguments: Any) -> None:
    """Calls `use(*arguments, decoder)`. Decoders are kept, since opening one is slow."""
    idle = _idle(stream)
    try:
        decoder = idle.pop()
    except IndexError:
        decoder = Decoder(stream)
    use(*arguments, decoder)
    if len(idle) < _MOST_IDLE:  # and after an exception, it is dropped
        idle.append(decoder)
