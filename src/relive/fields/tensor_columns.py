"""Records of one schema, held as one column for each leaf, whatever kind of field keeps it."""

from __future__ import annotations

import errno
import functools
import math
import warnings
from collections.abc import Callable, Sequence, Sized
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from relive import _native
from relive.engine.arena import Arena
from relive.engine.columns import (
    Change,
    Checked,
    Columns,
    Encoded,
    Keys,
    Sources,
    copy_fields,
    match_nothing,
)
from relive.engine.memory import describe_size
from relive.engine.ring import VIEWED, Ring, period_of
from relive.fields.base import Field, Place, Values
from relive.fields.encoder import Encoder, storable
from relive.fields.kinds import HEAP_PREFIXES, Kinds, stored_schema
from relive.fields.reader import Gather, Reader
from relive.fields.refcounts import Refcounts, Staged
from relive.fields.tables import column_in, make_table, model_table, pack
from relive.fields.torch_table import TorchTable
from relive.fields.views import Views
from relive.heap.heap import Heap, HeapFull
from relive.records.schema import Leaf, from_json, to_json
from relive.records.structure import (
    NONE_KIND,
    Branch,
    Path,
    class_names,
    describe,
    find_class,
    leaves,
)
from relive.runtime.devices import CPU
from relive.runtime.errors import NotStored
from relive.runtime.torch_modes import ordinary_tensors, writing_any_tensor

T = TypeVar("T")
_NO_ROOM = (errno.ENOSPC, errno.ENOMEM)


