"""Which shard each written record goes to."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from relive.distributed.server.config import EpisodeKeys
from relive.engine import boundaries
from relive.indexes.prompts import prompt_keys
from relive.records.structure import Path, describe, lookup

Owners = NDArray[np.int64]

_LONGEST_RUN = 1024  # records in a row for one shard, so that most writes need only one
_RUNS_PER_SHARD = 64  # and few enough that the shards fill evenly
_REMEMBERED_IDS = 1 << 16
_NO_SIGNS: tuple[Any, Any, bool] = None, None, False


class Placement:
    """One writer's round robin over the shards. It changes shard only where an episode starts."""

    def __init__(self, shards: int, max_size: int, default: int) -> None:
        self._shards, self._writer_number = shards, default
        self._run = min(max(max_size // _RUNS_PER_SHARD, 1), _LONGEST_RUN)
        self._written = default % shards * self._run
        self._open: int | None = None  # the shard of an episode that has no id and has not ended
        self._by_id: dict[Any, int] = {}

    def shard_for_whole(self, live: list[int]) -> int:
        """The shard for a write that cannot be divided."""
        self._pending: tuple[int, int | None, dict[Any, int]] = 0, self._open, {}
        return self._fixed_shard(live)

    def _fixed_shard(self, live: list[int]) -> int:
        return int(self._by_hash(np.array([self._writer_number]), live)[0])

    def owners(self, data: Any, count: int, keys: EpisodeKeys, live: list[int]) -> Owners:
        """Each record's shard, among `live`. Call `commit` once the records are written."""
        round_robin = np.array(live)[(self._written + np.arange(count)) // self._run % len(live)]
        self._pending = count, None, {}
        if keys.group_key is not None:
            return self._by_hash(_group_keys(data, count, keys.group_key), live)
        ids, ends, known = _NO_SIGNS if keys.hidden else _signs(data, count, keys.rule)
        if not known:  # with no episode boundaries to go by, a writer cannot change shard
            return np.full(count, self._fixed_shard(live)) if keys.needed else round_robin
        if ids is not None:
            if keys.fragmented:  # all writers must send an episode's steps to the same shard
                return self._by_hash(ids, live)
            unique, firsts, groups = np.unique(ids, return_index=True, return_inverse=True)
            chosen = {
                name: shard if (shard := self._by_id.get(name)) in live else default
                for name, default in zip(unique.tolist(), round_robin[firsts].tolist(), strict=True)
            }
            self._pending = count, None, chosen
            return np.array(list(chosen.values()))[groups]
        if self._open in live:
            round_robin[0] = self._open
        starts = np.concatenate([[True], ends[:-1]])
        owners: Owners = round_robin[starts][starts.cumsum() - 1]
        self._pending = count, None if ends[-1] else int(owners[-1]), {}
        return owners

    def _by_hash(self, keys: Owners, live: list[int]) -> Owners:
        """Consistent hashing: the loss of a shard moves only that shard's keys."""
        owners: Owners = keys % self._shards
        while len(live) < self._shards and (lost := ~np.isin(owners, live)).any():
            keys = keys * 6364136223846793005 + 1  # each key's own random order of shards
            owners = np.where(lost, (keys >> 32) % self._shards, owners)
        return owners

    def commit(self) -> None:
        count, self._open, chosen = self._pending
        self._written += count
        for name, shard in chosen.items():
            self._by_id.pop(name, None)
            self._by_id[name] = shard
        if len(self._by_id) > 2 * _REMEMBERED_IDS:
            self._by_id = dict(list(self._by_id.items())[-_REMEMBERED_IDS:])


def _signs(data: Any, count: int, rule: dict[str, Any]) -> tuple[Any, Any, bool]:
    """Each record's id, if they have any, its end flag, and whether there is either."""
    try:
        entries = {path: _column(data, path) for path in boundaries.candidates(rule)}
        ids, ends, known = boundaries.signs(rule, entries, count)
    except (IndexError, RuntimeError, TypeError, ValueError):  # the shard will report bad data
        return _NO_SIGNS
    has_ids = any(entries[tuple(path)] is not None for path in rule["ids"])
    return ids.numpy() if has_ids else None, ends.numpy(), known


def _group_keys(data: Any, count: int, path: Path) -> Owners:
    prompts = _column(data, path)
    if prompts is None:
        raise ValueError(
            f"the records lack {describe(path)}, which decides their shard; "
            "store it, or set the sampler's group_key"
        )
    keys = prompt_keys([prompts] * count if isinstance(prompts, str) else prompts, count)
    if len(keys) != count:
        raise ValueError(f"{describe(path)} has {len(keys)} values for {count} records")
    return keys


def _column(data: Any, path: Path) -> Any:
    if isinstance(data, list):
        values = [lookup(record, path) for record in data]
        return None if all(value is None for value in values) else values
    found = lookup(data, path)
    return found if found is None or isinstance(found, Tensor | list) else found.tolist()
