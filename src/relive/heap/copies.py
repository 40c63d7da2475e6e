"""Frames as they are stored, but outside any heap.

A read copies them under the lock, and decodes them without it. They also pickle without being
decoded, so one process can encode or decode them for another.
"""

from __future__ import annotations

import functools
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive import _native
from relive.heap import video
from relive.heap.frames import NO_DICTIONARY, LosslessCodec, needs_dictionary
from relive.heap.heap import LENGTH_BITS, MAX_VALUE_BYTES, heap_of, heap_of_copies
from relive.heap.stacks import Frame, Stacks, digest
from relive.heap.stills import StillCodec
from relive.media.pixels import channels_last
from relive.media.repeats import Numbers, fill_once, new_batch
from relive.media.video import decode as decode_chunk
from relive.runtime.threads import in_threads

_DIGEST_BYTES = 16
_CACHED_DICTIONARIES = 64
_REMEMBERED_CHUNKS = 1 << 15


class Stored(dict[int, Any]):
    """The bytes of each reference, or a view of them. They pickle as one array."""

    def __reduce__(self) -> tuple[Any, ...]:
        content = np.frombuffer(bytearray().join(self.values()), np.uint8)
        return _split, ([*self], [*map(len, self.values())], content)


def _split(references: list[int], lengths: list[int], content: NDArray[np.uint8]) -> Stored:
    spans, data = pairwise(np.cumsum([0, *lengths]).tolist()), content.data
    return Stored(zip(references, (data[start:end] for start, end in spans), strict=True))


@dataclass(eq=False)
class Copies(ABC):
    stacks: Stacks
    columns: list[Tensor]  # of references, each `[..., depth]`
    stored: Stored

    @abstractmethod
    def __call__(self) -> list[Tensor]:
        """The stacks of each column. Raises ValueError if a frame is damaged."""

    def blanks(self) -> list[Tensor]:
        """Tensors of those shapes, which take no memory."""
        zero = torch.zeros((), dtype=self.stacks.leaf.dtype, device="cpu")
        return [zero.expand((*column.shape[:-1], *self.stacks.shape)) for column in self.columns]

    def blobs(self) -> _native.Blobs:
        """What a heap stores. A frame's digest takes the place of its pixels."""
        distinct, places = np.unique(_joined(self.columns), return_inverse=True)
        parts = [bytes(self.stored[each]) if each else b"" for each in distinct.tolist()]
        names = [digest(part) if part else bytes(_DIGEST_BYTES) for part in parts]
        table = np.frombuffer(b"".join(names), np.uint8).reshape(-1, _DIGEST_BYTES)
        blobs = _native.Blobs.of_frames((torch.from_numpy(table[places]),), _DIGEST_BYTES, 1)
        by_name = dict(zip(names, parts, strict=True))
        for number in range(len(blobs)):
            blobs.encode_as(number, by_name[blobs.source(number)])
        return blobs

    def _decoded(self, decode: Callable[[dict[int, Frame]], object]) -> list[Tensor]:
        """The stacks of each column. `decode` fills one frame for each distinct reference."""
        stacks = self.stacks
        shapes = ((*column.shape[:-1], *stacks.shape) for column in self.columns)
        values = [new_batch(shape, stacks.leaf.dtype) for shape in shapes]
        frames = [frame for value in values for frame in stacks.frames(value)]

        def fill(references: Numbers, rows: Numbers) -> None:
            outputs = dict(zip(references.tolist(), (frames[row] for row in rows), strict=True))
            if 0 in outputs:
                outputs.pop(0).fill(0)
            decode(outputs)

        fill_once(_joined(self.columns), frames, fill)
        return values


