"""Hindsight experience replay (Andrychowicz et al., 2017)."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import Any, NoReturn

from torch import Tensor

from relive.api.units.base import EpisodeUnit
from relive.engine import boundaries
from relive.engine.index import Config
from relive.pipeline.expanders.hindsight import HindsightRule
from relive.records.structure import NestedKey, as_path


class HindsightStrategy(str, Enum):
    """Where a new goal comes from. Each member equals its text.

    The goal is what was achieved at a step from this one to the episode's end (`FUTURE`), at its
    last step (`FINAL`), at any of its steps (`EPISODE`), or at any stored step (`RANDOM`).
    """

    FUTURE = "future"
    FINAL = "final"
    EPISODE = "episode"
    RANDOM = "random"

    def __str__(self) -> str:
        return self.value

    def __repr__(self) -> str:
        return repr(self.value)

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise ValueError(f"strategy must be one of {', '.join(cls)}; got {value!r}")


class Hindsight(EpisodeUnit):
    """Gives the first records of a batch a goal that was achieved; see `HERReplayBuffer`."""

    def __init__(
        self,
        reward_fn: Callable[[Any], Tensor],
        ratio: float,
        strategy: str,
        keys: tuple[NestedKey, NestedKey, NestedKey, NestedKey],
    ) -> None:
        if not callable(reward_fn):
            raise TypeError(f"reward_fn must be callable; got {type(reward_fn).__name__}")
        if not 0 <= ratio <= 1:
            raise ValueError(f"her_ratio must be from 0 to 1; got {ratio}")
        goal, achieved, reward, self._end = map(as_path, keys)
        strategy = HindsightStrategy(strategy).value
        self._core_settings = HindsightRule(reward_fn, ratio, strategy, goal, achieved, reward)

    def _index_config(self) -> Config:
        return boundaries.unit_rule(self._end, "end_key")
