"""Applies a rate limit or a `min_size` to several shards, by the sums of their counters."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from relive.distributed.server.config import ShardConfig
from relive.distributed.server.draws import Counts, Status, can_serve
from relive.distributed.server.waiters import Condition, counts_changed
from relive.runtime.numbers import UNBOUNDED

Statuses = Mapping[int, Status]


def has_budget(config: ShardConfig) -> bool:
    """False if the limit is only a `min_size`, which learners do not compete for."""
    return config.rate_limit is not None and config.rate_limit.has_budget


def samples_blocked_reason(config: ShardConfig, statuses: Statuses) -> str | None:
    if (limit := config.rate_limit) is None:
        return None
    length, written, served = _total(statuses)
    return limit.blocked_reason(_cost(config, statuses), length, limit.budget(written, served))


def writes_blocked_reason(config: ShardConfig, statuses: Statuses) -> str | None:
    assert config.rate_limit is not None
    length, written, served = _total(statuses)
    reason = config.rate_limit.writers_blocked_reason(
        length, config.rate_limit.budget(written, served)
    )
    return reason if can_serve(statuses.values()) else None


def is_overdrawn(config: ShardConfig, statuses: Statuses, charged: int) -> bool:
    """Whether other learners left too little budget for a batch that has `charged` so much."""
    assert config.rate_limit is not None
    _, written, served = _total(statuses)
    return config.rate_limit.budget(written, served - charged) < _cost(config, statuses)


def until_written(config: ShardConfig, statuses: Statuses) -> dict[int, Condition]:
    """The conditions that a blocked learner waits for."""
    limit = config.rate_limit
    assert limit is not None
    length, written, served = _total(statuses)
    lacking = limit.min_size - length
    if limit.samples_per_insert is not None:
        needed = math.floor((served + _cost(config, statuses)) / limit.samples_per_insert)
        lacking = max(lacking, needed - written)
    return _until_counts_rise(statuses, lacking, UNBOUNDED)


def until_served(config: ShardConfig, statuses: Statuses) -> dict[int, Condition]:
    """The conditions that a blocked writer waits for."""
    limit = config.rate_limit
    assert limit is not None and limit.max_budget is not None
    _, written, served = _total(statuses)
    return _until_counts_rise(
        statuses, UNBOUNDED, int(limit.budget(written, served)) - limit.max_budget
    )


def stats_of(config: ShardConfig, summed: dict[str, Any]) -> dict[str, Any]:
    """The statistics that cannot be summed over the shards."""
    if (limit := config.rate_limit) is None or not limit.has_budget:
        return {}
    written, served = summed["write_count"], summed["samples_returned"]
    return {
        "target_samples_per_insert": limit.samples_per_insert,
        "samples_per_insert": served / max(written, 1),
        "sample_budget": limit.budget(written, served),
    }


def _until_counts_rise(statuses: Statuses, written: int, served: int) -> dict[int, Condition]:
    """Wake the caller when any of n shards has risen by 1/n of what the total lacks.

    The total cannot get there before that happens. The caller then checks again, and waits for the
    remainder. A counter that falls wakes it too.
    """

    def span(count: int, rise: int) -> range:
        return range(count, count + max(-(-rise // len(statuses)), 1))

    return {
        number: Condition(
            counts_changed, (own.length, span(own.written, written), span(own.served, served))
        )
        for number, status in statuses.items()
        if (own := status.counts) is not None
    }


def _total(statuses: Statuses) -> Counts:
    """A cached status has no counters if another client has removed the limit meanwhile."""
    each = (status.counts or (0, 0, 0) for status in statuses.values())
    return Counts(*map(sum, zip(*each, strict=True)))


def _cost(config: ShardConfig, statuses: Statuses) -> int:
    status = next(iter(statuses.values()))
    return status.groups * status.each * config.records_per_anchor
