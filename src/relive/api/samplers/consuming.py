"""Records that are used up by being sampled."""

from __future__ import annotations

from relive.api.parts import setting
from relive.api.samplers.base import BuiltinSampler
from relive.engine.index import Config
from relive.indexes.uses import Uses
from relive.runtime.numbers import whole_number
from relive.selectors.consuming import ConsumingSelector, ConsumingSettings


class ConsumingSampler(BuiltinSampler):
    """Serves each record `max_sample_count` times, and at most once in a batch.

    A batch is short if too few records are left. The buffer's length counts those that are, and its
    writes go to the slots of the others first; only a full buffer evicts its oldest. It needs
    `ndim=1` and a round-robin writer. Iterating over the buffer ends when none is left.

    Args:
        max_sample_count: how often a record is served before it is used up.
        replacement: must be True, since this sampler has no variant without replacement.

    Raises:
        ValueError: if `max_sample_count` is not from 1 to `2**31 - 1`.

    Examples:
        >>> from relive import ReplayBuffer
        >>> buffer = ReplayBuffer(sampler=ConsumingSampler())
        >>> _ = buffer.extend([1, 2, 3])
        >>> len(buffer.sample(2)), len(buffer), len(buffer.sample(2))
        (2, 1, 1)
    """

    _index_type, _selector_type = Uses, ConsumingSelector
    _saved_settings = ("max_sample_count",)
    max_sample_count: int = setting()

    def __init__(self, max_sample_count: int = 1, *, replacement: bool = True) -> None:
        self._check_replacement(replacement)
        self.max_sample_count = max_sample_count
        self._core_settings = self._make_core_settings()

    @property
    def ran_out(self) -> bool:
        """Whether there were records, and all are consumed."""
        return self._with_index(lambda uses: bool(uses.ring.stored()) and not uses.left)

    @ran_out.setter
    def ran_out(self, value: bool) -> None:
        """Only a write can change it."""

    def _make_core_settings(self) -> ConsumingSettings:
        self._normalize(max_sample_count=whole_number("max_sample_count", self.max_sample_count))
        if self.max_sample_count >= 2**31:
            raise ValueError(f"max_sample_count must be below 2**31; got {self.max_sample_count}")
        return ConsumingSettings()

    def _index_config(self) -> Config:
        return {"most": self.max_sample_count}
