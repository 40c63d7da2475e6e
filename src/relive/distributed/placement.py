"""Which shard each written record goes to."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from relive.api.adapters.buffers import local_backend_of
from relive.api.adapters.parts import index_config
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.units.base import Transition
from relive.engine import boundaries
from relive.records.structure import Path, lookup

_MOST_RUN = 1024  # records in a row for one shard, so that most writes need only one
_RUNS_PER_SHARD = 64  # and few enough that the shards fill evenly
_REMEMBERED_IDS = 1 << 16
_NO_SIGNS: tuple[Any, Any, bool] = None, None, False


class EpisodeKeys(NamedTuple):
    rule: dict[str, Any]  # as in `engine.boundaries`
    needed: bool  # whether sampling reads consecutive steps
    hidden: bool  # whether a transform may change the keys on their way in
    fragmented: bool


def episode_keys(buffer: ReplayBuffer) -> EpisodeKeys:
    configs = (index_config(part) for part in (buffer.sampler, buffer.sample_unit))
    rule = next((config for config in configs if "ends" in config), None)
    needed = rule is not None or type(buffer.sample_unit) is not Transition
    return EpisodeKeys(
        rule or boundaries.unit_rule(boundaries.DONE),
        needed,
        needed and bool(local_backend_of(buffer).chain.on_write),
        getattr(buffer.sampler, "fragmented", False),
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
        ids, ends, known = _NO_SIGNS if keys.hidden else _signs(data, count, keys.rule)
        if not known:  # without a sign of where episodes start, a writer cannot move on
            return np.full(count, self.home) if keys.needed else turns
        if ids is not None:
            if keys.fragmented:  # whichever writer brings its steps
                return np.asarray(ids % self._shards)
            unique, firsts, groups = np.unique(ids, return_index=True, return_inverse=True)
            pairs = zip(unique.tolist(), turns[firsts].tolist(), strict=True)
            chosen = {name: self._by_id.get(name, turn) for name, turn in pairs}
            self._draft = count, None, chosen
            return np.array(list(chosen.values()))[groups]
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


def _signs(data: Any, count: int, rule: dict[str, Any]) -> tuple[Any, Any, bool]:
    """Each record's id, if they have any, its end flag, and whether there is either."""
    try:
        entries = {path: _column(data, path) for path in boundaries.candidates(rule)}
        ids, ends, known = boundaries.signs(rule, entries, count)
    except (
        IndexError,
        RuntimeError,
        TypeError,
        ValueError,
    ):  # bad data is for the shard to explain
        return _NO_SIGNS
    has_ids = any(entries[tuple(path)] is not None for path in rule["ids"])
    return ids.numpy() if has_ids else None, ends.numpy(), known


def _column(data: Any, path: Path) -> Any:
    if isinstance(data, list):
        values = [lookup(record, path) for record in data]
        return None if all(value is None for value in values) else values
    found = lookup(data, path)
    return found if found is None or isinstance(found, Tensor | list) else found.tolist()
