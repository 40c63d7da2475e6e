"""The storage of an opened dataset. Its state only says which records it has."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import torch
import xxhash
from torch import Tensor

from relive.api.recipes import recipe_of
from relive.api.storages.builtin import BuiltinStorage
from relive.api.storages.records import StorageRecords
from relive.checkpoint.folder import PathLike
from relive.datasets.contents import Entry
from relive.datasets.filling import filled_store
from relive.datasets.opening import dataset_at
from relive.datasets.shares import chosen_episodes, shares_of
from relive.engine.columns import DATASET_KEY, Snapshot
from relive.engine.store import Store
from relive.records.schema import INDEX_KEY, to_json
from relive.records.structure import Path
from relive.runtime.devices import CPU
from relive.runtime.numbers import whole_number

DATASET_INDEX: Path = ("dataset_index",)


class DatasetStorage(BuiltinStorage):
    """One rank's share of some of a dataset's episodes. The arguments are `open_dataset`'s."""

    device = CPU

    def __init__(
        self,
        path: PathLike,
        episodes: Iterable[int] | str | None = None,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.rank = whole_number("rank", rank, 0)
        self.world_size = whole_number("world_size", world_size)
        if self.rank >= self.world_size:
            raise ValueError(f"rank must be less than world_size={world_size}; got {rank}")
        dataset = dataset_at(path)
        self.path, self.format, self.fps = dataset.path, dataset.format, dataset.fps
        chosen = chosen_episodes(dataset, episodes)
        self.subset = None if len(chosen) == len(dataset.lengths) else [*chosen]
        shares = shares_of(chosen, self.world_size)
        self.lengths = shares[self.rank]
        self.shortest_share = min(sum(share.values()) for share in shares)
        self._check_size(sum(self.lengths.values()), 1)
        is_whole = len(self.lengths) == len(dataset.lengths)
        entries = _with_index_renamed(dataset.load([*self.lengths]), is_whole=is_whole)
        self._engine = filled_store(entries, self.max_size, self.shortest_share)
        self._fingerprint = _fingerprint(self._engine, entries, self.lengths)

    def state_dict(self) -> dict[str, Any]:
        """Which records these are. It holds none of them."""
        facts = {"path": str(self.path), "episodes": len(self.lengths), "steps": self.max_size}
        facts |= {"rank": self.rank, "world_size": self.world_size}
        return {DATASET_KEY: facts | {"fingerprint": self._fingerprint}, "format": 2}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Raises unless `state_dict` is that of the same records, wherever their files were."""
        if (saved := state_dict.get(DATASET_KEY)) is None:
            raise ValueError("the state is that of a buffer with its own records, not of a dataset")
        if saved["fingerprint"] != self._fingerprint:
            ours, theirs = map(_describe, (self.state_dict()[DATASET_KEY], saved))
            raise ValueError(f"the state is of other records: it had {theirs}, and this has {ours}")

    def __repr__(self) -> str:
        return f"DatasetStorage({_describe(self.state_dict()[DATASET_KEY])})"

    @cached_property
    def _engine_records(self) -> StorageRecords:
        return _DatasetRecords(self, self._engine)

    def _recipe(self) -> dict[str, Any]:
        share = {"episodes": self.subset, "rank": self.rank, "world_size": self.world_size}
        return recipe_of(type(self), {"path": str(self.path), **share}, None)


class _DatasetRecords(StorageRecords):
    def snapshot(self) -> Snapshot:
        saved: Snapshot = self.storage.state_dict()
        return saved

    def restore(self, saved: Snapshot) -> None:
        self.storage.load_state_dict(saved)

    def saved_store(self) -> None:
        return None

    def row_bytes(self) -> int:
        return 0


def _with_index_renamed(entries: dict[Path, Entry], *, is_whole: bool) -> dict[Path, Entry]:
    """A batch's "index" is its positions. The dataset's own is kept if it may be something else."""
    if (index := entries.pop((INDEX_KEY,), None)) is None:
        return entries
    is_same = isinstance(index, Tensor) and index.equal(torch.arange(len(index), device=CPU))
    return entries if is_whole and is_same else entries | {DATASET_INDEX: index}


def _fingerprint(store: Store, entries: dict[Path, Entry], lengths: dict[int, int]) -> str:
    """Of the episodes, the keys and the small columns. Cameras may be encoded anew."""
    digest = xxhash.xxh3_128(repr((lengths, to_json(store.columns.schema))).encode())
    for entry in entries.values():
        if isinstance(entry, Tensor) and entry.numel():
            digest.update(entry.contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _describe(facts: dict[str, Any]) -> str:
    share = f" for rank {facts['rank']} of {facts['world_size']}" * (facts["world_size"] > 1)
    return f"{facts['steps']:,} steps in {facts['episodes']:,} episodes of {facts['path']}{share}"
