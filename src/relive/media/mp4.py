"""Where an MP4 file keeps each frame of its video.

The tables (ISO/IEC 14496-12) are read here, and FFmpeg gets only the frames' bytes. So indexing
reads none of those, and no file can send FFmpeg to another file or to a URL.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]
Boxes = dict[bytes, memoryview]

# By the type of a sample entry: FFmpeg's decoder, and the box that configures it.
_CODECS = {
    b"av01": ("libdav1d", b"av1C"),
    b"avc1": ("h264", b"avcC"),
    b"avc3": ("h264", b"avcC"),
    b"hev1": ("hevc", b"hvcC"),
    b"hvc1": ("hevc", b"hvcC"),
    b"mp4v": ("mpeg4", b"esds"),
    b"vp09": ("vp9", b"vpcC"),
}
_CONTAINERS = (b"edts", b"mdia", b"minf", b"stbl")
_SAMPLE_ENTRY_BYTES = 78  # before its boxes


class Stream(NamedTuple):
    """What a decoder is set up with."""

    decoder: str
    extradata: bytes
    has_open_groups: bool  # where frames that follow a keyframe are shown before it


class Track(NamedTuple):
    """Frames are numbered in the order of decoding, which B-frames make differ from that shown."""

    stream: Stream
    file_size: int
    spans: Numbers  # each frame's offset and size
    shown: Numbers  # the frames, in the order that they are shown
    times: NDArray[np.float64]  # of those, in seconds
    keyframes: Numbers
    keyframe_times: NDArray[np.float64]

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self if isinstance(part, np.ndarray))

    def nearest(self, times: NDArray[np.float64]) -> tuple[Numbers, NDArray[np.float64], Numbers]:
        """For each time: the nearest frame, its time, and the keyframe to decode it from."""
        after = self.times.searchsorted(times).clip(max=len(self.times) - 1)
        before = (after - 1).clip(min=0)
        places = np.where(times - self.times[before] < self.times[after] - times, before, after)
        found = self.times[places]
        # By time: in an open group, frames shown before their keyframe need the group before.
        groups = (self.keyframe_times.searchsorted(found, "right") - 1).clip(min=0)
        return self.shown[places], found, self.keyframes[groups]


def read_track(fd: int) -> Track:
    """The first video track of an open file. Raises ValueError if there is no sound one."""
    size = os.fstat(fd).st_size
    try:
        movie = [*_boxes(_read_movie(fd, size))]
        if b"mvex" in dict(movie):
            raise ValueError("it is a fragmented MP4; remux it with `ffmpeg -i IN -c copy OUT`")
        for boxes in (_flatten(body) for kind, body in movie if kind == b"trak"):
            if b"vmhd" in boxes:
                return _track(boxes, _timescale(dict(movie)[b"mvhd"]), size)
    except (IndexError, KeyError, ZeroDivisionError, struct.error) as error:
        raise ValueError("its index of frames is damaged") from error
    raise ValueError("it has no video track")


def _header(data: bytes | memoryview, left: int) -> tuple[bytes, int, int]:
    """A box's type, and where its body starts and ends."""
    size, kind = struct.unpack_from(">I4s", data)
    if size == 1:
        return kind, 16, max(16, struct.unpack_from(">Q", data, 8)[0])
    return kind, 8, max(8, size or left)


def _read_movie(fd: int, size: int) -> memoryview:
    offset = 0
    while offset + 16 <= size:
        kind, start, end = _header(os.pread(fd, 16, offset), size - offset)
        if kind == b"moov" and offset + end <= size:
            return memoryview(os.pread(fd, end - start, offset + start))
        offset += end
    raise ValueError("it has no index of frames, so it is cut short or is not an MP4 file")


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(data) >= 8:
        kind, start, end = _header(data, len(data))
        yield kind, data[start:end]
        data = data[end:]


def _flatten(track: memoryview) -> Boxes:
    boxes = dict(_boxes(track))
    for kind in _CONTAINERS:  # each comes after the one that holds it
        if kind in boxes:
            boxes.update(_boxes(boxes[kind]))
    return boxes


