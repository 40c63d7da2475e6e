"""Draws from many shards that are distributed like those from one buffer, in one round trip.

Each place in a batch gets a random number, and belongs to the shard whose part of the total mass
that falls in. The handle guesses the masses from what it last heard, and asks each shard for the
places that are its by that guess, and for those that would be if the guess were a little off. The
answers bring the true masses. If they hold every place as those deal it, the spare records are
dropped; if not, the shards draw again. So a guess costs or saves time, and never bends the odds.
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

from relive.distributed import limits
from relive.distributed.draws import Piece, Share, Status, can_serve
from relive.distributed.link import Request
from relive.distributed.one import Batches, OneShard, Outcome, Wanted
from relive.distributed.shard import Outdated, ShardLost
from relive.mixture.joining import Concatenation
from relive.mixture.routing import Rows, order_of
from relive.records.items import count_records
from relive.records.rows import at_rows
from relive.runtime.failures import unpack_error
from relive.runtime.interrupts import Expired
from relive.selectors.base import EMPTY_MESSAGE

Statuses = dict[int, Status]
Pieces = dict[int, Piece]
Places = dict[int, Rows]  # of the shards that draw

_NARROWEST_MARGIN, _WIDEST_MARGIN = 1e-7, 0.05
_MARGIN_DECAY = 0.9
_NO_CHANCES = np.zeros(0)


class Margin:
    """By what fraction of the total mass a guess may be off: twice as much as it lately was."""

    width = 0.0

    def learn(self, guess: Statuses, found: Statuses) -> None:
        error = 0.0
        if guess != found and guess.keys() == found.keys() and all(map(_has_mass, (guess, found))):
            error = float(np.abs(_bounds(guess) - _bounds(found)).max(initial=0))
        width = min(max(2 * error, self.width * _MARGIN_DECAY), _WIDEST_MARGIN)
        self.width = width if width > _NARROWEST_MARGIN else 0.0


class Draw:
    """Batches that the shards have been asked for. All of it runs on a courier's thread."""

    def __init__(
        self,
        shards: OneShard,
        margin: Margin,
        seeds: list[int],
        wanted: Wanted,
        stride: int,
        with_info: bool,
    ) -> None:
        self._shards, self._margin, self._seeds = shards, margin, seeds
        self._chances: dict[int, NDArray[np.float64]] = {}  # by seed
        self._wanted, self._stride, self._with_info = wanted, stride, with_info
        self._guess = guess = shards.last_statuses(wanted)
        is_ready = guess and self._blocked_reason(guess) is None
        width = margin.width
        self._pieces: list[Pieces] = [{} for _ in seeds]  # each shard's latest
        self._deals = [self._deal(guess, seed, width) if is_ready else None for seed in seeds]
        self._requests = self._ask([self._shares(guess, deal, {}) for deal in self._deals])

    def batches(self) -> Batches | str:
        """Or else what must come before there can be any."""
        try:
            return self._batches()
        except Outdated:  # which some shards may not have met yet
            for number, request in self._requests.items():
                try:
                    self._note(number, request.result()[1])
                except (Outdated, ShardLost):
                    continue
            self._refund()
            raise

    def _batches(self) -> Batches | str:
        found, pieces = self._answers(), self._pieces
        self._margin.learn(self._guess, found)
        while (reason := self._blocked_reason(found)) is None:
            deals = [self._due(found, *each) for each in zip(self._seeds, self._deals, strict=True)]
            if not all(map(partial(self._holds, found), deals, self._deals, pieces)):
                shares = [self._shares(found, *each) for each in zip(deals, pieces, strict=True)]
                self._guess, self._deals = found, [*deals]
                self._requests = self._ask(shares)
                found = self._answers()
                if any(_lacks_piece(*each) for each in zip(deals, pieces, strict=True)):
                    continue  # a shard was emptied or lost meanwhile
            if self._shards.facts.rate_limit is not None:
                # Learners charge first and look second, so that two never spend one budget.
                found = self._shards.statuses(self._wanted)
                charged = sum(piece.charge[1] for own in pieces for piece in own.values())
                if limits.is_overdrawn(self._shards.facts, found, charged):
                    self._refund()
                    found = self.found = self._shards.statuses(self._wanted)
                    continue
            return [*map(self._outcome, deals, self._deals, pieces)]
        if self._refund() and self._shards.facts.rate_limit is not None:
            self._shards.statuses(self._wanted)  # whose counts a sleep starts from
        return reason

    def _blocked_reason(self, statuses: Statuses) -> str | None:
        return blocked_reason(self._shards, statuses)

    def _due(self, found: Statuses, seed: int, asked: _Deal | None) -> _Deal:
        is_right = asked is not None and not asked.margin and found == self._guess
        return asked if asked is not None and is_right else self._deal(found, seed, 0.0)

    def _deal(self, statuses: Statuses, seed: int, margin: float) -> _Deal:
        groups, numbers = next(iter(statuses.values())).groups, [*statuses]
        if len(chances := self._chances.get(seed, _NO_CHANCES)) != groups:
            chances = self._chances[seed] = np.random.default_rng(seed).random(groups)
        if self._shards.facts.episode_keys.group_key is not None:
            owners, margin = _without_replacement(statuses, chances), 0.0
        else:
            owners = (bounds := _bounds(statuses)).searchsorted(chances, "right")
        places = [(owners == k).nonzero()[0] for k in range(len(numbers))]
        counts = dict(zip(numbers, map(len, places), strict=True))
        if margin:
            low, high = (bounds.searchsorted(chances + m, "right") for m in (-margin, margin))
            places = [((low <= k) & (k <= high)).nonzero()[0] for k in range(len(numbers))]
        if not groups:  # a batch of nothing still has the records' keys
            heaviest = max(numbers, key=lambda number: statuses[number].mass)
            return _Deal({heaviest: places[0]}, counts, heaviest, margin)
        drawing = {n: own for n, own in zip(numbers, places, strict=True) if len(own)}
        return _Deal(drawing, counts, numbers[owners[0]], margin)

    def _shares(self, statuses: Statuses, deal: _Deal | None, earlier: Pieces) -> dict[int, Share]:
        shares = {}
        for link in self._shards.live:
            share = Share(None, 0, False, math.inf)
            if deal is not None and (n := link.number) in deal.places:
                least = _least(statuses, but=n)
                share = Share(deal.places[n].tobytes(), deal.counts[n], n == deal.first, least)
            if (piece := earlier.get(link.number)) is not None:
                share = share._replace(seed=piece.seed, refund=piece.charge)
            shares[link.number] = share
        return shares

    def _ask(self, shares: list[dict[int, Share]]) -> dict[int, Request]:
        size, keys, groups = self._wanted
        return {
            (n := link.number): link.send(
                "draw",
                *(size, groups, n * self._stride, keys, self._with_info),
                [tuple(own[n]) for own in shares],
            )
            for link in self._shards.live
        }

    def _answers(self) -> Statuses:
        answered, self.found = self._shards.replies(self._requests), {}
        self._requests = {}
        for own in self._pieces:
            own.clear()
        for number, reply in answered.items():
            self.found[number], pieces = reply.value
            self._note(number, pieces)
        self._shards.note_statuses(self._wanted, self.found)
        return self.found

    def _note(self, number: int, pieces: list[Piece]) -> None:
        for own, piece in zip(self._pieces, pieces, strict=True):
            own[number] = piece

    def _refund(self) -> bool:
        """Take back what the shards have counted as served, and say if there was any."""
        requests = {}
        for link in self._shards.live:
            holding = [own for own in self._pieces if link.number in own]
            charges = [own[link.number].charge for own in holding]
            if any(map(any, charges)):
                requests[link.number] = link.send("refund", *map(sum, zip(*charges, strict=True)))
            for own in holding:
                own[link.number] = Piece(own[link.number].seed)
        self._shards.replies(requests)
        return bool(requests)

    def _holds(self, found: Statuses, due: _Deal, asked: _Deal | None, pieces: Pieces) -> bool:
        """Whether the pieces have what the true masses ask for, and the right weights."""
        if asked is None or _lacks_piece(asked, pieces) or self._guess.keys() != found.keys():
            return False
        for number, places in due.places.items():
            drawn, piece = asked.places.get(number), pieces[number]
            used = min(found[number].least_mass or math.inf, _least(self._guess, but=number))
            if drawn is None or used != _least(found):
                return False
            if drawn is places or (len(drawn) == len(places) and (drawn == places).all()):
                continue
            if not piece.whole or not np.isin(places, drawn, assume_unique=True).all():
                return False
        return True

    def _outcome(self, due: _Deal, asked: _Deal | None, pieces: Pieces) -> Outcome:
        assert asked is not None
        parts, whole = {}, True
        for number, piece in pieces.items():
            if piece.error is not None:
                return unpack_error(piece.error, f"shard {number}")
            if (places := due.places.get(number)) is not None:
                parts[number] = self._trimmed(piece.sample, asked.places[number], places)
                whole &= piece.whole
        return joined(parts, order_of(due.places[n] for n in parts) if whole else None), False

    def _trimmed(self, sample: Any, drawn: Rows, kept: Rows) -> Any:
        if len(drawn) == len(kept):
            return sample

        def trimmed(part: Any) -> Any:
            width, rest = divmod(count_records(part), len(drawn))
            if rest:
                raise ValueError(KEEP_FIRST_DIMENSION)
            rows = drawn.searchsorted(kept)[:, None] * width + np.arange(width)
            return at_rows(part, torch.from_numpy(rows.ravel()))

        return (*map(trimmed, sample),) if self._with_info else trimmed(sample)


