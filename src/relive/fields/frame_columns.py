"""Tensor columns in which some fields are stacks of frames, each frame kept once."""

from __future__ import annotations

import errno
import math
from collections.abc import Callable, Sized
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from torch import Tensor

from relive.engine.arena import Arena
from relive.engine.columns import Change, Checked
from relive.engine.memory import describe_size
from relive.engine.ring import Ring
from relive.fields.frame_table import FrameTable
from relive.fields.tensor_columns import TensorColumns
from relive.heap.frame_pool import MAX_FRAME_BYTES, PREFIX, FramePool, Stacks
from relive.records.schema import from_json
from relive.records.structure import Path, describe, leaves, map_tree
from relive.runtime.devices import CPU

OPTIONS_KEY = "frames"  # in the manifest, and in a snapshot
_LAYOUT = ("keys", "stack_dim", "codec")
_NO_ROOM = (errno.ENOSPC, errno.ENOMEM)
_DEEPEST_STACK = 32  # past this, one of the longest dimensions is surely a side of the image


class FrameColumns(TensorColumns):
    """`options` holds `keys` (a list of paths), `stack_dim`, `codec` and `max_bytes`."""

    table: FrameTable
    has_views = takes_hooks = False

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(CPU)
        self.options = options

    def map(self, arena: Arena, ring: Ring) -> None:
        arena.meta[OPTIONS_KEY], self._arena = self.options, arena
        super().map(arena, ring)

    def is_frames(self, path: Path) -> bool:
        return any(path in (key, ("next", *key)) for key in map(tuple, self.options["keys"]))

    def check(self, data: Any, lead_dims: int, swap: int = 0, *, partial: bool = False) -> Checked:
        checked = super().check(data, lead_dims, swap, partial=partial)
        if checked.schema is not None:
            self._cameras(checked.schema)
        return checked

    def stage(self, checked: Checked, change: Change, *, partial: bool = False) -> Sized:
        values, held = list(checked.values), []
        self.table.settle_counts()
        self.table.doubt_counts()
        for number, (_, columns) in enumerate(self.table.pools):
            given = [column for column in columns if values[column] is not None]
            references = self._store(number, [values[column] for column in given], change)
            held.append(references)
            for column, part in zip(given, references.tensor_split(len(given) or 1), strict=False):
                values[column] = part.view(len(values[column]), *self._shapes[column])
        rows = super().stage(replace(checked, values=values), change, partial=partial)
        self.table.expect(
            rows, [(pool, r) for (pool, _), r in zip(self.table.pools, held, strict=True)]
        )
        return rows

    def clear(self) -> None:
        if self.schema is not None:
            self.table.clear([*self.tensors.values()])

    def address(self, path: Path) -> Tensor | None:
        return None if self.is_frames(path) else super().address(path)

    def held_bytes(self) -> int:
        if self.schema is None:
            return 0
        row = sum(field.nbytes for _, field in leaves(self._stored(self.schema)))
        return row * self.ring.touched_slots + sum(pool.held_bytes for pool, _ in self.table.pools)

    def stats(self) -> dict[str, Any]:
        held, plain = self.held_bytes(), self.ring.stored() * self.record_bytes
        return {"bytes_held": held, "bytes_plain": plain, "saving": plain / max(held, 1)}

    def snapshot(self) -> dict[str, Any]:
        pools = []
        if self.schema is not None:
            # No recount here: a signal handler may have interrupted the write that is counting.
            pools = [
                pool.snapshot(counted=not self.table.miscounted) for pool, _ in self.table.pools
            ]
        return super().snapshot() | {OPTIONS_KEY: self._frame_layout(), "pools": pools}

    def restore(self, arena: Arena, ring: Ring, saved: dict[str, Any]) -> Callable[[], None] | None:
        super().restore(arena, ring, saved)
        arena.drop(PREFIX)
        if saved["schema"] is None:
            return None
        cameras = self._cameras(self._buildable(from_json(saved["schema"])))
        for number, ((stacks, _), pool) in enumerate(zip(cameras, saved["pools"], strict=True)):
            self._pool(number, stacks).restore(pool)

        def count_references() -> None:  # which also refuses any that leads nowhere
            self.table.doubt_counts(self.ring.stored())
            self.table.settle_counts()

        return count_references

    def blank(self) -> FrameColumns:
        return FrameColumns(self.options)

    def _frame_layout(self) -> dict[str, Any] | None:
        return {name: self.options[name] for name in _LAYOUT}

    def _stored(self, schema: Any) -> Any:
        stacks = {path: own for own, paths in self._cameras(schema) for path in paths}
        return map_tree(
            schema,
            lambda path, field: (
                replace(stacks[path].references, optional=field.optional)
                if path in stacks
                else field
            ),
        )

    def _make_table(self, ring: Ring) -> FrameTable:
        stored = dict(leaves(self._stored(self.schema)))
        self._shapes = [field.shape for field in stored.values()]
        pools = [
            (self._pool(number, stacks), [[*stored].index(path) for path in paths])
            for number, (stacks, paths) in enumerate(self._cameras(self.schema))
        ]
        words = self._arena.at_least(f"{PREFIX}words", np.int64, 2)[0]
        return FrameTable(super()._make_table(ring), pools, words, (ring.capacity, len(stored)))

    def _pool(self, number: int, stacks: Stacks) -> FramePool:
        return FramePool(self._arena, number, stacks, compressed=self.options["codec"] is not None)

    def _store(self, number: int, stacks: list[Tensor], change: Change) -> Tensor:
        """The references to these stacks' frames. Growing replaces `table` and its pools."""
        encoded = self.table.pools[number][0].encode(stacks)
        while (references := self.table.pools[number][0].frames.store(encoded, False)) is None:
            try:
                self._add_room(self.table.pools[number][0], encoded.new_bytes, change)
            except (MemoryError, OSError) as error:
                if isinstance(error, OSError) and error.errno not in _NO_ROOM:
                    raise  # such as a signal handler's TimeoutError
                if (references := self.table.pools[number][0].frames.store(encoded, True)) is None:
                    raise
                break
        return references

    def _add_room(self, pool: FramePool, needed: int, change: Change) -> None:
        limit, pools = self.options["max_bytes"], self.table.pools
        left = math.inf if limit is None else limit - sum(each.capacity for each, _ in pools)
        if not (nbytes := pool.next_chunk(needed, left / len(pools))):
            raise MemoryError(
                f"no room for {needed:,} more bytes of frames within "
                f"max_bytes, {describe_size(limit)}; raise it, or lower max_size"
            )
        with change():
            pool.add_chunk(nbytes)

    def _cameras(self, schema: Any) -> list[tuple[Stacks, list[Path]]]:
        """For each key: how it is cut, and the fields that share its frames."""
        fields, cameras = dict(leaves(schema)), []
        for key in map(tuple, self.options["keys"]):
            if key not in fields:
                found = (
                    ", ".join(repr(p[0] if len(p) == 1 else p) for p in fields if p) or "no keys"
                )
                raise ValueError(f"frame_key names {describe(key)}, but the data has {found}")
            paths = [path for path in (key, ("next", *key)) if path in fields]
            first, last = (self._stacks(schema, path) for path in (key, paths[-1]))
            if (first.field.dtype, first.field.shape, first.batch) != (
                last.field.dtype,
                last.field.shape,
                last.batch,
            ):
                raise ValueError(
                    f"{describe(paths[-1])} must have the dtype and shape of {describe(key)}"
                )
            cameras.append((first, paths))
        return cameras

    def _stacks(self, schema: Any, path: Path) -> Stacks:
        parent = reduce(lambda branch, key: branch.children[key], path[:-1], schema)
        stacks = Stacks(parent.children[path[-1]], parent.batch, self.options["stack_dim"])
        dims = len(stacks.shape)
        if stacks.dim is not None and not -dims <= stacks.dim < dims:
            raise ValueError(
                f"stack_dim={stacks.dim} is outside the shape {list(stacks.shape)} "
                f"of {describe(path)}"
            )
        if not 0 < stacks.frame_bytes <= MAX_FRAME_BYTES:
            raise ValueError(
                f"a frame of {describe(path)} has {stacks.frame_bytes:,} bytes; "
                f"it must have from 1 to {MAX_FRAME_BYTES:,}"
            )
        if stacks.depth > _DEEPEST_STACK and stacks.depth >= max(stacks.shape) / 2:
            raise ValueError(
                f"stack_dim={stacks.dim} would cut {describe(path)}, {list(stacks.shape)}, "
                f"into {stacks.depth} frames; name the dimension that stacks them, or None"
            )
        return stacks
