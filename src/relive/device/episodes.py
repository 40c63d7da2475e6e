"""Where each episode starts and ends, as `native/kernels/episodes.hpp` keeps it.

Each slot has its age within its episode, and the first stored slot of each episode has its length.
"""

from __future__ import annotations

import math
from collections.abc import Collection

import torch
from torch import Tensor

from relive.device.edits import Edit, new_state, put, take
from relive.device.indexes import DeviceIndex
from relive.device.ring import Append, Ring
from relive.device.table import Table
from relive.engine import boundaries
from relive.engine.positions import key_of
from relive.records.convert import bits_dtype
from relive.records.structure import NestedKey, Path, describe


class Episodes(DeviceIndex):
    kind = "episodes"
    ring: Ring
    ages: Tensor
    lengths: Tensor
    has_keys: bool
    _table: Table
    _ids: tuple[Path, ...] = ()
    _ends: tuple[Path, ...] = ()

    def plan_layout(self, ring: Ring, table: Table) -> list[Edit]:
        ids, ends = boundaries.resolve(self.config, table.has)
        several = [path for path in ends if math.prod(table.column_of(path).shape) != 1]
        if odd := several or [path for path in ends if path[:-1] in boundaries.teams_of(ends)]:
            raise ValueError(
                f"{describe(odd[0])} is a flag of single agents, and a resident storage tells "
                "episodes apart only by one flag or id for each record"
            )
        layout = {"ring": ring, "_table": table, "_ids": (*ids,), "_ends": (*ends,)}
        layout["has_keys"] = bool(ids or ends or not boundaries.candidates(self.config))
        if self.ring is not ring:
            layout["ages"] = new_state([ring.slots], torch.int32, ring.device)
            layout["lengths"] = new_state([ring.slots], torch.int32, ring.device, 1)
        return [lambda: vars(self).update(layout)]

    def require_keys(self) -> None:
        if not self.has_keys:
            raise boundaries.missing(self.config)

    def stored_id_key(self) -> NestedKey | None:
        return key_of(self._ids[0]) if self._ids else None

    def around(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        """How many stored steps of its episode come before each slot's, and how many after."""
        before = torch.minimum(take(self.ages, slots), self.ring.older(slots))
        return before, take(self.lengths, self.ring.moved(slots, -before)) - before - 1

    def first_slots(self, least: int) -> Tensor:
        """For each slot, whether it is the first stored one of an episode of `least` steps."""
        ring = self.ring
        return ((ring.by_row(self.lengths) >= least) & (ring.steps_left() > 0)).view(-1)

    def goes_on(self, steps: int) -> Tensor:
        """For each slot, whether its episode has so many stored `steps` from there on."""
        ring = self.ring
        ages = ring.by_row(self.ages).roll(1 - steps, 0)
        return ((ages >= steps - 1) & (ring.steps_left() >= steps)).reshape(-1)

    def plan_append(self, append: Append, priorities: Tensor | None) -> list[Edit]:
        return [self._evicting(append.tail), lambda: self._index(append.first, append.slots)]

    def plan_patch(self, paths: Collection[Path], tail: Tensor | None) -> list[Edit]:
        if any(path in paths for path in self._ids + self._ends):
            return [self.rebuild]
        return [] if tail is None else [self._evicting(tail)]

    def rebuild(self) -> None:
        ring = self.ring
        is_stored = ring.arange(ring.capacity) < ring.stored()
        slots = torch.where(is_stored, ring.slots_from(ring.tail, ring.rows), ring.nowhere)
        self._index(ring.tail, slots)

    def _evicting(self, tail: Tensor) -> Edit:
        """The row at the new `tail` becomes the first of its episodes."""
        oldest = self.ring.slots_from(tail, 1)
        return put(self.lengths, oldest, (self.around(oldest)[1] + 1).int())

    def _index(self, first: Tensor, slots: Tensor) -> None:
        """Take in the steps from `first` on, which are in the table, and are the newest."""
        ring = self.ring
        slots = slots.view(-1, ring.lanes)
        place, before = ring.arange(slots.shape[0]).unsqueeze(1), ring.moved(slots, -1)
        older = (first - ring.tail + place).clamp_min(0)
        starts = self._ends_between(before, slots) | (slots == ring.nowhere)
        starts = starts | (older == 0) | ring.breaks(slots[:, :1])
        begun = torch.where(starts, place, -1 - take(self.ages, before[:1]))
        if slots.shape[0] > 1:  # along the last dimension, where a GPU scans in parallel
            begun = begun.T.cummax(1).values.T
        ages = torch.minimum(place - begun, older)
        is_last = starts.roll(-1, 0) | (place == slots.shape[0] - 1)
        firsts = torch.where(is_last, ring.moved(slots, -ages), ring.nowhere)
        ages = ages.int()
        self.ages.index_put_((slots,), ages)
        self.lengths.index_put_((slots,), torch.zeros_like(ages))
        self.lengths.index_put_((firsts,), ages + 1)

    def _ends_between(self, before: Tensor, slots: Tensor) -> Tensor:
        ends = torch.zeros_like(slots, dtype=torch.bool)
        for flags in self._table.entries(self._ends, before).values():
            ends = ends | flags.view(slots.shape).bool()
        for path in self._ids:
            earlier, later = (self._bits(path, each) for each in (before, slots))
            ends = ends | (earlier != later).reshape(*slots.shape, -1).any(2)
        return ends

    def _bits(self, path: Path, slots: Tensor) -> Tensor:
        values = self._table.entries([path], slots)[path]
        return values if values.dtype == torch.bool else values.view(bits_dtype(values.dtype))  # type: ignore[no-any-return]
