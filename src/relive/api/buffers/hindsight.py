"""The buffer that relabels goals in hindsight."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from relive.api.adapters.options import Option
from relive.api.buffers.tensordict_buffer import TensorDictReplayBuffer
from relive.api.units.hindsight import Hindsight, HindsightStrategy
from relive.records.structure import NestedKey
from relive.runtime.interrupts import all_or_none


class HERReplayBuffer(TensorDictReplayBuffer):
    """Gives the first `int(batch_size * her_ratio)` records of a batch a goal that was achieved.

    The goal is replaced under "next" too, and `reward_fn` gives the new rewards from those
    records. A goal is a tensor, or a dict of them at any depth, with the same keys as what was
    achieved. End flags stay as stored. The other arguments are those of `TensorDictReplayBuffer`.

    Args:
        strategy: a `HindsightStrategy`, or its text: "future", "final", "episode" or "random".
        achieved_goal_key: `("next", "achieved_goal")` takes what a step achieved, rather than
            what had been achieved before it.
        end_key: ends an episode, as do `terminated` and `truncated` beside it, and a change of a
            stored trajectory id.
    """

    _shown_options = (
        *("strategy", "her_ratio", "goal_key", "achieved_goal_key", "reward_key", "end_key"),
    )

    reward_fn, her_ratio, strategy = Option(), Option(), Option()
    goal_key, achieved_goal_key, reward_key, end_key = Option(), Option(), Option(), Option()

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
        values = strategy, her_ratio, goal_key, achieved_goal_key, reward_key, end_key
        given = dict(zip(self._shown_options, values, strict=True))
        unit, self._preset.unit_options = _unit_of(given | {"reward_fn": reward_fn})
        self._reward_fn = reward_fn
        super().__init__(sample_unit=unit, **options)

    def _get_options(self) -> dict[str, Any]:
        return self._preset.unit_options | {"reward_fn": self._reward_fn}

    def _set_options(self, options: dict[str, Any]) -> None:
        with all_or_none() as outcome:
            outcome.keep_attributes(self)
            self._reward_fn = options["reward_fn"]
            self._backend.set_unit_options(*_unit_of(options), outcome)


def _unit_of(options: dict[str, Any]) -> tuple[Hindsight, dict[str, Any]]:
    """The sample unit, and those of the options that are saved."""
    saved: dict[str, Any] = options | {"strategy": HindsightStrategy(options["strategy"])}
    keys = saved["goal_key"], saved["achieved_goal_key"], saved["reward_key"], saved["end_key"]
    return Hindsight(saved.pop("reward_fn"), saved["her_ratio"], saved["strategy"], keys), saved
