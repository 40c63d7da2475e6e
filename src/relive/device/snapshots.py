"""A resident storage's records as an ordinary storage's snapshot, and back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from relive.device.edits import take
from relive.device.ring import Ring
from relive.device.shared_next import SharedNext
from relive.device.table import Table, Values
from relive.engine.columns import Snapshot
from relive.engine.ring import NEW_WRITER
from relive.engine.store import Store
from relive.fields.kinds import Kinds
from relive.fields.shared_next import FOLLOWING
from relive.fields.snapshots import format_of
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


def on_host(
    saved: Snapshot, max_size: int, ndim: int, kinds: Kinds, *, indexed: bool = False
) -> Store:
    """An ordinary store with the `saved` records. Making it checks them."""
    store = Store(max_size, ndim, TensorColumns(CPU, replace(kinds, max_bytes=None)))
    if indexed:
        store.mark_indexed()
    store.restore(saved)
    return store


def lines_needed(host: Store) -> dict[Path, int]:
    """Held. For each shared key, at least as many as the next values that need a line."""
    ring, columns = host.ring, host.columns
    assert isinstance(columns, TensorColumns)
    needed = {}
    for path in (path for field in columns.fields for path in field.referring):
        differs = columns.tensors[path][: ring.length] != FOLLOWING
        needed[path] = int(differs.sum() - differs[ring.cursor - 1].sum()) if ring.length else 0
    return needed


def steps_of(host: Store, device: torch.device) -> Iterator[tuple[int, Values]]:
    """Held. Its steps, oldest first and so many at a time."""
    ring, columns = host.ring, host.columns
    paths = [path for path, _ in leaves(columns.schema)]
    most = max(_CHUNK_BYTES // max(columns.record_bytes * ring.lanes, 1), 1)
    for done in range(0, ring.length, most):
        steps = min(most, ring.length - done)
        slots = ring.slots_from((ring.cursor - ring.length + done) % ring.period, steps)
        yield steps, {path: send(v, device) for path, v in columns.entries(paths, slots).items()}
