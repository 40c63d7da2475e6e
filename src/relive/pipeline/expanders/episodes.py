"""What the expanders that stay within each anchor's episode have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.engine.binding import Link
from relive.engine.columns import Keys
from relive.engine.positions import ANCHOR_GENERATION_KEY, ANCHOR_KEY, GENERATION_KEY
from relive.engine.ring import Ring
from relive.indexes.episodes import Episodes
from relive.pipeline.base import Data
from relive.records.structure import Path
from relive.runtime.seeds import Seeds
from relive.selectors.base import Selection

Steps = NDArray[np.int64]
# With the slots that would show it if the episode index were out of date.
Expansion = tuple[Selection, list[Tensor]]


class Finisher(NamedTuple):
    """The `extra` of a rule that changes the stacked batch."""

    change: Callable[[Any], None]
    needs: Keys | None = None  # the entries that it reads or changes, if they are known


class EpisodeRule(ABC):
    """A unit's settings, and what it makes of anchors."""

    @property
    def records_per_anchor(self) -> int:
        return 1

    def takes_slices(self, *, flat: bool) -> bool:
        """Whether the anchors may come from a slice sampler."""
        return False

    def adds(self, key: Path) -> bool:
        """As `Expander.adds`."""
        return False

    @abstractmethod
    def expand(self, episodes: Episodes, anchors: Selection, seeds: Seeds) -> Expansion:
        """Held. It may be called again, so `anchors` must stay as they are."""


class EpisodeExpander:
    """Applies a unit's rule, with an index that agrees with the records."""

    def __init__(self, link: Link[EpisodeRule, Episodes]) -> None:
        self.link = link

    @property
    def records_per_anchor(self) -> int:
        return self.link.settings.records_per_anchor

    def expand(self, selection: Selection, seeds: Seeds) -> Selection:
        rule, episodes = self.link.settings, self.link.index()
        made, _ = episodes.verified(lambda: rule.expand(episodes, selection, seeds), _spanned)
        made.ran_out = selection.ran_out
        return made

    def adds(self, key: Path) -> bool:
        return self.link.settings.adds(key)

    def needs(self, extra: Finisher) -> Keys | None:
        return extra.needs

    def finish(self, data: Data, extra: Finisher) -> Data:
        extra.change(data)
        return data


def _spanned(expansion: Expansion) -> Tensor:
    return torch.cat([slots.reshape(-1) for slots in expansion[1]])


def steps_around(episodes: Episodes, anchors: Tensor) -> tuple[Steps, Steps]:
    """How many stored steps of its episode lie before each anchor, and how many after."""
    before, after = episodes.runs.around(anchors)
    return before.numpy(), after.numpy()


def moved(ring: Ring, anchors: Tensor, offsets: Steps) -> Tensor:
    """The slots `offsets[i, ...]` steps after anchor i, flattened."""
    starts = anchors.numpy().reshape(-1, *[1] * (offsets.ndim - 1))
    return torch.from_numpy(((starts + offsets * ring.lanes) % ring.capacity).ravel())


def flat_batch(
    ring: Ring, anchors: Selection, offsets: Steps, **more: NDArray[np.generic]
) -> Expansion:
    """The records at `offsets[i]` from anchor i, one after another. `more` is info about them."""
    slots, width = moved(ring, anchors.slots, offsets), offsets.shape[1]
    info = anchors.info | {ANCHOR_KEY: ring.coordinates(anchors.slots)}
    if GENERATION_KEY in info:
        info[ANCHOR_GENERATION_KEY] = info.pop(GENERATION_KEY)
    for key, value in info.items():
        if isinstance(value, Tensor) and value.shape[:1] == anchors.slots.shape:
            info[key] = value.repeat_interleave(width, 0)
    for key, values in more.items():
        info[key] = torch.from_numpy(np.broadcast_to(values, offsets.shape).flatten())
    if ANCHOR_GENERATION_KEY in info:
        info[GENERATION_KEY] = ring.generations(slots)
    return Selection(slots, info), [slots]
