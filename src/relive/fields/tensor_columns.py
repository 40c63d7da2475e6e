"""Records of one schema, held as one column for each leaf, whatever kind of field keeps it."""

from __future__ import annotations

import errno
import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive import _native
from relive.engine.arena import Arena
from relive.engine.columns import (
    Change,
    Checked,
    Columns,
    Encoded,
    Keys,
    OverLimit,
    Snapshot,
    Sources,
    copy_fields,
    match_nothing,
)
from relive.engine.memory import describe_size
from relive.engine.ring import EDITS, VIEWED, Ring
from relive.fields.base import Field, Place, Values
from relive.fields.encoder import Encoder, storable
from relive.fields.kinds import HEAP_PREFIXES, Kinds, stored_schema
from relive.fields.layout import BLOCKS, add_columns, bytes_per_slot, find_columns, move_rows
from relive.fields.reader import Reader
from relive.fields.refcounts import Refcounts
from relive.fields.snapshots import check_columns, check_same_leaves, format_of
from relive.fields.tables import make_table
from relive.fields.torch_table import TorchTable
from relive.fields.variable import VariableField
from relive.fields.views import Views
from relive.heap.heap import Heap, HeapFull
from relive.records.schema import Schema, from_json, to_json
from relive.records.structure import (
    Path,
    class_names,
    describe,
    find_class,
    leaves,
)
from relive.records.variable import Packed
from relive.runtime import callers
from relive.runtime.devices import CPU
from relive.runtime.errors import NotStored, TooLarge
from relive.runtime.torch_modes import ordinary_tensors, writing_any_tensor

T = TypeVar("T")
_NO_ROOM = (errno.ENOSPC, errno.ENOMEM)


