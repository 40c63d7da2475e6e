"""A shard's side of a draw from many; `shares.py` has the handle's."""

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
from relive.distributed.encoded import read_encoded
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
    """As a rate limit counts them."""

    length: int
    written: int
    served: int


class Status(NamedTuple):
    """What a shard has to offer towards a batch of some size."""

    mass: float  # the sum of its priorities, or its records, slices or groups; 0 if it cannot serve
    least_mass: float  # the lowest priority; 0 without priorities
    beta: float
    groups: int  # the slices or prompt groups in that batch, or else its size
    each: int  # the anchors in one group
    blocked_reason: str | None
    vetoes: bool  # whether that reason holds for all shards together too
    stored: int
    counts: Counts | None  # under a rate limit


Charge = tuple[int, int]  # the calls and records that a shard has counted as served


class Share(NamedTuple):
    """What one shard is asked for, towards one batch."""

    places: bytes | None  # int64: of its slices, groups or single anchors among the batch's
    counted: int  # how many of those it counts as served, so that the shards' counts add up
    counts_call: bool
    least_mass: float  # in the other shards
    seed: int | None = None  # of the attempt that this replaces
    refund: Charge = (0, 0)  # of the same


class Piece(NamedTuple):
    seed: int
    is_drawn: bool = False
    charge: Charge = (0, 0)
    sample: Any = None
    whole: bool = True  # whether every anchor gave the same number of records
    error: PackedError | None = None  # in the place of the sample


class _Expanded(Seeds):
    """Those that follow from one seed, so that a draw can be made again."""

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
    """With `groups`, for a batch of that many slices or prompt groups, as a mixture asks."""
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
    member: LocalMember, status: Status, share: Share, offset: int, keys: Keys | None, info: bool
) -> tuple[Piece, Batch | None]:
    """Its piece of a batch, with indices from `offset` on."""
    source = member.backend.source
    # Every attempt takes one seed, so that the stream does not depend on the handle's guesses.
    seed = (source.parts.sampler_seeds or source.seeds).next() if share.seed is None else share.seed
    if any(share.refund):
        refund(member, *share.refund)
    if share.places is None or not status.mass:
        return Piece(seed), None
    places = np.frombuffer(share.places, np.int64)
    portion = Portion(places, status.each, status.groups * status.each, _Expanded(seed))
    made: list[tuple[Batch, Charge]] = []

    def read() -> Any:
        batch, charge = member.store.atomically(_selected, source, status, share, portion, keys)
        made.append((batch, charge))
        return _finished(member, batch, portion, offset, info)

    try:
        sample = read_encoded(member.buffer, read)
        batch, charge = made[-1]
        whole = member.drawn(batch).anchors == len(places) * status.each
    except Exception as error:  # users' code may raise anything, after the records were counted
        return Piece(seed, True, made[-1][1] if made else (0, 0), error=pack_error(error)), None
    return Piece(seed, True, charge, sample, whole), batch


def refund(member: LocalMember, calls: int, records: int) -> None:
    member.store.atomically(_count, member.backend.source, -calls, -records)


def _selected(
    source: StoreSource, status: Status, share: Share, portion: Portion, keys: Keys | None
) -> tuple[Batch, Charge]:
    """Held. Its records are read, and weighted against the lowest priority in any shard."""
    drawn = len(portion.places)
    batch = source.select(drawn * portion.each, keys, drawn, portion)
    batch.data = source.read(batch)
    charge = int(share.counts_call), batch.slots.numel() * share.counted // max(drawn, 1)
    _count(source, *charge)
    if WEIGHT_KEY in batch.info and share.least_mass < status.least_mass:
        scale = (share.least_mass / status.least_mass) ** status.beta
        batch.info[WEIGHT_KEY] = batch.info[WEIGHT_KEY] * scale
    return batch, charge


def _count(source: StoreSource, calls: int, records: int) -> None:
    """Held. A refund may come after an `empty`."""
    counts = source.usage.counts
    counts[CALLS], counts[RETURNED] = (
        max(counts[CALLS] + calls, 0),
        max(counts[RETURNED] + records, 0),
    )


def _finished(
    member: LocalMember, batch: Batch, portion: Portion, offset: int, with_info: bool
) -> Any:
    """The info is made global before it reaches the data."""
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
    """Make the "index" that records were read with a global one."""
    if member.store.indexed and is_batched(data) and lookup(data, (INDEX_KEY,)) is not None:
        data.set(INDEX_KEY, data.get(INDEX_KEY) + offset)
