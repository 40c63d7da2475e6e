"""One storage's snapshot, whose records may still be on disk."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.engine.boundaries import Flags
from relive.engine.columns import Snapshot
from relive.engine.ring import NEW_WRITER, period_of
from relive.fields.base import Field
from relive.fields.frames import ImagesField
from relive.fields.kinds import Kinds, stored_schema
from relive.fields.shared_next import FOLLOWING, SharedNext
from relive.fields.variable import VariableField
from relive.heap.heap import LENGTH_BITS, MAX_VALUE_BYTES, HeapSnapshot, heap_of
from relive.records.schema import Schema, from_json
from relive.records.structure import Path, describe, leaves, lookup
from relive.records.variable import Packed
from relive.resizing import heaps
from relive.resizing.tables import Integers, read_columns

Unpack = Callable[[Snapshot], Snapshot]

RECORD_LISTS = ("items", "compressed")  # the keys under which a list storage saves its records
_UNPACKED = 256  # compressed records at a time


class SavedRows:
    """`unpack` gives compressed records as "items"."""

    def __init__(self, snapshot: Snapshot, unpack: Unpack | None) -> None:
        self.snapshot, self._unpack = snapshot, unpack
        self.lane_shape = tuple(snapshot["lane_shape"] or ())
        self.lanes = math.prod(self.lane_shape)
        self.period = period_of(snapshot["max_size"], self.lane_shape)
        self.head: int = snapshot["head"]
        self.length = min(self.head, self.period)
        self.stamps: Integers = snapshot["stamps"].cpu().numpy()
        if not 0 <= self.length <= len(self.stamps):
            raise ValueError("the saved cursor lies outside the saved rows")
        self.kinds = Kinds.described_in(snapshot)
        self.schema: Schema | None = None
        self.numbers: dict[Path, int] = {}  # of the columns
        self.fields: dict[Path, Field] = {}
        self.pools: dict[Path, HeapSnapshot] = {}  # by each path whose column refers to one
        self.list_key = next((key for key in RECORD_LISTS if key in snapshot), None)
        if self.list_key is not None:
            if len(snapshot[self.list_key]) != self.length:
                raise ValueError("the saved records do not match their count")
        elif snapshot["schema"] is not None:
            self._take_schema(from_json(snapshot["schema"]))
        elif self.length:
            raise ValueError("the saved storage has no fields")

    def _take_schema(self, schema: Schema) -> None:
        self.schema, fields = schema, self.kinds.fields(schema)
        rows, stored = (self.length, *self.lane_shape), leaves(stored_schema(schema, fields))
        found = [(column.dtype, column.shape) for column in self.snapshot["fields"]]
        if found != [(leaf.dtype, (*rows, *leaf.shape)) for _, leaf in stored]:
            raise ValueError("the saved fields do not match their description")
        self.numbers = {path: number for number, (path, _) in enumerate(leaves(schema))}
        self.fields = {path: field for field in fields for path in field.paths}
        with_heaps, pools = [f for f in fields if f.referring], self.snapshot.get("pools", ())
        if len(with_heaps) != len(pools):
            raise ValueError("the saved heaps do not match their fields")
        for field, pool in zip(with_heaps, pools, strict=True):
            self.pools |= dict.fromkeys(field.referring, pool)

    @property
    def oldest_first(self) -> Integers:
        return np.roll(np.arange(self.length), self.length - self.head)

    @property
    def breaks(self) -> Flags:
        """For each row, whether another writer appended the one before it."""
        breaks: Flags = self.stamps[: self.length] & NEW_WRITER != 0
        return breaks

    def columns(self, paths: Collection[Path]) -> dict[Path, Tensor]:
        """Those that it has, as they are stored."""
        numbers = {path: self.numbers[path] for path in paths if path in self.numbers}
        read = read_columns(self.snapshot["fields"], {*numbers.values()})
        return {path: read[number] for path, number in numbers.items()}

    def entries(self, paths: Sequence[Path]) -> dict[Path, Any]:
        """As `Columns.entries`, for all slots."""
        if self.list_key is not None:
            return self._listed_entries(paths)
        found = {path: self._decoded(path, column) for path, column in self.columns(paths).items()}
        return dict.fromkeys(paths) | found

    def unlinked(self, path: Path) -> Tensor:
        """The column that a twin under "next" would have without `share_next`."""
        key = self.fields[path].paths[0]
        columns = self.columns([key, path])
        values, links = columns[key].contiguous(), columns[path].numpy().ravel()
        rows = as_bytes(values).reshape(len(links), -1)
        wanted = links_as_references(links, size := rows.shape[1])
        copies = heaps.read_values(self.pools[path], old := heaps.distinct(wanted))
        made = np.roll(rows, -self.lanes, 0) * (links == FOLLOWING)[:, None]
        made[links > 0] = copies.reshape(-1, size)[old.searchsorted(wanted[links > 0])]
        return torch.from_numpy(made).view(values.dtype).view(values.shape)

    def _decoded(self, path: Path, column: Tensor) -> Any:
        field = self.fields.get(path)
        if isinstance(field, ImagesField):
            raise ValueError(f"{describe(path)} holds images, by which no record can be placed")
        if isinstance(field, SharedNext) and path in field.referring:
            column = self.unlinked(path)
        column = column.flatten(0, len(self.lane_shape))
        if not isinstance(field, VariableField):
            return column if field is None else field.gather([column], [path])[0]
        old = heaps.distinct(column.numpy())
        heap = heap_of(bytearray(heaps.read_values(self.pools[path], old)))
        own = heaps.translated(column.numpy(), old, heaps.end_to_end(old & MAX_VALUE_BYTES))
        (values,) = field.decode([torch.from_numpy(own)], [path], heap)
        return values.rows() if type(values) is Packed else values

    def _listed_entries(self, paths: Sequence[Path]) -> dict[Path, Any]:
        assert self.list_key is not None
        entries: dict[Path, list[Any]] = {path: [] for path in paths}
        unpack = self._unpack
        for begin in range(0, self.length if paths else 0, _UNPACKED):
            part = self.snapshot[self.list_key][begin : begin + _UNPACKED]
            items = unpack(self.snapshot | {self.list_key: part})["items"] if unpack else part
            for path, values in entries.items():
                values += [lookup(item, path) for item in items]
        return entries


def heap_bytes(snapshot: Snapshot) -> int:
    return sum(map(heaps.saved_bytes, snapshot.get("pools", ())))


def as_bytes(values: Tensor) -> heaps.Bytes:
    """Those of a contiguous tensor."""
    return values.view(-1).view(torch.uint8).numpy()


def links_as_references(links: Any, line: int) -> Integers:
    """To the copies on the heap; 0 for any other link."""
    return np.where(links > 0, (links.astype(np.int64) - 1) * line << LENGTH_BITS | line, 0)
