"""Finding the stored episodes that meet a condition."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from relive.buffers.core import BufferCore
from relive.buffers.predicates import TrajectoryPredicate
from relive.buffers.trajectory import Trajectory, places_of
from relive.engine import boundaries
from relive.engine.devices import CPU
from relive.engine.items import as_tensordict, private_copy, stack
from relive.engine.ring import NEW_WRITER
from relive.engine.structure import NestedKey, is_batched


class Querying(BufferCore):
    def query(
        self,
        predicate: Callable[[Trajectory], bool] | None = None,
        *,
        trajectory_key: NestedKey | None = None,
    ) -> list[Trajectory]:
        """Copies of the episodes that `predicate` accepts, or of all: lane by lane, oldest first.

        An episode ends where its id changes: `trajectory_key`, or else the first stored of
        `("collector", "traj_ids")`, "traj_ids" and "episode". Without ids, it ends at `done`,
        `terminated` or `truncated`. As in sampling, a change of writer may end it, and
        transforms apply. Other calls to the buffer wait for the query.

        A predicate made of `traj` reads only the entries that it names, unless there is a
        transform.
        """
        if predicate is not None and not callable(predicate):
            raise TypeError("predicate must be a function, or a comparison such as traj.length > 5")
        if self._sampler._consumes or not self._writer._keeps_order:
            raise ValueError("a consuming buffer or a max-value writer scatters an episode's steps")
        found = []
        with self._engine.lock:
            for slots in self._episodes(trajectory_key):
                glimpse = self._glimpse(slots, predicate)
                judged = self._trajectory(slots) if glimpse is None else glimpse
                if predicate is None or predicate(judged):
                    found.append(judged if glimpse is None else self._trajectory(slots))
        return found

    def _episodes(self, id_key: NestedKey | None) -> Iterator[Tensor]:
        ring = self._storage._ring()
        if not ring.stored():
            return
        rule = _rule(id_key)
        rows = torch.arange(ring.length, device=CPU).roll(
            -ring.cursor if ring.length == ring.period else 0
        )
        slots = rows * ring.lanes + torch.arange(ring.lanes, device=CPU)[:, None]
        entries = self._engine.columns.entries(boundaries.candidates(rule), slots.view(-1))
        ids, ends, known = boundaries.signs(rule, entries, slots.numel())
        if not known:
            raise boundaries.missing(rule)
        breaks = torch.from_numpy(ring.stamps[rows.numpy()] & NEW_WRITER != 0)
        for lane, id_, end in zip(
            slots, ids.view(slots.shape), ends.view(slots.shape), strict=True
        ):
            starts = (end[:-1] | (id_[1:] != id_[:-1]) | breaks[1:]).nonzero()[:, 0] + 1
            yield from (lane[a:b] for a, b in pairwise([0, *starts.tolist(), len(lane)]))

    def _glimpse(self, slots: Tensor, predicate: Any) -> Trajectory | None:
        """Only what `predicate` reads, if that can be had without the rest."""
        if not isinstance(predicate, TrajectoryPredicate) or self._transform._on_read:
            return None
        data = TensorDict(batch_size=slots.shape)
        for key in predicate.required_keys():
            read = ((path, self._engine.columns.read_key(path, slots)) for path in places_of(key))
            path, values = next((pair for pair in read if pair[1] is not None), ((), None))
            if not isinstance(values, Tensor) or values.is_nested:
                return None
            data.set(path, values)
        return Trajectory(data)

    def _trajectory(self, slots: Tensor) -> Trajectory:
        data = self._storage._read(slots)
        if self._storage._lists_records:
            data = private_copy(stack(data) if type(data) is list else data)
        data = self._transform(data)
        if isinstance(data, Mapping) and not is_batched(data):
            data = as_tensordict(data, slots.ndim)
        return Trajectory(data)


def _rule(id_key: NestedKey | None) -> dict[str, Any]:
    hint = "store one, or set trajectory_key"
    if id_key is not None:
        return boundaries.rule([id_key], [], ids_suffice=True, hint="check trajectory_key")
    first, *others = boundaries.USUAL_IDS
    ends = boundaries.unit_rule(boundaries.DONE)["ends"]
    return boundaries.rule([first, "traj_ids", *others], ends, ids_suffice=True, hint=hint)
