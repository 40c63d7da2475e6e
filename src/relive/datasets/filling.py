"""Making a store of what a reader has loaded."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.api.storages.tensors import LazyTensorStorage
from relive.datasets.contents import Entry, InPlace, Listed
from relive.engine.store import Store
from relive.fields.external import ExternalKinds, ReadOnlyColumns
from relive.records.schema import Leaf, from_json, to_json
from relive.records.structure import Branch, Path, describe, leaves
from relive.runtime.devices import CPU

_Column = tuple[Leaf, Tensor]  # a key as it is read, and what each row holds for it


def filled_store(entries: dict[Path, Entry], steps: int) -> Store:
    """It is restored, as from a checkpoint, since its columns refuse every write."""
    on_heap, pools = _on_heap({p: e for p, e in entries.items() if isinstance(e, list | Listed)})
    columns = {path: on_heap.get(path) or _column(entry) for path, entry in entries.items()}
    schema = _tree({path: leaf for path, (leaf, _) in columns.items()})
    arrays = {path: entry.array for path, entry in entries.items() if isinstance(entry, InPlace)}
    store = Store(steps, 1, ReadOnlyColumns(CPU, ExternalKinds(arrays=arrays)))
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
        leaf = Leaf(entry.array.dtype, tuple(entry.array.shape))
        return leaf, torch.from_numpy(np.require(entry.positions, np.int64, "CW"))
    assert isinstance(entry, Tensor)
    return Leaf(entry.dtype, tuple(entry.shape[1:])), entry


def _on_heap(entries: dict[Path, list[str] | Listed]) -> tuple[dict[Path, _Column], list[Any]]:
    """The references to these values, and their heap. Each distinct text is written once."""
    if not entries:
        return {}, []
    values, rows, kinds = {}, {}, {}
    for key, entry in zip(map(str, range(len(entries))), entries.values(), strict=True):
        if isinstance(entry, Listed):
            kinds[key], values[key], rows[key] = entry.kind, entry.values, np.arange(len(entry[1]))
        else:
            values[key] = [*dict.fromkeys(entry)]
            numbers = {text: number for number, text in enumerate(values[key])}
            rows[key] = np.fromiter(map(numbers.__getitem__, entry), np.int64, len(entry))
    count = max(map(len, values.values()))
    storage = LazyTensorStorage(count, fields=kinds)  # type: ignore[arg-type]
    records = [{key: own[row % len(own)] for key, own in values.items()} for row in range(count)]
    storage.set(range(count), records)
    saved, paths = storage.state_dict(), dict(zip(values, entries, strict=True))
    written = zip(leaves(from_json(saved["schema"])), saved["fields"], strict=True)
    return {paths[key]: (leaf, refs[rows[key]]) for ((key,), leaf), refs in written}, saved["pools"]


def _tree(by_path: dict[Path, Leaf]) -> Branch:
    root = Branch("tensordict", {})
    for path, leaf in by_path.items():
        if clash := [path[:depth] for depth in range(1, len(path)) if path[:depth] in by_path]:
            raise ValueError(f"the dataset has both {describe(clash[0])} and {describe(path)}")
        branch = root
        for key in path[:-1]:
            branch = branch.children.setdefault(key, Branch("tensordict", {}))
        branch.children[path[-1]] = leaf
    return root
