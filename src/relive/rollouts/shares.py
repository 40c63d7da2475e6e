"""Choosing a step's rollouts within its limits, and dealing them out to the ranks."""

from __future__ import annotations

import heapq
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from relive.indexes.ledger import Integers
from relive.rollouts.settings import Request

_INITIAL_COUNT = 256  # rollouts for each rank, which doubles until a limit is reached


class Units(NamedTuple):
    """What is ready, oldest first. A unit is a rollout or a whole group, and goes to one rank."""

    slots: Integers
    starts: Integers  # of each unit in `slots`
    rows: Integers
    tokens: Integers

    @classmethod
    def of(cls, slots: Integers, rows: Integers, lengths: Integers | None) -> Units:
        """Without the `lengths` of its rollouts, each counts as one token."""
        starts = rows.cumsum() - rows
        return cls(
            slots, starts, rows, rows if lengths is None else np.add.reduceat(lengths, starts)
        )

    def slots_of(self, numbers: list[int] | Integers) -> Integers:
        starts, rows = self.starts[numbers], self.rows[numbers]
        places = np.repeat(starts - rows.cumsum() + rows, rows) + np.arange(rows.sum())
        slots: Integers = self.slots[places]
        return slots


def initial_count(request: Request, group_size: int) -> int:
    """How many units to ask for at first."""
    unit = group_size if request.whole_groups else 1
    return request.world_size * (request.max_rows or _INITIAL_COUNT) // unit + 1


def most_that_may_fit(units: Units, on_last_try: NDArray[np.bool_], request: Request) -> int:
    """The number of first units that the ranks could hold between them.

    A unit's last try is alone, so that it fails only by its own fault.
    """
    count = len(units.rows)
    if on_last_try.any():
        first = int(units.starts.searchsorted(on_last_try.argmax(), "right")) - 1
        count = min(count, max(first, request.world_size))
    for sizes, limit in ((units.rows, request.max_rows), (units.tokens, request.max_tokens)):
        if limit is not None:
            too_large = np.flatnonzero(sizes > limit)[:1].tolist()
            within = int(sizes.cumsum().searchsorted(limit * request.world_size, "right"))
            count = min(count, within, *too_large)
    return count


def is_enough(units: Units, count: int, request: Request) -> bool:
    """Whether the `count` units that may fit make a step without waiting for more."""
    ranks, is_limited = request.world_size, count < len(units.rows)
    return count >= ranks and (is_limited or int(units.rows.sum()) >= ranks * request.min_rows)


def deal(units: Units, count: int, request: Request) -> list[Integers]:
    """Each rank's slots, from as many of the first `count` units as can be balanced in the limits.

    There are at least as many units as ranks, and each fits by itself.
    """
    if request.world_size == 1:
        return [units.slots[: units.starts[count - 1] + units.rows[count - 1]]]
    fits, too_many = request.world_size, count + 1
    best = _balanced(units, fits, request)
    while count > fits:
        if (shares := _balanced(units, count, request)) is None:
            too_many = count
        else:
            best, fits = shares, count
        count = (fits + too_many) // 2
    assert best is not None
    return [units.slots_of(sorted(share)) for share in best]


def _balanced(units: Units, count: int, request: Request) -> list[list[int]] | None:
    """The largest unit goes first, each to the rank that has the fewest tokens and room for it."""
    most_rows, most_tokens = request.max_rows or math.inf, request.max_tokens or math.inf
    rows, tokens = units.rows[:count].tolist(), units.tokens[:count].tolist()
    shares: list[list[int]] = [[] for _ in range(request.world_size)]
    loads = [(0, 0, rank) for rank in range(request.world_size)]
    for number in sorted(range(count), key=lambda n: -tokens[n]):
        while loads and loads[0][1] + rows[number] > most_rows:
            heapq.heappop(loads)
        if not loads or loads[0][0] + tokens[number] > most_tokens:
            return None
        held_tokens, held_rows, rank = loads[0]
        heapq.heapreplace(loads, (held_tokens + tokens[number], held_rows + rows[number], rank))
        shares[rank].append(number)
    return shares
