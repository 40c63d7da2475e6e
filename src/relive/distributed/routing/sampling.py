"""Samples from several shards with the distribution of one buffer, usually in one round trip.

Each place in a batch gets a uniform random number, and is assigned to the shard whose part of the
total mass that number falls in. The client estimates the masses from its cached statuses. It asks
each shard for the places that the estimate assigns to it, and for spare ones that a slightly
different estimate would. The replies carry the actual masses. If the drawn records cover the
assignment that those give, the spare ones are dropped; if not, the shards draw again. So the
estimate affects the latency, and never the distribution.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from relive.distributed.errors import ShardLost, StaleConfig
from relive.distributed.routing import rate_limit
from relive.distributed.routing.connection import PendingRequest
from relive.distributed.routing.router import Batches, BatchSpec, Router, SampleResult
from relive.distributed.server.draws import PartialBatch, PartRequest, Status, can_serve
from relive.mixture.joining import Concatenation
from relive.mixture.routing import Rows, order_of
from relive.pipeline.rate_limit import too_early_error
from relive.records.items import count_records
from relive.records.rows import at_rows
from relive.runtime.failures import unpack_error
from relive.runtime.interrupts import Expired
from relive.selectors.base import EMPTY_MESSAGE

Statuses = dict[int, Status]
Parts = dict[int, PartialBatch]
Places = dict[int, Rows]  # of the shards that draw

_NARROWEST_MARGIN, _WIDEST_MARGIN = 1e-7, 0.05
_MARGIN_DECAY = 0.9
_NO_UNIFORMS = np.zeros(0)


class Margin:
    """The allowed error of an estimate, as a fraction of the total mass: twice the recent one."""

    width = 0.0

    def update(self, estimate: Statuses, actual: Statuses) -> None:
        error = 0.0
        if (
            estimate != actual
            and estimate.keys() == actual.keys()
            and all(map(_has_mass, (estimate, actual)))
        ):
            error = float(np.abs(_bounds(estimate) - _bounds(actual)).max(initial=0))
        width = min(max(2 * error, self.width * _MARGIN_DECAY), _WIDEST_MARGIN)
        self.width = width if width > _NARROWEST_MARGIN else 0.0


class ShardedDraw:
    """A request for batches that has been sent to all shards. It runs on an I/O thread."""

    def __init__(
        self,
        router: Router,
        margin: Margin,
        seeds: list[int],
        spec: BatchSpec,
        stride: int,
        with_info: bool,
    ) -> None:
        self._router, self._margin, self._seeds = router, margin, seeds
        self._uniforms: dict[int, NDArray[np.float64]] = {}  # by seed
        self._spec, self._stride, self._with_info = spec, stride, with_info
        self._estimate = estimate = router.last_statuses(spec)
        is_ready = estimate and self._blocked_reason(estimate) is None
        width = margin.width
        self._parts: list[Parts] = [{} for _ in seeds]  # each shard's latest
        self._assignments = [
            self._assign(estimate, seed, width) if is_ready else None for seed in seeds
        ]
        self._requests = self._send(
            [self._part_requests(estimate, assignment, {}) for assignment in self._assignments]
        )

    def batches(self) -> Batches | str:
        """Wait for the batches. If the draw is blocked, return the reason instead."""
        try:
            return self._batches()
        except StaleConfig:  # other shards may have drawn, and must be refunded
            for number, request in self._requests.items():
                try:
                    self._store_parts(number, request.result()[1])
                except (StaleConfig, ShardLost):
                    continue
            self._refund()
            raise

    def _batches(self) -> Batches | str:
        actual, parts = self._receive(), self._parts
        self._margin.update(self._estimate, actual)
        while (reason := self._blocked_reason(actual)) is None:
            assignments = [
                self._exact_assignment(actual, *each)
                for each in zip(self._seeds, self._assignments, strict=True)
            ]
            if not all(map(partial(self._covers, actual), assignments, self._assignments, parts)):
                requests = [
                    self._part_requests(actual, *each)
                    for each in zip(assignments, parts, strict=True)
                ]
                self._estimate, self._assignments = actual, [*assignments]
                self._requests = self._send(requests)
                actual = self._receive()
                if any(_lacks_part(*each) for each in zip(assignments, parts, strict=True)):
                    continue  # a shard was emptied or lost meanwhile
            if rate_limit.has_budget(self._router.config):
                # Charge first and check second, so that two learners never spend the same budget.
                actual = self._router.statuses(self._spec)
                charged = sum(part.charge[1] for own in parts for part in own.values())
                if rate_limit.is_overdrawn(self._router.config, actual, charged):
                    self._refund()
                    actual = self.actual = self._router.statuses(self._spec)
                    continue
            return [*map(self._assemble, assignments, self._assignments, parts)]
        if self._refund() and self._router.config.rate_limit is not None:
            self._router.statuses(self._spec)  # a wait must start from the refunded counters
        return reason

    def _blocked_reason(self, statuses: Statuses) -> str | None:
        return blocked_reason(self._router, statuses)

    def _exact_assignment(
        self, actual: Statuses, seed: int, requested: _Assignment | None
    ) -> _Assignment:
        is_right = requested is not None and not requested.margin and actual == self._estimate
        return requested if requested is not None and is_right else self._assign(actual, seed, 0.0)

    def _assign(self, statuses: Statuses, seed: int, margin: float) -> _Assignment:
        groups, numbers = next(iter(statuses.values())).groups, [*statuses]
        if len(uniforms := self._uniforms.get(seed, _NO_UNIFORMS)) != groups:
            uniforms = self._uniforms[seed] = np.random.default_rng(seed).random(groups)
        if self._router.config.episode_keys.group_key is not None:
            owners, margin = _without_replacement(statuses, uniforms), 0.0
        else:
            owners = (bounds := _bounds(statuses)).searchsorted(uniforms, "right")
        places = [(owners == k).nonzero()[0] for k in range(len(numbers))]
        counts = dict(zip(numbers, map(len, places), strict=True))
        if margin:
            low, high = (bounds.searchsorted(uniforms + m, "right") for m in (-margin, margin))
            places = [((low <= k) & (k <= high)).nonzero()[0] for k in range(len(numbers))]
        if not groups:  # a batch of nothing still has the records' keys
            heaviest = max(numbers, key=lambda number: statuses[number].mass)
            return _Assignment({heaviest: places[0]}, counts, heaviest, margin)
        drawing = {n: own for n, own in zip(numbers, places, strict=True) if len(own)}
        return _Assignment(drawing, counts, numbers[owners[0]], margin)

    def _part_requests(
        self, statuses: Statuses, assignment: _Assignment | None, earlier: Parts
    ) -> dict[int, PartRequest]:
        requests = {}
        for connection in self._router.live:
            request = PartRequest(None, 0, False, math.inf)
            if assignment is not None and (n := connection.number) in assignment.places:
                least = _least(statuses, but=n)
                request = PartRequest(
                    assignment.places[n].tobytes(),
                    assignment.counts[n],
                    n == assignment.first,
                    least,
                )
            if (part := earlier.get(connection.number)) is not None:
                request = request._replace(seed=part.seed, refund=part.charge)
            requests[connection.number] = request
        return requests

    def _send(self, requests: list[dict[int, PartRequest]]) -> dict[int, PendingRequest]:
        size, keys, groups = self._spec
        return {
            (n := connection.number): connection.send(
                "draw",
                *(size, groups, n * self._stride, keys, self._with_info),
                [tuple(own[n]) for own in requests],
            )
            for connection in self._router.live
        }

    def _receive(self) -> Statuses:
        replies, self.actual = self._router.gather_replies(self._requests), {}
        self._requests = {}
        for own in self._parts:
            own.clear()
        for number, reply in replies.items():
            self.actual[number], parts = reply.value
            self._store_parts(number, parts)
        self._router.record_statuses(self._spec, self.actual)
        return self.actual

    def _store_parts(self, number: int, parts: list[PartialBatch]) -> None:
        for own, part in zip(self._parts, parts, strict=True):
            own[number] = part

    def _refund(self) -> bool:
        """Undo what the shards counted as served. Returns whether there was anything."""
        requests = {}
        for connection in self._router.live:
            holding = [own for own in self._parts if connection.number in own]
            charges = [own[connection.number].charge for own in holding]
            if any(map(any, charges)):
                requests[connection.number] = connection.send(
                    "refund", *map(sum, zip(*charges, strict=True))
                )
            for own in holding:
                own[connection.number] = PartialBatch(own[connection.number].seed)
        self._router.gather_replies(requests)
        return bool(requests)

    def _covers(
        self, actual: Statuses, exact: _Assignment, requested: _Assignment | None, parts: Parts
    ) -> bool:
        """Whether `parts` hold every place of the exact assignment, with the right weights."""
        if (
            requested is None
            or _lacks_part(requested, parts)
            or self._estimate.keys() != actual.keys()
        ):
            return False
        for number, places in exact.places.items():
            drawn, part = requested.places.get(number), parts[number]
            used = min(actual[number].least_mass or math.inf, _least(self._estimate, but=number))
            if drawn is None or used != _least(actual):
                return False
            if drawn is places or (len(drawn) == len(places) and (drawn == places).all()):
                continue
            if not part.whole or not np.isin(places, drawn, assume_unique=True).all():
                return False
        return True

    def _assemble(
        self, exact: _Assignment, requested: _Assignment | None, parts: Parts
    ) -> SampleResult:
        assert requested is not None
        samples, whole = {}, True
        for number, part in parts.items():
            if part.error is not None:
                return unpack_error(part.error, f"shard {number}")
            if (places := exact.places.get(number)) is not None:
                samples[number] = self._trimmed(part.sample, requested.places[number], places)
                whole &= part.whole
        return joined(samples, order_of(exact.places[n] for n in samples) if whole else None), False

    def _trimmed(self, sample: Any, drawn: Rows, kept: Rows) -> Any:
        if len(drawn) == len(kept):
            return sample

        def trimmed(data: Any) -> Any:
            width, rest = divmod(count_records(data), len(drawn))
            if rest:
                raise ValueError(KEEP_FIRST_DIMENSION)
            rows = drawn.searchsorted(kept)[:, None] * width + np.arange(width)
            return at_rows(data, torch.from_numpy(rows.ravel()))

        return (*map(trimmed, sample),) if self._with_info else trimmed(sample)


KEEP_FIRST_DIMENSION = "with shards, a transform or collate_fn must keep the first dimension"


class _Assignment(NamedTuple):
    places: Places
    counts: dict[int, int]  # of the places that are each shard's without any margin
    first: int  # the shard of the first place
    margin: float


def blocked_reason(router: Router, statuses: Statuses) -> str | None:
    """Why one buffer that held all the shards' records could not sample, or None."""
    if (reason := rate_limit.samples_blocked_reason(router.config, statuses)) is not None:
        return reason
    if can_serve(statuses.values()):
        return None
    return max(statuses.values(), key=lambda status: (status.vetoes, status.stored)).blocked_reason


