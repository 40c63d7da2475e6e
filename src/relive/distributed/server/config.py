"""The settings of a shard that its clients cache."""

from __future__ import annotations

from typing import Any, NamedTuple

from relive.api.adapters.buffers import local_backend_of
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.resizing import rules_of
from relive.pipeline.rate_limit import RateLimit
from relive.records.structure import Path
from relive.selectors.base import Traits


class EpisodeKeys(NamedTuple):
    """How a client finds the records that must go to the same shard."""

    rule: dict[str, Any]  # as in `engine.boundaries`
    needed: bool  # whether sampling reads consecutive steps
    hidden: bool  # whether a transform in the shard may change the keys
    fragmented: bool
    group_key: Path | None  # of a prompt group


class ShardConfig(NamedTuple):
    """What a client needs at every call. Only a request with `Effect.SETTING` changes it.

    Each request carries a hash of the client's copy, and the shard refuses it with `StaleConfig`
    if that is out of date.
    """

    batch_size: int | None
    max_size: int
    ndim: int
    dim_extend: int
    writers_wait: bool  # whether a rate limit may block writes
    sampling_uses_up: bool  # whether sampling consumes records, or a budget
    has_epochs: bool
    priority_key: Any  # None unless the buffer can take priorities from a batch
    episode_keys: EpisodeKeys
    custom_priority_update: bool  # a subclass's, which may read any key of a batch
    attributes: tuple[str, ...]  # the buffer's public attributes that are not methods
    traits: Traits
    annotates: bool  # whether batches hold their info
    lists_records: bool
    records_per_anchor: int
    runs_users_code: bool  # on a batch
    rate_limit: RateLimit | None
    has_global_readiness: bool  # whether `can_sample` depends on all shards together
    encodings: object


def episode_keys(buffer: ReplayBuffer) -> EpisodeKeys:
    rules = rules_of(backend := local_backend_of(buffer))
    hidden = rules.reads_steps and bool(backend.chain.on_write)
    return EpisodeKeys(rules.episodes, rules.reads_steps, hidden, rules.fragmented, rules.group_key)
