"""A resident storage's ring, table and indexes, and the calls that change them together."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from relive.device import snapshots
from relive.device.edits import Edit, apply, assign, last_of_each, take
from relive.device.episodes import Episodes
from relive.device.faults import Faults, both
from relive.device.indexes import DeviceIndex
from relive.device.intake import (
    Outline,
    all_on_device,
    conformed,
    on_device,
    outline_of,
    scores_for,
    stand_in,
    step_by_step,
)
from relive.device.priorities import Priorities, PrioritizedStarts
from relive.device.ring import OTHER_WRITERS, Append, Ring
from relive.device.table import Table, Values
from relive.engine.columns import ONE_STEP, Snapshot
from relive.engine.index import Config, Index
from relive.engine.store import Store
from relive.fields.encoder import storable, widened
from relive.fields.kinds import Kinds
from relive.fields.object_columns import ObjectColumns
from relive.records.schema import INDEX_KEY, Schema, SplitRecords
from relive.records.splitting import split_records
from relive.records.structure import BATCHED_KINDS, Path, map_tensors
from relive.runtime import callers
from relive.runtime.devices import CPU, if_present
from relive.runtime.errors import BadShape, EmptyBatch, NotStored
from relive.runtime.interrupts import Outcome, finish
from relive.runtime.tracing import Memo, fixed, is_tracing

T = TypeVar("T")
_INDEXES = {kind.kind: kind for kind in (Episodes, Priorities, PrioritizedStarts)}


class PrioritiesIn(NamedTuple):
    """Where new records have their priorities, and who takes them."""

    priorities: Priorities
    path: Path
    reduction: str


class DeviceStore:
    """The counterpart of `Store`, and like it an `IndexStore`.

    Only the methods that say so wait for the device. The others raise at once for what shapes and
    dtypes show, and leave what only values show to `faults`.
    """

    shared = False

    def __init__(self, max_size: int, ndim: int, kinds: Kinds, device: torch.device) -> None:
        self.max_size, self.ndim, self.device = max_size, ndim, device
        self.faults = Faults(device)
        self.ring: Ring | None = None  # until the first write
        self.columns = Table(kinds, self.faults, device)
        self.indexes: dict[str, DeviceIndex] = {}
        self.owners: dict[str, weakref.ref[Any]] = {}
        self.indexed = False
        self._serial, self._has_warned = 0, False
        self._guard = Store(1, 1, ObjectColumns(None))  # for its lock, and its changes
        self.is_held, self.wake = self._guard.is_held, self._guard.wake
        self._paths_of: Memo[tuple[Path, ...]] = Memo(self._adopt_outline)

    # Taking turns

    def atomically(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """A compiled graph takes no lock."""
        if is_tracing():
            return function(*args, **kwargs)
        return self._guard.atomically(function, *args, **kwargs)

    def when_ready(self, blocked_reason: Callable[[], str | None], act: Callable[[], T]) -> T:
        return self._guard.when_ready(blocked_reason, act)

    def change(self) -> AbstractContextManager[Outcome]:
        """Joins what the block restores or adds into one change, all or none."""
        return self._guard.change()

    def commit(self, edits: Sequence[Edit]) -> None:
        """Held."""
        if is_tracing():
            apply(edits)
        else:
            finish(apply, edits)
            self.wake()

    # Counts

    def wait(self) -> tuple[int, int]:
        """Wait for the device, and raise what went wrong there. Returns the tail and the head."""
        return self.atomically(self._wait)

    def _wait(self) -> tuple[int, int]:
        if (ring := self.ring) is None:
            return 0, 0
        ring.next_break.bitwise_and_(OTHER_WRITERS)  # the caller can now write those steps again
        self.faults.report()
        tail, head = torch.stack([ring.tail, ring.head]).tolist()
        is_short = head - tail < min(head, ring.rows)
        if is_short and self.columns.kinds.max_bytes is None and not self._has_warned:
            self._has_warned = True
            callers.warn(
                f"share_next's pool is full, so this storage keeps only {head - tail} of its "
                f"{ring.rows} steps. If episodes are short, give it more room with max_bytes. If "
                "not, see that each lane's next value has the very bits of its following step's"
            )
        return tail, head

    def shape(self) -> tuple[int, ...]:
        """It waits."""
        tail, head = self.wait()
        return (head - tail, *(self.ring.lane_shape if self.ring else ()))

    def stored(self) -> int:
        """It waits."""
        return math.prod(self.shape())

    def write_count(self) -> int:
        """It waits."""
        self.wait()
        return int(self.ring.written) if self.ring else 0

    def written_ring(self) -> Ring:
        if self.ring is None:
            raise NotStored("nothing has been written to the storage yet")
        return self.ring

    # Writing

    def append(self, data: Any, step_axis: int, key: PrioritiesIn | None) -> Tensor:
        """Held. Write steps at the head. Returns their coordinates, or -1 if they are refused."""
        values, records, scores = self._admit(data, step_axis, key)
        ring = self.written_ring()
        steps, skipped = records // ring.lanes, max(records - ring.capacity, 0)
        encoded, ok = self.columns.encode(values)
        if key is not None and scores is not None:
            ok = both(ok, key.priorities.are_valid(scores))
        slots = ring.slots_from(ring.head, steps) if skipped else None
        if skipped:  # the rest would overwrite them
            encoded = {path: value[skipped:] for path, value in encoded.items()}
        append = ring.append(steps, ok)
        tail, edits = self.columns.plan_append(append, encoded)
        append = Append(append.first, append.slots, tail)
        edits += ring.plan_append(steps, append, ok)
        for index in self.indexes.values():
            is_owner = key is not None and index is key.priorities
            edits += index.plan_append(append, scores if is_owner else None)
        self.commit(edits)
        written = ring.coordinates(append.slots if slots is None else slots)
        return written if ok is None else torch.where(ok, written, -1)

    def patch(self, slots: Tensor, values: Values) -> Tensor | None:
        """Held. Edit some keys of flat `slots` that are stored or `nowhere`; the last one wins.

        Returns whether the values fitted, unless that is certain.
        """
        ring = self.written_ring()
        encoded, ok = self.columns.encode(values, slots == ring.nowhere)
        if not slots.shape[0]:
            return ok
        slots = slots if ok is None else torch.where(ok, slots, ring.nowhere)
        slots, positions = last_of_each(slots, ring.nowhere)
        encoded = {path: take(value, positions) for path, value in encoded.items()}
        tail, edits = self.columns.plan_patch(slots, encoded)
        if tail is not None:
            edits.append(assign(ring.tail, tail))
        for index in self.indexes.values():
            edits += index.plan_patch(tuple(encoded), tail)
        self.commit(edits)
        return ok

    def prioritize(self, index: Priorities, slots: Tensor, priorities: Tensor) -> None:
        """Held. Give flat `slots` float64 priorities. Negative or evicted slots are skipped."""
        ring = self.written_ring()
        if slots.shape[0]:
            inside = slots.amax() < ring.head.clamp_max(ring.rows) * ring.lanes
            ok = self.faults.index(inside) & index.are_valid(priorities)
            kept = ok & (ring.holds(slots) if ring.evicts else slots >= 0)
            self.commit(index.plan_update(torch.where(kept, slots, ring.nowhere), priorities))

    def clear(self, *, keep_write_count: bool) -> None:
        self.atomically(lambda: self.commit(self._plan_clear(keep_write_count)))

    def _plan_clear(self, keep_write_count: bool) -> list[Edit]:
        if self.ring is None:
            return []
        edits = self.ring.plan_clear(keep_write_count) + self.columns.plan_clear()
        return edits + [edit for index in self.indexes.values() for edit in index.plan_clear()]

    # The layout

    def mark_indexed(self) -> None:
        """From now on records are TensorDicts."""
        if not self.indexed:
            with self.change() as outcome:
                if self.ring is not None:
                    schema = storable(self.columns.schema, indexed=True)
                    outcome.if_done(apply, self._plan_layout(schema, self.ring.lane_shape)[1])
                outcome.if_done(setattr, self, "indexed", True)

    def admit_edit(self, data: Any, shape: tuple[int, ...]) -> Values:
        """Held. The flat values of an edit of records of this `shape`. It cannot be traced."""
        records = self._split(data, len(shape), 0)
        if records.lead != shape:
            raise BadShape(f"got {list(records.lead)} records for an index of {list(shape)}")
        values = self._adopt(records, self.written_ring().lane_shape, partial=True)
        return all_on_device(values, self.device)

    def _admit(
        self, data: Any, step_axis: int, key: PrioritiesIn | None
    ) -> tuple[Values, int, Tensor | None]:
        """A write's flat values, their number and their priorities. The columns then fit them."""
        dims, swap = self.ndim - (step_axis == ONE_STEP), max(step_axis, 0)
        given: Values = {}
        outline = outline_of(data, step_axis, given)
        if outline is None or (flat := step_by_step(given, dims, swap)) is None:
            records = self._split(data, dims, swap)  # which also explains what is wrong
            scores = self._scores_in(records.values, key)
            values = all_on_device(self._adopt_write(records, dims), self.device)
            return values, math.prod(records.lead), scores
        scores = self._scores_in(flat, key)
        paths = self._paths_of(outline, *fixed((dims, swap)))  # before anything reads the layout
        values = all_on_device({path: flat[path] for path in paths}, self.device)
        return values, values[paths[0]].shape[0], scores

    def _scores_in(self, values: Values, key: PrioritiesIn | None) -> Tensor | None:
        if key is None or key.path not in values:
            return None
        given = on_device(values[key.path], key.path, self.device)
        return scores_for(given, given.shape[:1], key.reduction, key.path)

    def _adopt_outline(self, outline: Outline, lead_dims: int, swap: int) -> tuple[Path, ...]:
        return tuple(self._adopt_write(self._split(stand_in(outline), lead_dims, swap), lead_dims))

    def _split(self, data: Any, lead_dims: int, swap: int) -> SplitRecords:
        is_batched = self.indexed or getattr(self.columns.schema, "kind", None) in BATCHED_KINDS
        drop_index = self.indexed and not self.columns.has((INDEX_KEY,))
        options = {"drop_index": drop_index, "as_tensordict": is_batched}
        return split_records(data, lead_dims, swap, forms={}, **options)

    def _adopt_write(self, records: SplitRecords, lead_dims: int) -> Values:
        lane_shape = records.lead[lead_dims + 1 - self.ndim :]
        if 0 in records.lead:
            raise EmptyBatch("cannot write a batch of no records")
        if self.ring is not None and lane_shape != self.ring.lane_shape:
            raise BadShape(
                f"the storage has lanes of shape {[*self.ring.lane_shape]}; got {[*lane_shape]}"
            )
        return self._adopt(records, lane_shape, partial=False)

    def _adopt(
        self, records: SplitRecords, lane_shape: tuple[int, ...], *, partial: bool
    ) -> Values:
        """Check `records`, and add the columns that they need. Returns their values."""
        schema = widened(self.columns.schema, records.schema, self.ndim, indexed=self.indexed)
        values = conformed(schema or self.columns.schema, records, partial=partial)
        if schema is not None:
            finish(apply, [*self._plan_layout(schema, lane_shape)[1], self._rebuild])
        return values

    def _plan_layout(
        self, schema: Schema, lane_shape: tuple[int, ...], lines: Mapping[Path, int] | None = None
    ) -> tuple[Table, list[Edit]]:
        if schema == self.columns.schema:  # so compiled graphs stay valid
            return self.columns, []
        ring = self.ring or Ring(self.max_size, lane_shape, self.device)
        table = self.columns.with_schema(schema, ring, lines or {})
        edits = [edit for index in self.indexes.values() for edit in index.plan_layout(ring, table)]

        def take_up() -> None:
            self.ring, self.columns, ring.evicts = ring, table, bool(table.nexts)
            self._paths_of.clear()

        return table, [take_up, *edits]

    def _rebuild(self, *indexes: DeviceIndex) -> None:
        """These, or else all."""
        for index in (indexes or self.indexes.values()) if self.ring else ():
            index.rebuild()

    # Indexes

    def index(self, name: str) -> Any:
        return self.indexes[name]

    def find_index(self, kind: type[Index], config: Config) -> str | None:
        found = self.indexes.items()
        return next((n for n, i in found if (i.kind, i.config) == (kind.kind, config)), None)

    def add_index(self, kind: type[Index], config: Config) -> str:
        with self.change() as outcome:
            for name in [name for name, owner in self.owners.items() if owner() is None]:
                self.indexes.pop(name, None)
                del self.owners[name]
            self._serial += 1
            name = f"{kind.kind}-{self._serial}"
            outcome.if_failed(self.indexes.pop, name, None)
            self._add_index(name, kind.kind, config)
        return name

    def _add_index(self, name: str, kind: str, config: Config) -> None:
        index = _INDEXES[kind](config, self.faults, self.device)
        if self.ring is not None:
            apply([*index.plan_layout(self.ring, self.columns), index.rebuild])
        self.indexes[name] = index

    def restore_index(self, name: str, saved: dict[str, Any]) -> None:
        with self.change() as outcome:
            index = self.indexes[name]
            if saved["kind"] != index.kind:
                raise ValueError(f"expected saved {index.kind}; got {saved['kind']}")
            outcome.if_done(apply, index.plan_restore(saved["arrays"]))
            outcome.if_done(self._rebuild, index)

    # Saving

    def snapshot(self) -> Snapshot:
        """Held. An ordinary storage's, whose tensors may be views. It waits."""
        self.wait()
        kinds = self.columns.kinds
        saved = kinds.description(with_limit=False) | {"max_size": self.max_size, "ndim": self.ndim}
        saved |= {"lane_shape": None, "head": 0, "write_count": 0, "schema": None, "fields": []}
        saved |= {"many_writers": False, "taking_turns": False}
        saved["stamps"] = torch.zeros(0, dtype=torch.int64, device=CPU)
        return (
            saved if self.ring is None else saved | snapshots.snapshot_of(self.ring, self.columns)
        )

    def restore(self, saved: Snapshot) -> None:
        """Copy the records into the tensors that are there, so that captured graphs stay valid."""
        given = self.max_size, self.ndim, self.columns.kinds
        loaded = snapshots.Loaded(saved, *given, indexed=self.indexed)
        with self.change() as outcome:
            if loaded.schema is None:
                outcome.if_done(apply, self._plan_clear(keep_write_count=False))
                return
            if self.ring is not None:
                loaded.check_layout(self.ring, self.columns)
            table, edits = self._plan_layout(loaded.schema, loaded.lane_shape, loaded.pool_sizes())
            loaded.check_pools(table)
            outcome.if_done(apply, [*edits, lambda: loaded.fill(self.written_ring(), table)])
            outcome.if_done(self._rebuild)

    def __reduce__(self) -> tuple[Any, ...]:
        made_with = self.max_size, self.ndim, self.columns.kinds, str(self.device)
        return _on_device_if_present, made_with, self.atomically(self._pickled)

    def _pickled(self) -> dict[str, Any]:
        indexes = {name: index.snapshot() for name, index in self.indexes.items()}
        records = map_tensors(self.snapshot(), lambda tensor: tensor.to(CPU, copy=True))
        return {"indexed": self.indexed, "serial": self._serial, "rows": records, "states": indexes}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        self.indexed, self._serial = saved["indexed"], saved["serial"]
        self.restore(saved["rows"])
        for name, state in saved["states"].items():
            self._add_index(name, state["kind"], state["config"])
            self.restore_index(name, state)


def _on_device_if_present(max_size: int, ndim: int, kinds: Kinds, device: str) -> DeviceStore:
    return DeviceStore(max_size, ndim, kinds, if_present(device))
