"""Draws from many shards that are distributed like those from one buffer.

Each shard reports its weight. The handle then draws, for each anchor of the batch, the shard that
it comes from, and each shard draws that many.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.samplers.base import Sampler
from relive.api.samplers.prioritized import WEIGHT_KEY, PrioritizedSampler
from relive.api.samplers.prioritized_slices import PrioritizedSliceSampler
from relive.api.samplers.slices import SliceSampler
from relive.api.samplers.uniform import RandomSampler
from relive.api.storages.base import Storage
from relive.api.units.base import ANCHOR_KEY
from relive.api.writers.base import Writer
from relive.distributed.joining import joined
from relive.indexes.usage import CALLS
from relive.pipeline.batch import PENDING
from relive.records.schema import INDEX_KEY
from relive.records.structure import is_batched
from relive.runtime.interrupts import contextmanager
from relive.runtime.origins import is_custom

_SAMPLERS = (RandomSampler, PrioritizedSampler, SliceSampler, PrioritizedSliceSampler)


class Weight(NamedTuple):
    mass: float  # 0 if the shard cannot serve a batch
    least_mass: float  # of one record, with priorities; else 0
    anchors: int  # of the whole batch
    steps: int  # that the sampler gives for each
    obstacle: str | None
    length: int


class Share(NamedTuple):
    """One shard's part of one batch."""

    places: NDArray[np.int64]  # of its anchors among the batch's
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


def weigh(buffer: ReplayBuffer, size: int) -> Weight:
    sampler, storage, store = buffer.sampler, buffer.storage, buffer._engine
    with store.lock:
        anchors, steps = sampler._shape(size) if isinstance(sampler, SliceSampler) else (size, 1)
        obstacle, mass, least = buffer._blocked_reason(size), float(len(storage)), 0.0
        if isinstance(sampler, PrioritizedSampler):
            tree = sampler._state_in(store).tree
            mass, least = tree.total(), tree.least()
        elif isinstance(sampler, SliceSampler) and obstacle is None:
            mass = sampler._long_runs(sampler._state_in(store), steps)
        return Weight(
            mass if obstacle is None else 0.0, least, anchors, steps, obstacle, len(storage)
        )


def share_out(
    weights: Sequence[Weight], seed: int, stride: int, with_info: bool
) -> dict[int, Share]:
    masses = np.array([weight.mass for weight in weights], np.float64)
    masses /= masses.max()
    anchors, steps = weights[0].anchors, weights[0].steps
    owners = np.random.default_rng(seed).choice(len(masses), anchors, p=masses / masses.sum())
    shares = {}
    for number in np.unique(owners).tolist() or [int(masses.argmax())]:
        others = (w.least_mass for n, w in enumerate(weights) if n != number and w.least_mass)
        places = np.flatnonzero(owners == number)
        shares[number] = Share(
            places, steps, min(others, default=np.inf), number * stride, with_info
        )
    return shares


def draw(buffer: ReplayBuffer, share: Share) -> Drawn:
    """The buffer's own pipeline, with the info made global before it reaches the data."""
    sampler, store, size = buffer.sampler, buffer._engine, len(share.places) * share.steps
    with store.lock, _slices_of(sampler, share.steps):
        batch: Any = buffer._start(size)
        if batch.data is PENDING:
            batch.data = buffer._read(batch)
        buffer._state_in(store).counts[CALLS] -= bool(share.places[:1].any())  # one shard counts it
        info = batch.info
        if isinstance(sampler, PrioritizedSampler):
            ratio = min(share.least_mass / sampler._state_in(store).tree.least(), 1.0)
            info[WEIGHT_KEY] = info[WEIGHT_KEY] * ratio**sampler.beta
    for key in info.keys() & {INDEX_KEY, ANCHOR_KEY}:
        info[key] = shifted(info[key], share.offset, buffer.storage.ndim)
    if "sequence_id" in info:
        info["sequence_id"] = torch.from_numpy(share.places)[info["sequence_id"]]
    if not buffer._annotates and store.indexed and is_batched(batch.data):
        batch.data.set(INDEX_KEY, batch.data.get(INDEX_KEY) + share.offset)
    buffer._complete(batch)
    whole = batch.slots.numel() == size * buffer.sample_unit._records_per_anchor
    return Drawn((batch.data, info) if share.with_info else batch.data, whole)


def shifted(index: Any, offset: int, ndim: int) -> Any:
    """An index in any of its forms, with its rows moved. Negative ones stay."""
    if isinstance(index, tuple):
        return (shifted(index[0], offset, 1), *index[1:])
    if not isinstance(index, Tensor):
        return None if index is None else index + offset
    moved = index.clone()
    rows = moved if ndim == 1 else moved[..., 0]
    rows += offset * (rows >= 0)
    return moved


def put_together(shares: Mapping[int, Share], drawn: Mapping[int, Drawn]) -> Any:
    places = np.concatenate([share.places for share in shares.values()])
    whole = all(part.whole for part in drawn.values())
    return joined([drawn[number].sample for number in shares], places.argsort() if whole else None)


@contextmanager
def _slices_of(sampler: Sampler, steps: int) -> Iterator[None]:
    """A share has fewer slices than `num_slices`, of the same length."""
    if not isinstance(sampler, SliceSampler):
        yield
        return
    before, sampler.slice_len = sampler.slice_len, steps
    try:
        yield
    finally:
        sampler.slice_len = before
