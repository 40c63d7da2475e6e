"""Slices whose first step is drawn by priority."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive import _native
from relive.api.samplers.prioritized import WEIGHT_KEY, PrioritizedSampler
from relive.api.samplers.slices import SliceSampler
from relive.api.storages.base import Storage
from relive.engine.positions import GENERATION_KEY, Info
from relive.engine.ring import HEAD
from relive.indexes.episodes import Episodes
from relive.indexes.priorities import Priorities


class PrioritizedStarts(Episodes, Priorities):
    """Priorities, of which only those where a slice may start are drawn."""

    kind = "prioritized-starts"

    def declare(self) -> None:
        super().declare()
        self._rule = self.derived("rule", np.int64, 3).data  # `may_start`'s; zeros until asked for

    def use_rule(self, steps: int, kept: int, strict: bool) -> None:
        """A slice keeps `kept` of its `steps`, or unless `strict` all of a shorter episode.

        Another rule costs a pass over the buffer.
        """
        rule = steps, kept, -strict  # in a file from release 1, +1 left out more episodes
        if tuple(self._rule) != rule:
            self.update(self._change_rule, rule)

    def appended(self, row: int, rows: int) -> None:
        super().appended(row, rows)
        # A write affects the slices that reach into it, and those of the episode that it evicts.
        reach = self._rule[0]
        self._allow(self.ring.counters[HEAD] - rows - reach, rows + 2 * reach)

    def set_alpha(self, alpha: float) -> None:
        super().set_alpha(alpha)
        self._allow(0, self.ring.period)

    def _reindex(self) -> None:
        super()._reindex()
        self._allow(0, self.ring.period)

    def _change_rule(self, rule: tuple[int, ...]) -> None:
        for word, value in enumerate(rule):
            self._rule[word] = value
        self._allow(0, self.ring.period)

    def _allow(self, step: int, steps: int) -> None:
        _, kept, strict = self._rule
        if kept:
            for begin, end in self.ring.stored_ranges(step, steps):
                self.tree.allow(begin, self.runs.may_start(begin, end, kept, kept, bool(strict)))


class PrioritizedSliceSampler(SliceSampler, PrioritizedSampler):
    """Draws each slice's first step by its priority, among the steps where a slice can start.

    Its weight repeats over the slice. The arguments are those of `PrioritizedSampler`, then those
    of `SliceSampler` except `fragmented`. A slice cannot hang over an episode's start. At its end,
    an integer `span` is how many steps a slice may lack, and any span admits the episodes that are
    short by no more than that.
    """

    _index_type = PrioritizedStarts

    def __init__(
        self,
        max_capacity: int,
        alpha: float,
        beta: float,
        eps: float = 1e-8,
        dtype: torch.dtype = torch.float32,
        reduction: str = "max",
        *,
        max_priority_within_buffer: bool = False,
        **options: Any,
    ) -> None:
        if options.get("fragmented"):
            raise ValueError("fragmented=True samples only uniformly")
        PrioritizedSampler.__init__(
            self, max_capacity, alpha, beta, eps, dtype, reduction, max_priority_within_buffer
        )
        SliceSampler.__init__(self, **options)

    def _configure(self) -> None:
        PrioritizedSampler._configure(self)
        SliceSampler._configure(self)
        if self.span[0]:
            warnings.warn("prioritized slices hang only over an episode's end", stacklevel=4)
            self._normalize(span=(False, self.span[1]))

    def _state_config(self) -> dict[str, Any]:
        return SliceSampler._state_config(self) | PrioritizedSampler._state_config(self)

    def _overhang(self, steps: int) -> tuple[int, int]:
        if not (right := self.span[1]):
            return 0, steps
        lost, kept = super()._overhang(steps)
        return lost, kept if right is True else steps - right

    def _shortest_episode(self, steps: int) -> int:
        return self._overhang(steps)[1] if self.strict_length else 1

    def _choose(self, storage: Storage, stored: int, batch_size: int) -> tuple[Tensor, Info]:
        slots, info = super()._choose(storage, stored, batch_size)
        info[GENERATION_KEY] = storage._engine.ring.generations(slots)
        return slots, info

    def _slices(
        self, index: PrioritizedStarts, count: int, steps: int
    ) -> tuple[_native.Slices, Info]:
        self._long_runs(index, steps)
        index.use_rule(steps, self._overhang(steps)[1], bool(self.strict_length))
        starts, weights = index.tree.draw(count, self._seeds.next(), self.dtype is torch.float64)
        return index.runs.starting_at(starts, steps), {WEIGHT_KEY: weights}

    def _blocked_reason(self, storage: Storage, batch_size: int) -> str | None:
        if (awaited := SliceSampler._blocked_reason(self, storage, batch_size)) is not None:
            return awaited
        _, steps = self._shape(batch_size)
        self._state_in(storage._engine).use_rule(
            steps, self._overhang(steps)[1], bool(self.strict_length)
        )
        return PrioritizedSampler._blocked_reason(self, storage, batch_size)
