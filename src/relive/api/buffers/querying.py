"""Finding the stored episodes that meet a condition."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from relive.api.buffers.core import BufferCore
from relive.api.buffers.predicates import TrajectoryPredicate
from relive.api.buffers.splitting import episode_rule, last_steps, spans
from relive.api.buffers.trajectory import Trajectory, places_of
from relive.engine.ring import NEW_WRITER
from relive.indexes import boundaries
from relive.pipeline.dependencies import split_chain
from relive.pipeline.transforms import Transform, run_steps
from relive.records.items import as_tensordict, private_copy, stack
from relive.records.structure import NestedKey, is_batched
from relive.runtime.devices import CPU

Predicate = Callable[[Trajectory], bool]

_BATCH_BYTES = 32 << 20  # of the episodes that are transformed together
_BYTES_OF_AN_OBJECT = 32 << 10  # a guess


class Querying(BufferCore):
    def query(
        self, predicate: Predicate | None = None, *, trajectory_key: NestedKey | None = None
    ) -> list[Trajectory]:
        """Copies of the episodes that `predicate` accepts, or of all: lane by lane, oldest first.

        As in sampling, a change of writer may end an episode. Other calls wait for the query.

        Transforms see a step at most once. Those that the predicate depends on run first, on
        batches of whole episodes; the rest run only on each match. A predicate made of `traj`
        depends on the transforms without `out_keys`, and those that write what it names.

        Args:
            predicate: a function of a `Trajectory`, or an expression of `traj`.
            trajectory_key: an id that changes between episodes. By default it is the first stored
                of `("collector", "traj_ids")`, "traj_ids" and "episode"; without any, an episode
                ends at `done`, `terminated` or `truncated`.
        """
        if predicate is not None and not callable(predicate):
            raise TypeError("predicate must be a function, or a comparison such as traj.length > 5")
        if self._sampler._consumes or not self._writer._keeps_order:
            raise ValueError("a consuming buffer or a max-value writer scatters an episode's steps")
        keys = predicate.required_keys() if isinstance(predicate, TrajectoryPredicate) else None
        with self._engine.lock:
            episodes = self._episodes(trajectory_key)
            if predicate is None:
                return [_trajectory(self._records(slots), [self._transform]) for slots in episodes]
            paths = None if keys is None else [path for key in keys for path in places_of(key)]
            first, rest = split_chain(self._transform, paths)
            if first:
                found = self._transformed_matches(episodes, first, predicate)
            else:
                found = self._stored_matches(episodes, keys, predicate)
            return [_trajectory(data, rest) for data in found]

    def _episodes(self, id_key: NestedKey | None) -> Iterator[Tensor]:
        ring = self._storage._ring()
        if not ring.stored():
            return
        rule = episode_rule(id_key)
        rows = torch.arange(ring.length, device=CPU).roll(
            -ring.cursor if ring.length == ring.period else 0
        )
        slots = rows * ring.lanes + torch.arange(ring.lanes, device=CPU)[:, None]
        entries = self._engine.columns.entries(boundaries.candidates(rule), slots.view(-1))
        breaks = torch.from_numpy(ring.stamps[rows.numpy()] & NEW_WRITER != 0)
        last = last_steps(rule, entries, slots.shape) | breaks.roll(-1)
        for lane, flags in zip(slots, last, strict=True):
            yield from (lane[begin:end] for begin, end in spans(flags))

    def _stored_matches(
        self, episodes: Iterator[Tensor], keys: frozenset[NestedKey] | None, predicate: Predicate
    ) -> Iterator[Any]:
        for slots in episodes:
            glimpse = None if keys is None else self._only_keys(slots, keys)
            judged = self._records(slots) if glimpse is None else glimpse
            if predicate(_trajectory(judged, [])):
                yield judged if glimpse is None else self._records(slots)

    def _transformed_matches(
        self, episodes: Iterator[Tensor], steps: list[Transform], predicate: Predicate
    ) -> Iterator[Any]:
        most = _BATCH_BYTES // (self._engine.columns.record_bytes or _BYTES_OF_AN_OBJECT)
        for group in _groups(episodes, most):
            lengths = [len(slots) for slots in group]
            batch = _trajectory(self._records(torch.cat(group)), steps)
            if is_batched(batch.data) and batch.data.batch_size[:1] == (sum(lengths),):
                parts = [Trajectory(data) for data in batch.data.split(lengths)]
            else:  # the transforms changed the number of steps, so the batch cannot be cut
                parts = [_trajectory(self._records(slots), steps) for slots in group]
            yield from (private_copy(part.data) for part in parts if predicate(part))

    def _only_keys(self, slots: Tensor, keys: frozenset[NestedKey]) -> TensorDict | None:
        """Just these entries, if they can be had without the rest."""
        data = TensorDict(batch_size=slots.shape)
        for key in keys:
            read = ((path, self._engine.columns.read_key(path, slots)) for path in places_of(key))
            path, values = next((pair for pair in read if pair[1] is not None), ((), None))
            if not isinstance(values, Tensor) or values.is_nested:
                return None
            data.set(path, values)
        return data

    def _records(self, slots: Tensor) -> Any:
        data = self._storage._read(slots)
        if not self._storage._lists_records:
            return data
        return private_copy(stack(data) if type(data) is list else data)


def _trajectory(data: Any, steps: list[Transform]) -> Trajectory:
    data = run_steps(steps, data, None)
    if isinstance(data, Mapping) and not is_batched(data):
        data = as_tensordict(data, 1)
    return Trajectory(data)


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
