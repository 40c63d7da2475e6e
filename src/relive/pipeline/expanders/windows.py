"""Steps at fixed or drawn offsets from each anchor: sequences, windows and subgoals."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from relive.engine.positions import ANCHOR_GENERATION_KEY, ANCHOR_KEY, PAD_KEY, VALID_KEY, key_of
from relive.indexes.episodes import Episodes
from relive.pipeline.expanders.episodes import (
    EpisodeRule,
    Expansion,
    Steps,
    flat_batch,
    moved,
    steps_around,
)
from relive.records.structure import Path
from relive.runtime.seeds import Seeds
from relive.selectors.base import Selection

_FLAT_INFO = (ANCHOR_KEY, ANCHOR_GENERATION_KEY, VALID_KEY)


@dataclass(frozen=True)
class SequenceRule(EpisodeRule):
    """See `Sequence`."""

    length: int
    burn_in: int
    bootstrap: int
    dilation: int
    moves_back: bool  # to fit the episode

    @property
    def records_per_anchor(self) -> int:
        return self.burn_in + self.length + self.bootstrap

    def adds(self, key: Path) -> bool:
        return key_of(key) in (*_FLAT_INFO, "sequence_id", "step_in_sequence", "learning_mask")

    def expand(self, episodes: Episodes, anchors: Selection, seeds: Seeds) -> Expansion:
        before, after = (steps[:, None] for steps in steps_around(episodes, anchors.slots))
        places = np.arange(self.records_per_anchor)
        wanted = (places - self.burn_in) * self.dilation
        if self.moves_back:
            wanted = wanted - np.clip(wanted[-1] - after, 0, before)
        offsets = np.clip(wanted, -before, after)
        return flat_batch(
            episodes.ring,
            anchors,
            offsets,
            sequence_id=np.arange(len(offsets))[:, None],
            step_in_sequence=places,
            learning_mask=(places >= self.burn_in) & (places < self.burn_in + self.length),
            validity_mask=offsets == wanted,
        )


@dataclass(frozen=True)
class SubgoalRule(EpisodeRule):
    """See `SubgoalTriplet`."""

    goal_discount: float | None
    policy_goal_discount: float | None
    records_per_anchor = 4

    def adds(self, key: Path) -> bool:
        return key_of(key) in (*_FLAT_INFO, "step_offset")

    def expand(self, episodes: Episodes, anchors: Selection, seeds: Seeds) -> Expansion:
        before, after = steps_around(episodes, anchors.slots)
        back = (after == 0) & (before > 0)
        room, random = after + back, np.random.default_rng(seeds.next())

        def goals(discount: float | None) -> Steps:
            if discount is None:
                steps = random.integers(1, np.maximum(room, 1), endpoint=True)
            else:
                steps = random.geometric(1 - discount, len(room))
            return np.minimum(steps, room)  # type: ignore[no-any-return]

        goal = goals(self.goal_discount)
        subgoal = random.integers(np.maximum(goal, 1))
        offsets = np.stack(
            [np.zeros_like(goal), subgoal, goal, goals(self.policy_goal_discount)], 1
        )
        return flat_batch(
            episodes.ring,
            anchors,
            offsets - back[:, None],
            step_offset=offsets,
            validity_mask=(room > 0)[:, None],
        )


@dataclass(frozen=True, eq=False)
class WindowRule(EpisodeRule):
    """See `Window`. The batch keeps the anchors' slots, and each key gets its own sources."""

    steps: dict[Path, tuple[int, ...]]

    @cached_property
    def offsets(self) -> dict[Path, Steps]:
        return {path: np.array(each, np.int64) for path, each in self.steps.items()}

    def takes_slices(self, *, flat: bool) -> bool:
        return True

    def adds(self, key: Path) -> bool:
        return key[0] == PAD_KEY and (len(key) == 1 or key[1:] in self.offsets)

    def expand(self, episodes: Episodes, anchors: Selection, seeds: Seeds) -> Expansion:
        slots, sources = anchors.slots, {}
        before, after = steps_around(episodes, slots)
        earliest, latest = -before.reshape(-1, 1), after.reshape(-1, 1)
        # A slice's marks have no time dimension, so they must not replace a window of flags.
        info = {key: value for key, value in anchors.info.items() if not self.covers(key)}
        for path, wanted in self.offsets.items():
            offsets, shape = (
                np.minimum(np.maximum(wanted, earliest), latest),
                (*slots.shape, len(wanted)),
            )
            sources[path] = moved(episodes.ring, slots, offsets).view(shape)
            info[(PAD_KEY, *path)] = torch.from_numpy((offsets != wanted).reshape(shape))
        return Selection(slots, info, sources=sources), [slots, *sources.values()]

    def covers(self, key: str | Path) -> bool:
        path = key if isinstance(key, tuple) else (key,)
        return any(path[:depth] in self.steps for depth in range(1, len(path) + 1))
