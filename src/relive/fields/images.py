"""Images and stacks of them, with each frame kept once."""

from __future__ import annotations

import operator
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive import _native
from relive.engine.arena import Arena
from relive.fields.base import Field, Kind, Place, Values
from relive.heap.codec import Codec
from relive.heap.frames import EncodedFrames, FrameCodec, Stacks
from relive.heap.heap import MAX_VALUE_BYTES, Heap, HeapSnapshot
from relive.records.schema import Leaf, Schema
from relive.records.structure import Path, describe

_LOSSY = ("jpeg", "h264", "av1")
_DEEPEST_STACK = 32  # past this, one of the longest dimensions is surely a side of the image
_ENCODED_LINE = 256
_RECENT_FRAMES = 1 << 14  # a new frame is looked for among this many


@dataclass(frozen=True)
class Images(Kind):
    """Keeps a key's images compressed, and each distinct frame once.

    They are uint8, uint16 or floats, with their channels first or last. With "zstd" or None any
    data reads back bit for bit, since a frame is reused only after its bytes were compared.

    Args:
        codec: "zstd"; None, to keep frames as they are; or a `Codec` of your own.
        quality: only for lossy codecs, of which none is built in yet.
        stack_dim: the dimension of one observation that counts its frames; None if it is one.

    >>> from relive import LazyTensorStorage
    >>> storage = LazyTensorStorage(100, fields={"pixels": Images()})
    >>> storage.set(0, {"pixels": torch.ones(3, 64, 64, dtype=torch.uint8)})
    >>> storage.get(0)["pixels"].shape
    torch.Size([3, 64, 64])
    """

    codec: str | Codec | None = "zstd"
    _: KW_ONLY
    quality: int | None = None
    stack_dim: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.codec, Codec) and self.codec not in ("zstd", None):
            note = ", a lossy codec that this Relive lacks" if self.codec in _LOSSY else ""
            raise ValueError(
                f"codec must be 'zstd', None or an instance of relive.fields.Codec; "
                f"got {self.codec!r}{note}"
            )
        if self.quality is not None:
            raise ValueError(f"codec={self.codec!r} takes no quality; got {self.quality!r}")
        if self.stack_dim is not None:
            object.__setattr__(self, "stack_dim", operator.index(self.stack_dim))


class ImagesField(Field):
    """A column holds a reference for each frame of a stack. A key and its twin share the heap."""

    on_heap, gathers_natively = True, False

    def __init__(
        self, paths: tuple[Path, ...], stacks: Stacks, codec: str | Codec | None, prefix: str
    ) -> None:
        super().__init__(paths, stacks.leaf)
        self.referring, self.stacks, self._frames = paths, stacks, FrameCodec(stacks, codec)
        self._prefix, self._choice = prefix, codec
        self._references = Leaf(torch.int64, (*stacks.batch, stacks.depth))
        self._dictionary: NDArray[np.uint8] = np.zeros(0, np.uint8)

    @classmethod
    def of_kind(
        cls, kind: Images, schema: Schema, paths: tuple[Path, ...], number: int
    ) -> list[Field]:
        first, last = (_stacks_of(schema, path, kind.stack_dim) for path in (paths[0], paths[-1]))
        if first != last:
            raise ValueError(
                f"{describe(paths[-1])} must have the dtype and shape of {describe(paths[0])}"
            )
        return [cls(paths, first, kind.codec, f"frames/{number}/")]

    def column(self, path: Path) -> Leaf:
        return self._references

    def map(self, place: Place) -> None:
        self._open(place.arena)

    def encode(self, values: Values) -> tuple[EncodedFrames, list[bool]]:
        given = [value for value in values if value is not None]
        heap = None if self.heap is None else self.heap.native
        frames = self._frames.encode(given, self.dictionary(), heap)
        return frames, [value is not None for value in values]

    def heap_bytes(self, encoded: tuple[EncodedFrames, list[bool]]) -> int:
        return encoded[0].blobs.sizes()[0]

    def write(
        self, encoded: tuple[EncodedFrames, list[bool]], slots: Tensor | None, *, cannot_grow: bool
    ) -> Values:
        assert self.heap is not None
        frames, given = encoded
        if frames.dictionary is not None and frames.dictionary != (current := self.dictionary()):
            if current[-1] or not frames.dictionary:  # another writer's first frame came first
                self._frames.compress(frames, current, None)
            if not current[-1]:
                self._dictionary.data[:-1] = frames.dictionary[:-1]
                self._dictionary[-1] = 1
        references = self.heap.store(frames.blobs, cannot_grow=cannot_grow)
        if not any(given):
            return [None] * len(given)
        parts = iter(references.view(sum(given), -1, *self._references.shape).unbind())
        return [next(parts) if is_given else None for is_given in given]

    def gather(self, columns: list[Tensor], paths: list[Path]) -> list[Tensor]:
        assert self.heap is not None
        return self._frames.decode(columns, self.dictionary(), self.heap.native)

    def one_frame(self, reference: int, dictionary: bytes, heap: _native.Heap) -> Tensor:
        """For a picture of it. The field need not be mapped."""
        frame = Stacks(Leaf(self.leaf.dtype, self.stacks.frame_shape), (), None)
        references = torch.tensor([reference], device="cpu")
        return FrameCodec(frame, self._choice).decode([references], dictionary, heap)[0]

    def snapshot(self, *, counted: bool) -> HeapSnapshot:
        assert self.heap is not None
        tables = self.heap.snapshot(counted=counted)["tables"]
        return {"dictionary": torch.from_numpy(self._dictionary), "tables": tables}

    def restore(self, arena: Arena, saved: HeapSnapshot, room: int) -> None:
        self._open(arena).restore(saved, room)
        dictionary, given = torch.from_numpy(self._dictionary), saved["dictionary"]
        if (given.dtype, given.shape) != (dictionary.dtype, dictionary.shape):
            raise ValueError("the saved zstd dictionary does not match its frames")
        dictionary.copy_(given)

    def dictionary(self) -> bytes:
        return self._dictionary.tobytes() if self._choice == "zstd" else b""

    def _open(self, arena: Arena) -> Heap:
        size, name = self.stacks.frame_bytes, f"{self._prefix}dictionary"
        line = size if self._choice is None else min(_ENCODED_LINE, size)
        self._dictionary = arena.at_least(name, np.uint8, self._frames.dictionary_bytes)[0]
        self.heap = Heap(
            arena, self._prefix, line=line, value_bytes=size, remembered=_RECENT_FRAMES
        )
        return self.heap


def _stacks_of(schema: Any, path: Path, dim: int | None) -> Stacks:
    parent = reduce(lambda branch, key: branch.children[key], path[:-1], schema)
    leaf = parent.children[path[-1]]
    stacks = Stacks(Leaf(leaf.dtype, leaf.shape), parent.batch, dim)
    shape = list(stacks.shape)
    if dim is not None and not -len(shape) <= dim < len(shape):
        raise ValueError(f"stack_dim={dim} is outside the shape {shape} of {describe(path)}")
    if not 0 < stacks.frame_bytes <= MAX_VALUE_BYTES:
        raise ValueError(
            f"a frame of {describe(path)} has {stacks.frame_bytes:,} bytes; "
            f"it must have from 1 to {MAX_VALUE_BYTES:,}"
        )
    if stacks.depth > _DEEPEST_STACK and stacks.depth >= max(shape) / 2:
        raise ValueError(
            f"stack_dim={dim} would cut {describe(path)}, {shape}, "
            f"into {stacks.depth} frames; name the dimension that stacks them, or None"
        )
    return stacks
