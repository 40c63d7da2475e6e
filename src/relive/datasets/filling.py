"""Making a store of what a reader has loaded."""

from __future__ import annotations

from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.api.storages.tensors import LazyTensorStorage
from relive.datasets.contents import Entry, InPlace, VariableLength, leaf_of, schema_of
from relive.engine.store import Store
from relive.fields.base import Kind
from relive.fields.external import ExternalKinds, ReadOnlyColumns
from relive.records.schema import Leaf, from_json, to_json
from relive.records.structure import NestedKey, Path, leaves
from relive.runtime.devices import CPU

_Column = tuple[Leaf, Tensor]  # a key as it is read, and what each row holds for it


def filled_store(entries: dict[Path, Entry], steps: int, shortest_share: int) -> Store:
    """It is restored, as from a checkpoint, since its columns refuse every write."""
    on_heap, pools = _on_heap(
        {p: e for p, e in entries.items() if isinstance(e, list | VariableLength)}
    )
    columns = {path: on_heap.get(path) or _column(entry) for path, entry in entries.items()}
    schema = schema_of({path: leaf for path, (leaf, _) in columns.items()})
    arrays = {path: entry.array for path, entry in entries.items() if isinstance(entry, InPlace)}
    store = Store(steps, 1, ReadOnlyColumns(ExternalKinds(arrays=arrays), shortest_share))
    store.mark_indexed()
    store.restore(
        store.atomically(store.snapshot)
        | {"lane_shape": [], "head": steps, "write_count": steps}
        | {"stamps": torch.zeros((), dtype=torch.int64, device=CPU).expand(steps)}
        | {"schema": to_json(schema), "pools": pools}
        | {"fields": [columns[path][1] for path, _ in leaves(schema)]}
    )
    return store


def _column(entry: Entry) -> _Column:
    if isinstance(entry, InPlace):
        return leaf_of(entry), torch.from_numpy(np.require(entry.positions, np.int64, ["C", "W"]))
    assert isinstance(entry, Tensor)
    return leaf_of(entry), entry


def _on_heap(
    entries: dict[Path, list[str] | VariableLength],
) -> tuple[dict[Path, _Column], list[Any]]:
    """The references to these values, and their heap. Each distinct text is written once."""
    if not entries:
        return {}, []
    values, rows = zip(*map(_numbered, entries.values()), strict=True)
    names, count = [*map(str, range(len(entries)))], max(map(len, values))
    kinds: dict[NestedKey, Kind] = {
        name: entry.kind
        for name, entry in zip(names, entries.values(), strict=True)
        if isinstance(entry, VariableLength)
    }
    storage = LazyTensorStorage(count, fields=kinds)
    records = islice(zip(*map(cycle, values), strict=True), count)
    storage.set(range(count), [dict(zip(names, record, strict=True)) for record in records])
    saved = storage.state_dict()
    written = zip(entries, leaves(from_json(saved["schema"])), saved["fields"], rows, strict=True)
    return {path: (leaf, column[own]) for path, (_, leaf), column, own in written}, saved["pools"]


def _numbered(entry: list[str] | VariableLength) -> tuple[list[Any], NDArray[np.int64]]:
    """The values to write, and each step's place among them."""
    if isinstance(entry, VariableLength):
        return entry.values, np.arange(len(entry.values))
    numbers = {text: number for number, text in enumerate(dict.fromkeys(entry))}
    return [*numbers], np.fromiter(map(numbers.__getitem__, entry), np.int64, len(entry))
