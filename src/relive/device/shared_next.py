"""A key whose twin under "next" is kept only where it differs from the following step's value.

The key's column goes on after the slots: first a row for the newest step's next values, which no
step follows yet, and then the lines of a pool. Each record has a link, the place in that column
of its next value. When the pool has no free line, the oldest steps are evicted until it has.
"""

from __future__ import annotations

import torch
from torch import Tensor

from relive.device.columns import Column
from relive.device.edits import Edit, assign, new_state, put, take
from relive.device.ring import Append, Ring

STEPS_PER_LINE = 50  # by default, so episodes of this length fit
_SMALLEST_BYTES = 16 << 10


def default_lines(ring: Ring, line_bytes: int) -> int:
    lines = ring.lanes * -(-ring.rows // STEPS_PER_LINE)
    return max(lines, min(_SMALLEST_BYTES // line_bytes, ring.capacity))


class SharedNext:
    """`column` has `ring.slots + ring.lanes + lines` rows."""

    def __init__(self, column: Column, ring: Ring) -> None:
        self.column, self._ring = column, ring
        self._pool = ring.slots + ring.lanes
        self.lines = column.values.shape[0] - self._pool
        self.links = new_state([ring.slots], torch.int32, ring.device, ring.blank)
        # For each line, the tail from which it is free: the step after its record's.
        self.free_from = new_state([self.lines + 1], torch.int64, ring.device)

    def read(self, slots: Tensor) -> Tensor:
        return self.column.read(take(self.links, slots))

    def plan_append(
        self, append: Append, values: Tensor, nexts: Tensor
    ) -> tuple[Tensor, list[Edit]]:
        """The tail that makes room for a write, and all its edits but that of `values`."""
        ring, slots = self._ring, append.slots
        lanes, waiting = ring.lanes, ring.slots + ring.arange(ring.lanes)
        # Each new record settles the link of the one before it.
        steps = append.first - 1 + ring.arange(slots.shape[0]) // lanes
        before = torch.where(steps >= append.tail, ring.moved(slots, -1), ring.nowhere)
        claimed = nexts.roll(lanes, 0)
        claimed[:lanes] = take(self.column.values, waiting)
        tail, edits = self._link(before, steps, claimed, values, self.free_from)
        newest = slots[-lanes:]
        waiting = torch.where(newest == ring.nowhere, ring.nowhere, waiting)
        edits += [
            put(self.column.values, waiting, nexts[-lanes:]),
            put(self.links, newest, waiting.int()),
        ]
        return torch.maximum(tail, append.tail), edits

    def plan_patch(
        self, slots: Tensor, values: Tensor | None, nexts: Tensor | None
    ) -> tuple[Tensor, list[Edit]]:
        """The same for an edit of `slots`, which are distinct or `nowhere`."""
        ring, stored, changed = self._ring, self.column.values, slots
        if values is not None:  # the records before may link to them
            before = ring.moved(slots, -1)
            is_other = (ring.older(slots) > 0) & ~_find(slots, before)[1]
            changed = torch.cat([slots, torch.where(is_other, before, ring.nowhere)])
        links = take(self.links, changed).long()
        claimed = take(stored, links)
        if nexts is not None:
            claimed[: slots.shape[0]] = nexts
        following = take(stored, ring.moved(changed, 1))
        if values is not None:
            position, found = _find(slots, ring.moved(changed, 1))
            found = found.view(-1, *[1] * (values.ndim - 1))
            following = torch.where(found, take(values, position), following)
        steps, is_real = ring.tail + ring.older(changed), changed != ring.nowhere
        is_newest = is_real & (steps == ring.head - 1)
        held = torch.where(is_real & (links >= self._pool), links - self._pool, self.lines)
        free_from = self.free_from.index_put((held,), torch.zeros_like(held))
        settled = torch.where(is_newest, ring.nowhere, changed)
        tail, edits = self._link(settled, steps, claimed, following, free_from)
        waiting = torch.where(is_newest, ring.slots + changed % ring.lanes, ring.nowhere)
        edits.append(put(stored, waiting, claimed))
        edits.append(put(self.links, torch.where(is_newest, changed, ring.nowhere), waiting.int()))
        return torch.maximum(tail, ring.tail), edits

    def plan_clear(self) -> list[Edit]:
        return [assign(self.free_from, torch.zeros_like(self.free_from))]

    def lines_in_use(self) -> Tensor:
        return (self.free_from[:-1] > self._ring.tail).sum()

    def _link(
        self, slots: Tensor, steps: Tensor, nexts: Tensor, following: Tensor, free_from: Tensor
    ) -> tuple[Tensor, list[Edit]]:
        """Give these records their `nexts`. Returns the least tail that frees enough lines."""
        ring, count = self._ring, slots.shape[0]
        differs = (nexts != following).reshape(count, self.column.values[0].numel()).any(1)
        differs = differs & (slots != ring.nowhere)
        rank = differs.flip(0).cumsum(0).flip(0) - 1  # from the last, which has the first claim
        fits = differs & (rank < self.lines)
        soonest, lines = free_from[:-1].topk(min(count, self.lines), largest=False)
        rank = torch.where(fits, rank, 0)
        line = torch.where(fits, take(lines, rank), self.lines)
        # A record that gets no line is evicted itself.
        tail = (torch.where(fits, take(soonest, rank), steps + 1) * differs).amax()
        place = torch.where(fits, line + self._pool, ring.nowhere)
        return tail, [
            put(self.column.values, place, nexts),
            put(self.links, slots, torch.where(differs, place, ring.moved(slots, 1)).int()),
            assign(self.free_from, free_from.index_put((line,), steps + 1)),
        ]


def _find(slots: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Where each of `wanted` is among `slots`, and whether it is."""
    ordered, positions = slots.sort()
    at = torch.searchsorted(ordered, wanted).clamp_max(slots.shape[0] - 1)
    return take(positions, at), take(ordered, at) == wanted
