"""The base class of sample units, and the general path that serves users' own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.api.parts import Part
from relive.api.storages.base import Storage
from relive.engine.positions import GENERATION_KEY, Info, index_of, slots_of
from relive.engine.ring import Ring
from relive.indexes.episodes import Episodes
from relive.runtime.origins import is_custom

ANCHOR_KEY, ANCHOR_GENERATION_KEY, VALID_KEY = "anchor_index", "anchor_generation", "validity_mask"

Steps = NDArray[np.int64]


@dataclass(slots=True)
class Expansion:
    slots: Tensor
    info: Info
    spanned: Tensor  # slots that would show it if the episode index were out of date
    next_slots: Tensor | None = None  # where the entries under "next" come from, if not `slots`
    extra: Any = None  # for the unit's `_finish`


class SampleUnit(Part, ABC):
    """Expands the records that the sampler chose, the anchors, into those of the batch.

    A subclass implements `expand`.
    """

    _role = "sample_unit"
    _records_per_anchor = 1

    @abstractmethod
    def expand(self, index: Any, info: Info, storage: Storage) -> tuple[Any, Info]:
        """The batch's index and info. Info about the anchors must be made to fit the new index."""

    def _expand(self, storage: Storage, anchors: Tensor, info: Info) -> Expansion:
        ring = storage._engine.ring
        index, info = self.expand(index_of(anchors, ring), info, storage)
        slots = slots_of(index, ring)
        return Expansion(slots, dict(info), slots)

    def _takes_slices(self, *, flat: bool) -> bool:
        """Whether the anchors may come from a slice sampler."""
        return self._index_type is None

    def _finish(self, data: Any, extra: Any) -> Any:
        """Change the collated batch; this runs without the lock."""
        return data


class Transition(SampleUnit):
    """Each anchor is one record of the batch, as without a unit."""

    def expand(self, index: Any, info: Info, storage: Storage) -> tuple[Any, Info]:
        return index, info


class EpisodeUnit(SampleUnit):
    """A unit that stays within each anchor's episode. It implements only `_within`."""

    _index_type = Episodes
    _needs_order = _shares_state = True
    _custom_expand: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._custom_expand = is_custom(cls, "expand")

    def expand(self, index: Any, info: Info, storage: Storage) -> tuple[Any, Info]:
        self._bind(storage._engine)
        with storage._engine.lock:
            ring = storage._ring()
            expansion = self._expand_verified(storage, slots_of(index, ring), info)
            return index_of(expansion.slots, ring), expansion.info

    def _expand(self, storage: Storage, anchors: Tensor, info: Info) -> Expansion:
        if self._custom_expand:
            return super()._expand(storage, anchors, info)
        return self._expand_verified(storage, anchors, info)

    def _expand_verified(self, storage: Storage, anchors: Tensor, info: Info) -> Expansion:
        if self._binding is None or self._binding.store is not storage._engine:
            self._bind(storage._engine)  # the index holds nothing of the unit's own
        episodes: Episodes = self._state_in(storage._engine)
        return episodes.verified(lambda: self._within(episodes, anchors, info), lambda e: e.spanned)

    @abstractmethod
    def _within(self, episodes: Episodes, anchors: Tensor, info: Info) -> Expansion:
        """With the lock held, expand `anchors`. `info` must stay as it is."""


def steps_around(episodes: Episodes, anchors: Tensor) -> tuple[Steps, Steps]:
    """How many stored steps of its episode lie before each anchor, and how many after."""
    before, after = episodes.runs.around(anchors)
    return before.numpy(), after.numpy()


def moved(ring: Ring, anchors: Tensor, offsets: Steps) -> Tensor:
    """The slots `offsets[i, ...]` steps after anchor i, flattened."""
    starts = anchors.numpy().reshape(-1, *[1] * (offsets.ndim - 1))
    return torch.from_numpy(((starts + offsets * ring.lanes) % ring.capacity).ravel())


def windows(
    ring: Ring, anchors: Tensor, offsets: Steps, info: Info, **more: NDArray[Any]
) -> Expansion:
    """A flat batch with the records at `offsets[i]` from anchor i; `more` is info of that shape."""
    slots, width = moved(ring, anchors, offsets), offsets.shape[1]
    info = info | {ANCHOR_KEY: ring.coordinates(anchors)}
    if GENERATION_KEY in info:
        info[ANCHOR_GENERATION_KEY] = info.pop(GENERATION_KEY)
    for key, value in info.items():
        if isinstance(value, Tensor) and value.shape[:1] == anchors.shape:
            info[key] = value.repeat_interleave(width, 0)
    for key, values in more.items():
        info[key] = torch.from_numpy(np.broadcast_to(values, offsets.shape).flatten())
    if ANCHOR_GENERATION_KEY in info:
        info[GENERATION_KEY] = ring.generations(slots)
    return Expansion(slots, info, slots)