KEEP_FIRST_DIMENSION = "with shards, a transform or collate_fn must keep the first dimension"


class _Deal(NamedTuple):
    places: Places
    counts: dict[int, int]  # of the places that are each shard's without any margin
    first: int  # the shard of the first place
    margin: float


def blocked_reason(shards: OneShard, statuses: Statuses) -> str | None:
    """As that of one buffer with all their records."""
    if (reason := limits.samples_blocked_reason(shards.facts, statuses)) is not None:
        return reason
    if can_serve(statuses.values()):
        return None
    return max(statuses.values(), key=lambda status: (status.vetoes, status.stored)).blocked_reason


def refusal(shards: OneShard, statuses: Statuses, reason: str, *, waits: bool) -> Exception:
    if waits:
        return Expired(f"timed out, waiting for {reason}")
    if shards.facts.rate_limit is not None:
        return RuntimeError(f"cannot sample yet; pass wait=True to wait for {reason}")
    if any(status.vetoes for status in statuses.values()):
        return RuntimeError(f"cannot sample without {reason}")
    is_empty = not any(status.stored for status in statuses.values())
    return RuntimeError(EMPTY_MESSAGE if is_empty else f"no shard has {reason}")


def joined(parts: Mapping[int, Any], order: Rows | None) -> Any:
    """A key that only some shards have met is zero in the others, as in rows that lack it."""
    places = [f"in shard {number}" for number in parts]
    return Concatenation(places, order, fills=True).join([*parts.values()])


