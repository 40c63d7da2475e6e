"""Which slots hold records, where the next one goes, and each row's generation.

Steps are numbered since the ring was last empty, and those in [tail, head) are stored. Step s is in
row s % rows, and slot = row * lanes + lane, as in `engine/ring.py`. The tail is a lap behind the
head or at 0, unless a full pool has evicted more.

Shapes are fixed, so no record can be left out of an operation. Two slots after the last stand in:
`blank` is read as zeros and never written, and `nowhere` takes the writes that are to be skipped.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from relive.device.edits import Edit, assign, new_state, put, take
from relive.engine.ring import NEW_WRITER, period_of
from relive.runtime.compat import keep_address
from relive.runtime.devices import CPU, send
from relive.runtime.torch_modes import ordinary_tensors
from relive.runtime.tracing import Memo

# Bits of `Ring.next_break`.
OTHER_WRITERS = 1  # the stored steps are a checkpoint's, which had several writers
LOST_STEPS = 2  # a write was refused, and its caller does not know yet


class Append(NamedTuple):
    """A write at the head, as far as it fits in one lap."""

    first: Tensor  # the step of its first row
    slots: Tensor  # step by step and lane by lane; all `nowhere` if it is refused
    tail: Tensor  # after it


class Ring:
    def __init__(self, max_size: int, lane_shape: tuple[int, ...], device: torch.device) -> None:
        self.lane_shape, self.lanes, self.device = lane_shape, math.prod(lane_shape), device
        self.rows = period_of(max_size, lane_shape)
        self.capacity = self.blank = self.rows * self.lanes
        self.nowhere, self.slots = self.capacity + 1, self.capacity + 2
        self.head, self.tail, self.written = (new_state((), torch.int64, device) for _ in range(3))
        self.stamps = new_state([self.rows + 2], torch.int64, device)
        self.next_break = new_state((), torch.int64, device)  # why the next step starts an episode
        self.evicts = False  # whether the tail can be further on than a lap behind
        self.offsets: Memo[Tensor] = Memo(self._sent)  # a graph cannot copy them from the host

    # Slots

    def arange(self, count: int) -> Tensor:
        return torch.arange(count, device=self.device)

    def _sent(self, steps: tuple[int, ...]) -> Tensor:
        with ordinary_tensors():
            return keep_address(send(torch.tensor(steps, device=CPU), self.device))

    def slots_from(self, step: Tensor, steps: int) -> Tensor:
        return (step * self.lanes + self.arange(steps * self.lanes)) % self.capacity

    def moved(self, slots: Tensor, steps: Tensor | int) -> Tensor:
        """So many `steps` on in the same lane. The two spare slots stay where they are."""
        there = (slots + steps * self.lanes) % self.capacity
        return torch.where(slots < self.capacity, there, slots)

    def older(self, slots: Tensor) -> Tensor:
        """How many steps after the tail each slot comes."""
        return (slots // self.lanes - self.tail) % self.rows

    def stored(self) -> Tensor:
        return (self.head - self.tail) * self.lanes

    def holds(self, slots: Tensor) -> Tensor:
        """Whether each is a stored slot. They may be any numbers."""
        is_slot = (slots >= 0) & (slots < self.capacity)
        return is_slot & (self.older(slots) < self.head - self.tail)

    def steps_left(self) -> Tensor:
        """`[rows, 1]`: the stored steps from each row on, which is not positive for a free one."""
        older = (self.arange(self.rows) - self.tail) % self.rows
        return (self.head - self.tail - older).unsqueeze(1)

    def by_row(self, values: Tensor) -> Tensor:
        """`[rows, lanes]`, of an array with a value for each slot."""
        return values[: self.capacity].view(self.rows, self.lanes)

    def generations(self, slots: Tensor) -> Tensor:
        return (take(self.stamps, slots // self.lanes) & ~NEW_WRITER) - 1

    def breaks(self, slots: Tensor) -> Tensor:
        """Whether each one's row does not continue the row before."""
        return take(self.stamps, slots // self.lanes) >= NEW_WRITER

    def coordinates(self, slots: Tensor) -> Tensor:
        """Slots as users see them: unchanged with one dimension, else `[..., 2]`."""
        if not self.lane_shape:
            return slots
        return torch.stack([slots // self.lanes, slots % self.lanes], -1)

    # Changes

    def append(self, steps: int, ok: Tensor | None) -> Append:
        """Where the last lap of a write of so many `steps` goes, if it is `ok`."""
        kept = min(steps, self.rows)
        first = self.head + (steps - kept)
        slots = self.slots_from(first, kept)
        tail = torch.maximum(self.tail, self.head + (steps - self.rows))
        if ok is None:
            return Append(first, slots, tail)
        return Append(first, torch.where(ok, slots, self.nowhere), torch.where(ok, tail, self.tail))

    def plan_append(self, steps: int, append: Append, ok: Tensor | None) -> list[Edit]:
        kept = min(steps, self.rows)
        place = self.arange(kept)
        rows = (append.first + place) % self.rows
        laps = 1 if steps == kept else (place + steps) // self.rows
        stamps = (take(self.stamps, rows) & ~NEW_WRITER) + laps
        stamps = stamps | (place < self.next_break.clamp_max(1)) * NEW_WRITER
        added = steps if ok is None else steps * ok
        if ok is not None:
            rows = torch.where(ok, rows, self.rows + 1)
        return [
            put(self.stamps, rows, stamps),
            assign(self.head, self.head + added),
            assign(self.tail, append.tail),
            assign(self.written, self.written + added),
            assign(
                self.next_break,
                self.next_break * 0 if ok is None else (self.next_break | LOST_STEPS) * ~ok,
            ),
        ]

    def plan_clear(self, keep_write_count: bool) -> list[Edit]:
        zero = torch.zeros_like(self.head)
        counters = [self.head, self.tail, self.next_break] + [self.written] * (not keep_write_count)
        stamps = assign(self.stamps, self.stamps + (self.stamps > 0))
        return [stamps] + [assign(counter, zero) for counter in counters]
