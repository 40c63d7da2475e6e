"""The one way records change.

1. Validate and convert. A failure here changes nothing.
2. Put the rows in the journal, unless they go to slots that hold no record yet.
3. Name the operation in the arena's header. This one store is the commit.
4. Apply it: copy the rows, move the ring, tell each state. Then clear the header.

Step 4 can be repeated, so whoever next takes the lock finishes the work of a process that was
killed or interrupted in it. A write is therefore wholly present or wholly absent.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from relive.engine.columns import ONE_STEP, Checked
from relive.engine.errors import BadShape, EmptyBatch, NotStored
from relive.engine.header import APPEND, CLEAR, PATCH, REPLACE, REPLACED, UNFINISHED, UPDATE_STATE
from relive.engine.ring import (
    APPENDED,
    CLEARS,
    EDITS,
    HEAD,
    NOBODY,
    TOUCHED,
    VIEWED,
    WRITER,
    WRITTEN,
    Moment,
    allocate_rows,
)
from relive.interrupts import always

if TYPE_CHECKING:
    from relive.engine.store import Store

REPLACED_MESSAGE = (
    "a new buffer has replaced this one in its scratch_dir, or it was cleaned up, so nobody would "
    "see more writes; use relive.attach to join a new one"
)


def append(store: Store, data: Any, step_axis: int) -> tuple[int, int]:
    """Write steps at the cursor. Returns their first row and their number."""
    with store.lock:
        try:
            if store.gathers:
                store.settle()
            rows = store.columns.match(data, step_axis)
            ring = store.ring
            counters, lanes, period = ring.counters, ring.lanes, ring.period
            head, records = counters[HEAD], 0 if rows is None else len(rows)
            count = records // lanes
            if not count or (head + count > period and records > store.journal.room):
                rows = _stage_steps(store, data, step_axis)
                ring = store.ring
                counters, lanes, period = ring.counters, ring.lanes, ring.period
                count = len(rows) // lanes
            end = head + count
            if counters[VIEWED] and (end > period or head < counters[TOUCHED]):
                store.columns.overwriting()
            if end <= period:
                store.columns.write(rows, head * lanes)
                rows = None
            ring.plan(end, count, count)
            _commit(store, APPEND, rows, None)
            return head % period, count
        except BaseException:
            _carry_on(store, append, data, step_axis)
            raise


def replace(store: Store, slots: Tensor, data: Any, writes: int | None = None) -> None:
    """Put new records in stored slots, or in the free ones right after. -1 skips a record.

    The cursor moves past the free slots that were filled.
    """
    with store.lock:
        try:
            store.settle()
            ring = store.ring
            places = np.unique(slots.numpy())
            free = places[places >= ring.stored()]
            if len(free) and (free[-1] >= ring.period or free[-1] != ring.stored() + len(free) - 1):
                raise NotStored(
                    f"cannot write to index {free[-1]}: the storage holds {ring.stored()} of "
                    f"{ring.max_size} records, and fills up in order"
                )
            head = ring.counters[HEAD] + len(free)
            writes = len(np.unique(places[places >= 0] // ring.lanes)) if writes is None else writes
            rows = _stage_at(store, slots, data, head, partial=False)
            store.ring.plan(head, writes, 0)
            store.last_replaced = slots
            if ring.counters[VIEWED]:
                store.columns.overwriting()
            _commit(store, REPLACE, rows, slots)
        except BaseException:
            _carry_on(store, replace, slots, data, writes)
            raise


def patch(store: Store, slots: Tensor, data: Any) -> None:
    """Edit some entries of stored records, which keep their generation and priority."""
    with store.lock:
        try:
            store.settle()
            head = store.ring.counters[HEAD]
            rows = _stage_at(store, slots, data, head, partial=True)
            store.ring.plan(head, 0, 0)
            _commit(store, PATCH, rows, slots)
        except BaseException:
            _carry_on(store, patch, slots, data)
            raise


def written_since(store: Store, moment: Moment) -> Tensor | None:
    """With the lock held since `moment`: the slots of the one write after it, if it was made."""
    ring = store.ring
    if ring.counters[EDITS] != moment[1]:
        return store.last_replaced
    rows = ring.counters[HEAD] - moment[0]
    return ring.slots_from(moment[0] % ring.period, rows) if rows else None


def end_stream(store: Store) -> None:
    """With the lock held: the next steps do not continue the stored ones."""
    store.ring.counters[WRITER] = NOBODY


def clear(store: Store, *, keep_write_count: bool) -> None:
    with store.lock:
        store.ring.plan(0, 0 if keep_write_count else -store.ring.counters[WRITTEN], 0)
        _commit(store, CLEAR, None, None)


def move_head(store: Store, head: int) -> None:
    """Forget the rows from `head` on, or in a full ring move the cursor. No record moves."""
    with store.lock:
        store.settle()
        ring = store.ring
        with always(_finish_update, store):
            store.arena.words[UNFINISHED] = UPDATE_STATE
            ring.counters[EDITS] += 1
            ring.counters[CLEARS] += 1
            ring.stamps[head : ring.length] += 1
            ring.counters[HEAD] = head


def _finish_update(store: Store) -> None:
    if store.arena.words[UNFINISHED]:
        recover(store)


def recover(store: Store) -> None:
    """Finish the operation that the header names, and rebuild all that is derived."""
    operation, ring = store.arena.words[UNFINISHED], store.ring
    new_slots = None
    if operation != UPDATE_STATE:
        rows, slots = store.journal.recall()
        _apply(store, operation, rows, slots)
        if operation == APPEND:
            count = min(ring.counters[APPENDED], ring.period)
            new_slots = ring.slots_from(ring.first_appended(), count)
        elif operation == REPLACE and slots is not None:
            new_slots = slots[slots >= 0]
    for state in store.states.values():
        if operation == CLEAR:
            state.cleared()
        state.rebuild(new_slots)
    store.lock.wake()
    store.arena.words[UNFINISHED] = 0
    store.journal.entry = None


def _commit(store: Store, operation: int, rows: Any, slots: Tensor | None) -> None:
    header, journal = store.arena.words, store.journal
    if header[REPLACED]:
        raise RuntimeError(REPLACED_MESSAGE)
    journal.record(rows, slots)
    try:
        header[UNFINISHED] = operation
        if operation == APPEND:  # as in `_apply`, whose call would cost an `add` 3%
            ring = store.ring
            if rows is not None:
                store.columns.write(rows, ring.first_appended() * ring.lanes)
            ring.publish()
            for state in store.listeners:
                state.appended(ring.first_appended(), ring.counters[APPENDED])
        elif slots is None:
            _apply(store, operation, rows, slots)
            for state in store.states.values():
                state.cleared()
        else:
            _apply(store, operation, rows, slots)
            for state in store.listeners:
                (state.replaced if operation == REPLACE else state.patched)(slots[slots >= 0])
        store.lock.wake()
        header[UNFINISHED] = 0
    except BaseException:
        if header[UNFINISHED]:  # now, while the caller's data is still as it was given
            recover(store)
        raise
    journal.entry = None
    if journal.oversized and rows is not None:
        journal.give_back()


def _apply(store: Store, operation: int, rows: Any, slots: Tensor | None) -> None:
    # Repeating this advances some stamps twice, which only makes old generations older.
    ring = store.ring
    if operation == APPEND:
        if rows is not None:
            store.columns.write(rows, ring.first_appended() * ring.lanes)
    elif slots is None:
        ring.counters[EDITS] += 1
        ring.counters[CLEARS] += 1
        store.columns.clear()
        ring.stamps[: ring.counters[TOUCHED]] += 1
    else:
        ring.counters[EDITS] += 1
        store.columns.write_at(rows, slots)
        if operation == REPLACE:
            written = slots[slots >= 0].numpy()
            steps = written if ring.lanes == 1 else np.unique(written // ring.lanes)
            np.add.at(ring.stamps, steps, 1)
    ring.publish()


def _stage_steps(store: Store, data: Any, step_axis: int) -> Any:
    ring = store.ring
    single = step_axis == ONE_STEP
    checked = store.columns.check(data, ring.ndim - single, 0 if single else step_axis)
    steps, *lane_shape = (1, *checked.lead) if single else checked.lead
    if math.prod(checked.lead) == 0:
        raise EmptyBatch("cannot write an empty batch")
    if ring.rows and tuple(lane_shape) != ring.lane_shape:
        raise BadShape(f"the storage has lanes of shape {list(ring.lane_shape)}; got {lane_shape}")
    head = ring.counters[HEAD] + steps
    _make_room(store, checked, tuple(lane_shape), head)
    if head > store.ring.period:
        _make_journal_room(store, checked, None)
    return store.columns.stage(checked, store.change)


def _stage_at(store: Store, slots: Tensor, data: Any, head: int, *, partial: bool) -> Any:
    checked = store.columns.check(data, slots.ndim, partial=partial)
    if checked.lead != slots.shape:
        raise BadShape(f"the index selects {list(slots.shape)} records; got {list(checked.lead)}")
    _make_room(store, checked, store.ring.lane_shape, head)
    _make_journal_room(store, checked, slots)
    return store.columns.stage(checked, store.change, partial=partial)


def _make_room(store: Store, checked: Checked, lane_shape: tuple[int, ...], head: int) -> None:
    short = store.ring.rows < min(head, store.ring.period)
    if short or checked.schema is not None:
        with store.change() as outcome:
            if checked.schema is not None or not store.ring.rows:
                outcome.if_done(setattr, store, "widened_at", store.ring.now())
            if short:
                allocate_rows(store.arena, lane_shape, head, grows=store.columns.grows)
            if checked.schema is not None:
                store.columns.grow(store.arena, checked)


def _carry_on(store: Store, write: Callable[..., object], *arguments: Any) -> None:
    """Repeat a write that was cut short after it had added fields, which others can see."""
    widened_at, store.widened_at = store.widened_at, None
    if widened_at == store.ring.now():
        write(store, *arguments)


def _make_journal_room(store: Store, checked: Checked, slots: Tensor | None) -> None:
    records = math.prod(checked.lead)
    if not store.journal.fits(records, slots):
        with store.change():
            store.journal.grow(records, slots)
