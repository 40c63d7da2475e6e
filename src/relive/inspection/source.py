"""A buffer, saved or live, as something that can be read a piece at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from relive.engine.ring import period_of
from relive.records.schema import Schema
from relive.records.structure import Path

SMALL_HEAP_BYTES = 64 << 20  # up to which all ragged values are read


@dataclass
class Source:
    """One buffer. `schema` is None unless it holds tensors."""

    name: str
    storage: str
    ring: dict[str, Any]  # as `Ring.snapshot` gives it
    priorities: Tensor | None  # a copy, which the reader may overwrite
    schema: Schema | None = None
    cuts: list[int] = field(default_factory=list)  # the rows at which pieces start
    # Rows [begin, end) of each field; of one on a heap, their references.
    read: Callable[[int, int], list[Tensor]] = lambda begin, end: []
    stamps: Callable[[int, int], Tensor] = lambda begin, end: torch.empty(0)  # of those rows
    # For each field with frames, what decodes one record's last frame from its references.
    decoders: dict[Path, Callable[[int], Tensor]] = field(default_factory=dict)
    # Values of a ragged, text or JSON field, as it gathers them, from their slots and references.
    gather: Callable[[Path, Tensor, Tensor], Any] = lambda path, slots, references: []
    record_bytes: int = 0  # in the columns
    heap_bytes: int = 0
    variable_bytes: int = 0  # of those, in the heap that `gather` reads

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
