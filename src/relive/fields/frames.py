"""The fields of `Images`. A column holds a reference for each frame of a stack."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive import _native
from relive.engine import boundaries
from relive.engine.arena import Arena
from relive.fields.base import Field, Place, Values, Write
from relive.heap import video
from relive.heap.frames import EncodedFrames, LosslessCodec, distinct_frames
from relive.heap.heap import Heap, HeapSnapshot, heap_of_copies
from relive.heap.stacks import Outputs, Stacks, digest
from relive.heap.stills import StillCodec
from relive.media.pixels import channels_last
from relive.media.video import decode as decode_chunk
from relive.records.schema import Leaf
from relive.records.structure import Path
from relive.runtime.threads import in_threads

_ENCODED_LINE = 256
_LARGE_FRAME = 1 << 14
_MOST_VIEWS = 8  # a deeper stack is one of moments, and not of cameras
_RECENT_FRAMES = 1 << 14  # a new frame is looked for among this many
_EPISODES = boundaries.rule(
    boundaries.USUAL_IDS,
    [*boundaries.flags_around(boundaries.DONE), *boundaries.flags_around(("done",))],
    ids_suffice=False,
    hint="",
)


class _Encoded(NamedTuple):
    values: Values
    frames: Any  # of the values that are given, as the field's `store` takes them


class ImagesField(Field):
    """A key and its twin share the heap."""

    gathers_natively = is_lossy = False

    def __init__(self, paths: tuple[Path, ...], stacks: Stacks, prefix: str) -> None:
        super().__init__(paths, stacks.leaf)
        self.referring, self.stacks, self.prefix = paths, stacks, prefix
        self._references = Leaf(torch.int64, (*stacks.batch, stacks.depth))

    def encode_frames(self, given: list[Tensor], write: Write) -> Any:
        """What `store` takes. Runs without the lock."""
        raise NotImplementedError

    def store(self, frames: Any, heap: Heap, *, cannot_grow: bool) -> Tensor:
        """Held. The reference for each frame, counted once; or else raises `HeapFull`."""
        raise NotImplementedError

    def column(self, path: Path) -> Leaf:
        return self._references

    def map(self, place: Place) -> None:
        super().map(place)
        self._columns = place.columns

    def open_heap(self, arena: Arena) -> Heap:
        return self._heap_of(arena, line=min(_ENCODED_LINE, self.stacks.frame_bytes))

    def encode_write(self, values: Values, write: Write) -> _Encoded:
        return _Encoded(values, self.encode_frames([v for v in values if v is not None], write))

    def write(self, encoded: _Encoded, slots: Tensor | None, *, cannot_grow: bool) -> Values:
        assert self.heap is not None
        references = self.store(encoded.frames, self.heap, cannot_grow=cannot_grow)
        given = [value for value in encoded.values if value is not None]
        shape = len(given), len(given[0]), *self._references.shape
        parts = iter(references.view(shape).unbind())
        return [None if value is None else next(parts) for value in encoded.values]

    def encodings(self, slots: Tensor) -> Callable[[], Mapping[bytes, Any]]:
        columns = [column[slots].view(-1, *self._references.shape) for column in self._columns]
        stored, decode = self.as_stored(_distinct(columns)), self.copy_out(columns, [*self.paths])
        return lambda: {
            digest(frame): stored[reference]
            for column, value in zip(columns, decode(), strict=True)
            for reference, frame in zip(
                column.view(-1).tolist(), self.stacks.frames(value), strict=True
            )
            if reference
        }

    def as_stored(self, references: NDArray[np.int64]) -> Mapping[int, Any]:
        """Held. Of a lossy field: a copy of each of these frames, as `encode_frames` made it."""
        raise NotImplementedError

    def recalled(self, write: Write) -> Mapping[bytes, Any]:
        """The `encodings` of what a write replaces, so that none is encoded a second time."""
        return write.recall(self.paths[0]) if write.recall and self.is_lossy else {}

    def _heap_of(
        self, arena: Arena, line: int, remembered: int = _RECENT_FRAMES, of_chains: bool = False
    ) -> Heap:
        size = self.stacks.frame_bytes
        return Heap(
            arena,
            self.prefix,
            line=line,
            value_bytes=size,
            remembered=remembered,
            of_chains=of_chains,
        )


class LosslessField(ImagesField):
    def __init__(
        self, paths: tuple[Path, ...], stacks: Stacks, prefix: str, *, compresses: bool
    ) -> None:
        super().__init__(paths, stacks, prefix)
        self._codec, self._compresses = LosslessCodec(stacks), compresses
        self._dictionary: NDArray[np.uint8] = np.zeros(0, np.uint8)

    def open_heap(self, arena: Arena) -> Heap:
        name, size = f"{self.prefix}dictionary", self._codec.dictionary_bytes
        self._dictionary = arena.at_least(name, np.uint8, size)[0]
        if self._compresses:
            # A small frame decodes about as fast as it is copied, and a disk may be slow to read.
            self.decodes_slowly = (
                self.stacks.frame_bytes >= _LARGE_FRAME and not arena.memory.on_disk
            )
            return super().open_heap(arena)
        return self._heap_of(arena, line=self.stacks.frame_bytes)

    def encode_frames(self, given: list[Tensor], write: Write) -> EncodedFrames:
        frames = EncodedFrames(distinct_frames(self.stacks, given), not write.in_format_1)
        if self._compresses and len(frames.blobs):
            heap = None if self.heap is None else self.heap.native
            self._codec.compress(frames, self._dictionary_bytes(), heap)
        return frames

    def heap_bytes(self, encoded: _Encoded) -> int:
        return int(encoded.frames.blobs.sizes()[0])

    def store(self, frames: EncodedFrames, heap: Heap, *, cannot_grow: bool) -> Tensor:
        if frames.dictionary is not None and frames.dictionary != (
            current := self._dictionary_bytes()
        ):
            if current[-1] or not frames.dictionary:  # another writer's first frame came first
                self._codec.compress(frames, current, None)
            if not current[-1]:
                self._dictionary.data[:-1] = frames.dictionary[:-1]
                self._dictionary[-1] = 1
        return heap.store(frames.blobs, cannot_grow=cannot_grow)

    def gather(self, columns: list[Tensor], paths: list[Path]) -> list[Tensor]:
        assert self.heap is not None
        return self._codec.decode(columns, self._dictionary_bytes(), self.heap.native)

    def copy_out(self, columns: list[Tensor], paths: list[Path]) -> Callable[[], list[Tensor]]:
        assert self.heap is not None
        if not self._compresses:
            return super().copy_out(columns, paths)
        together = torch.cat([column.view(-1) for column in columns])
        heap, own = heap_of_copies(self.heap.native.read, together)
        parts = own.split_with_sizes([column.numel() for column in columns])
        columns = [part.view(column.shape) for part, column in zip(parts, columns, strict=True)]
        return partial(self._codec.decode, columns, self._dictionary_bytes(), heap)

    def snapshot(self, *, counted: bool) -> HeapSnapshot:
        tables = super().snapshot(counted=counted)["tables"]
        return {"dictionary": torch.from_numpy(self._dictionary), "tables": tables}

    def restore(self, arena: Arena, saved: HeapSnapshot, room: int) -> None:
        super().restore(arena, saved, room)
        dictionary, given = torch.from_numpy(self._dictionary), saved["dictionary"]
        if (given.dtype, given.shape) != (dictionary.dtype, dictionary.shape):
            raise ValueError("the saved zstd dictionary does not match its frames")
        dictionary.copy_(given)

    def _dictionary_bytes(self) -> bytes:
        return self._dictionary.tobytes() if self._compresses else b""


class StillsField(ImagesField):
    decodes_slowly = True

    def __init__(
        self,
        paths: tuple[Path, ...],
        stacks: Stacks,
        prefix: str,
        codec: StillCodec,
        *,
        is_lossy: bool,
    ) -> None:
        super().__init__(paths, stacks, prefix)
        self._codec, self.is_lossy = codec, is_lossy

    def encode_frames(self, given: list[Tensor], write: Write) -> _native.Blobs:
        blobs = distinct_frames(self.stacks, given)
        known = self.recalled(write)

        def encode(number: int) -> None:
            frame = blobs.source(number)
            blobs.encode_as(
                number, (known and known.get(digest(frame))) or self._codec.encode(frame)
            )

        in_threads(encode, range(len(blobs)))
        return blobs

    def as_stored(self, references: NDArray[np.int64]) -> dict[int, bytes]:
        assert self.heap is not None
        return {each: self.heap.native.read(each) for each in references.tolist()}

    def heap_bytes(self, encoded: _Encoded) -> int:
        return int(encoded.frames.sizes()[0])

    def store(self, frames: _native.Blobs, heap: Heap, *, cannot_grow: bool) -> Tensor:
        return heap.store(frames, cannot_grow=cannot_grow)

    def copy_out(self, columns: list[Tensor], paths: list[Path]) -> Callable[[], list[Tensor]]:
        stored = self.as_stored(_distinct(columns))

        def decode() -> list[Tensor]:
            outputs = Outputs(self.stacks, columns)
            in_threads(
                lambda each: self._codec.decode(stored[each], outputs.places[each]), [*stored]
            )
            return outputs.finished()

        return decode


class VideoField(ImagesField):
    decodes_slowly = is_lossy = True

    def __init__(
        self,
        paths: tuple[Path, ...],
        stacks: Stacks,
        prefix: str,
        codec: str,
        quality: int,
        time: tuple[int, ...],
    ) -> None:
        """`time` is the records' own batch shape, which they have if each is a trajectory."""
        super().__init__(paths, stacks, prefix)
        self._codec, self._quality, self._time = codec, quality, time

    def open_heap(self, arena: Arena) -> Heap:
        return self._heap_of(arena, _ENCODED_LINE, remembered=2, of_chains=True)

    def encode_frames(self, given: list[Tensor], write: Write) -> list[video.Packet]:
        name = self.prefix, self.stacks
        if (recorder := write.memory.get(name)) is None:
            moments = self.stacks.depth if self.stacks.depth > _MOST_VIEWS else 1
            model = np.empty(self.stacks.frame_shape, np.uint8)
            recorder = write.memory[name] = video.Recorder(
                self._codec, self._quality, model, moments
            )
        packets = recorder.encode(self._steps(given, write), self.recalled(write))
        return [packet for n in range(len(given)) for step in packets for packet in step[n]]

    def as_stored(self, references: NDArray[np.int64]) -> dict[int, video.Packet]:
        assert self.heap is not None
        return video.packets_of(self.heap.native.read_chains(references))

    def heap_bytes(self, encoded: _Encoded) -> int:
        return video.new_bytes(encoded.frames)

    def store(self, frames: list[video.Packet], heap: Heap, *, cannot_grow: bool) -> Tensor:
        return video.store(heap, frames, cannot_grow=cannot_grow)

    def copy_out(self, columns: list[Tensor], paths: list[Path]) -> Callable[[], list[Tensor]]:
        assert self.heap is not None
        chunks = self.heap.native.read_chains(_distinct(columns))

        def decode() -> list[Tensor]:
            outputs = Outputs(self.stacks, columns)

            def decode_one(chunk: tuple[list[int], list[bytes]]) -> None:
                places = map(outputs.places.get, chunk[0])
                images = [None if place is None else channels_last(place) for place in places]
                decode_chunk(self._codec, chunk[1], images)

            in_threads(decode_one, chunks)
            return outputs.finished()

        return decode

    def _steps(self, given: list[Tensor], write: Write) -> list[video.Step]:
        frames = [self.stacks.frames(value.cpu().contiguous()) for value in given]
        length = math.prod(self._time)
        count, width = write.records * length, math.prod(self._references.shape) // length
        entries = {path: write.columns.get(path) for path in boundaries.candidates(_EPISODES)}
        for path, column in entries.items():
            if isinstance(column, Tensor):
                entries[path] = column.flatten(0, len(self._time))
        ids, ends = (each.tolist() for each in boundaries.signs(_EPISODES, entries, count)[:2])
        is_linked = len(given) == 2 and all(entries[path] is None for path in boundaries.USUAL_IDS)
        is_apart, writer = write.is_edit or bool(self._time), _native.this_writer()
        return [
            video.Step(
                [each[n * width : (n + 1) * width] for each in frames],
                (None if is_apart else writer, n // length % write.lanes, ids[n]),
                is_linked,
                ends[n] or (is_apart and n % length == length - 1),
            )
            for n in range(count)
        ]


def _distinct(columns: list[Tensor]) -> NDArray[np.int64]:
    references = np.concatenate([column.numpy().ravel() for column in columns])
    return np.unique(references[references != 0])
