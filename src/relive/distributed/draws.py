"""Draws from many shards that are distributed like those from one buffer.

Each shard reports its weight. The handle then draws, for each anchor of the batch, the shard that
it comes from, and each shard draws that many.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from relive.api.adapters.members import LocalMember
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.samplers.base import Sampler
from relive.api.samplers.prioritized import PrioritizedSampler
from relive.api.samplers.prioritized_slices import PrioritizedSliceSampler
from relive.api.samplers.slices import SliceSampler
from relive.api.samplers.uniform import RandomSampler
from relive.api.storages.base import Storage
from relive.api.units.base import ANCHOR_KEY
from relive.api.writers.base import Writer
from relive.engine.positions import Info
from relive.mixture.allocation import by_mass
from relive.mixture.joining import Concatenation
from relive.mixture.member import Weight
from relive.mixture.routing import Rows, groups_of, order_of, shifted
from relive.records.schema import INDEX_KEY
from relive.runtime.origins import is_custom

_SAMPLERS = (RandomSampler, PrioritizedSampler, SliceSampler, PrioritizedSliceSampler)


class Share(NamedTuple):
    """One shard's part of one batch."""

    places: Rows  # of its anchors among the batch's
    steps: int
    least_mass: float  # in the other shards
    offset: int  # of its indices
    with_info: bool


class Drawn(NamedTuple):
    sample: Any
    whole: bool  # whether every anchor gave the same number of records


def check_shardable(buffer: ReplayBuffer, sampler: Sampler, writer: Writer) -> None:
    faults = {
        f"{type(sampler).__name__}, whose draws depend on all records at once": type(sampler)
        not in _SAMPLERS,
        f"{type(writer).__name__}, which compares all records": not writer._keeps_order,
        "max_priority_within_buffer": getattr(sampler, "max_priority_within_buffer", False),
        f"{type(buffer).__name__}, which makes each batch as a whole": is_custom(
            type(buffer), "sample"
        )
        or hasattr(buffer, "samples_per_insert")
        or hasattr(buffer, "her_ratio"),
    }
    for fault, applies in faults.items():
        if applies:
            raise ValueError(f"num_shards must be 1 with {fault}")


def check_empty(storage: Storage) -> None:
    if len(storage):
        raise ValueError("each shard would hold a copy of the storage's records; extend with them")


def share_out(
    weights: Sequence[Weight], seed: int, stride: int, with_info: bool
) -> dict[int, Share]:
    groups = groups_of(by_mass(weights, seed))
    heaviest = max(range(len(weights)), key=lambda number: weights[number].mass)
    shares = {}
    for number, places in (groups or {heaviest: np.arange(0)}).items():
        others = (w.least_mass for n, w in enumerate(weights) if n != number and w.least_mass)
        least = min(others, default=np.inf)
        shares[number] = Share(places, weights[0].each, least, number * stride, with_info)
    return shares


def draw(member: LocalMember, share: Share) -> Drawn:
    """In a shard: its part, with the info made global before it reaches the data."""
    places, ndim = share.places, member.buffer.storage.ndim

    def relabel(info: Info, records: Any) -> None:
        for key in info.keys() & {INDEX_KEY, ANCHOR_KEY}:
            info[key] = shifted(info[key], share.offset, ndim)
        if "sequence_id" in info:
            info["sequence_id"] = torch.from_numpy(places)[info["sequence_id"]]
        if records is not None:
            records.set(INDEX_KEY, records.get(INDEX_KEY) + share.offset)

    counted = not places[:1].any()  # by the shard of the batch's first anchor
    part = member.draw_part(len(places), share.steps, share.least_mass, counted, relabel)
    whole = part.anchors == len(places) * share.steps
    return Drawn((part.data, part.info) if share.with_info else part.data, whole)


def put_together(shares: Mapping[int, Share], drawn: Mapping[int, Drawn]) -> Any:
    whole = all(part.whole for part in drawn.values())
    order = order_of(share.places for share in shares.values()) if whole else None
    return joined({number: part.sample for number, part in drawn.items()}, order)


def joined(parts: Mapping[int, Any], order: Rows | None) -> Any:
    """A key that only some shards have met is zero in the others, as in rows that lack it."""
    places = [f"in shard {number}" for number in parts]
    return Concatenation(places, order, fills=True).join([*parts.values()])
