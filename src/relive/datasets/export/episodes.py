"""The slots of each episode in a storage. All of it runs with the lock held."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray

from relive.api.buffers.queries import episode_ends
from relive.engine import boundaries
from relive.engine.index import Config
from relive.fields.entries import as_tensor
from relive.pipeline.stages import Records
from relive.records.structure import NestedKey, Path

Slots = NDArray[np.int64]
_HASHES_AT_ONCE = 256


def rule_for(id_key: NestedKey | None, stored: Sequence[Path]) -> Config:
    """An episode ends where its id changes, and at the collector's flags."""
    ids = [id_key] if id_key else [*boundaries.USUAL_IDS, ("traj_ids",)]
    lacks_id = id_key and id_key not in stored  # which is then an error, whatever flags there are
    ends = [] if lacks_id else boundaries.flags_around(boundaries.DONE)
    return boundaries.rule(ids, ends, ids_suffice=False, hint="store one, or set trajectory_key")


def find_episodes(
    records: Records, rule: Config, counters: Sequence[Path], carried: Sequence[Path]
) -> list[Slots]:
    """Lane by lane, oldest first.

    The runs of steps that interleaved writes leave are joined where one has the id of another and
    follows from it: its `counters` go on by one, and its `carried` keys are the other's next.
    """
    slots, last = episode_ends(records, rule)
    last[:, -1] = True
    flat, stops = slots.reshape(-1).numpy(), np.flatnonzero(last.numpy()) + 1
    runs = np.split(flat, stops[:-1])
    firsts, lasts = flat[np.append(0, stops[:-1])], flat[stops - 1]
    entries = records.store.columns.entries(boundaries.candidates(rule), torch.from_numpy(lasts))
    ids, ended, _ = boundaries.signs(rule, entries, len(runs))
    has_ids = any(entries[tuple(path)] is not None for path in rule["ids"])
    if not (has_ids and (counters or carried)) or len(np.unique(ids.numpy())) == len(runs):
        return runs
    starts = _hashes(records, firsts, counters, 0, carried)
    ends = _hashes(records, lasts, counters, 1, [("next", *path) for path in carried])
    episodes: list[list[Slots]] = []
    waiting: dict[tuple[int, int], list[Slots] | None] = {}  # None where two wait for one step
    for run, name, is_over, start, end in zip(
        runs, ids.tolist(), ended.tolist(), starts, ends, strict=True
    ):
        if (episode := waiting.pop((name, start), None)) is None:
            episodes.append(episode := [])
        episode.append(run)
        if not is_over:
            waiting[name, end] = None if (name, end) in waiting else episode
    return [*map(np.concatenate, episodes)]


def _hashes(
    records: Records, slots: Slots, counters: Sequence[Path], ahead: int, paths: Sequence[Path]
) -> Iterator[int]:
    """For each slot, a hash of its counters plus `ahead` and of its values at `paths`."""
    for some in torch.split(torch.from_numpy(slots), _HASHES_AT_ONCE):
        found: dict[Path, Any] = records.store.columns.entries([*counters, *paths], some)
        values = [as_tensor(found[path], path).long() + ahead for path in counters]
        values += [as_tensor(found[path], path) for path in paths]
        rows = [each.cpu().reshape(len(some), -1).contiguous().view(torch.uint8) for each in values]
        yield from map(xxhash.xxh3_64_intdigest, torch.cat(rows, 1).numpy())
