"""A rate limit over many shards: that of one buffer, by the sums of their counts."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from relive.distributed.draws import Counts, Status, can_serve
from relive.distributed.service import Facts
from relive.distributed.sleepers import Until, counts_leave
from relive.runtime.numbers import UNBOUNDED

Statuses = Mapping[int, Status]


def samples_blocked_reason(facts: Facts, statuses: Statuses) -> str | None:
    if (limit := facts.rate_limit) is None:
        return None
    length, written, served = _total(statuses)
    return limit.blocked_reason(_cost(facts, statuses), length, limit.budget(written, served))


def writes_blocked_reason(facts: Facts, statuses: Statuses) -> str | None:
    assert facts.rate_limit is not None
    length, written, served = _total(statuses)
    reason = facts.rate_limit.writers_blocked_reason(
        length, facts.rate_limit.budget(written, served)
    )
    return reason if can_serve(statuses.values()) else None


def is_overdrawn(facts: Facts, statuses: Statuses, charged: int) -> bool:
    """Whether others left too little for the batch that has `charged` so many of the served."""
    assert facts.rate_limit is not None
    _, written, served = _total(statuses)
    return facts.rate_limit.budget(written, served - charged) < _cost(facts, statuses)


def until_written(facts: Facts, statuses: Statuses) -> dict[int, Until]:
    """For a learner that the limit holds back."""
    limit = facts.rate_limit
    assert limit is not None
    length, written, served = _total(statuses)
    lacking = limit.min_size - length
    if limit.samples_per_insert is not None:
        needed = math.floor((served + _cost(facts, statuses)) / limit.samples_per_insert)
        lacking = max(lacking, needed - written)
    return _until_risen(statuses, lacking, UNBOUNDED)


def until_served(facts: Facts, statuses: Statuses) -> dict[int, Until]:
    """For a writer that the limit holds back."""
    limit = facts.rate_limit
    assert limit is not None and limit.max_budget is not None
    _, written, served = _total(statuses)
    return _until_risen(statuses, UNBOUNDED, int(limit.budget(written, served)) - limit.max_budget)


def stats_of(facts: Facts, summed: dict[str, Any]) -> dict[str, Any]:
    """Those that are no sums."""
    if (limit := facts.rate_limit) is None:
        return {}
    written, served = summed["write_count"], summed["samples_returned"]
    return {
        "target_samples_per_insert": limit.samples_per_insert,
        "samples_per_insert": served / max(written, 1),
        "sample_budget": limit.budget(written, served),
    }


def _until_risen(statuses: Statuses, written: int, served: int) -> dict[int, Until]:
    """A sum cannot rise by that much before some shard's count has by its part, so one wakes.

    Each waking takes a part off what is lacking. A count that falls wakes the caller too.
    """

    def span(count: int, rise: int) -> range:
        return range(count, count + max(-(-rise // len(statuses)), 1))

    return {
        number: Until(
            counts_leave, (own.length, span(own.written, written), span(own.served, served))
        )
        for number, status in statuses.items()
        if (own := status.counts) is not None
    }


def _total(statuses: Statuses) -> Counts:
    return Counts(*map(sum, zip(*(s.counts for s in statuses.values() if s.counts), strict=True)))


def _cost(facts: Facts, statuses: Statuses) -> int:
    status = next(iter(statuses.values()))
    return status.groups * status.each * facts.records_per_anchor
