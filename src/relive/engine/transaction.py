"""The one way records change.

1. Validate, convert and encode, before the lock if the columns can. A failure changes nothing.
2. Put the rows in the journal, unless their slots hold no record yet, and their priorities.
3. Name the operation in the arena's header. This one store is the commit.
4. Apply it: copy the rows, move the ring, tell each index. Then clear the header.

Step 4 can be repeated, so whoever next takes the lock finishes the work of a process that was
killed or interrupted in it. A write is therefore wholly present or wholly absent.

The store calls these functions with its lock held.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive import _native
from relive.engine.arena import Arena
from relive.engine.columns import ONE_STEP, Checked, Columns, Encoded, OverLimit
from relive.engine.header import APPEND, CLEAR, PATCH, REPLACE, REPLACED, UNFINISHED, UPDATE_STATE
from relive.engine.index import Index
from relive.engine.journal import Journal, NewPriorities
from relive.engine.ring import (
    APPENDED,
    CLEARS,
    EDITS,
    HEAD,
    TOUCHED,
    VIEWED,
    WRITTEN,
    Moment,
    Ring,
    allocate_rows,
)
from relive.runtime.errors import BadPriority, BadShape, EmptyBatch, NotStored
from relive.runtime.interrupts import Outcome, always

REPLACED_MESSAGE = (
    "a new buffer has replaced this one in its scratch_dir, or it was cleaned up, so nobody would "
    "see more writes; use relive.attach to join a new one"
)
_EVICTED_PART = 16


class Target(Protocol):
    """What a write needs of its store."""

    arena: Arena
    ring: Ring
    columns: Columns
    journal: Journal
    indexes: dict[str, Index]
    listeners: list[Index]
    widened_at: Moment | None
    wake: Callable[[], None]

    def change(self) -> AbstractContextManager[Outcome]: ...


def appender_for(store: Target) -> _native.Appender | None:
    """What makes a short append in one native call, if the data fits as it is.

    If it raises, its caller must `recover_if_unfinished`.
    """
    if not store.columns.writes_natively or store.journal.oversized:
        return None
    listeners = tuple(index.appended for index in store.listeners)
    appender = _native.Appender(store.columns.table, store.ring, store.arena.words, listeners)
    store.journal.serve(appender)
    return appender


def append(
    store: Target, data: Any, step_axis: int, priorities: NewPriorities | None
) -> tuple[int, int] | None:
    """Returns None, having written nothing, if the data should first be encoded."""
    try:
        if priorities is not None:
            priorities = _admitted(store, priorities)
        rows = store.columns.match(data, step_axis)
        ring = store.ring
        counters, lanes, period = ring.counters, ring.lanes, ring.period
        head, records = counters[HEAD], 0 if rows is None else len(rows)
        count = records // lanes
        if not count or (head + count > period and records > store.journal.room):
            if rows is None and store.columns.encoder and type(data) is not Encoded:
                return None
            rows = _stage_steps(store, data, step_axis)
            ring = store.ring
            counters, lanes, period = ring.counters, ring.lanes, ring.period
            count = len(rows) // lanes
        if priorities is not None:
            _check_count(priorities, count * lanes)
        end = head + count
        if counters[VIEWED] and (end > period or head < counters[TOUCHED]):
            store.columns.overwriting()
        if end <= period:
            store.columns.write(rows, head * lanes)
            rows = None
        ring.plan(end, count, count)
        _commit(store, APPEND, rows, None, priorities)
        return head % period, count
    except BaseException:
        _retry_if_widened(store, append, data, step_axis, priorities)
        raise


def replace(
    store: Target, slots: Tensor, data: Any, writes: int | None, priorities: NewPriorities | None
) -> None:
    try:
        if priorities is not None:
            _check_count(priorities, slots.numel())
            priorities = _admitted(store, priorities)
        ring = store.ring
        places = slots.numpy().ravel()
        free = places[places >= ring.stored()]
        free = np.unique(free) if len(free) else free
        if len(free) and (free[-1] >= ring.period or free[-1] != ring.stored() + len(free) - 1):
            raise NotStored(
                f"cannot write to index {free[-1]}: the storage holds {ring.stored()} of "
                f"{ring.max_size} records, and fills up in order"
            )
        head = ring.counters[HEAD] + len(free)
        writes = len(np.unique(places[places >= 0] // ring.lanes)) if writes is None else writes
        rows = _stage_at(store, slots, data, head, partial=False)
        store.ring.plan(head, writes, 0)
        if ring.counters[VIEWED]:
            store.columns.overwriting()
        _commit(store, REPLACE, rows, slots, priorities)
    except BaseException:
        _retry_if_widened(store, replace, slots, data, writes, priorities)
        raise


def patch(store: Target, slots: Tensor, data: Any) -> None:
    try:
        head = store.ring.counters[HEAD]
        rows = _stage_at(store, slots, data, head, partial=True)
        store.ring.plan(head, 0, 0)
        _commit(store, PATCH, rows, slots, None)
    except BaseException:
        _retry_if_widened(store, patch, slots, data)
        raise


def clear(store: Target, *, keep_write_count: bool) -> None:
    store.columns.check_writable()
    store.ring.plan(0, 0 if keep_write_count else -store.ring.counters[WRITTEN], 0)
    _commit(store, CLEAR, None, None, None)


def move_head(store: Target, head: int) -> None:
    store.columns.check_writable()
    if 0 < head < store.ring.length:
        store.columns.detach(store.ring.slots_from(head, 1), store.change)
    ring = store.ring
    with always(recover_if_unfinished, store):
        store.arena.words[UNFINISHED] = UPDATE_STATE
        ring.counters[EDITS] += 1
        ring.counters[CLEARS] += 1
        ring.stamps[head : ring.length] += 1
        ring.counters[HEAD] = head


def evict(store: Target, over: OverLimit, rows: NDArray[np.int64]) -> None:
    """Forget enough of the stored `rows`, from the first on, and move the others to the front.

    The stored slots have no gaps, so each eviction moves all rows. It takes a share of them, which
    bounds that work for each record written. This is a draft, so a kill leaves all or none.
    """
    if store.arena.words[REPLACED]:
        raise RuntimeError(REPLACED_MESSAGE)
    lanes, share = store.ring.lanes, len(rows) // _EVICTED_PART
    slots = torch.from_numpy(rows[:, None] * lanes + np.arange(lanes))
    freed = over.bytes_in(slots.view(-1)).view(-1, lanes).sum(1).numpy().cumsum()
    count = max(int(freed.searchsorted(over.lacking)) + 1, share)
    if count < len(rows) and store.ring.depends_on_next_row:
        store.columns.detach(slots[0], store.change)
    kept = slots[count:].reshape(-1)
    with store.change():
        for index in store.indexes.values():
            index.keep(kept)
        store.columns.keep(store.arena, kept)
        store.ring.keep(store.arena, rows[count:])
        store.arena.drop("derived/")


def recover_if_unfinished(store: Target) -> None:
    if store.arena.words[UNFINISHED]:
        recover(store)


def recover(store: Target) -> None:
    """Finish the operation that the header names, and rebuild all that is derived."""
    operation, ring = store.arena.words[UNFINISHED], store.ring
    new_slots = priorities = None
    if operation != UPDATE_STATE:
        rows, slots, priorities = store.journal.recall()
        _apply(store, operation, rows, slots)
        if operation == APPEND:
            new_slots = _appended_slots(ring)
        elif operation == REPLACE and slots is not None:
            new_slots = slots[slots >= 0]
    for index in store.indexes.values():
        if operation == CLEAR:
            index.cleared()
        index.rebuild(new_slots)
    if priorities is not None:
        _prioritize(store, slots, priorities)
    store.wake()
    store.arena.words[UNFINISHED] = 0
    store.journal.entry = None


def _commit(
    store: Target, operation: int, rows: Any, slots: Tensor | None, priorities: NewPriorities | None
) -> None:
    header, journal = store.arena.words, store.journal
    if header[REPLACED]:
        raise RuntimeError(REPLACED_MESSAGE)
    journal.record(rows, slots, priorities)
    try:
        header[UNFINISHED] = operation
        _apply(store, operation, rows, slots)
        if operation == APPEND:
            for index in store.listeners:
                index.appended(store.ring.first_appended(), store.ring.counters[APPENDED])
        elif slots is None:
            for index in store.indexes.values():
                index.cleared()
        else:
            for index in store.listeners:
                (index.replaced if operation == REPLACE else index.patched)(slots[slots >= 0])
        if priorities is not None:
            _prioritize(store, slots, priorities)
        store.wake()
        header[UNFINISHED] = 0
    except BaseException:
        if header[UNFINISHED]:  # now, while the caller's data is still as it was given
            recover(store)
        raise
    journal.entry = None
    if journal.oversized and rows is not None:
        journal.give_back()
    if store.columns.compacts and operation != CLEAR:
        store.columns.compact(_appended_slots(store.ring) if slots is None else slots)


def _appended_slots(ring: Ring) -> Tensor:
    return ring.slots_from(ring.first_appended(), min(ring.counters[APPENDED], ring.period))


def _apply(store: Target, operation: int, rows: Any, slots: Tensor | None) -> None:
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


def check_new_priorities(check: Callable[[Tensor], None], priorities: Tensor) -> None:
    try:
        check(priorities)
    except ValueError as error:
        raise BadPriority(*error.args) from None


def _admitted(store: Target, priorities: NewPriorities) -> NewPriorities:
    """Check the values, and make room for them in the journal."""
    check_new_priorities(store.indexes[priorities.name].check_priorities, priorities.values)
    if priorities.values.numel() > store.journal.priority_room:
        with store.change():
            store.journal.grow_priorities(priorities.values.numel())
    if store.ring.counters[VIEWED]:  # they may lie in the very rows that the write replaces
        return NewPriorities(priorities.name, priorities.values.clone())
    return priorities


def _check_count(priorities: NewPriorities, records: int) -> None:
    if priorities.values.numel() != records:
        raise BadShape(f"got {priorities.values.numel()} priorities for {records} records")


def _prioritize(store: Target, slots: Tensor | None, priorities: NewPriorities) -> None:
    if slots is None:
        slots = store.ring.slots_from(store.ring.first_appended(), store.ring.counters[APPENDED])
    store.indexes[priorities.name].prioritize(slots, priorities.values)


def _stage_steps(store: Target, data: Any, step_axis: int) -> Any:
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
    try:
        return store.columns.stage(checked, store.change, None)
    except OverLimit:
        if store.ring.length:
            raise
    # With no record to evict, the room is held by the rows of a write that was never committed.
    store.columns.clear()
    return store.columns.stage(checked, store.change, None)


def _stage_at(store: Target, slots: Tensor, data: Any, head: int, *, partial: bool) -> Any:
    checked = store.columns.check(data, slots.ndim, partial=partial)
    if checked.lead != slots.shape:
        raise BadShape(f"the index selects {list(slots.shape)} records; got {list(checked.lead)}")
    _make_room(store, checked, store.ring.lane_shape, head)
    _make_journal_room(store, checked, slots)
    return store.columns.stage(checked, store.change, slots, partial=partial)


def _make_room(store: Target, checked: Checked, lane_shape: tuple[int, ...], head: int) -> None:
    short = store.ring.rows < min(head, store.ring.period)
    if short or checked.schema is not None:
        with store.change() as outcome:
            if checked.schema is not None or not store.ring.rows:
                outcome.if_done(setattr, store, "widened_at", store.ring.now())
            if short:
                allocate_rows(store.arena, lane_shape, head, grows=store.columns.grows)
            if checked.schema is not None:
                store.columns.grow(store.arena, checked)


def _retry_if_widened(store: Target, write: Callable[..., object], *arguments: Any) -> None:
    """Repeat a write that was cut short after it had added fields, which others can see."""
    widened_at, store.widened_at = store.widened_at, None
    if widened_at == store.ring.now():
        write(store, *arguments)


def _make_journal_room(store: Target, checked: Checked, slots: Tensor | None) -> None:
    records = math.prod(checked.lead)
    if not store.journal.fits(records, slots):
        with store.change():
            store.journal.grow(records, slots)
