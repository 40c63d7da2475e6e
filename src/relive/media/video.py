"""Chunks of video without a container, through FFmpeg. Both ways run without the GIL.

A chunk is a keyframe, and then frames that depend only on earlier ones. So each frame is one
packet, which is final as soon as the frame is given.
"""

from __future__ import annotations

import ctypes
import functools
import os
import re
import threading
import weakref
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from relive import _native
from relive.media.pixels import Image
from relive.runtime.extras import library
from relive.runtime.scheduling import kept_scheduling

DEFAULT_QUALITY = 70
Shape = tuple[int, int, int]  # height, width, and 1 or 3 channels


class VideoCodec(NamedTuple):
    encoder: str
    decoder: str
    quantizers: tuple[int, int]  # at quality 0 and 100
    options: dict[str, str]  # for no delay, on one thread
    least_side: int
    encoder_bytes: tuple[int, int]  # roughly, of an open one: fixed, and for each pixel

    def quantizer(self, quality: int) -> int:
        worst, best = self.quantizers
        return round(worst + (best - worst) * quality / 100)


CODECS = {
    "h264": VideoCodec(
        "libx264", "h264", (51, 12), {"preset": "veryfast", "tune": "zerolatency"}, 2, (1 << 18, 24)
    ),
    "av1": VideoCodec(
        "libsvtav1",
        "libdav1d",
        (63, 22),
        {"preset": "10", "svtav1-params": "pred-struct=1:lp=1"},
        64,
        (24 << 20, 60),
    ),
}
_X264_BANNER = re.compile(rb"\0\0\x01\x06.*?(?=\0\0\x01)", re.DOTALL)  # 600 bytes, in every chunk

# An encoder is freed only once it is closed. After a fork, or at exit, freeing one could wait for
# threads that are gone, so this set itself is never freed.
_open_encoders: set[Any] = set()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_open_encoders))
# FFmpeg opens SVT-AV1 under a mutex, which a fork must not copy while it is held.
_opening = threading.RLock()
os.register_at_fork(
    before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_opening.release
)


@functools.cache
def av() -> Any:
    # Else SVT-AV1 prints 20 lines for each encoder.
    os.environ.setdefault("SVT_LOG", "1")
    return library("av", "robots", "video")


def packet_of(data: bytes) -> Any:
    """A copy with the padding that decoders read into, which PyAV's own of `data` may lack."""
    packet = av().Packet(len(data))
    packet.update(data)
    return packet


def open_encoder(context: Any) -> None:
    # Where it may, as under root, SVT-AV1 gives its caller and its threads the highest priority.
    with _opening, kept_scheduling():
        context.open()


class Encoder:
    """Makes one chunk."""

    def __init__(self, codec: str, shape: Shape, quality: int) -> None:
        self._av, self._codec, self._count = av(), CODECS[codec], 0
        self._context = context = self._av.CodecContext.create(self._codec.encoder, "w")
        context.height, context.width = (max(n + n % 2, self._codec.least_side) for n in shape[:2])
        context.pix_fmt, context.thread_count, context.gop_size = "yuv420p", 1, 250
        context.time_base, context.framerate = Fraction(1, 30), 30  # which change nothing
        context.options = self._codec.options | {"qp": str(self._codec.quantizer(quality))}
        open_encoder(context)
        self.close = weakref.finalize(self, _close, context, os.getpid())
        self.close.atexit = False
        _open_encoders.add(context)

    def encode(self, image: Image) -> bytes:
        """The packet of an `[H, W, C]` image."""
        frame = self._av.VideoFrame(self._context.width, self._context.height, "yuv420p")
        _native.to_yuv(image, *frame.planes)
        frame.pts, self._count = self._count, self._count + 1
        (packet,) = self._context.encode(frame)
        is_first = self._count == 1 and self._codec.encoder == "libx264"
        return _X264_BANNER.sub(b"", bytes(packet), 1) if is_first else bytes(packet)


def _close(context: Any, process: int) -> None:
    if os.getpid() == process:
        context.encode(None)
        _open_encoders.discard(context)


def decode(codec: str, packets: Sequence[bytes], outputs: Sequence[Image | None]) -> None:
    """Fill each packet's `[H, W, C]` output, if it has one. Raises ValueError if it is damaged."""
    library = av()
    context = library.CodecContext.create(CODECS[codec].decoder, "r")
    context.thread_count, context.options = 1, {"err_detect": "explode"}
    for packet, output in zip(packets, outputs, strict=True):
        try:
            frames = context.decode(packet_of(packet))
        except library.FFmpegError as error:
            raise ValueError(f"a stored frame is damaged: {error}") from error
        if [len(frame.planes) for frame in frames] != [3]:
            raise ValueError("a stored frame is damaged")
        if output is not None:
            _native.from_yuv(output, *frames[0].planes)
