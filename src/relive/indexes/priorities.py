"""Each record's priority, and a tree for drawing in proportion to it."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from relive import _native
from relive.engine.index import Index
from relive.runtime.devices import CPU

ALPHA, BETA, EPS, HIGHEST = range(4)  # words of `Priorities.settings`
_SETTING_NAMES = ("alpha", "beta", "eps", "the highest priority")


def check_setting(word: int, value: float) -> float:
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{_SETTING_NAMES[word]} must be finite and not negative; got {value}")
    return float(value)


class Priorities(Index):
    kind = "priorities"

    def declare(self) -> None:
        capacity, config = self.ring.capacity, self.config
        initial = [config["alpha"], config["beta"], config["eps"], 1.0]
        settings = self.array("settings", np.float64, initial)
        self.settings = settings.data
        self.raw = self.per_slot("priorities", np.float64)
        nodes = self.derived("sums", np.float64, _native.SumTree.size(capacity))
        self.tree = _native.SumTree(self.raw, nodes, settings)
        self._negated: _native.MinTree | None = None
        if config["max_within_buffer"]:
            keys = self.derived("highest", np.uint64, _native.MinTree.size(capacity))
            self._negated = _native.MinTree(keys, capacity)
        # `update(prioritize, ...)` in one call, where an index is a slot and there is one tree.
        is_plain = self._negated is None and self.ring.ndim == 1
        self.updater = (
            _native.Updater(self.tree, self.ring, self._arena.words) if is_plain else None
        )

    @property
    def default(self) -> float:
        """The priority that a new record gets."""
        if self._negated is None:
            return self.settings[HIGHEST]
        return next((-value for value, _ in self._negated.lowest(1)), 1.0)

    def check_priorities(self, priorities: Tensor, alpha: float | None = None) -> None:
        alpha = self.settings[ALPHA] if alpha is None else alpha
        _native.check_priorities(priorities, priorities.numel(), alpha, self.settings[EPS])

    def prioritize(self, slots: Tensor, priorities: Tensor) -> None:
        """Changes nothing unless all is valid. Negative slots are skipped."""
        self.tree.update(slots, priorities, self.ring.stored())
        if self._negated is not None:
            self._track(slots[slots >= 0])

    def set_alpha(self, alpha: float) -> None:
        self.check_priorities(torch.from_numpy(np.array([self.settings[HIGHEST]])), alpha)
        self.settings[ALPHA] = alpha  # type: ignore[call-overload]
        self.tree.rebuild(self.ring.stored(), self.ring.touched_slots)

    def set_beta(self, beta: float) -> None:
        self.settings[BETA] = beta  # type: ignore[call-overload]

    def raise_highest(self, priority: float) -> None:
        self.settings[HIGHEST] = max(self.settings[HIGHEST], priority)  # type: ignore[call-overload]

    def appended(self, row: int, rows: int) -> None:
        if self._negated is not None:
            super().appended(row, rows)
            return
        self.tree.appended(self.ring, row, rows)

    def replaced(self, slots: Tensor) -> None:
        if self._negated is not None:  # the evicted records no longer count
            self._negated.update(slots, np.array(np.nan))
        self.prioritize(slots, torch.from_numpy(np.array(self.default)))

    def cleared(self) -> None:
        self.settings[HIGHEST] = 1.0  # type: ignore[call-overload]
        self.rebuild()

    def rebuild(self, new_slots: Tensor | None = None) -> None:
        stored, touched = self.ring.stored(), self.ring.touched_slots
        self.tree.rebuild(stored, touched)
        if self._negated is not None:
            self._negated.update(np.arange(stored, touched), np.array(np.nan))
            self._track(torch.arange(stored, device=CPU))
        if new_slots is not None:
            self.replaced(new_slots)

    def check(self) -> None:
        for word, value in enumerate(self.settings):
            check_setting(word, value)
        self.check_priorities(torch.from_numpy(self.raw[: self.ring.stored()]))

    def _track(self, slots: Tensor) -> None:
        assert self._negated is not None
        self._negated.update(slots, -self.raw[slots.numpy()])
