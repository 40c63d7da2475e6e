"""The server's side of a draw from several shards. `routing/sampling.py` has the protocol."""

from __future__ import annotations

import random
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import torch

from relive.api.adapters.members import LocalMember
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.samplers.base import Sampler
from relive.api.samplers.prioritized import PrioritizedSampler
from relive.api.samplers.prompt_groups import PromptGroupSampler
from relive.api.samplers.slices import PrioritizedSliceSampler, SliceSampler
from relive.api.samplers.staleness import StalenessAwareSampler
from relive.api.samplers.uniform import RandomSampler
from relive.api.storages.base import Storage
from relive.api.writers.base import Writer
from relive.api.writers.max_value import TensorDictMaxValueWriter
from relive.distributed.transport.encoded import read_encoded
from relive.engine.columns import Keys
from relive.engine.positions import ANCHOR_KEY, WEIGHT_KEY
from relive.indexes.usage import CALLS, RETURNED
from relive.mixture.member import SEQUENCE_KEY
from relive.mixture.routing import shifted
from relive.pipeline.base import Batch
from relive.pipeline.source import StoreSource
from relive.records.schema import INDEX_KEY
from relive.records.structure import is_batched, lookup
from relive.runtime.failures import PackedError, pack_error
from relive.runtime.origins import is_custom
from relive.runtime.seeds import Seeds
from relive.selectors.base import A_RECORD, Portion

_SAMPLERS = (
    *(RandomSampler, PrioritizedSampler, SliceSampler, PrioritizedSliceSampler),
    *(StalenessAwareSampler, PromptGroupSampler),
)


class Counts(NamedTuple):
    """A shard's counters, as a rate limit sees them."""

    length: int
    written: int
    served: int


class Status(NamedTuple):
    """What a shard can contribute to a batch of a given size."""

    mass: float  # the sum of its priorities, or its records, slices or groups; 0 if it cannot serve
    least_mass: float  # the lowest priority; 0 without priorities
    beta: float
    groups: int  # the slices or prompt groups in that batch, or else its size
    each: int  # the anchors in one group
    blocked_reason: str | None
    vetoes: bool  # whether that reason blocks the whole draw, and not only this shard
    stored: int
    counts: Counts | None  # under a rate limit or a `min_size`


Charge = tuple[int, int]  # the calls and records that a shard has counted as served


class PartRequest(NamedTuple):
    """What one shard is asked to draw for one batch."""

    places: bytes | None  # int64 positions, among the batch's slices, groups or anchors
    counted: int  # how many of them to count as served; the rest are spare
    counts_call: bool
    least_mass: float  # in the other shards
    seed: int | None = None  # of the earlier attempt, if this is a redraw
    refund: Charge = (0, 0)  # what that attempt was charged


class PartialBatch(NamedTuple):
    """One shard's reply to a `PartRequest`."""

    seed: int
    is_drawn: bool = False
    charge: Charge = (0, 0)
    sample: Any = None
    whole: bool = True  # whether every anchor gave the same number of records
    error: PackedError | None = None  # in the place of the sample


class _ReplayableSeeds(Seeds):
    """A stream of seeds derived from one, so that a draw can be repeated."""

    def __init__(self, seed: int) -> None:
        self.generator, self._bits = None, random.Random(seed).getrandbits

    def next(self) -> int:
        return self._bits(63)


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
        ),
        "PromptGroupSampler and ndim > 1, since a writer's lanes stay in one shard": (
            isinstance(sampler, PromptGroupSampler) and buffer.storage.ndim > 1
        ),
    }
    for fault, applies in faults.items():
        if applies:
            raise ValueError(f"num_shards must be 1 with {fault}")


def check_empty(storage: Storage) -> None:
    if len(storage):
        raise ValueError("each shard would hold a copy of the storage's records; extend with them")


def status_of(member: LocalMember, size: int, groups: int | None) -> Status:
    """The shard's status. A mixture gives `groups` to set the number of slices or groups."""
    return member.store.atomically(_status, member, size, groups)


def can_serve(statuses: Collection[Status]) -> bool:
    return any(status.mass for status in statuses) and not any(s.vetoes for s in statuses)


def counts_of(member: LocalMember) -> Counts:
    return member.store.atomically(_counts, member.backend.source)


