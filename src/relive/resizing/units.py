"""Which saved rows belong together, how old each is, and which are the first to go."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from relive.engine import boundaries
from relive.engine.boundaries import Flags
from relive.engine.index import Config
from relive.indexes.groups import UNREADABLE, Floats
from relive.indexes.prompts import prompt_keys
from relive.records.convert import reduce_scores
from relive.records.structure import Path
from relive.resizing.saved import SavedRows
from relive.resizing.tables import Integers
from relive.runtime.refusals import unless_faulty

Places = NDArray[np.int32]  # since every target holds these for all saved rows
Arrays = dict[str, torch.Tensor]  # that a sampler's index saved

_STREAMS = "runs of steps"  # of one writer, with no sign of where an episode ends


@dataclass(frozen=True)
class Rules:
    """What the parts of the buffers that load make of their records."""

    episodes: Config  # as in `engine.boundaries`
    reads_steps: bool  # whether sampling takes consecutive rows for consecutive steps
    fragmented: bool = False
    group_key: Path | None = None  # of prompt groups
    ranks: Config | None = None  # that of a max-value writer's index
    most_uses: int | None = None  # if sampling consumes records


@dataclass(frozen=True)
class Rows:
    """Saved rows of several sources, with one value for each."""

    source: Places
    row: Places
    step: Places  # its place in its source, from the oldest on
    unit: Integers  # equal for rows that stay together; with `Units.pinned`, their key
    age: Floats  # from 0 to 1, which is the newest of its source
    worth: Floats  # the lowest is the first to go

    @classmethod
    def none(cls) -> Rows:
        places, floats = np.zeros(0, np.int32), np.zeros(0)
        return cls(places, places, places, np.zeros(0, np.int64), floats, floats)

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, index: Any) -> Rows:
        places = self.source[index], self.row[index], self.step[index]
        age = self.age[index]
        return Rows(
            *places, self.unit[index], age, age if self.worth is self.age else self.worth[index]
        )

    @property
    def continues(self) -> Flags:
        """Whether each comes right after the one before it, as it did in its source."""
        follows = (np.diff(self.source) == 0) & (np.diff(self.step) == 1)
        return np.append(False, follows)[: len(self)]


@dataclass(frozen=True)
class Units:
    rows: Rows  # source by source, each from its oldest on
    name: str | None  # of what stays together; None if each row is on its own
    pinned: bool = False  # whether a unit's key names its target, as it does for later writes
    go_whole: bool = False  # whether no part of one is dropped without the rest


def units_of(
    sources: Sequence[SavedRows], arrays: Sequence[Arrays], rules: Rules, room: int
) -> Units:
    """`room` is the rows of one target. At least one source has rows."""
    parts, merits, names, units_before = [], [], set(), 0
    is_pinned = rules.group_key is not None or rules.fragmented
    for number, (source, own) in enumerate(zip(sources, arrays, strict=True)):
        if not source.length:
            continue
        order, steps = source.oldest_first, np.arange(source.length, dtype=np.int32)
        if rules.most_uses is not None:
            order = own["arrivals"].numpy().argsort(kind="stable")
        name, unit = _units_in(source, order, own, rules, room)
        if not is_pinned:
            unit, units_before = unit + units_before, units_before + source.length
        parts.append((np.full_like(steps, number), order.astype(np.int32), steps, unit))
        merits.append(_merit(source, order, own, rules))
        names.add(name)
    numbers, places, steps, unit = map(np.concatenate, zip(*parts, strict=True))
    parts.clear()
    age = worth = (steps + 1) / np.array([source.length for source in sources])[numbers]
    if merits[0] is not None:  # of equals, the older goes first
        worth = np.lexsort((age, np.concatenate(merits))).argsort().astype(float)
    rows = Rows(numbers, places, steps, unit, age, worth)
    name = min(filter(None, names), default=None)
    has_lanes = any(source.lanes > 1 for source in sources if source.length)
    return Units(rows, name, is_pinned, name not in (None, _STREAMS) and not has_lanes)


def _units_in(
    source: SavedRows, order: Integers, arrays: Arrays, rules: Rules, room: int
) -> tuple[str | None, Integers]:
    alone = None, np.arange(source.length)
    if rules.group_key is not None:
        prompts = source.entries([rules.group_key])[rules.group_key]
        keys = unless_faulty(prompt_keys, prompts, source.length * source.lanes)
        keys = np.full(source.length * source.lanes, UNREADABLE) if keys is None else keys
        return "prompt groups", keys[order * source.lanes]
    if rules.ranks is not None or rules.most_uses is not None:  # whose writes scatter episodes
        return alone
    ids, ends, known = _signs(source, arrays, rules.episodes)
    ids, ends = ids.reshape(source.length, -1)[order], ends.reshape(source.length, -1)[order]
    if rules.fragmented:
        return "trajectories", ids[:, 0]
    cuts = (ends[:-1] | (ids[:-1] != ids[1:])).all(1)
    # Flags that are never set tell of a task without episodes, or of records that are not steps.
    if not rules.reads_steps and not (known and (cuts.any() or source.length <= room)):
        return alone
    if source.lanes > 1 or not ids.any():
        starts = np.append(True, cuts | source.breaks[order][1:])
        return "episodes" if known else _STREAMS, starts.cumsum() - 1
    # The steps with one id may lie among others. After an end, it is another episode's.
    by_id = ids[:, 0].argsort(kind="stable")
    starts = np.append(True, (np.diff(ids[by_id, 0]) != 0) | ends[by_id[:-1], 0])
    return "episodes", (starts.cumsum() - 1)[by_id.argsort()]


def _signs(source: SavedRows, arrays: Arrays, rule: Config) -> tuple[Integers, Flags, bool]:
    """Each slot's id and end flag, and whether there is either."""
    count = source.length * source.lanes
    ids, ends = np.zeros(count, np.int64), np.zeros(count, bool)
    if rule.get("given") and "given" in arrays:
        given = arrays["given"].numpy()
        return (given, ends, True) if rule["given"] == "ids" else (ids, given != 0, True)
    entries = source.entries(boundaries.candidates(rule))
    if (signs := unless_faulty(boundaries.signs, rule, entries, count)) is None:
        return ids, ends, False
    return signs[0].numpy(), signs[1].numpy(), signs[2]


def _merit(source: SavedRows, order: Integers, arrays: Arrays, rules: Rules) -> Any:
    """Of each row, if more than its age decides when it goes."""
    if rules.most_uses is not None:  # those that are used up go first
        return arrays["uses"].numpy()[order] < rules.most_uses
    if rules.ranks is None:
        return None
    path = tuple(rules.ranks["key"])
    given = source.entries([path])[path], (source.length,), rules.ranks["reduction"], path
    if (ranks := unless_faulty(reduce_scores, *given)) is None:
        return np.full(source.length, -math.inf)
    return ranks.double().masked_fill(ranks.isnan(), -math.inf).numpy()[order]
