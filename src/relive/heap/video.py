"""Frames as chunks of video on a heap of chains.

A writer keeps an encoder open for each episode that it is in. A frame becomes one packet as it is
written, and its record refers to that packet, which leads back to its chunk's keyframe. So a frame
is stored in its final form when its write commits, and a chunk goes with its last record.

What a writer remembers only saves room. A write stores again whatever it needs of a chunk that the
heap no longer has, so a clear, a load, an eviction or a refused write need not tell it.
"""

from __future__ import annotations

import itertools
import os
from collections import ChainMap
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from relive.heap.heap import Heap
from relive.heap.stacks import Frame, digest
from relive.media import video
from relive.media.pixels import channels_last
from relive.runtime.threads import in_threads

CHUNK_FRAMES = 16  # a random frame costs half as many to decode
_LINK_BYTES = 8
_ENCODERS_BYTES = 1 << 30  # the most that the open encoders of one key may take
# After so many writes of others an episode is taken to be over, until one has come back later.
_IDLE_WRITES = 16
_MOST_CLOSED = 4096


@dataclass(eq=False)
class Chunk:
    frames: int = 0  # that were given a place in it
    packets: list[bytes] = field(default_factory=list)
    encoder: video.Encoder | None = None
    # Where each packet was last stored.
    references: Frame = field(default_factory=lambda: np.zeros(CHUNK_FRAMES, np.int64))
    name: bytes = field(default_factory=lambda: os.urandom(8))  # in any process

    def close(self) -> None:
        encoder, self.encoder = self.encoder, None
        if encoder is not None:
            encoder.close()


Packet = tuple[Chunk, int] | None  # None for a frame of zeros


class Step(NamedTuple):
    """One record of a write."""

    frames: Sequence[Sequence[Frame]]  # of the key and of its twin, if both are given
    episode: Hashable  # equal only for steps of one writer and lane that may be of one episode
    is_linked: bool  # whether its twin's frames tell the following step from others of `episode`
    is_last: bool


@dataclass
class _Stream:
    """An episode that is being written."""

    chunks: dict[int, Chunk] = field(default_factory=dict)  # for each camera or place in a stack
    recent: dict[bytes, Packet] = field(default_factory=dict)  # the last step's frames, by digest
    written_at: int = 0


