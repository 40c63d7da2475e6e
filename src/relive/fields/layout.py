"""Where each column lies: in a block of the arena, or in a tensor that the arena only holds.

The manifest's "places" give each column of the first sort its block and its offset in a row.
"""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from relive.engine.arena import Arena
from relive.engine.ring import Ring, period_of
from relive.records.schema import Leaf, Schema
from relive.records.structure import Path, leaves
from relive.runtime.devices import CPU

BLOCKS = "rows/"
# Columns up to this size share a row, so that a record costs few cache misses. Larger ones
# keep an array each, so that their views are contiguous.
PACKED_BYTES = 256


def add_columns(
    arena: Arena, stored: Schema, known: Collection[Path], device: torch.device
) -> None:
    """Draft a column of zeros for each leaf of `stored` that is not `known`."""
    new = [(path, leaf) for path, leaf in leaves(stored) if path not in known]
    lane_shape = tuple(arena.meta["lane_shape"])
    shape = (period_of(arena.meta["max_size"], lane_shape), *lane_shape)
    places = arena.meta.setdefault("places", [])
    if device != CPU:
        tensors = {
            path: torch.zeros(shape + leaf.shape, dtype=leaf.dtype, device=device)
            for path, leaf in new
        }
        arena.hold((arena.held or {}) | tensors)
        return
    blocks = _pack([leaf for _, leaf in new])
    arena.memory.require(math.prod(shape) * sum(row for row, _ in blocks))
    for row, offsets in blocks:
        name = f"{BLOCKS}{len(arena.names(BLOCKS))}"
        arena.create(name, np.uint8, math.prod(shape) * row)
        places += [[[*new[number][0]], name, offset] for number, offset in offsets.items()]


def find_columns(arena: Arena, ring: Ring, stored: Schema) -> dict[Path, Tensor]:
    """Each leaf's column, as `[rows, *lanes, *shape]`."""
    places = {tuple(path): (block, offset) for path, block, offset in arena.meta["places"]}

    def column(path: Path, leaf: Leaf) -> Tensor:
        block, offset = places[path]
        rows = torch.from_numpy(arena[block]).view(ring.capacity, -1)
        values = rows[:, offset : offset + leaf.nbytes].view(leaf.dtype)
        return values.view(ring.rows, *ring.lane_shape, *leaf.shape)

    return {
        path: column(path, leaf) if path in places else arena.held[path]
        for path, leaf in leaves(stored)
    }


def move_rows(arena: Arena, ring: Ring, slots: Tensor) -> None:
    """Draft blocks that have the records of `slots` first, and then zeros."""
    for name in arena.names(BLOCKS):
        old = arena[name]
        new = arena.create(name, np.uint8, len(old)).reshape(ring.capacity, -1)
        np.take(old.reshape(ring.capacity, -1), slots.numpy(), 0, new[: len(slots)], "clip")


def bytes_per_slot(arena: Arena, ring: Ring) -> int:
    columns = [*(arena[name] for name in arena.names(BLOCKS)), *(arena.held or {}).values()]
    return int(sum(column.nbytes for column in columns) // ring.capacity)


def _pack(columns: list[Leaf]) -> list[tuple[int, dict[int, int]]]:
    """Group leaves into blocks: each block's row length, and its leaves' offsets by number."""
    blocks = [(f.nbytes, {n: 0}) for n, f in enumerate(columns) if f.nbytes > PACKED_BYTES]
    small = [n for n, leaf in enumerate(columns) if leaf.nbytes <= PACKED_BYTES]
    small.sort(key=lambda n: -columns[n].dtype.itemsize)  # so that each one is aligned
    if small:
        ends = np.cumsum([0, *(columns[n].nbytes for n in small)]).tolist()
        alignment = columns[small[0]].dtype.itemsize
        row = -(-max(ends[-1], 1) // alignment) * alignment
        blocks.append((row, dict(zip(small, ends, strict=False))))
    return blocks
