"""Whether writers take turns at one stream of steps, as the threads of a pool do.

An id alone cannot tell: two actors that each count their episodes from 0 store the same ids. So a
new writer goes on with an episode only if its first step also follows from the last one. Two
actors can look like that too, but not before one of them has broken into the other's episode; from
then on, every change of writer ends an episode.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from relive.engine import boundaries
from relive.engine.boundaries import Flags, Values
from relive.engine.columns import Columns
from relive.engine.index import Config
from relive.engine.ring import APPENDED, HEAD, MANY_WRITERS, NEW_WRITER, TAKING_TURNS, Ring
from relive.fields.entries import as_tensor, read_leaves
from relive.records.structure import Path
from relive.runtime.refusals import unless_faulty

CUT_MESSAGE = (
    "another thread or process wrote in the middle of an episode, and the records do not show "
    "whether it went on with that episode, so slices, sequences and n-step targets stop there. "
    "If it did, write from one thread, or store an 'episode' id and a 'step_count' with each step. "
    "If it did not, give each episode an id of its own"
)
_STEPS: tuple[Path, ...] = (("step_count",), ("next", "step_count"))


def hand_over(ring: Ring, columns: Columns, rules: list[Config]) -> None:
    """Right after a new writer's append, take its break away if it goes on with an episode."""
    if ring.counters[APPENDED] >= min(ring.counters[HEAD], ring.period):
        return  # the step before is not stored
    row = ring.first_appended()
    slots = ring.slots_from((row - 1) % ring.period, 2)
    if (verdict := unless_faulty(_judge, columns, slots, rules)) is None:
        return
    ended, goes_on = verdict
    if (ended | goes_on).all():
        ring.counters[MANY_WRITERS] = TAKING_TURNS
        if goes_on.any():
            ring.stamps[row] &= ~NEW_WRITER


def _judge(columns: Columns, slots: Tensor, rules: list[Config]) -> tuple[Flags, Flags] | None:
    """Of two rows' lanes, those whose episode ends between them, and those where it goes on."""
    rules, lanes = [*rules, boundaries.unit_rule(boundaries.DONE)], len(slots) // 2
    names = [tuple(path) for rule in rules for path in rule["ids"]]
    if (values := next(_stored(columns, names, slots), None)) is None:
        return None
    before, after = boundaries.as_ids(values).numpy().reshape(2, lanes)
    ended = after > before  # an id that only ever grows does not come back
    for rule in rules:
        entries = columns.entries(boundaries.candidates(rule), slots[:lanes])
        ended |= boundaries.signs(rule | {"ids_suffice": False}, entries, lanes)[1].numpy()
    goes_on = ~ended & (after == before)
    if goes_on.any():
        steps = [*(tuple(rule["step"]) for rule in rules if "step" in rule), *_STEPS]
        goes_on &= _follows(columns, steps, slots)
    return ended, goes_on


def _follows(columns: Columns, steps: list[Path], slots: Tensor) -> Flags:
    """Whether the step number grew by one; without any, whether the observation carried over."""
    lanes = len(slots) // 2
    if (values := next(_stored(columns, steps, slots), None)) is not None:
        before, after = torch.split(as_tensor(values, _STEPS[0]).cpu().long(), lanes)
        return _equal(before + 1, after)
    seen = read_leaves(columns, ("observation",), slots)
    reached = read_leaves(columns, ("next", "observation"), slots[:lanes])
    carried, moved = np.ones(lanes, bool), np.zeros(lanes, bool)
    for path in seen.keys() & reached.keys():
        before, after = torch.split(seen[path], lanes)
        carried &= _equal(reached[path], after)
        moved |= ~_equal(before, after)  # one that stays the same shows nothing
    return carried & moved


def _stored(columns: Columns, paths: list[Path], slots: Tensor) -> Iterator[Values]:
    return (values for path in paths if (values := columns.read_key(path, slots)) is not None)


def _equal(left: Tensor, right: Tensor) -> Flags:
    return (left == right).reshape(len(left), -1).all(1).cpu().numpy()