class TensorColumns(Columns):
    """Columns lie in the arena, or `outside` it: on an accelerator, or in tensors that users own.

    `schema` is that of the records as they are written and read. `fields` are those that keep
    their keys otherwise than densely, and `tensors` are the columns as they are stored.

    The manifest holds `schema`, the kinds' description, and for each column in the arena its block
    and offset in `places`.
    """

    grows = False
    encoder: Encoder

    def __init__(self, device: torch.device | None, kinds: Kinds | None = None) -> None:
        self.kinds = kinds = kinds or Kinds()
        self.device = CPU if kinds.use_heaps else device  # None: that of the first write
        self.has_views = self.takes_hooks = kinds.are_dense
        self.schema: Any = None
        self.tensors: dict[Path, Tensor] = {}
        self.table: Any = None
        self._views = Views()

    def map(self, arena: Arena, ring: Ring) -> None:
        self.ring = ring
        self.outside: dict[Path, Tensor] = arena.held or {}
        self._views.owned = self.outside
        self.wraps = arena.meta.get("wraps", False)
        self._indexed: bool = arena.meta["indexed"]
        self.fields: list[Field] = []
        self._refcounts: Refcounts | None = None
        self.schema, self.table, self.tensors, self.match = None, None, {}, match_nothing
        if (described := arena.meta.get("schema")) is not None:
            self._map_schema(arena, self._storable(from_json(described)))
        arena.meta.update(self.kinds.description(with_limit=True) | _format_of(self.schema))
        self._encoded = {path for field in self.fields for path in field.paths}
        self.compacts = ring.depends_on_next_row
        is_native = isinstance(self.table, _native.Table)
        self.writes_natively = is_native and not self.fields
        gathers_natively = is_native and all(field.gathers_natively for field in self.fields)
        self.native_columns = self.reader.numbers if gathers_natively else {}
        model = model_table(self.schema, ring, indexed=self._indexed) if self.fields else None
        basis, paths = (described, self._indexed, self.kinds), [*self.tensors]
        self.encoder = Encoder(
            self.kinds, ring.ndim, self._indexed, basis, self.schema, paths, self.fields, model
        )

    def _map_schema(self, arena: Arena, schema: Any) -> None:
        ring, fields = self.ring, self.kinds.fields(schema)
        stored = stored_schema(schema, fields)
        self.schema, self.fields, self.tensors = schema, fields, _find_tensors(arena, ring, stored)
        self.record_bytes = sum(leaf.nbytes for _, leaf in leaves(schema))
        inside = sum(arena[name].nbytes for name in arena.names("rows/"))
        self._row_bytes = (inside + sum(t.nbytes for t in self.outside.values())) // ring.capacity
        options = {"movable": self.wraps, "on_disk": arena.memory.on_disk, "indexed": self._indexed}
        self.table = table = make_table(stored, [*self.tensors.values()], ring, **options)
        numbers = {path: number for number, path in enumerate(self.tensors)}
        flat = {p: self.tensors[p].view(ring.capacity, -1) for field in fields for p in field.paths}
        self._numbers = [[numbers[path] for path in field.paths] for field in fields]
        for field, own in zip(fields, self._numbers, strict=True):
            field.map(Place(arena, ring, table, own, [flat[path] for path in field.paths]))
        referring = [
            (p, field.heap.native) for field in fields if field.heap for p in field.referring
        ]
        self._referring = [numbers[path] for path, _ in referring]
        if referring:
            self._refcounts = Refcounts(arena, ring, table, [(flat[p], h) for p, h in referring])
        self.match = match_nothing if fields else table.match
        self.write = (self._refcounts or table).write  # type: ignore[method-assign]
        decoded = [p for p in zip(fields, self._numbers, strict=True) if not p[0].gathers_natively]
        self.gather: Gather = (
            functools.partial(_gather, table.read_some, decoded) if decoded else table.read_some
        )
        self.reader = Reader(self.gather, schema, self.device)

    def check(self, data: Any, lead_dims: int, swap: int = 0, *, partial: bool = False) -> Checked:
        if type(data) is Encoded:
            if data.terms == (self.encoder.basis, lead_dims, swap, partial):
                return data.checked
            data = data.data
        return self.encoder(data, lead_dims, swap, partial)

    def grow(self, arena: Arena, checked: Checked) -> None:
        if self.device is None:
            self.device = next(value.device for value in checked.values if value is not None)
        self._allocate(arena, checked.schema, known=set(self.tensors))

    def wrap(self, arena: Arena, schema: Any, tensors: dict[Path, Tensor]) -> None:
        """Draft columns that are the user's own tensors."""
        arena.hold(tensors)
        arena.meta.update(schema=to_json(self._storable(schema)), places=[], wraps=True)

    def stage(
        self, checked: Checked, change: Change, slots: Tensor | None, *, partial: bool = False
    ) -> Sized:
        records, values = math.prod(checked.lead), [*checked.values]
        if self.ring.counters[VIEWED] and partial:
            given = zip(self.tensors, values, strict=True)
            self._views.overwriting([path for path, value in given if value is not None])
        if self._refcounts is not None:
            slots, written = self._each_once(slots, records)
            self._refcounts.begin(int(written.numpy().max(initial=-1)) + 1)
        for number, encoded in enumerate(checked.encoded):
            write = functools.partial(_write_field, encoded, slots)
            columns = self._with_room(number, write, change)
            for column, value in zip(self._numbers[number], columns, strict=True):
                values[column] = value
        rows: Sized | None = self.table.match_fields(values, records, partial)
        if rows is None:  # strided, on another device, or a view of these very columns
            fresh = {"device": CPU, "copy": True, "memory_format": torch.contiguous_format}
            values = [None if value is None else value.to(**fresh) for value in values]
            rows = self.table.match_fields(values, records, partial)
        if rows is None:
            raise TypeError("the data holds a tensor whose values cannot be read")
        if self._refcounts is not None:
            self._refcounts.staged = Staged(rows, written, [values[n] for n in self._referring])
        return rows

    def _each_once(self, slots: Tensor | None, records: int) -> tuple[Tensor, Tensor]:
        """A write's slots, with -1 for each record that a later one replaces; and the others."""
        ring = self.ring
        if slots is None:
            slots = ring.slots_from(ring.cursor, records // ring.lanes)
            if records <= ring.capacity:
                return slots, slots
        given = slots.numpy().ravel()
        distinct, from_end = np.unique(given[::-1], return_index=True)
        kept = np.full(records, -1)
        kept[records - 1 - from_end] = distinct
        return torch.from_numpy(kept), torch.from_numpy(distinct[distinct >= 0])

    def _with_room(self, number: int, act: Callable[[Field, bool], T], change: Change) -> T:
        """`act(field, cannot_grow)`, with its heap grown as needed, which remakes the fields."""
        refusal: Exception | None = None
        while True:
            try:
                return act(self.fields[number], refusal is not None)
            except HeapFull as full:
                needed = full.needed
            if refusal is not None:
                raise refusal
            try:
                self._add_chunk(self.fields[number], needed, change)
            except (MemoryError, OSError) as error:
                if isinstance(error, OSError) and error.errno not in _NO_ROOM:
                    raise  # such as a signal handler's TimeoutError
                refusal = error

    def _add_chunk(self, field: Field, needed: int, change: Change) -> None:
        assert field.heap is not None
        limit, heaps = self.kinds.max_bytes, self._heaps()
        left = math.inf if limit is None else limit - sum(heap.capacity for heap in heaps)
        if not (nbytes := field.heap.next_chunk(needed, left / len(heaps))):
            raise MemoryError(
                f"no room for {needed:,} more bytes of {describe(field.referring[0])} within "
                f"max_bytes, {describe_size(limit or 0)}; raise it, or lower max_size"
            )
        with change():
            field.heap.add_chunk(nbytes)

    def _heaps(self) -> list[Heap]:
        return [field.heap for field in self.fields if field.heap is not None]

    def compact(self, slots: Tensor) -> None:
        assert self._refcounts is not None
        self._refcounts.begin()
        for field in self.fields:
            field.compact(slots)
        self._refcounts.end()

    def detach(self, slots: Tensor, change: Change) -> None:
        if self._refcounts is None:
            return
        self._refcounts.begin()
        for number in range(len(self.fields)):
            self._with_room(number, lambda f, full: f.detach(slots, cannot_grow=full), change)
        self._refcounts.end()

    def clear(self) -> None:
        if self._refcounts is not None:
            self._refcounts.clear()

    def held_bytes(self) -> int:
        if self.schema is None or self.kinds.are_dense:
            return super().held_bytes()
        in_rows: int = self._row_bytes * self.ring.touched_slots
        return in_rows + sum(heap.held_bytes for heap in self._heaps())

    def stats(self) -> dict[str, Any]:
        if self.kinds.are_dense:
            return {}
        held, plain = self.held_bytes(), self.ring.stored() * self.record_bytes
        return {"bytes_held": held, "bytes_plain": plain, "saving": plain / max(held, 1)}

    def overwriting(self) -> None:
        self._views.overwriting(self.tensors)

    def write_at(self, rows: Any, slots: Tensor) -> None:
        (self._refcounts or self.table).write_at(rows, slots)

    def read(self, slots: Tensor, sources: Sources | None = None, keys: Keys | None = None) -> Any:
        if self.table is None:
            raise NotStored("nothing has been written to the storage yet")
        return self.reader.read(slots, sources, keys, self.ring.stored())

    def unlocked_reader(
        self, slots: Tensor, sources: Sources | None, keys: Keys | None
    ) -> Callable[[], Any] | None:
        if self.wraps or self.table is None:
            return None
        return functools.partial(self.reader.read, slots, sources, keys, self.ring.stored())

    def read_key(self, path: Path, slots: Tensor) -> Any:
        if path not in self.tensors:
            return None
        return self.gather(slots, self.ring.stored(), [self.reader.numbers[path]])[0]

    def entries(self, paths: Sequence[Path], slots: Tensor) -> dict[Path, Any]:
        entries, numbers = dict.fromkeys(paths), self.reader.numbers
        stored = [path for path in entries if path in numbers]
        values = self.gather(slots, self.ring.stored(), [numbers[p] for p in stored])
        entries.update(zip(stored, values, strict=True))
        return entries

    def is_addressable(self, paths: Sequence[Path]) -> bool:
        return not isinstance(self.table, TorchTable) and self._encoded.isdisjoint(paths)

    def address(self, path: Path) -> Tensor | None:
        if path not in self.tensors or path in self._encoded:
            return None
        tensor = self.tensors[path]
        return tensor.view(self.ring.capacity, *tensor.shape[self.ring.ndim :])

    def view(self, index: tuple[Any, ...], swap: int) -> Any:
        """Writable views of the stored records, for an index of integers and slices."""
        if self.schema is None or not self.has_views:
            return None
        shape = torch.empty(self.ring.shape, device="meta").transpose(0, swap)[index].shape
        return self.reader.build([self.view_of(path, index, swap) for path in self.tensors], shape)

    def view_of(self, path: Path, index: tuple[Any, ...], swap: int) -> Tensor:
        self.ring.counters[VIEWED] = 1
        tensor = self.tensors[path]
        with ordinary_tensors():
            within = (slice(None),) * (tensor.ndim - self.ring.ndim) if ... in index else ()
            stored = tensor[: self.ring.length]
            return self._views.of(path, stored.transpose(0, swap)[index + within], stored)

    def view_of_capacity(self, path: Path) -> Tensor:
        """A writable view of one field in every slot, filled or not."""
        self.ring.counters[VIEWED] = 1
        with ordinary_tensors():
            return self._views.of(path, self.tensors[path][:], self.tensors[path])

    def view_of_key(self, path: Path, swap: int) -> Tensor | None:
        if path not in self.tensors or path in self._encoded:
            return None
        self.ring.counters[VIEWED] = 1
        with ordinary_tensors():
            stored = self.tensors[path][: self.ring.length]
            return self._views.of_key(path, stored.transpose(0, swap), stored)

    def view_edits(self, path: Path) -> int:
        return self._views.edits(path)

    def classes(self) -> list[type]:
        return [find_class(name) for name in class_names(self.schema) if "<locals>" not in name]

    def snapshot(self) -> dict[str, Any]:
        saved = self.kinds.description(with_limit=False) | _format_of(self.schema)
        saved["schema"] = None if self.schema is None else to_json(self.schema)
        saved["fields"] = [tensor[: self.ring.length] for tensor in self.tensors.values()]
        if self.kinds.use_heaps:
            # No recount here: a signal handler may have interrupted the write that is counting.
            counted = self._refcounts is not None and not self._refcounts.dirty
            saved["pools"] = [f.snapshot(counted=counted) for f in self.fields if f.referring]
        return saved

    def restore(self, arena: Arena, ring: Ring, saved: dict[str, Any]) -> Callable[[], None] | None:
        if "schema" not in saved:
            raise ValueError("the saved storage holds Python objects, and this one holds tensors")
        self.kinds.check_same_layout(Kinds.described_in(saved))
        if self.wraps and arena.memory.shared:  # a kill could leave its tensors half overwritten
            raise ValueError("a TensorStorage must be loaded before it is shared")
        for prefix in ("rows/", *HEAP_PREFIXES):
            arena.drop(prefix)
        arena.meta.update(schema=None, places=[])
        if saved["schema"] is None:
            if self.wraps or ring.length:
                raise ValueError("the saved storage has no fields")
            return None
        schema = self._storable(from_json(saved["schema"]))
        stored = stored_schema(schema, fields := self.kinds.fields(schema))
        self._check_saved(schema, stored, saved["fields"], ring)
        self.device = self.device or CPU
        kept = set(self.outside) if self.wraps else set()
        self._allocate(arena, schema, known=kept)
        targets = _find_tensors(arena, ring, stored)
        targets = {path: tensor.data[: ring.length] for path, tensor in targets.items()}
        # No failure may leave the user's own tensors half changed, so they are written last.
        staged = {path: torch.empty_like(targets[path]) for path in kept}
        copy_fields(saved["fields"], [*(targets | staged).values()])
        with_heaps = [field for field in fields if field.referring]
        for field, pool in zip(with_heaps, saved.get("pools", ()), strict=True):
            field.restore(arena, pool)
        if not staged:
            return self._recount if with_heaps else None

        @writing_any_tensor
        def overwrite() -> None:
            self.overwriting()
            copy_fields([*staged.values()], [targets[path] for path in staged])

        return overwrite

    def _recount(self) -> None:
        assert self._refcounts is not None
        self._refcounts.invalidate()
        self._refcounts.repair()

    def why_unshareable(self) -> str | None:
        if self.device not in (None, CPU):
            return f"its records are on {self.device}"
        if isinstance(self.table, TorchTable):
            return "the tensors that it wraps are not contiguous"
        return None

    def prepare_to_share(self) -> None:
        self.device = CPU
        for path, tensor in self.outside.items():
            storage = tensor.untyped_storage()
            if not (storage.is_shared() or storage.resizable()):
                message = (
                    f"{describe(path)} moves to shared memory; its former owner sees no more writes"
                )
                warnings.warn(message, stacklevel=4)
            tensor.share_memory_()  # type: ignore[no-untyped-call]

    def blank(self) -> TensorColumns:
        return TensorColumns(self.device, self.kinds)

    def _check_saved(self, schema: Any, stored: Any, fields: list[Any], ring: Ring) -> None:
        saved = dict(leaves(schema))
        if len(saved) != len(fields):
            raise ValueError("the saved fields do not match their description")
        for (path, leaf), values in zip(leaves(stored), fields, strict=True):
            if (values.dtype, values.shape) != (leaf.dtype, (*ring.shape, *leaf.shape)):
                raise ValueError(f"the saved values of {describe(path)} do not match their schema")
        if self.schema is None:
            return
        if ring.lane_shape != self.ring.lane_shape:
            raise ValueError(f"the saved lanes are {ring.lane_shape}, not {self.ring.lane_shape}")
        ours = dict(leaves(self.schema))
        for path in ours | saved:
            here, there = (_summary(fields.get(path)) for fields in (ours, saved))
            both = path in ours and path in saved
            if here != there and (both or not (ours.get(path) or saved[path]).optional):
                raise ValueError(f"{describe(path)} is {here} here, but {there} in the saved data")

    def _storable(self, schema: Any) -> Any:
        return storable(schema, indexed=self._indexed)

    def _allocate(self, arena: Arena, schema: Any, known: set[Path]) -> None:
        stored = stored_schema(schema, self.kinds.fields(schema))
        new = [(path, leaf) for path, leaf in leaves(stored) if path not in known]
        lane_shape = tuple(arena.meta["lane_shape"])
        shape = (period_of(arena.meta["max_size"], lane_shape), *lane_shape)
        places = arena.meta.setdefault("places", [])
        arena.meta["schema"] = to_json(schema)
        if self.device != CPU:
            tensors = {
                path: torch.zeros(shape + leaf.shape, dtype=leaf.dtype, device=self.device)
                for path, leaf in new
            }
            arena.hold((arena.held or {}) | tensors)
            return
        blocks = pack([leaf for _, leaf in new])
        arena.memory.require(math.prod(shape) * sum(row for row, _ in blocks))
        for row, offsets in blocks:
            name = f"rows/{len(arena.names('rows/'))}"
            arena.create(name, np.uint8, math.prod(shape) * row)
            places += [[[*new[number][0]], name, offset] for number, offset in offsets.items()]


def _find_tensors(arena: Arena, ring: Ring, stored: Any) -> dict[Path, Tensor]:
    places = {tuple(path): (block, offset) for path, block, offset in arena.meta["places"]}
    return {
        path: column_in(arena[places[path][0]], places[path][1], leaf, ring)
        if path in places
        else arena.held[path]
        for path, leaf in leaves(stored)
    }


def _write_field(encoded: Any, slots: Tensor | None, field: Field, cannot_grow: bool) -> Values:
    return field.write(encoded, slots, cannot_grow=cannot_grow)


def _gather(
    read: Gather,
    decoded: list[tuple[Field, list[int]]],
    slots: Tensor,
    stored: int,
    chosen: list[int],
) -> list[Tensor]:
    values = read(slots, stored, chosen)
    for field, numbers in decoded:
        if places := [place for place, number in enumerate(chosen) if number in numbers]:
            for place, value in zip(places, field.gather([values[p] for p in places]), strict=True):
                values[place] = value
    return values


def _format_of(schema: Any) -> dict[str, int]:
    """Format 1 has no None among its containers."""
    return {"format": 2} if _has_none(schema) else {}


def _has_none(tree: Any) -> bool:
    if not isinstance(tree, Branch):
        return False
    return tree.kind == NONE_KIND or any(map(_has_none, tree.children.values()))


def _summary(leaf: Leaf | None) -> str:
    return "absent" if leaf is None else f"{leaf.dtype} {list(leaf.shape)}"
