"""A resident storage's records as an ordinary storage's snapshot, and back."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from relive.device.edits import apply, take
from relive.device.ring import OTHER_WRITERS, Ring
from relive.device.shared_next import SharedNext
from relive.device.table import Table
from relive.engine.columns import Snapshot
from relive.engine.ring import HEAD, NEW_WRITER, TOUCHED, WRITTEN
from relive.engine.store import Store
from relive.fields.kinds import Kinds
from relive.fields.shared_next import FOLLOWING
from relive.fields.snapshots import check_same_leaves, format_of
from relive.fields.tensor_columns import TensorColumns
from relive.records.schema import to_json
from relive.records.structure import Path, leaves
from relive.runtime.devices import CPU, send

_CHUNK_BYTES = 32 << 20  # of a load, which takes little of the device's memory


def saved_slots(ring: Ring) -> slice | Tensor:
    """The stored slots, as a snapshot has them. That has no gap, so after one, oldest first."""
    head, tail = int(ring.head), int(ring.tail)
    if tail == max(head - ring.rows, 0):
        return slice((head - tail) * ring.lanes)
    return ring.slots_from(ring.tail, head - tail)


def snapshot_of(ring: Ring, table: Table) -> Snapshot:
    """The entries that depend on the records. Its tensors may be views."""
    slots, head = saved_slots(ring), int(ring.head)
    stamps = ring.stamps[: ring.rows].cpu()
    stamps = stamps[: int(stamps.count_nonzero())]
    if isinstance(slots, Tensor):  # the records move, as in `engine.ring.Ring.keep`
        rows = slots[:: ring.lanes].cpu() // ring.lanes
        head, breaks = len(rows), stamps[rows] & NEW_WRITER
        stamps = (stamps & ~NEW_WRITER) + 1
        stamps[:head] |= breaks
    fields, pools = [], {}
    for path, _ in leaves(table.schema):
        if path in table.nexts:
            values, pools[path] = _links_and_lines(table.nexts[path], ring, slots)
        else:
            values = table.columns[path].as_kept(table.columns[path].values[slots])
        fields.append(values.view(min(head, ring.rows), *ring.lane_shape, *values.shape[1:]))
    in_order = (field.referring[0] for field in table.kinds.fields(table.schema) if field.referring)
    return format_of(table.schema) | {
        "lane_shape": list(ring.lane_shape),
        "head": head,
        "write_count": int(ring.written),
        "many_writers": bool(ring.next_break),
        "stamps": stamps,
        "schema": to_json(table.schema),
        "fields": fields,
        "pools": [{"tables": [[pools[path]]] if len(pools[path]) else []} for path in in_order],
    }


def _links_and_lines(
    shared: SharedNext, ring: Ring, slots: slice | Tensor
) -> tuple[Tensor, Tensor]:
    links = shared.links[slots]
    differs = links != ring.moved(ring.arange(ring.capacity)[slots], 1)
    lines = take(shared.column.values, links[differs]).cpu().flatten(1).view(torch.uint8)
    return torch.where(differs, differs.cumsum(0), FOLLOWING).int(), lines


class Loaded:
    """A snapshot's records in an ordinary store of this object's own, which has checked them."""

    def __init__(
        self, saved: Snapshot, max_size: int, ndim: int, kinds: Kinds, *, indexed: bool
    ) -> None:
        self._columns = TensorColumns(CPU, replace(kinds, max_bytes=None))
        self._store = store = Store(max_size, ndim, self._columns)
        if indexed:
            store.mark_indexed()
        store.restore(saved)
        self._ring, self._many_writers = store.ring, bool(saved["many_writers"])
        self.schema, self.lane_shape = self._columns.schema, store.ring.lane_shape
        shared = (path for field in self._columns.fields for path in field.referring)
        self._lines = {path: self._count_lines(path) for path in shared}

    def _count_lines(self, path: Path) -> int:
        """At least as many as this key takes of a pool."""
        ring = self._ring
        differs = self._columns.tensors[path][: ring.length] != FOLLOWING
        return int(differs.sum() - differs[ring.cursor - 1].sum()) if ring.length else 0

    def pool_sizes(self) -> dict[Path, int]:
        """The lines that a full storage of such records would take."""
        rows, length = self._ring.rows, max(self._ring.length, 1)
        return {path: -(-lines * rows // length) for path, lines in self._lines.items()}

    def check_layout(self, ring: Ring, table: Table) -> None:
        if ring.lane_shape != self.lane_shape:
            raise ValueError(f"the saved lanes are {self.lane_shape}, not {ring.lane_shape}")
        assert self.schema is not None
        check_same_leaves(table.schema, self.schema)

    def check_pools(self, table: Table) -> None:
        if any(table.nexts[path].lines < lines for path, lines in self._lines.items()):
            line_bytes = sum(shared.column.row_bytes for shared in table.nexts.values())
            raise ValueError(
                "the saved next values do not fit in share_next's pool; load them into a storage "
                f"with max_bytes={max(self._lines.values()) * line_bytes} or more"
            )

    def fill(self, ring: Ring, table: Table) -> None:
        """Write the steps again, oldest first. It can be repeated."""
        saved, paths = self._ring, [path for path, _ in leaves(self.schema)]
        head, tail = saved.counters[HEAD], saved.counters[HEAD] - saved.length
        most = max(_CHUNK_BYTES // max(self._columns.record_bytes * ring.lanes, 1), 1)
        ring.head.fill_(tail)
        ring.tail.fill_(tail)
        apply(table.plan_clear())
        for first in range(tail, head, most):
            steps = min(most, head - first)
            values = self._columns.entries(paths, saved.slots_from(first % ring.rows, steps))
            encoded, _ = table.encode({path: send(v, ring.device) for path, v in values.items()})
            apply(table.plan_append(ring.append(steps, None), encoded)[1])
            ring.head.add_(steps)
        stamps = torch.from_numpy(saved.stamps[: saved.counters[TOUCHED]])
        ring.stamps.zero_()[: len(stamps)].copy_(stamps)
        ring.written.fill_(saved.counters[WRITTEN])
        ring.next_break.fill_(OTHER_WRITERS * self._many_writers)
