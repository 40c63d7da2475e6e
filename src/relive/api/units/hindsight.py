"""Hindsight experience replay (Andrychowicz et al., 2017)."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from relive.api.units.base import EpisodeUnit, Expansion, moved, steps_around
from relive.engine.positions import Info
from relive.fields.entries import leaves, read_leaves
from relive.indexes import boundaries
from relive.indexes.episodes import Episodes
from relive.records.convert import cast
from relive.records.structure import NestedKey, Path, as_path, describe, lookup
from relive.records.tensordicts import replace_entry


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
        self._reward_fn, self._ratio = reward_fn, ratio
        self._strategy = HindsightStrategy(strategy).value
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
        goals = read_leaves(episodes.columns, self._achieved, sources)
        if not goals:
            raise _lacking(self._achieved, "achieved_goal_key")
        return Expansion(anchors, dict(info), sources, extra=(len(sources), goals))

    def _finish(self, data: Any, extra: tuple[int, dict[Path, Tensor]]) -> Any:
        count, achieved = extra
        goals, rewards = leaves(lookup(data, self._goal)), lookup(data, self._reward)
        if not goals:
            raise _lacking(self._goal, "goal_key")
        if rewards is None:
            raise _lacking(self._reward, "reward_key")
        if goals.keys() != achieved.keys():
            raise ValueError(
                f"{describe(self._goal)} holds {_listed(goals)}, "
                f"but {describe(self._achieved)} holds {_listed(achieved)}"
            )
        for inner, values in achieved.items():
            path, goal = (*self._goal, *inner), goals[inner]
            if goal.shape[1:] != values.shape[1:]:
                raise ValueError(
                    f"{describe(path)} has shape {[*goal.shape[1:]]}, "
                    f"but {describe((*self._achieved, *inner))} has {[*values.shape[1:]]}"
                )
            _overwrite_first(data, path, values)
            _overwrite_first(data, ("next", *path), values)
        new_rewards = torch.as_tensor(self._reward_fn(data[:count]), device=rewards.device).detach()
        if new_rewards.numel() != rewards[:count].numel():
            raise ValueError(
                f"reward_fn must return one reward for each of {count} records; "
                f"got shape {list(new_rewards.shape)}"
            )
        _overwrite_first(data, self._reward, new_rewards.reshape(rewards[:count].shape))
        return data


def _overwrite_first(data: Any, path: Path, values: Tensor) -> None:
    if (entry := lookup(data, path)) is not None:
        entry[: len(values)] = cast(values, entry.dtype, path)
        replace_entry(data, path, entry)  # of a lazy stack, we changed a copy


def _listed(goal: dict[Path, Any]) -> str:
    return "one tensor" if () in goal else ", ".join(map(describe, sorted(goal)))


def _lacking(path: Path, option: str) -> boundaries.MissingKey:
    return boundaries.MissingKey(
        f"the records have no tensor under {describe(path)}; store it, or set {option}"
    )
