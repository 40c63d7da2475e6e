"""Which target gets each unit of rows, so that the targets fill evenly and none overflows."""

from __future__ import annotations

import heapq

import numpy as np

from relive.resizing.tables import Integers

_MOST_RUN = 1024  # rows in a row for one target, so that most still follow the one that they did
_RUNS_PER_TARGET = 64  # and few enough that each target gets rows of every age
_AGES = 256  # how finely the ages of several sources are told apart, at the least
_EXCHANGED = 64  # units of a target that are tried for an exchange


def runs_in(rows: int) -> int:
    """How many runs to cut so many `rows` into, if they are on their own."""
    return max(rows // _MOST_RUN, min(rows, _AGES))


def in_turn(rows: int, count: int) -> Integers:
    """The target of each of `rows` that are on their own. No two get more than one apart."""
    run = min(max(rows // (count * _RUNS_PER_TARGET), 1), _MOST_RUN)
    rest = rows % (run * count)
    return np.append(np.arange(rows - rest) // run % count, np.arange(rest) * count // max(rest, 1))


def packed(sizes: Integers, count: int, room: int) -> Integers:
    """The target of each unit. Some may get more than `room`, if no better way was found."""
    if count == 1:
        return np.zeros_like(sizes)
    # Units that are large for a target come first, or the last of them would upset the balance.
    is_large = sizes * _RUNS_PER_TARGET * count > sizes.sum()
    order = np.argsort(-sizes * is_large, kind="stable")
    emptiest, chosen = [(0, target) for target in range(count)], []
    for size in sizes[order].tolist():
        load, target = emptiest[0]
        heapq.heapreplace(emptiest, (load + size, target))
        chosen.append(target)
    owners = np.empty_like(sizes)
    owners[order] = chosen
    while _relieve(owners, sizes, count, room):
        pass
    return owners


def _relieve(owners: Integers, sizes: Integers, count: int, room: int) -> bool:
    """Exchange units between a target that overflows and one that has room, if that helps."""
    loads = np.bincount(owners, sizes, count).astype(np.int64)
    for full in np.flatnonzero(loads > room):
        ours = _varied(np.flatnonzero(owners == full), sizes)
        for other in np.flatnonzero(loads < room):
            theirs = _varied(np.flatnonzero(owners == other), sizes)
            changes = [*sizes[ours].tolist(), *(-sizes[theirs]).tolist()]
            excess, spare = int(loads[full] - room), int(room - loads[other])
            if chosen := _subset(changes, min(excess, spare), spare):
                units = np.append(ours, theirs)[chosen]
                owners[units] = full + other - owners[units]
                return True
    return False


def _varied(units: Integers, sizes: Integers) -> Integers:
    """A few of them, of as many sizes as there are."""
    units = units[sizes[units].argsort(kind="stable")]
    repeat = np.arange(len(units)) - sizes[units].searchsorted(sizes[units])
    return units[repeat.argsort(kind="stable")[:_EXCHANGED]]


def _subset(numbers: list[int], wanted: int, most: int) -> list[int]:
    """The places of numbers whose sum is from 1 to `most`, and if it can be, at least `wanted`."""
    zero = -sum(number for number in numbers if number < 0)
    sums = [1 << zero]  # as bits: those that the first so many numbers can make
    for number in numbers:
        sums.append(sums[-1] | (sums[-1] << number if number > 0 else sums[-1] >> -number))
        if sums[-1] >> zero + wanted & 1:
            break
    possible = sums[-1] >> zero + 1 & (1 << min(most, sums[-1].bit_length())) - 1
    enough = possible >> wanted - 1
    bit = zero + (wanted - 1 + (enough & -enough).bit_length() if enough else possible.bit_length())
    chosen = []
    for place in reversed(range(len(sums) - 1)):
        if not sums[place] >> bit & 1:
            chosen.append(place)
            bit -= numbers[place]
    return chosen
