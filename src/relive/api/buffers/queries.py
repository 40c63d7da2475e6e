"""Finding the stored episodes that meet a condition. All of it runs with the lock held."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate, pairwise
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from relive.api.adapters.dependencies import split_chain
from relive.api.adapters.transforms import Chain, run_steps
from relive.api.buffers.predicates import Keys, TrajectoryPredicate
from relive.api.buffers.splitting import episode_rule, last_steps, spans
from relive.api.buffers.trajectory import Trajectory, places_of
from relive.engine import boundaries
from relive.engine.index import Config
from relive.engine.ring import NEW_WRITER
from relive.pipeline.base import Transform
from relive.pipeline.stages import Records
from relive.records.items import as_tensordict, private_copy, stack
from relive.records.structure import NestedKey, is_batched
from relive.runtime.devices import CPU

Predicate = Callable[[Trajectory], bool]

_BATCH_BYTES = 32 << 20  # of the episodes that are transformed together
_BYTES_OF_AN_OBJECT = 32 << 10  # a guess


def matches(
    records: Records, chain: Chain, predicate: Predicate | None, id_key: NestedKey | None
) -> list[Trajectory]:
    episodes = _episodes(records, id_key)
    if predicate is None:
        return [as_trajectory(_read(records, slots), [chain.compose]) for slots in episodes]
    keys = predicate.required_keys() if isinstance(predicate, TrajectoryPredicate) else None
    paths = None if keys is None else [path for key in keys for path in places_of(key)]
    first, rest = split_chain(chain.compose, paths)
    if first:
        found = _transformed_matches(records, episodes, first, predicate)
    else:
        found = _stored_matches(records, episodes, keys, predicate)
    return [as_trajectory(data, rest) for data in found]


def as_trajectory(data: Any, steps: list[Transform]) -> Trajectory:
    data = run_steps(steps, data, None)
    if isinstance(data, Mapping) and not is_batched(data):
        data = as_tensordict(data, 1)
    return Trajectory(data)


def episode_ends(records: Records, rule: Config) -> tuple[Tensor, Tensor]:
    """The stored slots as `[lanes, rows]`, oldest first, and which of them end an episode.

    The flag of a lane's newest step means nothing.
    """
    ring = records.ring()
    oldest = ring.cursor if ring.length == ring.period else 0
    rows = torch.arange(ring.length, device=CPU).roll(-oldest)
    slots = rows * ring.lanes + torch.arange(ring.lanes, device=CPU)[:, None]
    entries = records.store.columns.entries(boundaries.candidates(rule), slots.view(-1))
    breaks = torch.from_numpy(ring.stamps[rows.numpy()] & NEW_WRITER != 0)
    return slots, last_steps(rule, entries, slots.shape) | breaks.roll(-1)


def _episodes(records: Records, id_key: NestedKey | None) -> Iterator[Tensor]:
    rule = episode_rule(id_key)
    if not records.ring().stored():
        return
    for lane, flags in zip(*episode_ends(records, rule), strict=True):
        yield from (lane[begin:end] for begin, end in spans(flags))


def _stored_matches(
    records: Records, episodes: Iterator[Tensor], keys: Keys, predicate: Predicate
) -> Iterator[Any]:
    for slots in episodes:
        some = None if keys is None else _only_keys(records, slots, keys)
        judged = _read(records, slots) if some is None else some
        if predicate(as_trajectory(judged, [])):
            yield judged if some is None else _read(records, slots)


def _transformed_matches(
    records: Records, episodes: Iterator[Tensor], steps: list[Transform], predicate: Predicate
) -> Iterator[Any]:
    most = _BATCH_BYTES // (records.store.columns.record_bytes or _BYTES_OF_AN_OBJECT)
    for group in _groups(episodes, most):
        lengths = [len(slots) for slots in group]
        batch = as_trajectory(_read(records, torch.cat(group)), steps)
        if is_batched(batch.data) and batch.data.batch_size[:1] == (sum(lengths),):
            parts = [batch[begin:end] for begin, end in pairwise([0, *accumulate(lengths)])]
        else:  # the transforms changed the number of steps, so the batch cannot be cut
            parts = [as_trajectory(_read(records, slots), steps) for slots in group]
        yield from (private_copy(part.data) for part in parts if predicate(part))


def _only_keys(records: Records, slots: Tensor, keys: frozenset[NestedKey]) -> TensorDict | None:
    """Just these entries, if they can be had without the rest."""
    data = TensorDict(batch_size=slots.shape)
    for key in keys:
        read = ((path, records.store.columns.read_key(path, slots)) for path in places_of(key))
        path, values = next((pair for pair in read if pair[1] is not None), ((), None))
        if not isinstance(values, Tensor) or values.is_nested:
            return None
        data.set(path, values)
    return data


def _read(records: Records, slots: Tensor) -> Any:
    data = records.read(slots)
    if not records.lists_records:
        return data
    return private_copy(stack(data) if type(data) is list else data)


def _groups(episodes: Iterator[Tensor], most: int) -> Iterator[list[Tensor]]:
    """Consecutive episodes with about `most` steps together."""
    group: list[Tensor] = []
    steps = 0
    for slots in episodes:
        group.append(slots)
        if (steps := steps + len(slots)) >= most:
            yield group
            group, steps = [], 0
    if group:
        yield group
