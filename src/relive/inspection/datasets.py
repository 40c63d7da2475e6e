"""Reads a dataset in its own format, some episodes at a time."""

from __future__ import annotations

import functools

import numpy as np
import torch
from torch import Tensor

from relive.datasets.contents import Dataset, Entry, InPlace, leaf_of, schema_of
from relive.heap.heap import LENGTH_BITS, MAX_VALUE_BYTES
from relive.inspection.pictures import is_image
from relive.inspection.source import PIECE_BYTES, Source, full_ring
from relive.records.schema import Leaf
from relive.records.structure import Path, leaves
from relive.records.variable import TEXT

_STEPS_AT_ONCE = 250_000  # whose small columns are in memory


def groups_of(dataset: Dataset) -> list[list[int]]:
    """The episodes that have steps, in runs that are small enough to load."""
    numbers = np.array([number for number, steps in dataset.lengths.items() if steps], np.int64)
    ends = np.cumsum([steps for steps in dataset.lengths.values() if steps])
    firsts = np.flatnonzero(np.diff(ends // _STEPS_AT_ONCE)) + 1
    return [group.tolist() for group in np.split(numbers, firsts) if len(group)]


def dataset_source(dataset: Dataset) -> Source:
    steps = sum(dataset.lengths.values())
    source = Source("dataset", dataset.format, full_ring(steps), None, dataset=dataset)
    if not steps:
        return source
    reader = _Reader(dataset)
    source.schema = reader.schema
    source.framed, source.frames = reader.framed, reader.frames
    source.read, source.gather, source.texts = reader.read, reader.gather, reader.texts
    plain = sum(leaf.nbytes for path, leaf in reader.leaves.items() if path not in reader.framed)
    source.cuts = sorted({*range(0, steps, max(PIECE_BYTES // max(plain, 1), 1)), *reader.starts})
    return source


class _Reader:
    """A range of rows lies within one group of episodes, which is loaded when it is first read."""

    def __init__(self, dataset: Dataset) -> None:
        groups = groups_of(dataset)
        sizes = [sum(dataset.lengths[number] for number in group) for group in groups]
        self.starts: list[int] = np.cumsum([0, *sizes[:-1]]).tolist()
        self._load = functools.lru_cache(1)(lambda group: dataset.load(groups[group]))
        entries = self._load(0)
        self.schema = schema_of({path: _leaf(entry) for path, entry in entries.items()})
        self.leaves: dict[Path, Leaf] = dict(leaves(self.schema))
        self.framed = {
            path
            for path, leaf in self.leaves.items()
            if isinstance(entries[path], InPlace) and is_image(path, leaf)
        }
        self._references: dict[Path, dict[str, int]] = {path: {} for path in entries}

    def read(self, begin: int, end: int) -> list[Tensor]:
        entries, start = self._around(begin)
        rows = slice(begin - start, end - start)
        return [self._column(path, entries[path], rows) for path in self.leaves]

    def frames(self, path: Path, slots: Tensor) -> Tensor:
        entries, start = self._around(int(slots[0]))
        entry = entries[path]
        assert isinstance(entry, InPlace)
        return entry.array.read(entry.positions[slots.numpy() - start])

    def gather(self, path: Path, slots: Tensor, references: Tensor) -> list[str]:
        texts = self.texts(path)
        return [texts[reference >> LENGTH_BITS] for reference in references.tolist()]

    def texts(self, path: Path) -> list[str]:
        return list(self._references.get(path, ()))

    def _around(self, row: int) -> tuple[dict[Path, Entry], int]:
        group = int(np.searchsorted(self.starts, row, "right")) - 1
        return self._load(group), self.starts[group]

    def _column(self, path: Path, entry: Entry, rows: slice) -> Tensor:
        if isinstance(entry, Tensor):
            return entry[rows]
        if isinstance(entry, InPlace):
            positions = entry.positions[rows]
            return torch.tensor(positions) if path in self.framed else entry.array.read(positions)
        assert isinstance(entry, list)  # only Relive's own formats have other values
        known, texts = self._references[path], entry[rows]
        for text in dict.fromkeys(texts):  # its reference is like a heap's, with a byte of type
            size = min(len(text.encode(errors="replace")) + 1, MAX_VALUE_BYTES)
            known.setdefault(text, len(known) << LENGTH_BITS | size)
        return torch.tensor([known[text] for text in texts])


def _leaf(entry: Entry) -> Leaf:
    if isinstance(entry, Tensor | InPlace):
        return leaf_of(entry)
    return Leaf(torch.uint8, (), form=TEXT)
