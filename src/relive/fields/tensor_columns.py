"""Records of one schema, held as one tensor per field."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.engine.arena import Arena
from relive.engine.columns import (
    Change,
    Checked,
    Columns,
    Keys,
    Sources,
    copy_fields,
    match_nothing,
)
from relive.engine.ring import VIEWED, Ring, period_of
from relive.fields.reader import Reader
from relive.fields.tables import column_in, make_table, pack
from relive.fields.torch_table import TorchTable
from relive.fields.views import Views
from relive.records.schema import (
    INDEX_KEY,
    Leaf,
    buildable,
    conform,
    from_json,
    merge,
    split_records,
    to_json,
    without_step_name,
)
from relive.records.structure import (
    MAPPING_KINDS,
    Path,
    class_names,
    describe,
    find_class,
    leaves,
)
from relive.runtime.devices import CPU
from relive.runtime.errors import NotStored
from relive.runtime.torch_modes import ordinary_tensors, writing_any_tensor


class TensorColumns(Columns):
    """Fields lie in the arena, or `outside` it: on an accelerator, or in tensors that users own.

    The manifest holds `schema`, and for each field in the arena its block and offset in `places`.
    """

    grows = False
    has_views = True

    def __init__(self, device: torch.device | None) -> None:
        self.device = device  # None: that of the first write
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
        self._on_disk = arena.memory.on_disk
        if arena.meta.get("schema") is None:
            self.schema, self.table, self.tensors = None, None, {}
            self.match = match_nothing
            return
        self.schema = self._buildable(from_json(arena.meta["schema"]))
        self.tensors = self._find_tensors(arena, ring, self.schema)
        self.record_bytes = sum(field.nbytes for _, field in leaves(self.schema))
        self.table = self._make_table(ring)
        self.match = self.table.match
        self.write = self.table.write  # type: ignore[method-assign]
        self.reader = Reader(self.table.read_some, self.schema, self.device)

    def check(self, data: Any, lead_dims: int, swap: int = 0, *, partial: bool = False) -> Checked:
        drop_index = self._indexed and (INDEX_KEY,) not in self.tensors
        records = split_records(data, lead_dims, swap, drop_index=drop_index)
        if self.schema is None:
            schema = without_step_name(records.schema, self.ring.ndim)
        else:
            schema = merge(self.schema, records.schema)
        if schema != self.schema:
            schema = self._buildable(schema)
        values = conform(schema, records, partial=partial)
        return Checked(records.lead, values, None if schema == self.schema else schema)

    def grow(self, arena: Arena, checked: Checked) -> None:
        if self.device is None:
            self.device = next(value.device for value in checked.values if value is not None)
        self._allocate(arena, checked.schema, known=set(self.tensors))

    def wrap(self, arena: Arena, schema: Any, tensors: dict[Path, Tensor]) -> None:
        """Draft columns that are the user's own tensors."""
        arena.hold(tensors)
        arena.meta.update(schema=to_json(self._buildable(schema)), places=[], wraps=True)

    def stage(self, checked: Checked, change: Change, *, partial: bool = False) -> Sized:
        records = math.prod(checked.lead)
        if self.ring.counters[VIEWED] and partial:
            fields = zip(self.tensors, checked.values, strict=True)
            self._views.overwriting([path for path, value in fields if value is not None])
        rows: Sized | None = self.table.match_fields(checked.values, records, partial)
        if rows is None:  # strided, on another device, or a view of these very columns
            fresh = {"device": CPU, "copy": True, "memory_format": torch.contiguous_format}
            values = [None if value is None else value.to(**fresh) for value in checked.values]
            rows = self.table.match_fields(values, records, partial)
        if rows is None:
            raise TypeError("the data holds a tensor whose values cannot be read")
        return rows

    def overwriting(self) -> None:
        self._views.overwriting(self.tensors)

    def write_at(self, rows: Any, slots: Tensor) -> None:
        self.table.write_at(rows, slots)

    def read(self, slots: Tensor, sources: Sources | None = None, keys: Keys | None = None) -> Any:
        if self.table is None:
            raise NotStored("nothing has been written to the storage yet")
        if isinstance(sources, Tensor):  # from callers that still pass `next_slots`
            sources = {("next",): sources}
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
        return self.table.read_some(slots, self.ring.stored(), [self.reader.numbers[path]])[0]

    def entries(self, paths: Sequence[Path], slots: Tensor) -> dict[Path, Any]:
        entries, numbers = dict.fromkeys(paths), self.reader.numbers
        stored = [path for path in entries if path in numbers]
        values = self.table.read_some(slots, self.ring.stored(), [numbers[p] for p in stored])
        entries.update(zip(stored, values, strict=True))
        return entries

    def is_addressable(self) -> bool:
        return not isinstance(self.table, TorchTable)

    def address(self, path: Path) -> Tensor | None:
        tensor = self.tensors.get(path)
        return (
            None
            if tensor is None
            else tensor.view(self.ring.capacity, *tensor.shape[self.ring.ndim :])
        )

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
        if self.address(path) is None if not self.has_views else path not in self.tensors:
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
        schema = None if self.schema is None else to_json(self.schema)
        return {"schema": schema, "fields": [t[: self.ring.length] for t in self.tensors.values()]}

    def restore(self, arena: Arena, ring: Ring, saved: dict[str, Any]) -> Callable[[], None] | None:
        if "schema" not in saved:
            raise ValueError("the saved storage holds Python objects, and this one holds tensors")
        if (theirs := saved.get("frames")) != (ours := self._frame_layout()):
            there, here = (
                f"frames with {layout}" if layout else "plain tensors" for layout in (theirs, ours)
            )
            raise ValueError(f"the saved storage holds {there}, and this one {here}")
        if self.wraps and arena.memory.shared:  # a kill could leave its tensors half overwritten
            raise ValueError("a TensorStorage must be loaded before it is shared")
        arena.drop("rows/")
        arena.meta.update(schema=None, places=[])
        if saved["schema"] is None:
            if self.wraps or ring.length:
                raise ValueError("the saved storage has no fields")
            return None
        schema = self._buildable(from_json(saved["schema"]))
        self._check_saved(schema, saved["fields"], ring)
        self.device = self.device or CPU
        kept = set(self.outside) if self.wraps else set()
        self._allocate(arena, schema, known=kept)
        targets = self._find_tensors(arena, ring, schema)
        targets = {path: tensor.data[: ring.length] for path, tensor in targets.items()}
        # No failure may leave the user's own tensors half changed, so they are written last.
        staged = {path: torch.empty_like(targets[path]) for path in kept}
        copy_fields(saved["fields"], [*(targets | staged).values()])
        if not staged:
            return None

        @writing_any_tensor
        def overwrite() -> None:
            self.overwriting()
            copy_fields([*staged.values()], [targets[path] for path in staged])

        return overwrite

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
        return TensorColumns(self.device)

    def _stored(self, schema: Any) -> Any:
        """The schema of what the tensors hold."""
        return schema

    def _frame_layout(self) -> dict[str, Any] | None:
        return None

    def _make_table(self, ring: Ring) -> Any:
        tensors = [*self.tensors.values()]
        return make_table(
            self.schema,
            tensors,
            ring,
            movable=self.wraps,
            on_disk=self._on_disk,
            indexed=self._indexed,
        )

    def _check_saved(self, schema: Any, fields: list[Any], ring: Ring) -> None:
        saved = dict(leaves(schema))
        if len(saved) != len(fields):
            raise ValueError("the saved fields do not match their description")
        for (path, field), values in zip(leaves(self._stored(schema)), fields, strict=True):
            if (values.dtype, values.shape) != (field.dtype, (*ring.shape, *field.shape)):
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

    def _buildable(self, schema: Any) -> Any:
        if self._indexed and getattr(schema, "kind", None) not in MAPPING_KINDS:
            raise ValueError("this buffer holds TensorDicts; got a tensor or a tuple")
        if self._indexed and isinstance(stored_index := schema.children.get(INDEX_KEY), Leaf):
            optional = {INDEX_KEY: replace(stored_index, optional=True)}  # reads override it anyway
            schema = replace(schema, children=schema.children | optional)
        return buildable(schema, () if self._indexed else None)

    def _allocate(self, arena: Arena, schema: Any, known: set[Path]) -> None:
        new = [(path, field) for path, field in leaves(self._stored(schema)) if path not in known]
        lane_shape = tuple(arena.meta["lane_shape"])
        shape = (period_of(arena.meta["max_size"], lane_shape), *lane_shape)
        places = arena.meta.setdefault("places", [])
        arena.meta["schema"] = to_json(schema)
        if self.device != CPU:
            tensors = {
                path: torch.zeros(shape + field.shape, dtype=field.dtype, device=self.device)
                for path, field in new
            }
            arena.hold((arena.held or {}) | tensors)
            return
        blocks = pack([field for _, field in new])
        arena.memory.require(math.prod(shape) * sum(row for row, _ in blocks))
        for row, offsets in blocks:
            name = f"rows/{len(arena.names('rows/'))}"
            arena.create(name, np.uint8, math.prod(shape) * row)
            places += [[[*new[number][0]], name, offset] for number, offset in offsets.items()]

    def _find_tensors(self, arena: Arena, ring: Ring, schema: Any) -> dict[Path, Tensor]:
        places = {tuple(path): (block, offset) for path, block, offset in arena.meta["places"]}
        return {
            path: column_in(arena[places[path][0]], places[path][1], field, ring)
            if path in places
            else arena.held[path]
            for path, field in leaves(self._stored(schema))
        }


def _summary(field: Leaf | None) -> str:
    return "absent" if field is None else f"{field.dtype} {list(field.shape)}"
