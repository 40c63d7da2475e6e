"""The records grouped by prompt."""

from __future__ import annotations

import numpy as np
from torch import Tensor

from relive.engine.boundaries import SPARE_ID, Values, as_ids
from relive.indexes.groups import UNREADABLE, Grouped, Integers, one_number_each, to_sortable


def prompt_keys(prompts: Values | None, count: int) -> Integers:
    """The key of each record's group, or `UNREADABLE` if it has no prompt."""
    if prompts is None:
        return np.full(count, UNREADABLE)
    keys = as_ids(prompts).numpy()
    keys = np.where(keys == UNREADABLE, SPARE_ID, keys)
    if isinstance(prompts, list):
        keys[[prompt is None for prompt in prompts]] = UNREADABLE
    return keys


class PromptGroups(Grouped):
    """Within a group, the newest or the best rewarded record comes first."""

    kind = "prompt_groups"

    def declare(self) -> None:
        super().declare()
        self.watched = [tuple(path) for path in self.config["keys"]]
        self._by_recency: bool = self.config["by_recency"]
        if self._by_recency:
            self._clock = self.array("clock", np.int64, [0])
            self._arrivals = self.per_slot("arrivals", np.int64)

    def replaced(self, slots: Tensor) -> None:
        if self._by_recency:
            self._stamp(slots.numpy())
        self.patched(slots)

    def renew(self, slots: Tensor) -> None:
        """Count these records as the newest. Negative slots are skipped."""
        if (slots >= (stored := self.ring.stored())).any():
            raise IndexError(f"index {int(slots.max())} is outside the {stored} stored records")
        self.update(self.replaced, slots[slots >= 0])

    def rebuild(self, new_slots: Tensor | None = None) -> None:
        if self._by_recency:
            ring = self.ring
            oldest_first = np.roll(np.arange(ring.stored()), -ring.cursor * ring.lanes)
            self._stamp(oldest_first[self._arrivals[oldest_first] == 0])  # older than this index
            if new_slots is not None:
                self._stamp(new_slots.numpy())
        super().rebuild()

    def _stamp(self, slots: Integers) -> None:
        self._clock[0] += len(slots)
        self._arrivals[slots] = self._clock[0] - np.arange(len(slots))[::-1]

    def _read(self, slots: Tensor) -> tuple[Integers, Integers | int]:
        entries = self.columns.entries(self.watched, slots)
        keys = prompt_keys(prompts := entries[self.watched[0]], len(slots))
        if prompts is None:
            return keys, 0
        if len(self.watched) == 1:
            return keys, -self._arrivals[slots.numpy()] if self._by_recency else 0
        path = self.watched[1]
        rewards = one_number_each(entries[path], len(slots), path, np.mean)
        return np.where(np.isfinite(rewards), keys, UNREADABLE), to_sortable(-rewards)
