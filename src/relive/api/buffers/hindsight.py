"""The buffer that relabels goals in hindsight."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from relive.api.adapters.buffers import local_backend_of
from relive.api.buffers.tensordict_buffer import TensorDictReplayBuffer
from relive.api.parts import setting
from relive.api.units.hindsight import Hindsight, HindsightStrategy
from relive.records.structure import NestedKey
from relive.runtime.interrupts import all_or_none

_SAVED = ("strategy", "her_ratio", "goal_key", "achieved_goal_key", "reward_key", "end_key")


class HERReplayBuffer(TensorDictReplayBuffer):
    """Hindsight experience replay: it gives some records of each batch a goal that was achieved.

    The goal is replaced under "next" too, and `reward_fn` gives the new rewards. A goal is a
    tensor, or a dict of them at any depth, with the same keys as what was achieved. The stored
    records do not change, nor do a batch's end flags. Every argument but `options` is also an
    attribute, which can be assigned.

    Args:
        reward_fn: takes a TensorDict of the relabelled records, and returns their rewards.
        her_ratio: the share to relabel. It is the first `int(batch_size * her_ratio)` records.
        strategy: where a new goal comes from: a `HindsightStrategy`, or its text "future",
            "final", "episode" or "random".
        goal_key: the entry that holds the desired goal.
        achieved_goal_key: the entry that new goals are read from. `("next", "achieved_goal")`
            takes what a step achieved, rather than what had been achieved before it.
        reward_key: the entry that the new rewards replace.
        end_key: the flag that ends an episode. So do `terminated` and `truncated` beside it, and a
            change of a stored trajectory id.
        **options: passed on to `TensorDictReplayBuffer`, such as `storage`, `batch_size` and
            `min_size`.

    Raises:
        ValueError: if `her_ratio` is not between 0 and 1, `strategy` is unknown, or a
            `sample_unit` is given.

    Examples:
        >>> import torch
        >>> from relive import LazyTensorStorage
        >>> def reached(batch):
        ...     return (batch["achieved_goal"] == batch["desired_goal"]).float()
        >>> storage = LazyTensorStorage(10)
        >>> buffer = HERReplayBuffer(reached, her_ratio=1.0, strategy="final", storage=storage)
        >>> outcome = {"reward": torch.zeros(1), "done": torch.tensor([True])}
        >>> goals = {"achieved_goal": torch.tensor([3.0]), "desired_goal": torch.tensor([9.0])}
        >>> _ = buffer.add({**goals, "next": outcome})
        >>> batch = buffer.sample(1)
        >>> batch["desired_goal"], batch["next", "reward"]
        (tensor([[3.]]), tensor([[1.]]))
    """

    _shown_options = _SAVED

    reward_fn: Callable[[Any], Tensor] = setting()
    her_ratio: float = setting()
    strategy: str = setting()
    goal_key: NestedKey = setting()
    achieved_goal_key: NestedKey = setting()
    reward_key: NestedKey = setting()
    end_key: NestedKey = setting()

    def __init__(
        self,
        reward_fn: Callable[[Any], Tensor],
        *,
        her_ratio: float = 0.8,
        strategy: str = "future",
        goal_key: NestedKey = "desired_goal",
        achieved_goal_key: NestedKey = "achieved_goal",
        reward_key: NestedKey = ("next", "reward"),
        end_key: NestedKey = ("next", "done"),
        **options: Any,
    ) -> None:
        if options.pop("sample_unit", None) is not None:
            raise ValueError("hindsight relabels single steps, so it takes no sample_unit")
        self.reward_fn, self.her_ratio, self.strategy = reward_fn, her_ratio, strategy
        self.goal_key, self.achieved_goal_key = goal_key, achieved_goal_key
        self.reward_key, self.end_key = reward_key, end_key
        unit, self._buffer_preset.unit_options = self._make_hindsight()
        super().__init__(sample_unit=unit, **options)

    def _reconfigure(self, settings: dict[str, Any]) -> None:
        with all_or_none() as outcome:
            outcome.keep_attributes(self)
            vars(self).update(settings)
            if "_buffer_backend" in vars(self):
                local_backend_of(self).set_unit_options(*self._make_hindsight(), outcome)

    def _make_hindsight(self) -> tuple[Hindsight, dict[str, Any]]:
        """The sample unit, and the settings that are saved."""
        vars(self)["strategy"] = HindsightStrategy(self.strategy)
        keys = self.goal_key, self.achieved_goal_key, self.reward_key, self.end_key
        saved = {name: getattr(self, name) for name in _SAVED}
        return Hindsight(self.reward_fn, self.her_ratio, self.strategy, keys), saved
