"""A key whose twin under "next" is kept only where it differs from the following step's value.

`native/kernels/links.hpp` describes the links. One rule is kept here: a link leads only to a stored
record, so that a snapshot of the stored rows is whole.
"""

from __future__ import annotations

import json

import torch
from torch import Tensor

from relive import _native
from relive.engine.arena import Arena
from relive.fields.base import Field, Place, Values
from relive.heap.heap import MAX_VALUE_BYTES, Heap, HeapFull
from relive.records.schema import INDEX_KEY, Leaf
from relive.records.structure import Path

FOLLOWING = -1  # as a link; 0 stands for zeros, and any other is one more than a line of the heap
_LINK = Leaf(torch.int32, ())
_SMALLEST_BYTES = 9  # less, such as a flag, a reward or an id, would save next to nothing


class SharedNext(Field):
    """`inner` keeps the values of both paths, densely or in another dtype."""

    def __init__(self, inner: Field) -> None:
        super().__init__(inner.paths, inner.leaf)
        self.inner, self.referring = inner, inner.paths[1:]

    @staticmethod
    def suits(inner: Field) -> bool:
        """Whether its twin can be shared. The answer must not change as the schema does.

        So it is no for a key that the first write lacked, whose twin may already be dense, and for
        "index", which becomes optional when a TensorDict buffer takes the storage.
        """
        nbytes = inner.column(inner.paths[0]).nbytes
        is_pair = len(inner.paths) == 2 and not (inner.referring or inner.leaf.optional)
        is_index = inner.paths[0] == (INDEX_KEY,)
        return is_pair and not is_index and _SMALLEST_BYTES <= nbytes <= MAX_VALUE_BYTES

    def column(self, path: Path) -> Leaf:
        return _LINK if path in self.referring else self.inner.column(path)

    def map(self, place: Place) -> None:
        self.inner.map(place._replace(numbers=place.numbers[:1], columns=place.columns[:1]))
        self.gathers_natively, self._ring = self.inner.gathers_natively, place.ring
        assert isinstance(place.table, _native.Table)
        values, links = place.columns
        self.heap = self.open_heap(place.arena)
        self._links = _native.Links(self.heap.native, values, links, place.ring.lanes)
        place.table.redirect(place.numbers[1], place.numbers[0], self._links)
        place.ring.depends_on_next_row = True

    def encode(self, values: Values) -> Values:
        return [v if v is None else v.cpu().contiguous() for v in self.inner.encode(values)]

    def write(self, encoded: Values, slots: Tensor | None, *, cannot_grow: bool) -> Values:
        assert slots is not None
        values, nexts = encoded
        links = self._links.stage(slots, values, nexts, self._ring.stored(), cannot_grow)
        if isinstance(links, int):
            each = self.column(self.paths[0]).nbytes
            raise HeapFull(links, alone=len(slots) * each)
        return [values, links]

    def gather(self, columns: list[Tensor], paths: list[Path]) -> list[Tensor]:
        return self.inner.gather(columns, paths)

    def compact(self, slots: Tensor) -> None:
        self._links.share(slots, self._ring.stored())

    def detach(self, slots: Tensor, *, cannot_grow: bool) -> None:
        if needed := self._links.detach(slots, cannot_grow):
            raise HeapFull(needed)

    def open_heap(self, arena: Arena) -> Heap:
        size, prefix = self.column(self.paths[0]).nbytes, f"next/{json.dumps(self.paths[0])}/"
        return Heap(arena, prefix, line=size, value_bytes=size)