class Recorder:
    """Encodes the frames of one key. It needs no lock, and any thread may use it.

    Each run of `moments` frames in a step is one video, and `model` is like any of them.
    """

    def __init__(self, codec: str, quality: int, model: Frame, moments: int) -> None:
        height, width, channels = channels_last(model).shape
        self._settings, self._moments = (codec, (height, width, channels), quality), moments
        fixed, for_each_pixel = video.CODECS[codec].encoder_bytes
        self._most_encoders = max(_ENCODERS_BYTES // (fixed + for_each_pixel * height * width), 8)
        self._zeros = digest(np.zeros_like(model))
        # A stream is taken out while a write uses it, so one that is cut short is not used again.
        self._streams: dict[Hashable, _Stream] = {}
        self._closed: dict[Hashable, int] = {}  # when each was last written
        self._writes, self._idle_writes = itertools.count(), _IDLE_WRITES

    def encode(
        self, steps: Sequence[Step], stored: Mapping[bytes, Packet]
    ) -> list[list[list[Packet]]]:
        """The packet of each frame of each step. Some are `stored` already, by their digests."""
        continuing: dict[Hashable, _Stream] = {}
        new_frames: dict[Chunk, list[Frame]] = {}
        packets, now, stored = [], next(self._writes), {**stored, self._zeros: None}
        for step in steps:
            digests = [tuple(map(digest, frames)) for frames in step.frames]
            key = step.episode, step.is_linked and digests[0]
            stream = continuing.pop(key, None) or self._resume(key, now)
            packets.append(self._place(stream, step, digests, stored, new_frames))
            if not step.is_last:
                continuing[step.episode, step.is_linked and digests[-1]] = stream
        kept = self._newest(continuing)
        unfinished = {chunk for stream in kept.values() for chunk in stream.chunks.values()}

        def encode_chunk(chunk: Chunk) -> None:
            chunk.encoder = encoder = chunk.encoder or video.Encoder(*self._settings)
            chunk.packets += [encoder.encode(channels_last(frame)) for frame in new_frames[chunk]]
            if chunk.frames == CHUNK_FRAMES or chunk not in unfinished:
                chunk.close()

        in_threads(encode_chunk, [*new_frames])
        self._streams.update(kept)
        self._close_idle(now)
        return packets

    def _resume(self, key: Hashable, now: int) -> _Stream:
        stream = self._streams.pop(key, None) or _Stream(written_at=self._closed.pop(key, now))
        self._idle_writes = max(self._idle_writes, min(2 * (now - stream.written_at), _MOST_CLOSED))
        stream.written_at = now
        return stream

    def _place(
        self,
        stream: _Stream,
        step: Step,
        digests: list[tuple[bytes, ...]],
        stored: Mapping[bytes, Packet],
        new_frames: dict[Chunk, list[Frame]],
    ) -> list[list[Packet]]:
        """Give each frame that the episode's last step lacked a place in a chunk."""
        if self._moments > 1 and stream.recent.keys().isdisjoint(digests[0]):
            stream.chunks.clear()  # no stack that slides, but a rollout of its own
        known = ChainMap(stream.recent, stored)  # type: ignore[arg-type]
        for frames, own in zip(step.frames, digests, strict=True):
            for number, (frame, name) in enumerate(zip(frames, own, strict=True)):
                if name not in known:
                    chunk = stream.chunks.get(place := number // self._moments)
                    if chunk is None or chunk.frames == CHUNK_FRAMES:
                        chunk = stream.chunks[place] = Chunk()
                    known[name] = chunk, chunk.frames
                    chunk.frames += 1
                    new_frames.setdefault(chunk, []).append(frame)
        stream.recent = {name: known[name] for own in digests for name in own}
        return [[known[name] for name in own] for own in digests]

    def _newest(self, streams: dict[Hashable, _Stream]) -> dict[Hashable, _Stream]:
        """Those whose encoders there is room for, and at least one."""
        newest = [*streams.items()][::-1]
        encoders = itertools.accumulate(len(stream.chunks) for _, stream in newest)
        return dict(newest[: max(sum(n <= self._most_encoders for n in encoders), 1)][::-1])

    def _close_idle(self, now: int) -> None:
        streams = self._streams.copy()
        kept = self._newest(streams)
        for key, stream in streams.items():  # oldest first
            if key in kept and now - stream.written_at < self._idle_writes:
                break
            if len(self._closed) >= _MOST_CLOSED:
                self._closed.clear()
            self._closed[key] = stream.written_at
            self._streams.pop(key, None)


def packets_of(chains: list[tuple[list[int], list[bytes]]]) -> dict[int, Packet]:
    """By their references, from what a heap's `read_chains` gave."""
    packets: dict[int, Packet] = {}
    for references, parts in chains:
        chunk = Chunk(CHUNK_FRAMES, parts, None, np.array(references, np.int64))
        packets |= {reference: (chunk, n) for n, reference in enumerate(references)}
    return packets


def numbered(packets: Sequence[Packet]) -> tuple[Tensor, dict[Chunk, list[int]]]:
    """References for outside any heap: those of `packets`, and of all that they need of chunks."""
    numbers = itertools.count(1)
    chains = {chunk: [*itertools.islice(numbers, n)] for chunk, n in _needed(packets).items()}
    return _tensor([chains[packet[0]][packet[1]] if packet else 0 for packet in packets]), chains


def new_bytes(packets: Sequence[Packet]) -> int:
    """What storing them takes, if the heap still has all that it was given of their chunks."""
    return sum(
        _LINK_BYTES + len(part)
        for chunk, count in _needed(packets).items()
        for part, reference in zip(chunk.packets[:count], chunk.references, strict=False)
        if not reference
    )


def store(heap: Heap, packets: Sequence[Packet], *, cannot_grow: bool) -> Tensor:
    """Held. The reference to each packet, counted once; or else raises `HeapFull`."""
    needed, lasts = _needed(packets), []
    for chunk, count in needed.items():
        if not heap.native.store_chain((*chunk.packets[:count],), chunk.references, cannot_grow):
            break
        lasts.append(chunk.references[count - 1])
    if fits := len(lasts) == len(needed):
        references = _tensor(
            [packet[0].references[packet[1]] if packet else 0 for packet in packets]
        )
        heap.native.count(references, 1)
    heap.native.count(_tensor(lasts), -1)
    if not fits:
        sizes = [_LINK_BYTES + len(p) for chunk, n in needed.items() for p in chunk.packets[:n]]
        raise heap.full(sum(sizes), sum(sizes), max(sizes))
    return references


def _needed(packets: Sequence[Packet]) -> dict[Chunk, int]:
    """How many packets of each chunk."""
    counts: dict[Chunk, int] = {}
    for chunk, number in filter(None, packets):
        counts[chunk] = max(counts.get(chunk, 0), number + 1)
    return counts


def _tensor(references: Sequence[int]) -> Tensor:
    return torch.from_numpy(np.array(references, np.int64))
