"""The priorities of slices, by their first steps."""

from __future__ import annotations

import numpy as np
from torch import Tensor

from relive.engine.ring import HEAD
from relive.indexes.episodes import Episodes
from relive.indexes.priorities import Priorities


class PrioritizedStarts(Episodes):
    """Episodes and priorities. Only the steps where a slice may start are drawn.

    The others have their masses negated in the tree, so they still count for the weights.
    """

    kind = "prioritized-starts"

    def declare(self) -> None:
        self.priorities = self.component(Priorities)
        self.tree, self.updater = self.priorities.tree, self.priorities.updater
        super().declare()
        self.rule = self.derived("rule", np.int64, 3).data  # zeros until `use_rule`

    def use_rule(self, steps: int, kept: int, strict: bool) -> None:
        """A slice keeps `kept` of its `steps`, or unless `strict` all of a shorter episode.

        Another rule costs a pass over the buffer.
        """
        rule = steps, kept, -strict  # in a file from release 1, +1 left out more episodes
        if tuple(self.rule) != rule:
            self.update(self._change_rule, rule)

    def appended(self, row: int, rows: int) -> None:
        self.priorities.appended(row, rows)
        super().appended(row, rows)
        # A write affects the slices that reach into it, and those of the episode that it evicts.
        reach = self.rule[0]
        self._allow(self.ring.counters[HEAD] - rows - reach, rows + 2 * reach)

    def replaced(self, slots: Tensor) -> None:
        self.priorities.replaced(slots)
        super().replaced(slots)

    def cleared(self) -> None:
        self.priorities.cleared()
        super().rebuild()

    def rebuild(self, new_slots: Tensor | None = None) -> None:
        self.priorities.rebuild(new_slots)
        super().rebuild(new_slots)

    def check(self) -> None:
        self.priorities.check()

    def check_priorities(self, priorities: Tensor) -> None:
        self.priorities.check_priorities(priorities)

    def prioritize(self, slots: Tensor, priorities: Tensor) -> None:
        self.priorities.prioritize(slots, priorities)

    def set_alpha(self, alpha: float) -> None:
        self.priorities.set_alpha(alpha)
        self._allow(0, self.ring.period)

    def _reindex(self) -> None:
        super()._reindex()
        self._allow(0, self.ring.period)

    def _change_rule(self, rule: tuple[int, ...]) -> None:
        for word, value in enumerate(rule):
            self.rule[word] = value
        self._allow(0, self.ring.period)

    def _allow(self, step: int, steps: int) -> None:
        _, kept, strict = self.rule
        if kept:
            self.tree.allow_starts(self.runs, self.ring, step, steps, kept, bool(strict))


def priorities_in(index: Priorities | PrioritizedStarts) -> Priorities:
    return index.priorities if isinstance(index, PrioritizedStarts) else index
