"""Batches of whole groups of records, such as the rollouts of one prompt."""

from __future__ import annotations

from typing import Any

from relive.api.adapters.storages import records_of
from relive.api.parts import setting
from relive.api.samplers.base import BuiltinSampler
from relive.api.storages.base import Storage
from relive.engine.index import Config
from relive.engine.positions import slots_of
from relive.indexes.prompts import PromptGroups
from relive.records.structure import NestedKey, as_path
from relive.runtime.numbers import whole_number
from relive.selectors.prompts import PromptSelector, PromptSettings

_STRATEGIES = ("random", "recency", "reward", "variance")


class PromptGroupSampler(BuiltinSampler):
    """Draws whole groups of records, such as the rollouts of one prompt.

    It draws distinct groups uniformly, and equally many records of each. The batch has one group
    after another. Where there are too few groups or records, some are repeated, with one warning.

    Args:
        num_groups: the groups in a batch, whose size must be a multiple of it. Give this or
            `samples_per_group`.
        samples_per_group: the records of each group in a batch, whose size must be a multiple of
            it.
        group_key: the records with one value under this key are a group. The value is an integer, a
            text or a row of tokens.
        strategy: which records of a group are taken: any at "random", the newest ("recency"), those
            of highest mean reward ("reward"), or those whose rewards have the greatest "variance".
        reward_key: the key of the reward, for the last two strategies.
        cache_groups: False rereads every record for each batch. That is needed only if stored
            Python objects are changed in place; writes and edits through the buffer are seen.
        replacement: must be True, since this sampler has no variant without replacement.

    Raises:
        TypeError: unless exactly one of `num_groups` and `samples_per_group` is given.
        ValueError: if `strategy` is unknown.

    Examples:
        >>> import torch
        >>> from relive import LazyTensorStorage, TensorDictReplayBuffer
        >>> sampler = PromptGroupSampler(num_groups=1, strategy="reward", reward_key="score")
        >>> buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(10), sampler=sampler)
        >>> _ = buffer.extend({"query": torch.tensor([7, 7, 7]), "score": torch.tensor([2, 1, 3])})
        >>> buffer.sample(2)["score"]
        tensor([3, 2])
    """

    _index_type, _selector_type = PromptGroups, PromptSelector
    cache_groups: bool = setting()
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
        self._core_settings = self._make_core_settings()

    def _make_core_settings(self) -> PromptSettings:
        if self.strategy not in _STRATEGIES:
            raise ValueError(
                f"strategy must be one of {', '.join(_STRATEGIES)}; got {self.strategy!r}"
            )
        for name in ("num_groups", "samples_per_group"):
            if (value := getattr(self, name)) is not None:
                self._normalize(**{name: whole_number(name, value)})
        self._index_config()  # which checks the keys
        return PromptSettings(
            self.num_groups, self.samples_per_group, self.strategy, self.cache_groups
        )

    def _index_config(self) -> Config:
        keys = [self.group_key, *[self.reward_key] * (self.strategy in ("reward", "variance"))]
        return {
            "keys": [list(as_path(key)) for key in keys],
            "by_recency": self.strategy == "recency",
        }

    def mark_update(self, index: Any, *, storage: Storage | None = None) -> None:
        """Count stored records as the newest, for the strategy "recency".

        Args:
            index: the records. Negative indices are skipped.
            storage: the storage that holds them. None means the one that this sampler serves.
        """
        if storage is not None:
            self._bind(records_of(storage).store)
        if not self._bound().idle:
            self._with_index(lambda groups: groups.renew(slots_of(index, groups.ring).reshape(-1)))
