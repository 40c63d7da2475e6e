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
from relive.api.samplers.slices import PrioritizedSliceSampler, SliceSampler
from relive.api.samplers.uniform import RandomSampler
from relive.api.storages.base import Storage
from relive.api.writers.base import Writer
from relive.api.writers.max_value import TensorDictMaxValueWriter
from relive.engine.columns import Keys
from relive.engine.positions import ANCHOR_KEY, WEIGHT_KEY
from relive.indexes.usage import CALLS
from relive.mixture.allocation import by_mass
from relive.mixture.joining import Concatenation
from relive.mixture.member import SEQUENCE_KEY, Weight
from relive.mixture.routing import Rows, groups_of, order_of, shifted
from relive.pipeline.base import Batch
from relive.pipeline.source import StoreSource
from relive.records.schema import INDEX_KEY
from relive.records.structure import is_batched, lookup
from relive.runtime.origins import is_custom

_SAMPLERS = (RandomSampler, PrioritizedSampler, SliceSampler, PrioritizedSliceSampler)


class Share(NamedTuple):
    """One shard's part of one batch."""

    places: Rows  # of its slices, or single anchors, among the batch's
    each: int  # the anchors in one of them
    least_mass: float  # in the other shards
    offset: int  # of its indices
    keys: Keys | None
    with_info: bool


class Piece(NamedTuple):
    sample: Any
    whole: bool  # whether every anchor gave the same number of records


def check_shardable(buffer: ReplayBuffer, sampler: Sampler, writer: Writer) -> None:
    faults = {
        f"{type(sampler).__name__}, whose draws depend on all records at once": type(sampler)
        not in _SAMPLERS,
        f"{type(writer).__name__}, which compares all records": isinstance(
            writer, TensorDictMaxValueWriter
        ),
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
    weights: Sequence[Weight], seed: int, stride: int, keys: Keys | None, with_info: bool
) -> dict[int, Share]:
    groups = groups_of(by_mass(weights, seed))
    heaviest = max(range(len(weights)), key=lambda number: weights[number].mass)
    shares = {}
    for number, places in (groups or {heaviest: np.arange(0)}).items():
        others = (w.least_mass for n, w in enumerate(weights) if n != number and w.least_mass)
        least = min(others, default=np.inf)
        shares[number] = Share(places, weights[0].each, least, number * stride, keys, with_info)
    return shares


def draw(member: LocalMember, share: Share) -> Piece:
    """In a shard: its part, with the info made global before it reaches the data."""
    member.check_alive()
    batch = member.store.atomically(_selected, member.backend.source, share)
    info = batch.info
    for key in info.keys() & {INDEX_KEY, ANCHOR_KEY}:
        info[key] = shifted(info[key], share.offset, member.buffer.storage.ndim)
    if SEQUENCE_KEY in info:
        info[SEQUENCE_KEY] = torch.from_numpy(share.places)[info[SEQUENCE_KEY]]
    if not member.annotates:
        shift_own_index(member, member.backend.source.decode(batch), share.offset)
    part = member.drawn(member.pipeline.finish(batch))
    whole = part.anchors == len(share.places) * share.each
    return Piece((part.data, info) if share.with_info else part.data, whole)


def _selected(source: StoreSource, share: Share) -> Batch:
    """Held. Its records are read, and weighted against the lowest priority in any shard."""
    size = len(share.places) * share.each
    batch = source.select(size, share.keys, len(share.places))
    batch.data = source.read(batch)
    source.serve(batch)
    source.usage.counts[CALLS] -= bool(share.places[:1].any())  # the first anchor's shard counts it
    if WEIGHT_KEY in batch.info:
        mass = source.selector.mass(size)
        ratio = min(share.least_mass / mass.least, 1.0)
        batch.info[WEIGHT_KEY] = batch.info[WEIGHT_KEY] * ratio**mass.beta
    return batch


def shift_own_index(member: LocalMember, data: Any, offset: int) -> None:
    """Make the "index" that records were read with a global one."""
    if member.store.indexed and is_batched(data) and lookup(data, (INDEX_KEY,)) is not None:
        data.set(INDEX_KEY, data.get(INDEX_KEY) + offset)


def put_together(shares: Mapping[int, Share], drawn: Mapping[int, Piece]) -> Any:
    whole = all(part.whole for part in drawn.values())
    order = order_of(share.places for share in shares.values()) if whole else None
    return joined({number: part.sample for number, part in drawn.items()}, order)


def joined(parts: Mapping[int, Any], order: Rows | None) -> Any:
    """A key that only some shards have met is zero in the others, as in rows that lack it."""
    places = [f"in shard {number}" for number in parts]
    return Concatenation(places, order, fills=True).join([*parts.values()])
