"""Batches of whole groups of records, such as the rollouts of one prompt."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch

from relive.indexes.groups import LOWEST, Floats, Integers, from_sortable, pack
from relive.indexes.prompts import PromptGroups
from relive.runtime import callers
from relive.runtime.seeds import Seeds
from relive.selectors.base import BuiltinSelector, Groups, Mass, Selection, Settings


@dataclass(frozen=True)
class PromptSettings(Settings):
    """See `PromptGroupSampler`."""

    num_groups: int | None
    samples_per_group: int | None
    strategy: str
    cache_groups: bool
    warned_of: list[str] = field(default_factory=list)


class PromptSelector(BuiltinSelector[PromptSettings, PromptGroups]):
    def select(self, size: int, seeds: Seeds) -> Selection:
        self.stored()
        return self.select_groups(*self.groups(size), seeds)

    def select_groups(self, count: int, each: int, seeds: Seeds) -> Selection:
        self.stored()
        index = self._readable()
        if not count * each:
            return Selection(torch.zeros(0, dtype=torch.int64, device="cpu"), {})
        rng, stored = np.random.default_rng(seeds.next()), len(index.groups)
        chosen = rng.choice(stored, min(count, stored), replace=False)
        keys, sizes = index.groups.at(self._fill(chosen, count, "groups in the buffer", rng))
        starts = index.records.ranks(pack(keys, LOWEST, 0))
        ranks = np.empty((count, each), np.int64)
        for group, (start, size) in enumerate(zip(starts.tolist(), sizes.tolist(), strict=True)):
            taken = self._take(index, start, size, min(each, size), rng)
            ranks[group] = self._fill(taken, each, "records in a group", rng)
        return Selection(torch.from_numpy(index.records.at(ranks.ravel())[2].copy()), {})

    def groups(self, size: int) -> Groups:
        number, each = self.settings.num_groups, self.settings.samples_per_group
        if (given := number or each) is None:
            raise RuntimeError("set one of num_groups and samples_per_group")
        if size % given:
            name = "num_groups" if number else "samples_per_group"
            raise ValueError(f"the batch size {size} is not divisible by {name}={given}")
        return Groups(given, size // given) if number else Groups(size // given, given)

    def mass(self, size: int) -> Mass:
        if self.blocked_reason(size) is not None:
            return Mass(0)
        return Mass(len(self._readable().groups))

    def _readable(self) -> PromptGroups:
        index = self.index()
        if not self.settings.cache_groups:
            index.update(index.rebuild)
        index.require_readable()
        return index

    def _take(
        self, index: PromptGroups, start: int, size: int, count: int, rng: np.random.Generator
    ) -> Integers:
        """The ranks of `count` records, of the group that has `size` from rank `start` on."""
        if self.settings.strategy == "random":
            return start + rng.choice(size, count, replace=False)
        first = np.arange(start, start + count)
        if self.settings.strategy == "reward":
            return first
        if self.settings.strategy == "recency" or count == size:
            return first[::-1]
        # The subset of greatest variance is some of the highest rewards, and the rest the lowest.
        ends = np.concatenate([first, first + size - count])
        highest = _split_of_greatest_variance(-from_sortable(index.records.at(ends)[1]))
        return np.concatenate([ends[:highest], ends[count + highest :]])[::-1]

    def _fill(self, taken: Integers, wanted: int, what: str, rng: np.random.Generator) -> Integers:
        if len(taken) == wanted:
            return taken
        if not self.settings.warned_of:
            self.settings.warned_of.append(what)
            callers.warn(
                f"the batch needs {wanted} {what} and there are {len(taken)}, "
                "so the rest are drawn with replacement"
            )
        return np.concatenate([taken, rng.choice(taken, wanted - len(taken))])


def _split_of_greatest_variance(rewards: Floats) -> int:
    """How many of the highest to take, given the k highest and then the k lowest, descending."""
    spread = rewards - rewards[0]
    high, low = (spread / (-spread[-1] or 1.0)).reshape(2, -1)
    sums, squares = np.zeros((2, len(high) + 1))
    sums[1:], squares[1:] = (high - low).cumsum(), (high**2 - low**2).cumsum()
    variances = (squares + low @ low) / len(high) - ((sums + low.sum()) / len(high)) ** 2
    # Of equal variances, the last has the greatest total reward.
    return int(np.flatnonzero(variances >= variances.max() - 1e-12)[-1])