def _has_mass(statuses: Statuses) -> bool:
    return any(status.mass for status in statuses.values())


def _least(statuses: Statuses, but: int | None = None) -> float:
    masses = (s.least_mass for n, s in statuses.items() if n != but and s.least_mass)
    return min(masses, default=math.inf)


def _bounds(statuses: Statuses) -> NDArray[np.float64]:
    """Where each shard's part of the total mass ends, but for the last."""
    heaviest = max(status.mass for status in statuses.values())
    *sums, total = accumulate(status.mass / heaviest for status in statuses.values())
    return np.array([each / total for each in sums])


def _without_replacement(statuses: Statuses, chances: NDArray[np.float64]) -> Rows:
    """For prompt groups. Once all are taken, any may be repeated."""
    stored = np.array([status.mass for status in statuses.values()])
    left, owners = stored.copy(), np.empty(len(chances), np.int64)
    for place, chance in enumerate(chances):
        sums = (left if left.any() else stored).cumsum()
        owners[place] = owner = sums.searchsorted(chance * sums[-1], "right")
        left[owner] = max(left[owner] - 1, 0)
    return owners


def _lacks_piece(deal: _Deal, pieces: Pieces) -> bool:
    return not all(number in pieces and pieces[number].is_drawn for number in deal.places)