def stored_of(blobs: _native.Blobs) -> tuple[Tensor, Stored]:
    """The reverse of `Copies.blobs`: a reference for each of their choices, and the bytes."""
    content = bytearray(blobs.sizes()[0])
    references, data = heap_of(content).store(blobs, True), memoryview(content)
    assert isinstance(references, Tensor)
    distinct = distinct_references([references]).tolist()
    parts = (data[each >> LENGTH_BITS :][: each & MAX_VALUE_BYTES] for each in distinct)
    return references, Stored(zip(distinct, parts, strict=True))


def distinct_references(columns: list[Tensor]) -> NDArray[np.int64]:
    references = _joined(columns)
    return np.unique(references[references != 0])


def _joined(columns: list[Tensor]) -> NDArray[np.int64]:
    return np.concatenate([column.numpy().ravel() for column in columns])


@dataclass(eq=False)
class LosslessCopies(Copies):
    codec: LosslessCodec
    dictionary: bytes

    def __call__(self) -> list[Tensor]:
        heap, own = heap_of_copies(self.stored.__getitem__, torch.from_numpy(_joined(self.columns)))
        parts = own.split_with_sizes([column.numel() for column in self.columns])
        columns = [part.view(like.shape) for part, like in zip(parts, self.columns, strict=True)]
        return self.codec.decode(columns, self.dictionary, heap)

    def __reduce__(self) -> tuple[Any, ...]:
        """The dictionary is as large as a frame, so it goes compressed, or not at all."""
        is_needed = self.dictionary and any(map(needs_dictionary, self.stored.values()))
        deflated = _deflated(self.dictionary if is_needed else NO_DICTIONARY)
        return _lossless, (self.stacks, self.columns, self.stored, deflated)


@functools.lru_cache(_CACHED_DICTIONARIES)
def _deflated(dictionary: bytes) -> bytes:
    return zlib.compress(dictionary, 1)


@functools.lru_cache(_CACHED_DICTIONARIES)
def _codec_with(stacks: Stacks, deflated: bytes) -> tuple[LosslessCodec, bytes]:
    return LosslessCodec(stacks), zlib.decompress(deflated)


def _lossless(stacks: Stacks, columns: list[Tensor], stored: Stored, deflated: bytes) -> Copies:
    return LosslessCopies(stacks, columns, stored, *_codec_with(stacks, deflated))


@dataclass(eq=False)
class StillCopies(Copies):
    codec: StillCodec

    def __call__(self) -> list[Tensor]:
        return self._decoded(self._decode)

    def _decode(self, outputs: dict[int, Frame]) -> None:
        in_threads(lambda n: self.codec.decode(bytes(self.stored[n]), outputs[n]), [*outputs])


@dataclass(eq=False)
class VideoCopies(Copies):
    codec: str
    chains: list[list[int]]  # the references of each chunk, from its keyframe on
    names: Sequence[bytes] = ()  # of those chunks, if a writer has just made them

    def __call__(self) -> list[Tensor]:
        return self._decoded(self._decode)

    def _decode(self, outputs: dict[int, Frame]) -> None:
        def decode(chain: list[int]) -> None:
            images = [channels_last(outputs[each]) if each in outputs else None for each in chain]
            decode_chunk(self.codec, [bytes(self.stored[each]) for each in chain], images)

        in_threads(decode, self.chains)

    def packets(self, places: dict[bytes, Any]) -> list[video.Packet]:
        """What a heap stores.

        `places` has the `references` of the chunks that came lately. They are only a hint, by which
        the packets that an earlier write brought are not stored again.
        """
        packets: dict[int, video.Packet] = {0: None}
        for name, chain in zip(self.names, self.chains, strict=True):
            chunk = video.Chunk(len(chain), [bytes(self.stored[each]) for each in chain])
            places[name] = chunk.references = places.pop(name, chunk.references)
            packets |= {reference: (chunk, number) for number, reference in enumerate(chain)}
        if len(places) > _REMEMBERED_CHUNKS:
            for name in [*places][: len(places) // 2]:
                places.pop(name, None)
        return [packets[each] for each in _joined(self.columns).tolist()]
