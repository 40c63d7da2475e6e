"""Frames as values on a heap, without loss: each distinct one once, raw or compressed."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from relive import _native
from relive.heap.stacks import Stacks

_DICTIONARY_HEAD = bytes(8)  # so that no frame passes for a dictionary in zstd's own format
NO_DICTIONARY = _DICTIONARY_HEAD + b"\1"  # enough to decode the frames that do not need one
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MOST_CHANNELS = 4


@dataclass
class EncodedFrames:
    blobs: _native.Blobs
    may_predict: bool
    dictionary: bytes | None = None  # that zstd compressed them with, if it did
    decode: Callable[[], list[Tensor]] | None = None  # if `blobs` came without their pixels


def needs_dictionary(stored: bytes) -> bool:
    """False of a frame that is kept raw, or predicted."""
    return stored[: len(_ZSTD_MAGIC)] == _ZSTD_MAGIC


def distinct_frames(stacks: Stacks, values: list[Tensor]) -> _native.Blobs:
    """Each value is `[records, *leaf.shape]`."""
    arrays = tuple(stacks.by_frame(value).cpu().contiguous() for value in values)
    return _native.Blobs.of_frames(arrays, stacks.frame_bytes, stacks.depth)


class LosslessCodec:
    """Compresses and decodes whole batches of stacks. It needs no lock.

    zstd's dictionary is the first frame ever written, since later ones share its background. It is
    saved as 8 zeros, that frame, and a flag that it is there; the methods take those bytes.
    """

    def __init__(self, stacks: Stacks) -> None:
        self._stacks, self._frame_bytes = stacks, stacks.frame_bytes
        self.dictionary_bytes = len(_DICTIONARY_HEAD) + stacks.frame_bytes + 1
        self._model = torch.empty((), dtype=stacks.leaf.dtype, device="cpu").expand(stacks.shape)
        after = stacks.shape if stacks.dim is None else stacks.shape[stacks.dim :][1:]
        self._run = math.prod(after) * stacks.leaf.dtype.itemsize
        self._native: tuple[bytes, _native.Lossless] | None = None

    def compress(self, frames: EncodedFrames, dictionary: bytes, heap: _native.Heap | None) -> None:
        """Again, if they were. Without a dictionary, their first frame becomes one.

        Frames that `heap` has cost less.
        """
        if frames.decode is not None:
            frames.blobs, frames.decode = distinct_frames(self._stacks, frames.decode()), None
        if not any(dictionary[-1:]):
            dictionary = _DICTIONARY_HEAD + frames.blobs.source(0) + b"\1"
        frames.dictionary = b""  # which equals none, should this be cut short
        frames.blobs.compress(self._native_with(dictionary), frames.may_predict, heap)
        frames.dictionary = dictionary

    def decode(
        self, references: list[Tensor], dictionary: bytes, heap: _native.Heap
    ) -> list[Tensor]:
        """For each `[..., depth]` tensor its stacks. Raises ValueError if a frame is damaged."""
        codec = self._native_with(dictionary) if any(dictionary[-1:]) else None
        return heap.decode_frames(codec, references, self._model, self._frame_bytes, self._run)

    def _native_with(self, dictionary: bytes) -> _native.Lossless:
        known = self._native
        if known is None or known[0] != dictionary:
            # Stored frames depend on this reading of their shape, so it must not change.
            shape = (1, 1, *self._stacks.frame_shape)
            interleaved = len(shape) > 4 and shape[-1] <= _MOST_CHANNELS
            if interleaved:
                sides = shape[-1], math.prod(shape[:-2]), shape[-2]
            else:
                sides = math.prod(shape[:-2]), shape[-2], shape[-1]
            codec = _native.Lossless(dictionary[:-1], *sides, self._model.itemsize, interleaved)
            self._native = known = dictionary, codec
        return known[1]
