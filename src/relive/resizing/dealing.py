"""Which saved rows each target gets, and in what order."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from relive.engine.boundaries import Flags
from relive.resizing import packing
from relive.resizing.tables import Integers
from relive.resizing.units import Rows, Units


@dataclass(frozen=True)
class Deal:
    units: Units  # with their rows oldest first
    owners: Integers  # the target of each, or one past the last if it is dropped

    def share(self, number: int) -> Units:
        return replace(self.units, rows=self.units.rows[self.owners == number])


def deal(units: Units, sources: int, count: int, room: int, shrink: bool, noun: str) -> Deal:
    """For `count` targets of `room` rows each. Only if it may `shrink` are any left out."""
    rows = units.rows
    if sources == count and not units.pinned and np.bincount(rows.source).max() <= room:
        return Deal(units, rows.source.astype(np.int64))
    if len(rows) > count * room and not shrink:
        raise ValueError(
            f"the saved buffer holds {len(rows):,} {noun}, and this one has room for "
            f"{count * room:,}; pass shrink=True to drop the oldest"
        )
    del rows  # as it is about to be copied
    if shrink and not units.pinned:
        units = _cut_to(units, room) if units.name else units
        units = replace(units, rows=units.rows[survivors(units, count * room)])
    units = replace(units, rows=_oldest_first(units))
    owners = _owners(units, count, room)
    for number in np.flatnonzero((loads := np.bincount(owners)) > room).tolist():
        if not shrink:
            raise ValueError(_why_unfit(units, int(loads[number]), count, room, noun))
        owners[owners == number] = np.where(
            survivors(Deal(units, owners).share(number), room), number, count
        )
    return Deal(units, owners)


def survivors(units: Units, room: int, weights: Integers | None = None) -> Flags:
    """The rows of most worth that fit in `room`, where each takes its weight, by default 1."""
    rows = units.rows
    weights = np.ones(len(rows), np.int64) if weights is None else weights
    order = rows.worth.argsort(kind="stable")[::-1]
    if units.go_whole:
        _, firsts, unit = np.unique(rows.unit[order], return_index=True, return_inverse=True)
        together = firsts[unit].argsort(kind="stable")  # each unit at the place of its best row
        order = order[together]
    fitting = int(weights[order].cumsum().searchsorted(min(room, int(weights.sum())), "right"))
    if units.go_whole and fitting < len(rows):
        whole = int((rows.unit[order] == rows.unit[order[fitting]]).argmax())
        fitting = whole or fitting  # if not even one fits, as much of it as does
    kept = np.zeros(len(rows), bool)
    kept[order[:fitting]] = True
    return kept


def _cut_to(units: Units, room: int) -> Units:
    """A unit that no target could hold becomes several, counted from its newest row."""
    rows = units.rows
    order = rows.unit.argsort(kind="stable")
    unit = rows.unit[order]
    newer = unit.searchsorted(unit, "right") - 1 - np.arange(len(unit))
    cut = np.empty_like(unit)
    cut[order] = (newer % room == 0)[::-1].cumsum()[::-1]
    return replace(units, rows=replace(rows, unit=cut))


def _oldest_first(units: Units) -> Rows:
    """Sources share no clock, so they are interleaved by how far each has come.

    Rows of one unit that follow one another still do.
    """
    rows = units.rows
    if units.name is None:  # in runs, so that most of what `share_next` shares still is
        same = np.diff((rows.age * packing.runs_in(len(rows))).astype(np.int64)) == 0
    else:
        same = np.diff(rows.unit) == 0
    is_last = np.append(~(same & rows.continues[1:]), True)
    run = is_last.cumsum() - is_last
    ages = rows.age[is_last]
    return rows if (np.diff(ages) >= 0).all() else rows[ages[run].argsort(kind="stable")]


def _owners(units: Units, count: int, room: int) -> Integers:
    rows = units.rows
    if units.pinned:
        return rows.unit % count
    if units.name is None:
        return packing.in_turn(len(rows), count)
    starts = np.flatnonzero(np.append(True, np.diff(rows.unit) != 0))
    lengths = np.diff(starts, append=len(rows))
    _, firsts, unit = np.unique(rows.unit[starts], return_index=True, return_inverse=True)
    sizes, by_age = np.bincount(unit, lengths).astype(np.int64), firsts.argsort()
    owners = np.empty_like(sizes)
    owners[by_age] = packing.packed(sizes[by_age], count, room)
    return np.repeat(owners[unit], lengths)


def _why_unfit(units: Units, load: int, count: int, room: int, noun: str) -> str:
    longest = np.unique(units.rows.unit, return_counts=True)[1].max()
    if units.pinned:
        cause = f"their keys send {load:,} to one shard"
    elif longest > room:
        cause = f"one has {longest:,}"
    else:
        cause = f"the best packing that was found puts {load:,} in one shard"
    return (
        f"the {len(units.rows):,} saved {noun} would fit in {count} shards of {room:,}, but not as "
        f"whole {units.name}: {cause}; use a larger storage, or pass shrink=True to drop the oldest"
    )