def _timescale(header: memoryview) -> int:
    return int(struct.unpack_from(">I", header, 20 if header[0] else 12)[0])


def _table(box: memoryview, entry: Any, start: int = 4) -> NDArray[Any]:
    """The entries that follow their count."""
    (count,) = struct.unpack_from(">I", box, start)
    return np.frombuffer(box, entry, count, start + 4)


def _expand(values: NDArray[Any], runs: NDArray[Any], count: int) -> Numbers:
    """A value for each frame, of runs of equal ones."""
    ends = runs.cumsum(dtype=np.int64).clip(max=count)
    if ends[-1] < count:
        raise ValueError("its tables list different numbers of frames")
    return values.astype(np.int64).repeat(np.diff(ends, prepend=0))


def _track(boxes: Boxes, movie_timescale: int, file_size: int) -> Track:
    same_size, count = struct.unpack_from(">II", boxes[b"stsz"], 4)
    if not 0 < count <= file_size:
        raise ValueError(f"it lists {count} frames")
    sizes = np.full(count, same_size) if same_size else _table(boxes[b"stsz"], ">u4", 8)
    sizes = sizes.astype(np.int64)
    times = _times(boxes, count, movie_timescale)
    shown = times.argsort(kind="stable")
    keyframes = np.arange(count)
    if b"stss" in boxes:
        keyframes = np.union1d([0], _table(boxes[b"stss"], ">u4").astype(np.int64) - 1)
    stream = Stream(*_codec(boxes[b"stsd"]), bool((shown[keyframes] != keyframes).any()))
    spans = np.stack([_offsets(boxes, sizes), sizes], 1)
    return Track(stream, file_size, spans, shown, times[shown], keyframes, times[keyframes])


def _codec(descriptions: memoryview) -> tuple[str, bytes]:
    (kind, entry), *others = _boxes(descriptions[8:])
    if others:
        raise ValueError("it changes its codec's settings midway")
    if kind not in _CODECS:
        codec = kind.decode("latin-1")
        raise ValueError(f"its codec is {codec!r}, and not AV1, H.264, HEVC, MPEG-4 or VP9")
    decoder, settings = _CODECS[kind]
    return decoder, bytes(dict(_boxes(entry[_SAMPLE_ENTRY_BYTES:]))[settings])


def _offsets(boxes: Boxes, sizes: Numbers) -> Numbers:
    """Frames lie end to end within a chunk."""
    chunks = _table(boxes[b"co64"], ">i8") if b"co64" in boxes else _table(boxes[b"stco"], ">u4")
    first_chunks, frames, _ = _table(boxes[b"stsc"], (">u4", 3)).T
    runs = frames[first_chunks.searchsorted(np.arange(len(chunks)) + 1, "right") - 1]
    firsts = runs.cumsum(dtype=np.int64) - runs
    before = sizes.cumsum() - sizes
    offsets = _expand(chunks, runs, len(sizes))
    offsets += before - before[_expand(firsts, runs, len(sizes))]
    return offsets


def _times(boxes: Boxes, count: int, movie_timescale: int) -> NDArray[np.float64]:
    runs, values = _table(boxes[b"stts"], (">u4", 2)).T
    durations = _expand(values, runs, count)
    ticks = durations.cumsum() - durations
    if b"ctts" in boxes:
        runs, values = _table(boxes[b"ctts"], (">i4", 2)).T
        ticks += _expand(values, runs, count)
    delay = 0.0
    if b"elst" in boxes:
        edits = _table(boxes[b"elst"], ">u8,>i8,>i4" if boxes[b"elst"][0] else ">u4,>i4,>i4")
        *pauses, (_, first_tick, _) = edits.tolist()
        if any(start != -1 for _, start, _ in pauses):
            raise ValueError("its edit list joins several parts")
        ticks -= first_tick
        delay = sum(duration for duration, _, _ in pauses) / movie_timescale
    return np.asarray(ticks * (1 / _timescale(boxes[b"mdhd"])) + delay)
