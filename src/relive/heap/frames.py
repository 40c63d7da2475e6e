"""Stacks of frames as values on a heap: each distinct frame once, raw or encoded."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from relive import _native
from relive.heap.codec import Codec, MissingCodec
from relive.heap.heap import MAX_VALUE_BYTES
from relive.records.schema import Leaf
from relive.runtime.refusals import is_from_handler

_DICTIONARY_HEAD = bytes(8)  # so that no frame passes for a dictionary in zstd's own format


@dataclass(frozen=True)
class Stacks:
    """How a leaf is cut into frames. Its shape is `batch`, and then one observation's."""

    leaf: Leaf
    batch: tuple[int, ...]
    dim: int | None  # of the observation, along which its frames are stacked

    @property
    def shape(self) -> tuple[int, ...]:
        return self.leaf.shape[len(self.batch) :]

    @property
    def depth(self) -> int:
        return 1 if self.dim is None else self.shape[self.dim]

    @property
    def frame_shape(self) -> tuple[int, ...]:
        stacked = None if self.dim is None else self.dim % len(self.shape)
        return tuple(size for dim, size in enumerate(self.shape) if dim != stacked)

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape) * self.leaf.dtype.itemsize if self.depth else 0


@dataclass
class EncodedFrames:
    blobs: _native.Blobs
    dictionary: bytes | None = None  # that zstd compressed them with, if it did


class FrameCodec:
    """Encodes and decodes whole batches of stacks. It needs no lock.

    zstd's dictionary is the first frame ever written, since later ones share its background. It is
    saved as 8 zeros, that frame, and a flag that it is there; the methods take those bytes.
    """

    def __init__(self, stacks: Stacks, codec: str | Codec | None) -> None:
        self._stacks, self._codec, self._frame_bytes = stacks, codec, stacks.frame_bytes
        self.dictionary_bytes = len(_DICTIONARY_HEAD) + stacks.frame_bytes + 1
        self._model = torch.empty((), dtype=stacks.leaf.dtype, device="cpu").expand(stacks.shape)
        after = stacks.shape if stacks.dim is None else stacks.shape[stacks.dim :][1:]
        self._run = math.prod(after) * stacks.leaf.dtype.itemsize
        # The dimension that stacks the frames, counted from the end.
        self._dim = (
            None if stacks.dim is None else stacks.dim % len(stacks.shape) - len(stacks.shape)
        )
        self._zstd: tuple[bytes, _native.Zstd] | None = None

    def encode(
        self, values: list[Tensor], dictionary: bytes, heap: _native.Heap | None
    ) -> EncodedFrames:
        """Each value is `[records, *leaf.shape]`. Frames that `heap` has cost less."""
        stacks = self._stacks
        if self._dim is not None:
            values = [value.movedim(self._dim, -len(stacks.shape)) for value in values]
        arrays = tuple(value.cpu().contiguous() for value in values)
        blobs = _native.Blobs.of_frames(arrays, self._frame_bytes, stacks.depth)
        frames = EncodedFrames(blobs)
        if self._codec == "zstd" and len(blobs):
            self.compress(frames, dictionary, heap)
        elif isinstance(self._codec, Codec):
            for number in range(len(blobs)):
                blobs.encode_as(number, self._encode_one(self._codec, blobs.source(number)))
        return frames

    def compress(self, frames: EncodedFrames, dictionary: bytes, heap: _native.Heap | None) -> None:
        """With zstd, again if they were. Without a dictionary, their first frame becomes one."""
        if not any(dictionary[-1:]):
            dictionary = _DICTIONARY_HEAD + frames.blobs.source(0) + b"\1"
        frames.dictionary = b""  # which equals none, should this be cut short
        frames.blobs.compress(self._zstd_with(dictionary), heap)
        frames.dictionary = dictionary

    def decode(
        self, references: list[Tensor], dictionary: bytes, heap: _native.Heap
    ) -> list[Tensor]:
        """For each `[..., depth]` tensor its stacks. Raises ValueError if a frame is damaged."""
        if isinstance(self._codec, Codec):
            return self._decode_each(self._codec, references, heap)
        zstd = self._zstd_with(dictionary) if any(dictionary[-1:]) else None
        return heap.decode_frames(zstd, references, self._model, self._frame_bytes, self._run)

    def _zstd_with(self, dictionary: bytes) -> _native.Zstd:
        known = self._zstd
        if known is None or known[0] != dictionary:
            self._zstd = known = dictionary, _native.Zstd(dictionary[:-1])
        return known[1]

    def _encode_one(self, codec: Codec, frame: bytes) -> bytes:
        image = torch.frombuffer(bytearray(frame), dtype=self._stacks.leaf.dtype)
        data = codec.encode(image.view(self._stacks.frame_shape))
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"the encode of {codec!r} must return bytes; got {type(data).__name__}")
        if not 0 < len(data := bytes(data)) <= MAX_VALUE_BYTES:
            raise ValueError(
                f"the encode of {codec!r} must return from 1 to {MAX_VALUE_BYTES:,} bytes; "
                f"got {len(data):,}"
            )
        return data

    def _decode_each(
        self, codec: Codec, references: list[Tensor], heap: _native.Heap
    ) -> list[Tensor]:
        stacks, flat = self._stacks, [part.numpy().ravel() for part in references]
        distinct = np.unique(np.concatenate(flat))
        frames = torch.zeros(
            len(distinct), *stacks.frame_shape, dtype=stacks.leaf.dtype, device="cpu"
        )
        for number, reference in enumerate(distinct.tolist()):
            if reference:
                frames[number] = self._decode_one(codec, heap.read(reference))
        rows = frames.view(len(distinct), math.prod(stacks.frame_shape)).view(torch.uint8)
        decoded = []
        for part, numbers in zip(references, flat, strict=True):
            chosen = rows[torch.from_numpy(np.searchsorted(distinct, numbers))].view(frames.dtype)
            value = chosen.view(*part.shape, *stacks.frame_shape)
            if self._dim is not None:
                value = value.movedim(-len(stacks.shape), self._dim).contiguous()
            decoded.append(value.view((*part.shape[:-1], *stacks.shape)))
        return decoded

    def _decode_one(self, codec: Codec, data: bytes) -> Tensor:
        shape, dtype = self._stacks.frame_shape, self._stacks.leaf.dtype
        try:
            image = codec.decode(data, shape, dtype)
        except Exception as error:  # of any class, if a writer has reused those bytes meanwhile
            if isinstance(error, MissingCodec) or is_from_handler(error):
                raise
            raise ValueError(f"{codec!r} cannot decode a stored frame: {error!r}") from error
        if not isinstance(image, Tensor) or (image.shape, image.dtype) != (shape, dtype):
            got = f"{image.dtype} {[*image.shape]}" if isinstance(image, Tensor) else type(image)
            raise ValueError(f"the decode of {codec!r} must return {dtype} {[*shape]}; got {got}")
        return image
