"""A target's records, in the form that a snapshot has them. No value is decoded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.engine.columns import Snapshot
from relive.fields.base import Field
from relive.fields.frames import ImagesField, VideoField
from relive.fields.kinds import stored_schema
from relive.fields.shared_next import FOLLOWING, SharedNext
from relive.fields.snapshots import format_of
from relive.heap.heap import LENGTH_BITS, MAX_VALUE_BYTES
from relive.records.convert import as_bits
from relive.records.schema import Leaf, Schema, merge, to_json
from relive.records.structure import Path, describe, leaves, map_tree
from relive.resizing import heaps
from relive.resizing.heaps import NewHeap
from relive.resizing.saved import SavedRows, as_bytes, links_as_references
from relive.resizing.tables import Integers, Moves, scan
from relive.resizing.units import Rows
from relive.runtime.devices import CPU


def listed_records(sources: Sequence[SavedRows], rows: Rows) -> Snapshot:
    key = sources[0].list_key
    assert key is not None
    pairs = zip(rows.source.tolist(), rows.row.tolist(), strict=True)
    return {key: [sources[source].snapshot[key][row] for source, row in pairs]}


def common_schema(sources: Sequence[SavedRows]) -> Schema | None:
    """It has the keys of them all. One that some lack is optional."""
    schemas = [source.schema for source in sources if source.schema is not None]
    if not schemas:
        return None
    each = [dict(leaves(schema)) for schema in schemas]

    def common(path: Path, leaf: Leaf) -> Leaf:
        found = [own[path] for own in each if path in own]
        if odd := [own for own in found if not own.provisional and own.dtype != leaf.dtype]:
            raise ValueError(
                f"{describe(path)} is {leaf.dtype} in one saved shard and {odd[0].dtype} in another"
            )
        return replace(leaf, optional=len(found) < len(each) or any(own.optional for own in found))

    schema: Schema = map_tree(reduce(merge, schemas), common)
    return schema


@dataclass(frozen=True)
class GatheredTable:
    """Rows of several saved tables, which are read only as they are copied to their storage.

    Like a checkpoint's table, it gives its columns as meta tensors. It is pickled as their list.
    """

    columns: dict[Path, Tensor]
    made: dict[Path, Tensor]  # the columns that are no mere copy
    parts: list[tuple[SavedRows, Moves]]

    def __len__(self) -> int:
        return len(self.columns)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.columns.values())

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.read(),)

    def copy_into(self, targets: Sequence[Tensor]) -> None:
        plain = dict(zip(self.columns, targets, strict=True))
        for path, values in self.made.items():
            plain.pop(path).copy_(values)
        for source, moves in self.parts:
            for path in plain.keys() - source.numbers.keys():
                as_bits(plain[path])[torch.from_numpy(moves.places)] = 0
            visits = {}
            for path in plain.keys() & source.numbers.keys():
                if path in source.pools:  # another shard lacks its key, so it is no longer shared
                    moves.into(plain[path])(0, source.unlinked(path))
                else:
                    visits[source.numbers[path]] = moves.into(plain[path])
            scan(source.snapshot["fields"], visits)

    def read(self) -> list[Tensor]:
        tensors = [torch.empty_like(column, device=CPU) for column in self]
        self.copy_into(tensors)
        return tensors


class TensorRecords:
    """The `rows` of tensor storages, under one `schema` and with a heap of their own."""

    def __init__(
        self, sources: Sequence[SavedRows], rows: Rows, schema: Schema, lane_shape: tuple[int, ...]
    ) -> None:
        self._rows, self._schema, self._kinds = rows, schema, sources[0].kinds
        fields = self._kinds.fields(schema)
        self._columns = {
            path: torch.empty(len(rows), *lane_shape, *leaf.shape, dtype=leaf.dtype, device="meta")
            for path, leaf in leaves(stored_schema(schema, fields))
        }
        self._heaps = [(field, NewHeap()) for field in fields if field.referring]
        self._references = {
            path: torch.zeros_like(self._columns[path], device=CPU)
            for field, _ in self._heaps
            for path in field.referring
        }
        self._parts = []
        for number, source in enumerate(sources):
            for field, heap in self._heaps:
                _take_settings(heap, source, field)
            if len(places := np.flatnonzero(rows.source == number)):
                self._parts.append(
                    (source, moves := Moves.of(rows.row[places].astype(np.int64), places))
                )
                self._take_values(source, moves)

    @property
    def heap_bytes(self) -> int:
        return sum(heap.size + -heap.size % heap.line for _, heap in self._heaps)

    def bytes_by_row(self) -> Integers:
        """What each refers to on the heaps, whether or not others do too."""
        total = np.zeros(len(self._rows), np.int64)
        for field, heap in self._heaps:
            for path in field.referring:
                column = self._references[path].numpy().reshape(len(total), -1)
                is_link = isinstance(field, SharedNext)
                total += ((column > 0) * heap.line if is_link else column & MAX_VALUE_BYTES).sum(1)
        return total

    def snapshot(self) -> Snapshot:
        return format_of(self._schema) | {
            "schema": to_json(self._schema),
            "fields": GatheredTable(self._columns, self._references, self._parts),
            "pools": [heap.snapshot() for _, heap in self._heaps],
        }

    def _take_values(self, source: SavedRows, moves: Moves) -> None:
        saved = {p: c.numpy()[moves.rows] for p, c in source.columns(self._references).items()}
        for field, heap in self._heaps:
            if not (paths := [path for path in field.referring if path in saved]):
                continue
            if isinstance(field, SharedNext):
                made = [self._moved_links(source, moves, field, saved[paths[0]], heap)]
            else:
                wanted = heaps.distinct(np.concatenate([saved[path].ravel() for path in paths]))
                old, new = self._moved_values(source.pools[paths[0]], wanted, field, heap)
                made = [heaps.translated(saved[path], old, new) for path in paths]
            for path, values in zip(paths, made, strict=True):
                column = self._references[path].numpy()
                column[moves.places] = values.reshape(-1, *column.shape[1:])

    def _moved_values(
        self, pool: Any, wanted: Integers, field: Field, heap: NewHeap
    ) -> tuple[Integers, Integers]:
        """The old references and the new ones."""
        if isinstance(field, VideoField):
            wanted, values = heaps.read_chains(pool, wanted, heap.size)
        else:
            values = heaps.read_values(pool, wanted)
        lengths = wanted & MAX_VALUE_BYTES
        if len(wanted) and heap.dictionary is not None:
            old, new = (each.numpy().tobytes() for each in (pool["dictionary"], heap.dictionary))
            if old != new:
                assert isinstance(field, ImagesField)
                given, may_predict = (field.stacks, old, new), not self._kinds.is_preset
                values, lengths = heaps.recompressed(
                    values, lengths, *given, may_predict=may_predict
                )
        return wanted, heap.add(values, lengths)

    def _moved_links(
        self, source: SavedRows, moves: Moves, field: SharedNext, links: Any, heap: NewHeap
    ) -> Any:
        """A record whose following step goes elsewhere gets a copy of that step's value."""
        key, twin = field.paths
        links, rows, line = links.reshape(len(links), -1), self._rows, heap.line
        wanted = links_as_references(links, line)
        old = heaps.distinct(wanted)
        new = heap.add(heaps.read_values(source.pools[twin], old), old & MAX_VALUE_BYTES)
        references = heaps.translated(wanted, old, new)
        is_followed = (np.diff(rows.source) == 0) & (np.diff(rows.row) % source.period == 1)
        parted = (links == FOLLOWING) & ~np.append(is_followed, False)[moves.places, None]
        if len(which := np.flatnonzero(parted.any(1))):
            model = self._columns[key]
            values = torch.zeros(len(which), *model.shape[1:], dtype=model.dtype, device=CPU)
            following = Moves.of((moves.rows[which] + 1) % source.period, np.arange(len(which)))
            scan(source.snapshot["fields"], {source.numbers[key]: following.into(values)})
            copies = as_bytes(values).reshape(-1, line)[parted[which].ravel()]
            references[parted] = heap.add(copies.ravel(), np.full(len(copies), line))
        return np.where(references > 0, (references >> LENGTH_BITS) // line + 1, links)


def _take_settings(heap: NewHeap, source: SavedRows, field: Field) -> None:
    """The size of a line, and the first dictionary that is set."""
    if isinstance(field, SharedNext):
        heap.line = field.column(field.paths[0]).nbytes
    for pool in (source.pools[path] for path in field.referring if path in source.pools):
        heap.line = heaps.line_of(pool) or heap.line
        if "dictionary" in pool and (heap.dictionary is None or not heap.dictionary[-1]):
            heap.dictionary = pool["dictionary"]
