"""Hindsight experience replay (Andrychowicz et al., 2017)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.engine import boundaries
from relive.engine.convert import cast
from relive.engine.episodes import Episodes
from relive.engine.items import stack
from relive.engine.structure import NestedKey, Path, as_path, describe, lookup
from relive.engine.tensordicts import replace_entry
from relive.positions import Info
from relive.units.base import EpisodeUnit, Expansion, moved, steps_around

STRATEGIES = ("future", "final", "episode", "random")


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
        if strategy not in STRATEGIES:
            raise ValueError(f"strategy must be one of {', '.join(STRATEGIES)}; got {strategy!r}")
        self._reward_fn, self._ratio, self._strategy = reward_fn, ratio, strategy
        self._goal, self._achieved, self._reward, self._end = map(as_path, keys)

    def _takes_slices(self, *, flat: bool) -> bool:
        return flat

    def _state_config(self) -> dict[str, Any]:
        return boundaries.unit_rule(self._end, "end_key")

    def _within(self, episodes: Episodes, anchors: Tensor, info: Info) -> Expansion:
        relabelled = anchors[: int(len(anchors) * self._ratio)]
        if not len(relabelled):
            return Expansion(anchors, dict(info), relabelled)
        before, after = steps_around(episodes, relabelled)
        random, ring = np.random.default_rng(self._seeds.next()), episodes.ring
        if self._strategy == "random":
            sources = torch.from_numpy(random.integers(ring.stored(), size=len(relabelled)))
        else:
            earliest = {"future": np.zeros_like(after), "final": after, "episode": -before}[
                self._strategy
            ]
            sources = moved(ring, relabelled, random.integers(earliest, after, endpoint=True))
        goals = episodes.columns.read_key(self._achieved, sources)
        if goals is None:
            raise _lacking(self._achieved, "achieved_goal_key")
        goals = stack(goals) if isinstance(goals, list) else torch.as_tensor(goals)
        return Expansion(anchors, dict(info), sources, extra=goals)

    def _finish(self, data: Any, extra: Tensor) -> Any:
        count, goals, rewards = len(extra), lookup(data, self._goal), lookup(data, self._reward)
        if goals is None or rewards is None:
            raise (
                _lacking(self._goal, "goal_key")
                if goals is None
                else _lacking(self._reward, "reward_key")
            )
        if goals.shape[1:] != extra.shape[1:]:
            raise ValueError(
                f"{describe(self._goal)} has shape {[*goals.shape[1:]]}, "
                f"but {describe(self._achieved)} has {[*extra.shape[1:]]}"
            )
        for path in (self._goal, ("next", *self._goal)):
            _overwrite_first(data, path, cast(extra, goals.dtype, path))
        new_rewards = torch.as_tensor(self._reward_fn(data[:count])).detach()
        if new_rewards.numel() != rewards[:count].numel():
            raise ValueError(
                f"reward_fn must return one reward for each of {count} records; "
                f"got shape {list(new_rewards.shape)}"
            )
        new_rewards = cast(new_rewards, rewards.dtype, self._reward).reshape(rewards[:count].shape)
        _overwrite_first(data, self._reward, new_rewards)
        return data


def _overwrite_first(data: Any, path: Path, values: Tensor) -> None:
    if (entry := lookup(data, path)) is not None:
        entry[: len(values)] = values
        replace_entry(data, path, entry)  # of a lazy stack, we changed a copy


def _lacking(path: Path, option: str) -> boundaries.MissingKey:
    return boundaries.MissingKey(
        f"the records have no tensor under {describe(path)}; store it, or set {option}"
    )
