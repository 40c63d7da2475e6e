"""Which shard each written record goes to."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from relive.engine.boundaries import DONE, USUAL_IDS
from relive.engine.structure import Path, as_path, lookup
from relive.samplers.base import Sampler

_MOST_RUN = 1024  # records in a row for one shard, so that most writes need only one
_RUNS_PER_SHARD = 64  # and few enough that the shards fill evenly
_REMEMBERED_IDS = 1 << 16


class EpisodeKeys(NamedTuple):
    ids: tuple[Path, ...]  # the first of these that the records have
    ends: tuple[Path, ...]  # or else any of these
    fragmented: bool


def episode_keys(sampler: Sampler) -> EpisodeKeys:
    ids, end = getattr(sampler, "traj_key", None), getattr(sampler, "end_key", None)
    ends = tuple(map(as_path, [end] if end else getattr(sampler, "end_keys", None) or ()))
    return EpisodeKeys(
        (as_path(ids),) if ids else () if ends else USUAL_IDS,
        ends or (DONE,),
        getattr(sampler, "fragmented", False),
    )


class Placement:
    """One writer's turn through the shards. It moves on only where an episode starts."""

    def __init__(self, shards: int, max_size: int, turn: int) -> None:
        self.home = turn % shards
        self._shards = shards
        self._run = min(max(max_size // _RUNS_PER_SHARD, 1), _MOST_RUN)
        self._written = self.home * self._run
        self._open: int | None = None  # the shard of an episode that has no id and has not ended
        self._by_id: dict[Any, int] = {}

    def owners(self, data: Any, count: int, keys: EpisodeKeys) -> NDArray[np.int64]:
        """Call `commit` once the records are written."""
        turns = (self._written + np.arange(count)) // self._run % self._shards
        self._draft: tuple[int, int | None, dict[Any, int]] = count, None, {}
        ids = next((v for path in keys.ids if (v := _column(data, path, count)) is not None), None)
        if ids is not None:
            if keys.fragmented:  # whichever writer brings its steps
                return ids[:, 0].astype(np.int64) % self._shards
            unique, firsts, groups = np.unique(ids[:, 0], return_index=True, return_inverse=True)
            pairs = zip(unique.tolist(), turns[firsts].tolist(), strict=True)
            chosen = {name: self._by_id.get(name, turn) for name, turn in pairs}
            self._draft = count, None, chosen
            return np.array(list(chosen.values()))[groups]
        flags = [
            v[:, -1] != 0 for path in keys.ends if (v := _column(data, path, count)) is not None
        ]
        if not flags:
            return turns
        ends = np.any(flags, 0)
        if self._open is not None:
            turns[0] = self._open
        starts = np.concatenate([[True], ends[:-1]])
        owners: NDArray[np.int64] = turns[starts][starts.cumsum() - 1]
        self._draft = count, None if ends[-1] else int(owners[-1]), {}
        return owners

    def commit(self) -> None:
        count, self._open, chosen = self._draft
        self._written += count
        for name, shard in chosen.items():
            self._by_id.pop(name, None)
            self._by_id[name] = shard
        if len(self._by_id) > 2 * _REMEMBERED_IDS:
            self._by_id = dict(list(self._by_id.items())[-_REMEMBERED_IDS:])


def _column(data: Any, path: Path, count: int) -> NDArray[Any] | None:
    """One entry as `[count, values]`. Bad data is for the shard to explain."""
    try:
        if isinstance(data, list):
            values = torch.stack([torch.as_tensor(lookup(r, path)).reshape(-1)[-1] for r in data])
        elif (values := lookup(data, path)) is None:
            return None
        column: NDArray[Any] = torch.as_tensor(values).numpy(force=True).reshape(count, -1)
    except (IndexError, RuntimeError, TypeError, ValueError):
        return None
    return column if column.size else None
