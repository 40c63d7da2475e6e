"""Between the engine's slots and the indices that users see."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import Tensor

from relive import _native
from relive.engine.ring import Ring
from relive.records.convert import to_slots
from relive.records.structure import Path

Info = dict[Any, Any]  # facts about the records of a batch

GENERATION_KEY = "index_generation"
WEIGHT_KEY = "priority_weight"
ANCHOR_KEY, ANCHOR_GENERATION_KEY, VALID_KEY = "anchor_index", "anchor_generation", "validity_mask"
PAD_KEY = "is_pad"  # set where a window is padded
MASK_KEY = ("collector", "mask")  # unset where a slice is padded


def key_of(path: Path) -> Any:
    """A path as users write it: without the tuple if it is not nested."""
    return path if len(path) > 1 else path[0]


def index_of(slots: Tensor, ring: Ring) -> Any:
    """Slots as samplers return them: a tensor, or one tensor for each dimension."""
    return slots if ring.ndim == 1 else _native.unravel_apart(slots, ring.lane_shape)


def slots_of(index: Any, ring: Ring, shape: tuple[int, ...] | None = None) -> Tensor:
    """The slots of an index as `sample` or `extend` returned it. Negative ones stay negative."""
    if not isinstance(index, tuple):
        if ring.ndim == 1:
            return to_slots(index)
    elif len(index) == ring.ndim:
        index = np.stack(np.broadcast_arrays(*(to_slots(part).numpy() for part in index)), -1)
    elif ring.ndim == 1:
        return to_slots(list(index))
    coordinates = to_slots(index)
    if coordinates.shape[-1:] != (ring.ndim,):
        raise ValueError(
            f"an index into {ring.ndim} dimensions is a tuple of {ring.ndim} tensors, or one of "
            f"shape [..., {ring.ndim}]; got shape {list(coordinates.shape)}"
        )
    return _native.ravel(coordinates, shape or ring.shape)