def not_ready_error(router: Router, statuses: Statuses, reason: str, *, waits: bool) -> Exception:
    if waits:
        return Expired(f"timed out, waiting for {reason}")
    config = router.config
    if rate_limit.has_budget(config) or rate_limit.samples_blocked_reason(config, statuses):
        return too_early_error(reason)
    if any(status.vetoes for status in statuses.values()):
        return RuntimeError(f"cannot sample without {reason}")
    is_empty = not any(status.stored for status in statuses.values())
    return RuntimeError(EMPTY_MESSAGE if is_empty else f"no shard has {reason}")


def joined(samples: Mapping[int, Any], order: Rows | None) -> Any:
    """Concatenate the parts. A key that some shards have never stored is zero in their rows."""
    places = [f"in shard {number}" for number in samples]
    return Concatenation(places, order, fills=True).join([*samples.values()])


def _has_mass(statuses: Statuses) -> bool:
    return any(status.mass for status in statuses.values())


def _least(statuses: Statuses, but: int | None = None) -> float:
    masses = (s.least_mass for n, s in statuses.items() if n != but and s.least_mass)
    return min(masses, default=math.inf)


def _bounds(statuses: Statuses) -> NDArray[np.float64]:
    """The cumulative shares of the total mass, without the final 1."""
    heaviest = max(status.mass for status in statuses.values())
    *sums, total = accumulate(status.mass / heaviest for status in statuses.values())
    return np.array([each / total for each in sums])


def _without_replacement(statuses: Statuses, uniforms: NDArray[np.float64]) -> Rows:
    """Assign places to prompt groups. Once all groups are used, any may repeat."""
    stored = np.array([status.mass for status in statuses.values()])
    left, owners = stored.copy(), np.empty(len(uniforms), np.int64)
    for place, uniform in enumerate(uniforms):
        sums = (left if left.any() else stored).cumsum()
        owners[place] = owner = sums.searchsorted(uniform * sums[-1], "right")
        left[owner] = max(left[owner] - 1, 0)
    return owners


def _lacks_part(assignment: _Assignment, parts: Parts) -> bool:
    return not all(number in parts and parts[number].is_drawn for number in assignment.places)