def _status(member: LocalMember, size: int, groups: int | None) -> Status:
    source, selector = member.backend.source, member.backend.selector
    if groups and (own := member.fixed_groups()):
        each, size = size // groups, size // groups * own
    else:
        groups, each = selector.groups(size)
    stored, mass = source.records.length(), selector.mass(size)
    reason = selector.blocked_reason(size) or (None if stored else A_RECORD)
    counts = None if source.rate_limit is None else _counts(source)
    total, least = (mass.total, mass.least) if reason is None else (0.0, 0.0)
    return Status(total, least, mass.beta, groups, each, reason, mass.vetoes, stored, counts)


def _counts(source: StoreSource) -> Counts:
    return Counts(source.counted_length(), source.counted_writes(), source.usage.counts[RETURNED])


def draw(
    member: LocalMember,
    status: Status,
    request: PartRequest,
    offset: int,
    keys: Keys | None,
    info: bool,
) -> tuple[PartialBatch, Batch | None]:
    """Draw this shard's part of a batch, with its indices shifted by `offset`."""
    source = member.backend.source
    # Every attempt takes one seed, so the stream does not depend on the client's estimates.
    seed = (
        (source.parts.sampler_seeds or source.seeds).next()
        if request.seed is None
        else request.seed
    )
    if any(request.refund):
        refund(member, *request.refund)
    if request.places is None or not status.mass:
        return PartialBatch(seed), None
    places = np.frombuffer(request.places, np.int64)
    portion = Portion(places, status.each, status.groups * status.each, _ReplayableSeeds(seed))
    made: list[tuple[Batch, Charge]] = []

    def read() -> Any:
        batch, charge = member.store.atomically(_selected, source, status, request, portion, keys)
        made.append((batch, charge))
        return _finished(member, batch, portion, offset, info)

    try:
        sample = read_encoded(member.buffer, read)
        batch, charge = made[-1]
        whole = member.drawn(batch).anchors == len(places) * status.each
    except Exception as error:  # users' code may raise anything, after the records were counted
        return PartialBatch(
            seed, True, made[-1][1] if made else (0, 0), error=pack_error(error)
        ), None
    return PartialBatch(seed, True, charge, sample, whole), batch


def refund(member: LocalMember, calls: int, records: int) -> None:
    member.store.atomically(_count, member.backend.source, -calls, -records)


def _selected(
    source: StoreSource, status: Status, request: PartRequest, portion: Portion, keys: Keys | None
) -> tuple[Batch, Charge]:
    """Held. Select and read the records, weighted against the lowest priority of all shards."""
    drawn = len(portion.places)
    batch = source.select(drawn * portion.each, keys, drawn, portion)
    batch.data = source.read(batch)
    charge = int(request.counts_call), batch.slots.numel() * request.counted // max(drawn, 1)
    _count(source, *charge)
    if WEIGHT_KEY in batch.info and request.least_mass < status.least_mass:
        scale = (request.least_mass / status.least_mass) ** status.beta
        batch.info[WEIGHT_KEY] = batch.info[WEIGHT_KEY] * scale
    return batch, charge


def _count(source: StoreSource, calls: int, records: int) -> None:
    """Held. Clamped at 0, since a refund may come after an `empty`."""
    counts = source.usage.counts
    counts[CALLS], counts[RETURNED] = (
        max(counts[CALLS] + calls, 0),
        max(counts[RETURNED] + records, 0),
    )


def _finished(
    member: LocalMember, batch: Batch, portion: Portion, offset: int, with_info: bool
) -> Any:
    """Shift the info's indices to global ones, then annotate and transform the batch."""
    info = batch.info
    for key in info.keys() & {INDEX_KEY, ANCHOR_KEY}:
        info[key] = shifted(info[key], offset, member.buffer.storage.ndim)
    if SEQUENCE_KEY in info:
        group, within = np.divmod(info[SEQUENCE_KEY].numpy(), portion.each)
        info[SEQUENCE_KEY] = torch.from_numpy(portion.places[group] * portion.each + within)
    if not member.annotates:
        shift_own_index(member, member.backend.source.decode(batch), offset)
    data = member.pipeline.finish(batch).data
    return (data, info) if with_info else data


def shift_own_index(member: LocalMember, data: Any, offset: int) -> None:
    """Shift the "index" key that the storage put in `data` to a global index."""
    if member.store.indexed and is_batched(data) and lookup(data, (INDEX_KEY,)) is not None:
        data.set(INDEX_KEY, data.get(INDEX_KEY) + offset)
