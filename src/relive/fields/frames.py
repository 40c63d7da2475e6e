"""The fields of `Images`. A column holds a reference for each frame of a stack."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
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
from relive.heap.copies import (
    Copies,
    LosslessCopies,
    StillCopies,
    Stored,
    VideoCopies,
    distinct_references,
    stored_of,
)
from relive.heap.frames import NO_DICTIONARY, EncodedFrames, LosslessCodec, distinct_frames
from relive.heap.heap import Heap, HeapSnapshot
from relive.heap.stacks import Stacks, digest
from relive.heap.stills import StillCodec
from relive.records.schema import Leaf
from relive.records.structure import Path
from relive.runtime.threads import in_threads

_ENCODED_LINE = 256
_LARGE_FRAME = 1 << 14
_MOST_VIEWS = 8  # a deeper stack is one of moments, and not of cameras
_RECENT_FRAMES = 1 << 14  # a new frame is looked for among this many
_MOST_DISTINCT = 0.75  # of raw frames; with more, sending each once is not worth the copying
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
    is_encoded = True  # or else frames are kept raw

    def __init__(self, paths: tuple[Path, ...], stacks: Stacks, prefix: str) -> None:
        super().__init__(paths, stacks.leaf)
        self.referring, self.stacks, self.prefix = paths, stacks, prefix
        self._references = Leaf(torch.int64, (*stacks.batch, stacks.depth))

    def encode_frames(self, given: list[Tensor], write: Write) -> Any:
        """What `store` takes. Runs without the lock."""
        raise NotImplementedError

    def adopt(self, copies: Any, write: Write) -> Any:
        """`encode_frames`, from the `Copies` that it `takes`."""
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
        for path in self.paths if write.precoded else ():
            if path in write.precoded:
                return _Encoded(values, self.adopt(write.precoded[path], write))
        return _Encoded(values, self.encode_frames([v for v in values if v is not None], write))

    def write(self, encoded: _Encoded, slots: Tensor | None, *, cannot_grow: bool) -> Values:
        assert self.heap is not None
        references = self.store(encoded.frames, self.heap, cannot_grow=cannot_grow)
        given = [value for value in encoded.values if value is not None]
        parts = iter(self._as_columns(references, given))
        return [None if value is None else next(parts) for value in encoded.values]

    def copy_out(self, columns: list[Tensor], paths: list[Path]) -> Callable[[], list[Tensor]]:
        return (self.is_encoded and self.copies(columns)) or super().copy_out(columns, paths)

    def encodings(self, slots: Tensor) -> Callable[[], Mapping[bytes, Any]]:
        columns = [column[slots].view(-1, *self._references.shape) for column in self._columns]
        stored = self.as_stored(distinct_references(columns))
        decode = self.copy_out(columns, [*self.paths])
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

    def _as_columns(self, references: Tensor, given: list[Tensor]) -> list[Tensor]:
        return [*references.view(len(given), len(given[0]), *self._references.shape).unbind()]

    def _read(self, references: NDArray[np.int64]) -> Stored:
        assert self.heap is not None
        return Stored((each, self.heap.native.read(each)) for each in references.tolist())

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
        self._codec, self.is_encoded = LosslessCodec(stacks), compresses
        self._dictionary: NDArray[np.uint8] = np.zeros(0, np.uint8)
        self._hint = prefix, stacks  # the dictionary's key in a `memory`

    def open_heap(self, arena: Arena) -> Heap:
        name, size = f"{self.prefix}dictionary", self._codec.dictionary_bytes
        self._dictionary = arena.at_least(name, np.uint8, size)[0]
        if self.is_encoded:
            # A small frame decodes about as fast as it is copied, and a disk may be slow to read.
            self.decodes_slowly = (
                self.stacks.frame_bytes >= _LARGE_FRAME and not arena.memory.on_disk
            )
            return super().open_heap(arena)
        return self._heap_of(arena, line=self.stacks.frame_bytes)

    def encode_frames(self, given: list[Tensor], write: Write) -> EncodedFrames:
        frames = EncodedFrames(distinct_frames(self.stacks, given), not write.in_format_1)
        if self.is_encoded and len(frames.blobs):
            heap = None if self.heap is None else self.heap.native
            self._codec.compress(frames, self._dictionary_bytes(), heap)
        return frames

    def precode(self, given: list[Tensor], write: Write) -> Copies | None:
        frames = EncodedFrames(distinct_frames(self.stacks, given), not write.in_format_1)
        if self.is_encoded and len(frames.blobs):
            codec = write.memory.setdefault((self._hint, LosslessCodec), self._codec)
            codec.compress(frames, write.memory.get(self._hint) or b"", None)
            write.memory[self._hint] = frames.dictionary
        elif frames.blobs.sizes()[0] > _MOST_DISTINCT * sum(value.nbytes for value in given):
            return None
        references, stored = stored_of(frames.blobs)
        columns = self._as_columns(references, given)
        return LosslessCopies(self.stacks, columns, stored, self._codec, frames.dictionary or b"")

    def hints(self) -> dict[Any, Any]:
        dictionary = self._dictionary_bytes()
        return {self._hint: dictionary if dictionary[-1] else None} if dictionary else {}

    def takes(self, copies: Copies) -> bool:
        return self.is_encoded and type(copies) is LosslessCopies and copies.stacks == self.stacks

    def adopt(self, copies: LosslessCopies, write: Write) -> EncodedFrames:
        """`store` compresses them again, should they have another dictionary than the heap."""
        dictionary = copies.dictionary if copies.stored else None
        if dictionary == NO_DICTIONARY:
            dictionary = self.hints().get(self._hint) or b""
        return EncodedFrames(copies.blobs(), not write.in_format_1, dictionary, copies)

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

    def copies(self, columns: list[Tensor]) -> Copies | None:
        distinct = distinct_references(columns)
        if not self.is_encoded and len(distinct) > _MOST_DISTINCT * sum(map(Tensor.numel, columns)):
            return None
        stored, dictionary = self._read(distinct), self._dictionary_bytes()
        return LosslessCopies(self.stacks, columns, stored, self._codec, dictionary)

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
        return self._dictionary.tobytes() if self.is_encoded else b""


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

    def precode(self, given: list[Tensor], write: Write) -> Copies | None:
        if write.memory.get(self.paths[0], self.stacks) != self.stacks:
            return None  # a user's codec must get them converted
        references, stored = stored_of(self.encode_frames(given, write))
        return StillCopies(self.stacks, self._as_columns(references, given), stored, self._codec)

    def hints(self) -> dict[Any, Any]:
        return dict.fromkeys(self.paths, self.stacks)

    def takes(self, copies: Copies) -> bool:
        is_alike = type(copies) is StillCopies and copies.codec.format == self._codec.format
        return is_alike and copies.stacks == self.stacks

    def adopt(self, copies: StillCopies, write: Write) -> _native.Blobs:
        return copies.blobs()

    def as_stored(self, references: NDArray[np.int64]) -> dict[int, bytes]:
        return self._read(references)

    def heap_bytes(self, encoded: _Encoded) -> int:
        return int(encoded.frames.sizes()[0])

    def store(self, frames: _native.Blobs, heap: Heap, *, cannot_grow: bool) -> Tensor:
        return heap.store(frames, cannot_grow=cannot_grow)

    def copies(self, columns: list[Tensor]) -> Copies:
        stored = self._read(distinct_references(columns))
        return StillCopies(self.stacks, columns, stored, self._codec)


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

    def precode(self, given: list[Tensor], write: Write) -> Copies:
        """With each chunk from its keyframe on, so that no write depends on another's arriving."""
        references, chains = video.numbered(self.encode_frames(given, write))
        columns, stored = self._as_columns(references, given), Stored()
        for chunk, chain in chains.items():
            stored.update(zip(chain, chunk.packets, strict=False))
        names = [chunk.name for chunk in chains]
        return VideoCopies(self.stacks, columns, stored, self._codec, [*chains.values()], names)

    def takes(self, copies: Copies) -> bool:
        is_alike = type(copies) is VideoCopies and copies.codec == self._codec
        return is_alike and copies.stacks == self.stacks

    def adopt(self, copies: VideoCopies, write: Write) -> list[video.Packet]:
        return copies.packets(write.memory.setdefault((self.prefix, VideoCopies), {}))

    def as_stored(self, references: NDArray[np.int64]) -> dict[int, video.Packet]:
        assert self.heap is not None
        return video.packets_of(self.heap.native.read_chains(references))

    def heap_bytes(self, encoded: _Encoded) -> int:
        return video.new_bytes(encoded.frames)

    def store(self, frames: list[video.Packet], heap: Heap, *, cannot_grow: bool) -> Tensor:
        return video.store(heap, frames, cannot_grow=cannot_grow)

    def copies(self, columns: list[Tensor]) -> Copies:
        assert self.heap is not None
        chunks, stored = self.heap.native.read_chains(distinct_references(columns)), Stored()
        for chain, packets in chunks:
            stored.update(zip(chain, packets, strict=True))
        return VideoCopies(self.stacks, columns, stored, self._codec, [each for each, _ in chunks])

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
