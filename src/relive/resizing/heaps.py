"""Moving values from saved heaps to a new one, as the bytes that they are."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.heap.frames import EncodedFrames, LosslessCodec, distinct_frames
from relive.heap.heap import LENGTH_BITS, MAX_VALUE_BYTES, HeapSnapshot, heap_of
from relive.heap.stacks import Stacks
from relive.records.schema import Leaf
from relive.resizing.tables import Integers, scan

Bytes = NDArray[np.uint8]

_LINK_BYTES = 8
_RECOMPRESSED_BYTES = 8 << 20  # at a time
_DAMAGED = "a saved record refers to a frame or a value that is not stored"


def saved_bytes(pool: HeapSnapshot) -> int:
    return sum(lines.nbytes for table in pool["tables"] for lines in table)


def line_of(pool: HeapSnapshot) -> int:
    """The bytes of a line, or 0 if the heap is empty."""
    return next((lines.shape[1] for table in pool["tables"] for lines in table), 0)


def distinct(references: Integers) -> Integers:
    """In the heap's order, and without the one that stands for zeros."""
    return np.unique(references[references != 0])


def end_to_end(lengths: Integers, start: int = 0) -> Integers:
    """The references to values of these lengths that follow one another."""
    references: Integers = (start + lengths.cumsum() - lengths) << LENGTH_BITS | lengths
    return references


def translated(references: Integers, old: Integers, new: Integers) -> Integers:
    """`old` is `distinct`, and has them all."""
    return np.append(0, new)[np.append(0, old).searchsorted(references)]


def read_values(pool: HeapSnapshot, references: Integers) -> Bytes:
    """The values of `distinct` references, end to end. The heap is read a piece at a time."""
    starts, lengths = references >> LENGTH_BITS, references & MAX_VALUE_BYTES
    edges = np.stack([starts, starts + lengths], 1).ravel()
    if (np.diff(edges, prepend=0, append=saved_bytes(pool)) < 0).any():
        raise ValueError(_DAMAGED)
    values, offset, filled = np.empty(lengths.sum(), np.uint8), 0, 0

    def take(_: int, lines: Tensor) -> None:
        nonlocal offset, filled
        piece = lines.numpy().ravel()
        first, last = edges.searchsorted([offset, offset + len(piece)], "right")
        spans = np.diff(edges[first:last], prepend=offset, append=offset + len(piece))
        taken = piece[np.repeat(np.arange(first, last + 1) % 2 == 1, spans)]
        values[filled : filled + len(taken)] = taken
        offset, filled = offset + len(piece), filled + len(taken)

    for table in pool["tables"] if len(references) else ():
        scan(table, {0: take})
    return values


def read_chains(pool: HeapSnapshot, lasts: Integers, start: int) -> tuple[Integers, Bytes]:
    """The references to all that `lasts` lead to, and those values as they are to lie at `start`.

    Each link is known only once the one after it is read, so this holds the heap whole.
    """
    whole, filled = np.empty(saved_bytes(pool), np.uint8), 0

    def take(_: int, lines: Tensor) -> None:
        nonlocal filled
        whole[filled : filled + lines.numel()] = lines.numpy().ravel()
        filled += lines.numel()

    def link_bytes(references: Integers) -> Integers:
        return (references >> LENGTH_BITS)[:, None] + np.arange(_LINK_BYTES)

    def links(references: Integers) -> Integers:
        return whole[link_bytes(references)].view(np.int64).ravel()

    for table in pool["tables"]:
        scan(table, {0: take})
    needed = found = lasts
    while len(found := np.setdiff1d(distinct(links(found)), needed)):
        needed = np.union1d(needed, found)
    values = read_values({"tables": [[torch.from_numpy(whole)]]}, needed)
    lengths = needed & MAX_VALUE_BYTES
    moved = translated(links(needed), needed, end_to_end(lengths, start))
    values[link_bytes(end_to_end(lengths))] = moved.view(np.uint8).reshape(-1, _LINK_BYTES)
    return needed, values


def recompressed(
    values: Bytes, lengths: Integers, stacks: Stacks, old: bytes, new: bytes, *, may_predict: bool
) -> tuple[Bytes, Integers]:
    """Lossless frames for another dictionary, since a heap has only one; and their lengths."""
    single = Stacks(Leaf(stacks.leaf.dtype, stacks.frame_shape), (), None)
    decoder, encoder, heap = (
        LosslessCodec(single),
        LosslessCodec(single),
        heap_of(bytearray(values)),
    )
    references = torch.from_numpy(end_to_end(lengths)).view(-1, 1)
    made: list[bytes] = []
    for part in torch.split(references, max(_RECOMPRESSED_BYTES // stacks.frame_bytes, 1)):
        frames = EncodedFrames(
            distinct_frames(single, decoder.decode([part], old, heap)), may_predict
        )
        encoder.compress(frames, new, None)
        scratch = heap_of(bytearray(len(part) * stacks.frame_bytes))
        stored = scratch.store(frames.blobs, False)
        assert isinstance(stored, Tensor)
        made += map(scratch.read, stored.view(-1).tolist())
    return np.frombuffer(b"".join(made), np.uint8), np.array([*map(len, made)], np.int64)


class NewHeap:
    """Values end to end."""

    def __init__(self) -> None:
        self.size, self.line = 0, 1
        self.dictionary: Tensor | None = None
        self._parts: list[Bytes] = []

    def add(self, values: Bytes, lengths: Integers) -> Integers:
        """Returns their references."""
        references = end_to_end(lengths, self.size)
        self._parts.append(values)
        self.size += len(values)
        return references

    def snapshot(self) -> HeapSnapshot:
        whole = np.concatenate([*self._parts, np.zeros(-self.size % self.line, np.uint8)])
        saved: HeapSnapshot = {"tables": [[torch.from_numpy(whole).view(-1, self.line)]]}
        if not self.size:
            saved["tables"] = []
        if self.dictionary is not None:
            saved["dictionary"] = self.dictionary
        return saved
