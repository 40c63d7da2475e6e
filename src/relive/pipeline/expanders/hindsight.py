"""Hindsight experience replay (Andrychowicz et al., 2017)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.engine import boundaries
from relive.fields.entries import leaves, read_leaves
from relive.indexes.episodes import Episodes
from relive.pipeline.base import Data
from relive.pipeline.expanders.episodes import EpisodeRule, Expansion, Finisher, moved, steps_around
from relive.records.convert import cast
from relive.records.rows import indexed
from relive.records.structure import Path, describe, lookup
from relive.records.tensordicts import replace_entry
from relive.runtime.seeds import Seeds
from relive.selectors.base import Selection


@dataclass(frozen=True)
class HindsightRule(EpisodeRule):
    """Gives the first records of a batch a goal that was achieved; see `HERReplayBuffer`."""

    reward_fn: Callable[[Any], Tensor]
    ratio: float
    strategy: str
    goal: Path
    achieved: Path
    reward: Path

    def takes_slices(self, *, flat: bool) -> bool:
        return flat

    def expand(self, episodes: Episodes, anchors: Selection, seeds: Seeds) -> Expansion:
        made = Selection(anchors.slots, dict(anchors.info))
        relabelled = made.slots[: anchors.count_leading(self.ratio)]
        if not len(relabelled):
            return made, [relabelled]
        before, after = steps_around(episodes, relabelled)
        random, ring = np.random.default_rng(seeds.next()), episodes.ring
        if self.strategy == "random":
            sources = torch.from_numpy(random.integers(ring.stored(), size=len(relabelled)))
        else:
            earliest = {"future": np.zeros_like(after), "final": after, "episode": -before}
            offsets = random.integers(earliest[self.strategy], after, endpoint=True)
            sources = moved(ring, relabelled, offsets)
        goals = read_leaves(episodes.columns, self.achieved, sources)
        if not goals:
            raise _lacking(self.achieved, "achieved_goal_key")
        made.extra = Finisher(partial(self._relabel, len(sources), goals))
        return made, [sources]

    def _relabel(self, count: int, achieved: dict[Path, Tensor], data: Data) -> None:
        goals, rewards = leaves(lookup(data, self.goal)), lookup(data, self.reward)
        if not goals:
            raise _lacking(self.goal, "goal_key")
        if rewards is None:
            raise _lacking(self.reward, "reward_key")
        if goals.keys() != achieved.keys():
            raise ValueError(
                f"{describe(self.goal)} holds {_listed(goals)}, "
                f"but {describe(self.achieved)} holds {_listed(achieved)}"
            )
        for inner, values in achieved.items():
            path, goal = (*self.goal, *inner), goals[inner]
            if goal.shape[1:] != values.shape[1:]:
                raise ValueError(
                    f"{describe(path)} has shape {[*goal.shape[1:]]}, "
                    f"but {describe((*self.achieved, *inner))} has {[*values.shape[1:]]}"
                )
            _overwrite_first(data, path, values)
            _overwrite_first(data, ("next", *path), values)
        relabelled = indexed(data, slice(count))
        new_rewards = torch.as_tensor(self.reward_fn(relabelled), device=rewards.device).detach()
        if new_rewards.numel() != rewards[:count].numel():
            raise ValueError(
                f"reward_fn must return one reward for each of {count} records; "
                f"got shape {list(new_rewards.shape)}"
            )
        _overwrite_first(data, self.reward, new_rewards.reshape(rewards[:count].shape))


def _overwrite_first(data: object, path: Path, values: Tensor) -> None:
    if (entry := lookup(data, path)) is not None:
        entry[: len(values)] = cast(values, entry.dtype, path)
        replace_entry(data, path, entry)  # of a lazy stack, we changed a copy


def _listed(goal: dict[Path, Tensor]) -> str:
    return "one tensor" if () in goal else ", ".join(map(describe, sorted(goal)))


def _lacking(path: Path, option: str) -> boundaries.MissingKey:
    return boundaries.MissingKey(
        f"the records have no tensor under {describe(path)}; store it, or set {option}"
    )
