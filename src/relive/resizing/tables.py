"""Reading parts of a saved table, which is a list of tensors or a checkpoint's table on disk."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.records.convert import as_bits
from relive.runtime.devices import CPU

Integers = NDArray[np.int64]
Visit = Callable[[int, Tensor], object]  # gets the number of a piece's first row, and its values

_PIECE_BYTES = 8 << 20


def scan(table: Any, visits: dict[int, Visit]) -> None:
    """Give each piece of some columns, on the CPU, to the function that has the column's number."""
    if not visits:
        return
    if not isinstance(table, list):
        table.copy_into([_Sink(column, visits.get(n)) for n, column in enumerate(table)])
        return
    for number, visit in visits.items():
        column = table[number].detach()
        step = max(_PIECE_BYTES // max(column[:1].nbytes, 1), 1)
        for begin in range(0, len(column), step):
            visit(begin, column[begin : begin + step].cpu())


def read_columns(table: Any, numbers: Collection[int]) -> dict[int, Tensor]:
    if isinstance(table, list):
        return {number: table[number].detach().cpu() for number in numbers}
    columns = {n: torch.empty_like(c, device=CPU) for n, c in enumerate(table) if n in numbers}
    if columns:
        table.copy_into([columns.get(number, meta) for number, meta in enumerate(table)])
    return columns


@dataclass(frozen=True)
class Moves:
    """Saved `rows`, in ascending order, and the `places` that they go to."""

    rows: Integers
    places: Integers

    @classmethod
    def of(cls, rows: Integers, places: Integers) -> Moves:
        order = rows.argsort()
        return cls(rows[order], places[order])

    def into(self, target: Tensor) -> Visit:
        def copy(begin: int, values: Tensor) -> None:
            first, last = self.rows.searchsorted([begin, begin + len(values)])
            if first < last and values.numel():
                taken = as_bits(values)[torch.from_numpy(self.rows[first:last] - begin)]
                taken = taken.view(-1, *target.shape[1:]).to(target.device)
                as_bits(target)[torch.from_numpy(self.places[first:last])] = taken

        return copy


@dataclass(frozen=True)
class _Sink:
    """In `copy_into`, stands for the target of a `column`, so that none is held whole."""

    column: Tensor
    visit: Visit | None
    begin: int = 0

    @property
    def dtype(self) -> torch.dtype:
        return self.column.dtype

    @property
    def shape(self) -> Sequence[int]:
        return self.column.shape

    def __getitem__(self, rows: slice) -> _Sink:
        return replace(self, column=self.column[rows], begin=rows.start)

    def copy_(self, values: Tensor) -> None:
        if self.visit is not None:
            self.visit(self.begin, values)