class TensorColumns(Columns):
    """Columns lie in the arena, or `outside` it: on an accelerator, or in tensors that users own.

    `schema` is that of the records as they are written and read. `fields` are those that keep
    their keys otherwise than densely, and `tensors` are the columns as they are stored.
    The manifest holds `schema` and the kinds' description.
    """

    grows = False
    encoder: Encoder
    _dense_bytes = 0
    _variable: VariableField | None = None

    def __init__(self, device: torch.device | None, kinds: Kinds | None = None) -> None:
        self.kinds = kinds = kinds or Kinds()
        self.device = CPU if kinds.use_heaps else device  # None: that of the first write
        self.has_views = self.takes_hooks = kinds.are_dense
        self.schema: Schema | None = None
        self.tensors: dict[Path, Tensor] = {}
        self._views = Views()
        self._memory: dict[Any, Any] = {}  # see `Write`

    def map(self, arena: Arena, ring: Ring) -> None:
        self.ring = ring
        self.outside: dict[Path, Tensor] = arena.held or {}
        self._views.owned = self.outside
        self.wraps = arena.meta.get("wraps", False)
        self._indexed: bool = arena.meta["indexed"]
        self.fields: list[Field] = []
        self._numbers: dict[Path, int] = {}
        self._refcounts: Refcounts | None = None
        self._variable = None
        self.schema, self.table, self.tensors, self.match = None, None, {}, match_nothing
        if (described := arena.meta.get("schema")) is not None:
            self._map_schema(arena, self._storable(from_json(described)))
        arena.meta.update(self.kinds.description(with_limit=True) | format_of(self.schema))
        self._encoded = {path for field in self.fields for path in field.paths}
        self.has_views = self.takes_hooks = self.kinds.are_dense and not self.fields
        self.compacts = ring.depends_on_next_row
        self.decodes_slowly = self.table is not None and self.reader.decodes_slowly
        is_native = isinstance(self.table, _native.Table)
        self.writes_natively = is_native and not self.fields
        gathers_natively = is_native and all(field.gathers_natively for field in self.fields)
        self.native_columns = self._numbers if gathers_natively else {}
        layout = self.kinds, self.schema, self.fields, ring
        self.encoder = Encoder(*layout, self._memory, indexed=self._indexed)

    def _map_schema(self, arena: Arena, schema: Schema) -> None:
        ring, fields = self.ring, self.kinds.fields(schema)
        stored = stored_schema(schema, fields)
        self.schema, self.fields = schema, fields
        self.tensors = tensors = find_columns(arena, ring, stored)
        self._dense_bytes = sum(leaf.nbytes for _, leaf in leaves(schema) if not leaf.form)
        self._variable = next((f for f in fields if isinstance(f, VariableField)), None)
        self._slot_bytes = bytes_per_slot(arena, ring)
        options = {"movable": self.wraps, "on_disk": arena.memory.on_disk, "indexed": self._indexed}
        self.table = table = make_table(stored, [*tensors.values()], ring, **options)
        self._numbers = {path: number for number, path in enumerate(tensors)}
        for field in fields:
            flat = [tensors[path].view(ring.capacity, -1) for path in field.paths]
            field.map(Place(arena, ring, table, [self._numbers[p] for p in field.paths], flat))
        if self._heaps():
            assert isinstance(table, _native.Table)
            self._refcounts = Refcounts(arena, ring, table, fields, tensors)
        self.match = match_nothing if fields else table.match
        self.write = (self._refcounts or table).write  # type: ignore[method-assign,assignment]
        self.reader = Reader(table, schema, fields, self.device)

    @property
    def record_bytes(self) -> int:
        if (field := self._variable) is None or field.heap is None:
            return self._dense_bytes
        return self._dense_bytes + 1 + field.heap.used_bytes // max(self.ring.stored(), 1)

    def check(
        self, data: object, lead_dims: int, swap: int = 0, *, partial: bool = False
    ) -> Checked:
        if type(data) is not Encoded:
            return self.encoder.check(data, lead_dims, swap, partial, None, {})
        checked = data.checked
        if data.terms != (self.encoder.basis, lead_dims, swap, partial):
            checked = self.encoder.check(data.data, lead_dims, swap, partial, None, {})
        for path, column in data.columns:
            checked = replace(checked, values=[*checked.values])
            checked.values[checked.paths.index(path)] = column
        return checked

    def encodings(self, path: Path, slots: Tensor) -> Callable[[], Mapping[bytes, Any]]:
        stored = slots[(slots >= 0) & (slots < self.ring.stored())]
        return next((f.encodings(stored) for f in self.fields if path in f.paths), dict)

    def grow(self, arena: Arena, checked: Checked) -> None:
        if self.device is None:
            devices = [value.device for value in checked.values if isinstance(value, Tensor)]
            self.device = CPU if _variable_in(checked.schema) else devices[0]
        self._allocate(arena, checked.schema, self.tensors, self.device)

    def wrap(self, arena: Arena, schema: Schema, tensors: dict[Path, Tensor]) -> None:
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
        given_fields = [n for n, encoded in enumerate(checked.encoded) if encoded is not None]
        counts = self._refcounts is not None and bool(given_fields or not partial)
        if counts:
            assert self._refcounts is not None
            slots, written = _distinct_slots(self.ring, slots, records)
            self._refcounts.begin(int(written.numpy().max(initial=-1)) + 1)
        try:
            for number in given_fields:  # by number: see `_with_room`
                write = functools.partial(_write_field, checked.encoded[number], slots)
                columns = self._with_room(number, write, change)
                for path, column in zip(self.fields[number].paths, columns, strict=True):
                    values[self._numbers[path]] = column
        except (MemoryError, OSError):
            if self.compacts and self._refcounts is not None:
                # The copies made for this write would keep the heap full. Freeing them counts as an
                # edit, since a reader without the lock may have found one.
                self.ring.counters[EDITS] += 1
                self.compact(written)
            raise
        rows: Sized | None = self.table.match_fields(values, records, partial)
        if rows is None:  # strided, on another device, or a view of these very columns
            fresh = {"device": CPU, "copy": True, "memory_format": torch.contiguous_format}
            values = [None if value is None else value.to(**fresh) for value in values]
            rows = self.table.match_fields(values, records, partial)
        if rows is None:
            raise TypeError("the data holds a tensor whose values cannot be read")
        if self._refcounts is not None:
            self._refcounts.stage(rows, written if counts else None, values)
        return rows

    def _with_room(self, number: int, act: Callable[[Field, bool], T], change: Change) -> T:
        """`act(field, cannot_grow)`, with the field's heap grown as needed.

        Growing maps the columns anew, so keep no field, table or refcounts across this call.
        """
        refusal: Exception | None = None
        while True:
            try:
                return act(self.fields[number], refusal is not None)
            except HeapFull as full:
                needed, alone = full.needed, full.alone
            if refusal is not None:
                raise refusal
            try:
                self._add_chunk(self.fields[number], needed, alone, change)
            except (MemoryError, OSError) as error:
                if isinstance(error, OSError) and error.errno not in _NO_ROOM:
                    raise  # such as a signal handler's TimeoutError
                refusal = error

    def _add_chunk(self, field: Field, needed: int, alone: int | None, change: Change) -> None:
        heap = field.heap
        assert heap is not None
        limit, heaps = self.kinds.max_bytes, self._heaps()
        left = math.inf if limit is None else limit - sum(each.capacity for each in heaps)
        if nbytes := heap.next_chunk(needed, left, len(heaps)):
            with change():
                heap.add_chunk(nbytes)
            return
        keys = " and ".join(map(describe, field.referring[:3]))
        message = (
            f"no room for {needed:,} more bytes of {keys} within max_bytes, "
            f"{describe_size(limit or 0)}; raise it, or write less at a time"
        )
        if alone is None or self.kinds.is_preset:
            raise MemoryError(message)
        if alone > heap.capacity:
            raise TooLarge(message)
        lacking = needed - (heap.capacity - heap.used_bytes)
        raise OverLimit(message, lacking, functools.partial(self._heap_bytes_of, field.referring))

    def _heap_bytes_of(self, paths: tuple[Path, ...], slots: Tensor) -> Tensor:
        (heap,) = (f.heap for f in self.fields if f.heap is not None and f.referring == paths)
        columns = (self.tensors[path].view(self.ring.capacity, -1)[slots] for path in paths)
        return torch.stack([*map(heap.bytes_of, columns)]).sum(0)

    def keep(self, arena: Arena, slots: Tensor) -> None:
        assert self._refcounts is not None
        self._refcounts.invalidate()
        move_rows(arena, self.ring, slots)

    def release(self, slots: Tensor) -> None:
        """Held. Free what the records in `slots`, which nobody will read again, keep on heaps."""
        if self._refcounts is not None:
            self.ring.counters[EDITS] += 1
            self._refcounts.release(slots)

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
        if not self.fields:
            return super().held_bytes()
        in_rows: int = self._slot_bytes * self.ring.touched_slots
        return in_rows + sum(heap.held_bytes for heap in self._heaps())

    def stats(self) -> dict[str, Any]:
        if self.has_views:
            return {}
        held, plain = self.held_bytes(), self.ring.stored() * self.record_bytes
        return {
            "bytes_held": held,
            "bytes_plain": plain,
            "saving": plain / max(held, 1),
            "heap_bytes": self.heap_bytes(),
        }

    def heap_bytes(self) -> int:
        """Held. What the records use of the heaps, as it was last counted."""
        return sum(heap.used_bytes for heap in self._heaps())

    def repair(self) -> None:
        """Held, and outside any write. Count the heaps' references again, if a kill spoilt that."""
        if self._refcounts is not None and self._refcounts.dirty:
            self._refcounts.recount()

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
        if self.decodes_slowly:
            return self.reader.copy_out(slots, sources or {}, keys, self.ring.stored())
        return functools.partial(self.reader.read, slots, sources, keys, self.ring.stored())

    def copy_out(self, slots: Tensor, keys: Keys) -> Callable[[], Any]:
        """Held. `read` in two steps. What it returns makes the batch, and needs no lock."""
        return self.reader.copy_out(slots, {}, keys, self.ring.stored())

    @property
    def ragged_paths(self) -> list[Path]:
        """Those that were declared come first, in that order."""
        found = [] if self._variable is None else self._variable.ragged
        order = self.kinds.declared
        return sorted(found, key=lambda path: order.index(path) if path in order else len(order))

    def lengths(self, path: Path, slots: NDArray[np.int64]) -> NDArray[np.int64]:
        """Held. Of a ragged key's values, which are not read."""
        assert self._variable is not None
        return self._variable.lengths(path, self.tensors[path].numpy()[slots])

    def read_key(self, path: Path, slots: Tensor) -> Any:
        if (number := self._numbers.get(path)) is None:
            return None
        return _listed(self.reader.gather(slots, self.ring.stored(), [number])[0])

    def entries(self, paths: Sequence[Path], slots: Tensor) -> dict[Path, Any]:
        entries, numbers = dict.fromkeys(paths), self._numbers
        stored = [path for path in entries if path in numbers]
        values = self.reader.gather(slots, self.ring.stored(), [numbers[p] for p in stored])
        entries.update(zip(stored, map(_listed, values), strict=True))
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
        return self.reader.build([self._view_of(path, index, swap) for path in self.tensors], shape)

    def _view_of(self, path: Path, index: tuple[Any, ...], swap: int) -> Tensor:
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

    def snapshot(self) -> Snapshot:
        saved = self.kinds.description(with_limit=False) | format_of(self.schema)
        saved["schema"] = None if self.schema is None else to_json(self.schema)
        saved["fields"] = [tensor[: self.ring.length] for tensor in self.tensors.values()]
        if self.kinds.use_heaps or self._variable is not None:
            # No recount here: a signal handler may have interrupted the write that is counting.
            counted = self._refcounts is not None and not self._refcounts.dirty
            saved["pools"] = [f.snapshot(counted=counted) for f in self.fields if f.referring]
        return saved

    def restore(self, arena: Arena, ring: Ring, saved: Snapshot) -> Callable[[], None] | None:
        if "schema" not in saved:
            raise ValueError("the saved storage holds Python objects, and this one holds tensors")
        self.kinds.check_same_layout(Kinds.described_in(saved))
        if self.wraps and arena.memory.shared:  # a kill could leave its tensors half overwritten
            raise ValueError("a TensorStorage must be loaded before it is shared")
        for prefix in (BLOCKS, *HEAP_PREFIXES):
            arena.drop(prefix)
        arena.meta.update(schema=None, places=[])
        if saved["schema"] is None:
            if self.wraps or ring.length:
                raise ValueError("the saved storage has no fields")
            return None
        schema = self._storable(from_json(saved["schema"]))
        stored = stored_schema(schema, fields := self.kinds.fields(schema))
        check_columns(saved["fields"], stored, ring)
        if self.schema is not None:
            if (lanes := self.ring.lane_shape) != ring.lane_shape:
                raise ValueError(f"the saved lanes are {ring.lane_shape}, not {lanes}")
            check_same_leaves(self.schema, schema)
        with_heaps, pools = [field for field in fields if field.referring], saved.get("pools", ())
        if len(with_heaps) != len(pools):
            raise ValueError("the saved heaps do not match their fields")
        self.device = self.device or CPU
        kept = set(self.outside) if self.wraps else set()
        self._allocate(arena, schema, kept, self.device)
        targets = find_columns(arena, ring, stored)
        targets = {path: tensor.data[: ring.length] for path, tensor in targets.items()}
        # No failure may leave the user's own tensors half changed, so they are written last.
        staged = {path: torch.empty_like(targets[path]) for path in kept}
        copy_fields(saved["fields"], [*(targets | staged).values()])
        for field, pool in zip(with_heaps, pools, strict=True):
            field.restore(arena, pool, (self.kinds.max_bytes or 0) * (len(with_heaps) == 1))
        if not staged:
            return self._recount if with_heaps else None

        @writing_any_tensor
        def overwrite() -> None:
            self.overwriting()
            copy_fields([*staged.values()], [targets[path] for path in staged])

        return overwrite

    def _recount(self) -> None:
        assert self._refcounts is not None
        self._refcounts.recount()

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
                callers.warn(message)
            tensor.share_memory_()  # type: ignore[no-untyped-call]

    def blank(self) -> TensorColumns:
        return TensorColumns(self.device, self.kinds)

    def _storable(self, schema: Schema) -> Schema:
        return storable(schema, indexed=self._indexed)

    def _allocate(
        self, arena: Arena, schema: Schema, known: Collection[Path], device: torch.device
    ) -> None:
        if (variable := _variable_in(schema)) and (device != CPU or self.wraps):
            place = "wraps the user's tensors" if self.wraps else f"is on {device}"
            raise TypeError(
                f"{describe(variable[0])} is text, None or ragged, which only a LazyTensorStorage "
                f"or LazyMemmapStorage on the CPU keeps; this storage {place}"
            )
        add_columns(arena, stored_schema(schema, self.kinds.fields(schema)), known, device)
        arena.meta["schema"] = to_json(schema)


def _variable_in(schema: Schema) -> list[Path]:
    return [path for path, leaf in leaves(schema) if leaf.form]


def _listed(gathered: Any) -> Any:
    return gathered.rows() if type(gathered) is Packed else gathered


def _write_field(encoded: object, slots: Tensor | None, field: Field, cannot_grow: bool) -> Values:
    return field.write(encoded, slots, cannot_grow=cannot_grow)


def _distinct_slots(ring: Ring, slots: Tensor | None, records: int) -> tuple[Tensor, Tensor]:
    """A write's slots, with -1 for each record that a later one replaces; and the others."""
    if slots is None:
        slots = ring.slots_from(ring.cursor, records // ring.lanes)
        if records <= ring.capacity:
            return slots, slots
    places = slots.numpy().ravel()
    if slots.ndim == 1 and records and places[0] >= 0 and (places[1:] > places[:-1]).all():
        return slots, slots
    distinct, from_end = np.unique(places[::-1], return_index=True)
    kept = np.full(records, -1)
    kept[records - 1 - from_end] = distinct
    return torch.from_numpy(kept), torch.from_numpy(distinct[distinct >= 0])
