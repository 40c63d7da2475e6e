"""A buffer or a dataset, as something that can be read a piece at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.datasets.contents import Dataset
from relive.engine.boundaries import dotted
from relive.engine.ring import period_of
from relive.records.convert import indexed
from relive.records.schema import Schema
from relive.records.structure import Path, leaves

Track = Callable[[list[Any], str], Iterable[Any]]  # shows the progress through some work

SMALL_HEAP_BYTES = 64 << 20  # up to which all ragged values are read
PIECE_BYTES = 4 << 20  # what is read at once; of a live buffer, while its writers wait
_REWARD: Path = ("next", "reward")
REWARDS: tuple[Path, ...] = _REWARD, dotted(_REWARD), ("reward",)  # the first counts
TASK: Path = ("task",)


def key_name(path: Path) -> str:
    return ".".join(map(str, path)) or "data"


def full_ring(steps: int) -> dict[str, Any]:
    return {"max_size": max(steps, 1), "lane_shape": (), "head": steps, "write_count": steps}


@dataclass
class Source:
    """One buffer. `schema` is None unless it holds tensors."""

    name: str
    storage: str
    ring: dict[str, Any]  # as `Ring.snapshot` gives it
    priorities: Tensor | None  # a copy, which the reader may overwrite
    schema: Schema | None = None
    cuts: list[int] = field(default_factory=list)  # the rows at which pieces start
    # Rows [begin, end) of each field; of one on a heap or in `framed`, their references.
    read: Callable[[int, int], list[Tensor]] = lambda begin, end: []
    stamps: Callable[[int, int], Tensor] = lambda begin, end: torch.empty(0)  # of those rows
    framed: set[Path] = field(default_factory=set)  # the fields that only `frames` decodes
    frames: Callable[[Path, Tensor], Tensor] = lambda path, slots: torch.empty(0)  # in one piece
    # Values of a ragged, text or JSON field, as it gathers them, from their slots and references.
    gather: Callable[[Path, Tensor, Tensor], Any] = lambda path, slots, references: []
    record_bytes: int = 0  # in the columns
    heap_bytes: int = 0
    variable_bytes: int = 0  # of those, in the heap that `gather` reads
    dataset: Dataset | None = None
    texts: Callable[[Path], list[str]] = lambda path: []  # of a dataset, each that was read, once

    @property
    def lane_shape(self) -> tuple[int, ...]:
        return tuple(self.ring["lane_shape"] or ())

    @property
    def period(self) -> int:
        return period_of(self.ring["max_size"], self.lane_shape)

    @property
    def rows(self) -> int:
        return int(min(self.ring["head"], self.period))

    def oldest_first(self) -> list[tuple[int, int]]:
        oldest = self.ring["head"] % self.period if self.ring["head"] > self.period else 0
        ranges = itertools.pairwise(sorted({*self.cuts, 0, oldest, self.rows}))
        return sorted(ranges, key=lambda rows: (rows[0] - oldest) % self.period)

    def records(self, begin: int, end: int) -> dict[Path, Tensor]:
        """`read`, with a value for each slot."""
        assert self.schema is not None
        columns = (column.flatten(0, len(self.lane_shape)) for column in self.read(begin, end))
        return dict(zip((path for path, _ in leaves(self.schema)), columns, strict=True))

    def by_piece(self, slots: Tensor) -> Iterator[tuple[Tensor, range]]:
        """Each run of `slots` that lies in one piece, and the rows that it spans."""
        rows = slots.numpy() // math.prod(self.lane_shape)
        changes = np.flatnonzero(np.diff(np.searchsorted(self.cuts, rows, "right"))) + 1
        for begin, end in itertools.pairwise([0, *changes.tolist(), len(rows)]):
            yield slots[begin:end], range(rows[begin:end].min(), rows[begin:end].max() + 1)

    def records_at(self, slots: Tensor) -> Iterator[tuple[Tensor, dict[Path, Tensor]]]:
        for run, rows in self.by_piece(slots):
            places = run.numpy() - rows.start * math.prod(self.lane_shape)
            values = self.records(rows.start, rows.stop)
            yield run, {path: indexed(column, places) for path, column in values.items()}
