"""The frames of one camera, in the arena."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive import _native
from relive.engine.arena import Arena
from relive.engine.columns import copy_fields
from relive.records.schema import Leaf

MAX_FRAME_BYTES = (1 << 24) - 1
PREFIX = "frames/"

_END = 0  # of the heap's words: the lines that were ever used
_COMPRESSED_LINE = 256
_RECENT_FRAMES = 1 << 14  # a new frame is looked for among this many
_SMALLEST_CHUNK, _GROWTH = 1 << 20, 4  # a new chunk adds a quarter


@dataclass(frozen=True)
class Stacks:
    """How a field is cut into frames. Its shape is `batch`, and then one observation's."""

    field: Leaf
    batch: tuple[int, ...]
    dim: int | None  # of the observation, along which its frames are stacked

    @property
    def shape(self) -> tuple[int, ...]:
        return self.field.shape[len(self.batch) :]

    @property
    def depth(self) -> int:
        return 1 if self.dim is None else self.shape[self.dim]

    @property
    def frame_shape(self) -> tuple[int, ...]:
        stacked = None if self.dim is None else self.dim % len(self.shape)
        return tuple(size for dim, size in enumerate(self.shape) if dim != stacked)

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape) * self.field.dtype.itemsize if self.depth else 0

    @property
    def references(self) -> Leaf:
        """What a record holds in the field's place."""
        return Leaf(torch.int64, (*self.batch, self.depth), self.field.optional)


class FramePool:
    """A view, remade whenever the manifest changes. Chunks are added, and never moved."""

    def __init__(self, arena: Arena, number: int, stacks: Stacks, *, compressed: bool) -> None:
        self._arena, self._prefix, self._stacks = arena, f"{PREFIX}{number}/", stacks
        frame_bytes = stacks.frame_bytes
        self.line = min(_COMPRESSED_LINE, frame_bytes) if compressed else frame_bytes
        count = len(arena.names(f"{self._prefix}chunk/"))
        self._chunks = [arena[f"{self._prefix}chunk/{n}"] for n in range(count)]
        self.capacity = sum(map(len, self._chunks))
        self._words = self._array("words", np.int64, 4)
        self._counts = self._array("counts", np.uint32, self.capacity // self.line)
        self._recent = self._array("recent", np.uint64, 2 * _RECENT_FRAMES)
        self._dictionary = self._array(
            "dictionary", np.uint8, _native.Frames.dictionary_bytes(frame_bytes)
        )
        heap = _native.Heap(self._words, self._counts, self._chunks, self.line)
        self.frames = _native.Frames(
            heap, frame_bytes, self._recent, self._dictionary, compressed, arena.memory.on_disk
        )
        self._model = torch.empty((), dtype=stacks.field.dtype, device="cpu").expand(stacks.shape)
        after = stacks.shape if stacks.dim is None else stacks.shape[stacks.dim :][1:]
        self._run = math.prod(after) * stacks.field.dtype.itemsize

    @property
    def held_bytes(self) -> int:
        """All that was ever in use, since its pages stay resident."""
        fixed = self._recent.nbytes + self._dictionary.nbytes
        return int(self._words[_END] * (self.line + self._counts.itemsize) + fixed)

    def encode(self, values: list[Tensor]) -> _native.Encoded:
        """Each is `[records, *field.shape]`."""
        stacks = self._stacks
        if stacks.dim is not None:
            first = 1 + len(stacks.batch)
            values = [v.movedim(first + stacks.dim % len(stacks.shape), first) for v in values]
        return self.frames.encode([value.cpu().contiguous() for value in values])

    def decode(self, references: list[Tensor]) -> list[Tensor]:
        return self.frames.decode(references, self._model, self._run, torch.get_num_threads())

    def next_chunk(self, needed: int, most: float) -> int:
        """The bytes to add for `needed` more, if `most` allows even one frame; else 0."""
        frame_bytes = self._stacks.frame_bytes
        wanted = max(needed + frame_bytes, self.capacity // _GROWTH, _SMALLEST_CHUNK)
        lines = int(min(wanted + self.line, most)) // self.line
        return lines * self.line if lines * self.line >= min(needed, frame_bytes) else 0

    def add_chunk(self, nbytes: int) -> None:
        """Draft it. On disk its room is reserved now; in memory, the whole must fit."""
        memory = self._arena.memory
        memory.require(nbytes if memory.on_disk else self.capacity + nbytes)
        self._arena.create(f"{self._prefix}chunk/{len(self._chunks)}", np.uint8, nbytes)

    def snapshot(self, *, counted: bool) -> dict[str, Any]:
        """The chunks up to the last line in use, or else ever used, each a table of lines."""
        used = np.flatnonzero(self._counts[: self._words[_END]] | (not counted))
        left, tables = (int(used[-1]) + 1) * self.line if len(used) else 0, []
        for chunk in self._chunks:
            if left > 0:
                tables.append([torch.from_numpy(chunk[:left]).view(-1, self.line)])
            left -= len(chunk)
        return {"dictionary": torch.from_numpy(self._dictionary), "tables": tables}

    def restore(self, saved: dict[str, Any]) -> None:
        """Fill a pool that was just drafted."""
        torch.from_numpy(self._dictionary).copy_(saved["dictionary"])
        for table in saved["tables"]:
            (lines,) = table
            if lines.dtype != torch.uint8 or lines.shape[1:] != (self.line,):
                raise ValueError("the saved frames do not match their description")
            self.add_chunk(lines.numel())
            self._chunks.append(chunk := self._arena[f"{self._prefix}chunk/{len(self._chunks)}"])
            self.capacity += len(chunk)
            copy_fields(table, [torch.from_numpy(chunk).view(-1, self.line)])

    def _array(self, name: str, dtype: Any, length: int) -> Any:
        return self._arena.at_least(self._prefix + name, dtype, length)[0]
