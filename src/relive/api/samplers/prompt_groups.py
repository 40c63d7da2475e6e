"""Batches of whole groups of records, and the index that finds records by a key."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.api.parts import setting
from relive.api.samplers.base import BuiltinSampler
from relive.api.storages.base import Storage
from relive.engine.positions import Info, slots_of
from relive.indexes.boundaries import SPARE_ID, as_ids
from relive.indexes.groups import (
    LOWEST,
    UNREADABLE,
    Floats,
    Grouped,
    Integers,
    from_sortable,
    one_number_each,
    pack,
    to_sortable,
)
from relive.records.structure import NestedKey, as_path
from relive.runtime.numbers import whole_number

_STRATEGIES = ("random", "recency", "reward", "variance")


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

    def rebuild(self, new_slots: Tensor | None = None) -> None:
        if self._by_recency:
            ring = self.ring
            oldest_first = np.roll(np.arange(ring.stored()), -ring.cursor * ring.lanes)
            self._stamp(oldest_first[self._arrivals[oldest_first] == 0])  # older than this state
            if new_slots is not None:
                self._stamp(new_slots.numpy())
        super().rebuild()

    def _stamp(self, slots: Integers) -> None:
        self._clock[0] += len(slots)
        self._arrivals[slots] = self._clock[0] - np.arange(len(slots))[::-1]

    def _read(self, slots: Tensor) -> tuple[Integers, Integers | int]:
        entries = self.columns.entries(self.watched, slots)
        prompts = entries[self.watched[0]]
        if prompts is None:
            return np.full(len(slots), UNREADABLE), 0
        keys = as_ids(prompts).numpy()
        keys = np.where(keys == UNREADABLE, SPARE_ID, keys)
        if isinstance(prompts, list):
            keys[[prompt is None for prompt in prompts]] = UNREADABLE
        if len(self.watched) == 1:
            return keys, -self._arrivals[slots.numpy()] if self._by_recency else 0
        path = self.watched[1]
        rewards = one_number_each(entries[path], len(slots), path, np.mean)
        return np.where(np.isfinite(rewards), keys, UNREADABLE), to_sortable(-rewards)


class PromptGroupSampler(BuiltinSampler):
    """Draws distinct groups uniformly, and equally many records of each, one group after another.

    A group is the records with one value at `group_key`: an integer, a text or a row of tokens.
    Give `num_groups` or `samples_per_group`; the batch size settles the other. Within a group,
    `strategy` takes records at "random", the newest ("recency"), those of highest mean `reward_key`
    ("reward"), or those whose rewards have the greatest "variance". Where there are too few groups
    or records, some are repeated, with one warning.

    Writes and edits through the buffer are always seen. `cache_groups=False` rereads every record
    for each batch, which is needed only if stored Python objects are changed in place.

    >>> from relive import LazyTensorStorage, TensorDictReplayBuffer
    >>> sampler = PromptGroupSampler(num_groups=1, strategy="reward", reward_key="score")
    >>> buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(10), sampler=sampler)
    >>> _ = buffer.extend({"query": torch.tensor([7, 7, 7]), "score": torch.tensor([2, 1, 3])})
    >>> buffer.sample(2)["score"]
    tensor([3, 2])
    """

    _index_type = PromptGroups
    _has_warned = False
    num_groups: int | None = setting(replaces="samples_per_group")
    samples_per_group: int | None = setting(replaces="num_groups")
    group_key: NestedKey = setting()
    strategy: str = setting()
    reward_key: NestedKey = setting()

    def __init__(
        self,
        *,
        num_groups: int | None = None,
        samples_per_group: int | None = None,
        group_key: NestedKey = "query",
        strategy: str = "random",
        reward_key: NestedKey = ("next", "reward"),
        cache_groups: bool = True,
        replacement: bool = True,
    ) -> None:
        self._check_replacement(replacement)
        if (num_groups is None) == (samples_per_group is None):
            raise TypeError("give exactly one of num_groups and samples_per_group")
        self.cache_groups = bool(cache_groups)
        self.num_groups, self.samples_per_group = num_groups, samples_per_group
        self.group_key, self.strategy, self.reward_key = group_key, strategy, reward_key
        self._configure()

    def _configure(self) -> None:
        if self.strategy not in _STRATEGIES:
            raise ValueError(
                f"strategy must be one of {', '.join(_STRATEGIES)}; got {self.strategy!r}"
            )
        for name in ("num_groups", "samples_per_group"):
            if (value := getattr(self, name)) is not None:
                self._normalize(**{name: whole_number(name, value)})
        by_reward = self.strategy in ("reward", "variance")
        self._paths = [as_path(key) for key in [self.group_key, *[self.reward_key] * by_reward]]

    def _state_config(self) -> dict[str, Any]:
        return {"keys": list(map(list, self._paths)), "by_recency": self.strategy == "recency"}

    def mark_update(self, index: Any, *, storage: Storage | None = None) -> None:
        """Count the records at `index` as the newest. Negative indices are skipped."""
        if storage is not None:
            self._bind(storage._engine)
        binding = self._bound()
        if binding.idle:
            return
        with binding.store.lock:
            ring = binding.store.ring
            slots = slots_of(index, ring).reshape(-1)
            if (slots >= ring.stored()).any():
                raise IndexError(
                    f"index {int(slots.max())} is outside the {ring.stored()} stored records"
                )
            state: PromptGroups = self._state_in(binding.store)
            state.update(state.replaced, slots[slots >= 0])

    def _choose(self, storage: Storage, stored: int, batch_size: int) -> tuple[Tensor, Info]:
        wanted, each = self._layout(batch_size)
        state: PromptGroups = self._state_in(storage._engine)
        if not self.cache_groups:
            state.update(state.rebuild)
        state.require_readable()
        if not batch_size:
            return torch.zeros(0, dtype=torch.int64, device="cpu"), {}
        rng, count = np.random.default_rng(self._seeds.next()), len(state.groups)
        chosen = rng.choice(count, min(wanted, count), replace=False)
        keys, sizes = state.groups.at(self._fill(chosen, wanted, "groups in the buffer", rng))
        starts = state.records.ranks(pack(keys, LOWEST, 0))
        ranks = np.empty((wanted, each), np.int64)
        for group, (start, size) in enumerate(zip(starts.tolist(), sizes.tolist(), strict=True)):
            taken = self._take(state, start, size, min(each, size), rng)
            ranks[group] = self._fill(taken, each, "records in a group", rng)
        return torch.from_numpy(state.records.at(ranks.ravel())[2].copy()), {}

    def _layout(self, batch_size: int) -> tuple[int, int]:
        """The number of groups, and of records from each."""
        name = "samples_per_group" if self.num_groups is None else "num_groups"
        given: int = getattr(self, name)
        other, rest = divmod(batch_size, given)
        if rest:
            raise ValueError(f"the batch size {batch_size} is not divisible by {name}={given}")
        return (other, given) if self.num_groups is None else (given, other)

    def _take(
        self, state: PromptGroups, start: int, size: int, count: int, rng: np.random.Generator
    ) -> Integers:
        """The ranks of `count` records, of the group that has `size` from rank `start` on."""
        if self.strategy == "random":
            return start + rng.choice(size, count, replace=False)
        first = np.arange(start, start + count)
        if self.strategy == "reward":
            return first
        if self.strategy == "recency" or count == size:
            return first[::-1]
        # The subset of greatest variance is some of the highest rewards, and the rest the lowest.
        ends = np.concatenate([first, first + size - count])
        highest = _split_of_greatest_variance(-from_sortable(state.records.at(ends)[1]))
        return np.concatenate([ends[:highest], ends[count + highest :]])[::-1]

    def _fill(self, taken: Integers, wanted: int, what: str, rng: np.random.Generator) -> Integers:
        if len(taken) == wanted:
            return taken
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"the batch needs {wanted} {what} and there are {len(taken)}, "
                "so the rest are drawn with replacement",
                stacklevel=2,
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
