"""What a ragged, text or JSON field holds. Its references give the sizes."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
from torch import Tensor

from relive.heap.heap import MAX_VALUE_BYTES
from relive.inspection.distributions import Values
from relive.inspection.source import PIECE_BYTES, SMALL_HEAP_BYTES, Source
from relive.records.schema import Leaf
from relive.records.structure import Path
from relive.records.variable import RAGGED, TEXT

_EXAMPLES, _EXAMPLE_LENGTH = 3, 100


class VariableValues:
    def __init__(self, source: Source, path: Path, leaf: Leaf) -> None:
        self._source, self._path, self._leaf = source, path, leaf
        self._reads_all = leaf.form == RAGGED and source.variable_bytes <= SMALL_HEAP_BYTES
        self._values = Values(source.variable_bytes // leaf.dtype.itemsize)
        self._extremes: list[int] = []
        self._total = self._none = 0
        self._examples: dict[int, str] = {}  # by reference, which equal texts mostly share

    def add(self, references: Tensor, slots: Tensor) -> None:
        if not references.numel():
            return
        sizes = references.numpy() & MAX_VALUE_BYTES
        self._none += int((sizes == 0).sum())
        if self._leaf.form == TEXT:  # whose first byte tells a str from bytes
            sizes = np.maximum(sizes - 1, 0)
        self._extremes += [int(sizes.min()), int(sizes.max())]
        self._total += int(sizes.sum())
        if self._reads_all:
            counts = np.unique(sizes.cumsum() // PIECE_BYTES, return_counts=True)[1].tolist()
            parts = (column.split_with_sizes(counts) for column in (slots, references))
            for part in zip(*parts, strict=True):
                self._values.add(self._source.gather(self._path, *part).values)
        elif self._leaf.form != RAGGED and len(self._examples) < _EXAMPLES:
            self._add_examples(slots, references)

    def report(self) -> dict[str, Any]:
        form = self._leaf.form
        unit = self._leaf.nbytes if form == RAGGED else 1
        found = {"min": min(self._extremes, default=0), "max": max(self._extremes, default=0)}
        sizes = {name: size // unit for name, size in (found | {"total": self._total}).items()}
        report = {"form": form, "bytes": self._total, "sizes": sizes if self._extremes else None}
        values = self._values.report()
        return (
            report
            | (values if self._reads_all else dict.fromkeys(values))
            | ({} if form == RAGGED else {"dtype": form, "none": self._none})
            | {"examples": [*self._examples.values()]}
        )

    def _add_examples(self, slots: Tensor, references: Tensor) -> None:
        names = references.reshape(len(references), -1).amax(1).numpy()
        for row in np.sort(np.unique(names, return_index=True)[1]).tolist():
            if len(self._examples) == _EXAMPLES:
                return
            if name := int(names[row]):
                one = slice(row, row + 1)
                for value in self._source.gather(self._path, slots[one], references[one]):
                    self._examples[name] = self._shown(value)

    def _shown(self, value: object) -> str:
        """As it would be typed, with what cannot be printed spelled out."""
        text = repr(value) if self._leaf.form == TEXT else json.dumps(value, ensure_ascii=False)
        cut = text[:_EXAMPLE_LENGTH] + "..." * (len(text) > _EXAMPLE_LENGTH)
        return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in cut)
