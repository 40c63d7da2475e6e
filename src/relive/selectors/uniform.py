"""Every stored record is equally likely: with replacement, or once per epoch."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from relive import _native
from relive.indexes.epochs import Epoch
from relive.runtime.seeds import Seeds
from relive.selectors.base import BuiltinSelector, EpochOver, Selection, Settings, Traits


class UniformSettings(Settings):
    @cached_property
    def traits(self) -> Traits:
        return Traits(ignores_contents=True)


class UniformSelector(BuiltinSelector[Settings, None]):
    def select(self, size: int, seeds: Seeds) -> Selection:
        return Selection(_native.draw_uniform(size, self.stored(), seeds.next()), {})


@dataclass(frozen=True)
class EpochSettings(Settings):
    drop_last: bool
    shuffle: bool
    only_epoch: int | None  # the one that a DataLoader's worker serves

    @cached_property
    def traits(self) -> Traits:
        return Traits(has_epochs=True, ignores_contents=True)

    def take(
        self, epoch: Epoch, length: int, count: int, seeds: Seeds, things: str, most: int = 0
    ) -> tuple[Tensor, bool]:
        """The ranks of the next `count` of `length` things, and whether they end the epoch.

        With `drop_last`, an epoch has at `most` this many, unless that is 0.
        """
        end = most if most and self.drop_last else length
        if self.drop_last and count > end:
            raise ValueError(f"with drop_last=True a batch needs {count} {things}; got {end}")
        if self.only_epoch not in (None, epoch.number):
            raise EpochOver
        seed = seeds.next()
        return epoch.take(length, end, count, seed, shuffle=self.shuffle, drop_last=self.drop_last)


class EpochSelector(BuiltinSelector[EpochSettings, Epoch]):
    def select(self, size: int, seeds: Seeds) -> Selection:
        stored, most = self.stored(), self.store.columns.shortest_share
        slots, ran_out = self.settings.take(self.index(), stored, size, seeds, "records", most)
        return Selection(slots, {}, ran_out)

    def blocked_reason(self, size: int) -> str | None:
        if self.settings.drop_last and (stored := self.ring().stored()) < size:
            return f"a whole batch of {size} records; there are {stored}"
        return super().blocked_reason(size)
