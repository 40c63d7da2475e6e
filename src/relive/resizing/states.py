"""The state of one of several buffers, made of its share of the saved states of others."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from relive.engine.columns import Snapshot
from relive.engine.memory import describe_size
from relive.engine.ring import NEW_WRITER, period_of
from relive.fields.kinds import Kinds
from relive.resizing.dealing import deal, survivors
from relive.resizing.indexes import State, dealt_index
from relive.resizing.records import TensorRecords, common_schema, listed_records
from relive.resizing.saved import SavedRows, Unpack, heap_bytes
from relive.resizing.tables import Integers
from relive.resizing.units import Rows, Rules, Units, units_of


@dataclass(frozen=True)
class Target:
    """Buffer `number` of `count` that are alike."""

    number: int
    count: int
    rules: Rules
    max_size: int
    max_bytes: int | None
    ndim: int
    kinds: Kinds | None  # None of a list storage
    unpack: Unpack | None  # of a compressed one
    stamps: Integers  # that it has now


def with_more_room(state: State, target: Target) -> State | None:
    """The state for a lone `target` with every record in its slot, if it can have that."""
    saved = SavedRows(state["_storage"], target.unpack)
    period = period_of(target.max_size, saved.lane_shape)
    if saved.head > min(saved.period, period):
        return None
    if target.max_bytes is not None and heap_bytes(saved.snapshot) > target.max_bytes:
        return None
    if saved.kinds.share_next and saved.head == saved.period:  # the last row may link to the first
        return None
    resized = {"max_size": target.max_size, "stamps": saved.snapshot["stamps"][:period]}
    return state | {"_storage": saved.snapshot | resized}


def dealt_state(states: Sequence[State], target: Target, *, shrink: bool) -> State:
    """Every target works out the whole deal, and then reads only its own share."""
    sources = [SavedRows(state["_storage"], target.unpack) for state in states]
    written = [source for source in sources if source.length] or [
        max(sources, key=lambda source: len(source.stamps))
    ]
    lane_shape = _checked_lanes(written, target)
    room = period_of(target.max_size, lane_shape)
    if written[0].length:
        share, loads = _share(states, sources, lane_shape, target, shrink=shrink)
    else:
        share, loads = Units(Rows.none(), None), np.ones(target.count, np.int64)
    records, rows = _records(sources, written, share, target, shrink=shrink)
    own = states[target.number % len(states)]
    storage = {key: value for key, value in written[0].snapshot.items() if key != "hooked"}
    storage |= records | _ring(sources, rows, target, room)
    storage["write_count"] = _part(sum(s.snapshot["write_count"] for s in sources), loads, target)
    totals = torch.stack([state["_usage"]["arrays"]["counts"] for state in states]).sum(0).tolist()
    counts = torch.from_numpy(np.array([_part(total, loads, target) for total in totals]))
    return own | {
        "_storage": storage,
        "_sampler": dealt_index([state["_sampler"] for state in states], sources, rows),
        "_usage": own["_usage"] | {"arrays": {"counts": counts}},
        "_rng": own["_rng"] if target.number < len(states) else None,  # no two may draw alike
        "_next_is_none": False,
        "_prefetched": [],
    }


def _share(
    states: Sequence[State],
    sources: list[SavedRows],
    lane_shape: tuple[int, ...],
    target: Target,
    *,
    shrink: bool,
) -> tuple[Units, Integers]:
    """The target's rows, and how many each target gets."""
    arrays = [state["_sampler"].get("arrays", {}) for state in states]
    room, count = period_of(target.max_size, lane_shape), target.count
    noun = f"steps of {math.prod(lane_shape)} lanes" if lane_shape else "records"
    rules = target.rules
    if not all("uses" in own for own in arrays):  # a consuming sampler will say what is wrong
        rules = replace(rules, most_uses=None)
    dealt = deal(units_of(sources, arrays, rules, room), len(states), count, room, shrink, noun)
    return dealt.share(target.number), np.bincount(dealt.owners, None, count)[:count]


def _checked_lanes(written: list[SavedRows], target: Target) -> tuple[int, ...]:
    if len(shapes := sorted({source.lane_shape for source in written})) > 1:
        raise ValueError(
            f"the saved shards have lanes of the shapes {[*shapes[0]]} and {[*shapes[1]]}, and so "
            "load only into as many shards of the same size"
        )
    is_pinned = target.rules.fragmented or target.rules.group_key is not None
    if is_pinned and written[0].lanes > 1 and target.count > 1:
        raise ValueError(
            f"with ndim={target.ndim} the lanes of a step stay together, so prompt groups and "
            "fragmented trajectories cannot be dealt to shards"
        )
    return shapes[0]


def _records(
    sources: list[SavedRows],
    written: list[SavedRows],
    share: Units,
    target: Target,
    *,
    shrink: bool,
) -> tuple[Snapshot, Rows]:
    """The records of the `share`, and its rows, less any that `max_bytes` has no room for."""
    if target.kinds is None:
        return listed_records(sources, share.rows), share.rows
    if (schema := common_schema(written)) is None:
        return {}, share.rows
    while True:
        records = TensorRecords(sources, share.rows, schema, written[0].lane_shape)
        needed, limit = records.heap_bytes, target.max_bytes
        if limit is None or needed <= limit:
            return records.snapshot(), share.rows
        if not shrink:
            raise ValueError(
                f"the saved values need {describe_size(needed)}, and max_bytes is "
                f"{describe_size(limit)}; raise it, or pass shrink=True to drop the oldest"
            )
        weights = records.bytes_by_row()
        kept = survivors(share, int(weights.sum()) * limit // needed, weights)
        share = replace(share, rows=share.rows[kept])
        del records


def _ring(sources: list[SavedRows], rows: Rows, target: Target, room: int) -> Snapshot:
    # An index from before the load may name any slot that was ever written, so all of those get
    # a generation that none has had.
    stamps = [source.stamps for source in sources]
    reach = max(len(rows), *map(len, [*stamps, target.stamps]))
    if len(sources) > 1 and target.kinds is not None:  # a list may have no end
        reach = max(reach, sum(source.period for source in sources))
    last = max((own & ~NEW_WRITER).max(initial=0) for own in [*stamps, target.stamps])
    made = np.full(min(reach, room) if any(map(len, stamps)) else 0, last + 1)
    breaks = ~rows.continues
    for number, source in enumerate(sources):
        own = rows.source == number
        breaks[own] |= source.breaks[rows.row[own]]
    made[1 : len(rows)] |= breaks[1:] * NEW_WRITER
    ring = {"max_size": target.max_size, "head": len(rows), "stamps": torch.from_numpy(made)}
    if len(sources) == target.count == 1 and (rows.step[-1:] == sources[0].length - 1).all():
        return ring  # whose writer goes on where it was
    in_turns = (s.snapshot.get("taking_turns") or not s.snapshot["many_writers"] for s in sources)
    return ring | {"many_writers": True, "taking_turns": all(in_turns)}


def _part(total: int, loads: Integers, target: Target) -> int:
    """The target's part of a count, in proportion to its rows. The parts add up to the `total`."""
    ends = [total * int(end) // int(loads.sum()) for end in (0, *loads.cumsum())]
    return ends[target.number + 1] - ends[target.number]
