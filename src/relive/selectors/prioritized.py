"""Prioritized experience replay (Schaul et al., 2015)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from relive import _native
from relive.engine.positions import GENERATION_KEY, WEIGHT_KEY
from relive.indexes.priorities import BETA, Priorities
from relive.runtime.seeds import Seeds
from relive.selectors.base import BuiltinSelector, Mass, Selection, Settings, Traits

NO_PRIORITY = "a record with a priority above zero"


@dataclass(frozen=True)
class PrioritizedSettings(Settings):
    double_weights: bool  # whether they are float64

    @cached_property
    def traits(self) -> Traits:
        return Traits(has_priorities=True)


class PrioritizedSelector(BuiltinSelector[PrioritizedSettings, Priorities]):
    def select(self, size: int, seeds: Seeds) -> Selection:
        self.stored()
        index = self.index()
        slots, weights = index.tree.draw(size, seeds.next(), self.settings.double_weights)
        return Selection(
            slots, {WEIGHT_KEY: weights, GENERATION_KEY: index.ring.generations(slots)}
        )

    def blocked_reason(self, size: int) -> str | None:
        return super().blocked_reason(size) or (None if self.mass(size).total > 0 else NO_PRIORITY)

    def mass(self, size: int) -> Mass:
        return mass_of(self.index())

    def updater(self) -> _native.Updater | None:
        return self.index().updater

    def check_priorities(self, priorities: Tensor) -> None:
        self.index().check_priorities(priorities)


def mass_of(priorities: Priorities) -> Mass:
    return Mass(priorities.tree.total(), priorities.tree.least(), priorities.settings[BETA])
