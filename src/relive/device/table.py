"""Records of one schema, held as a column for each leaf."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from relive.device.columns import Column
from relive.device.edits import Edit, put
from relive.device.faults import Faults, both
from relive.device.ring import Append, Ring
from relive.device.shared_next import SharedNext, default_lines
from relive.engine.columns import Keys, Sources
from relive.fields import shared_next
from relive.fields.kinds import Kinds, stored_schema
from relive.fields.reader import pruned, require, resized, source_of
from relive.records.schema import Schema
from relive.records.structure import Builder, Path, builder, describe, leaves
from relive.runtime.tracing import Memo, fixed

Values = dict[Path, Tensor]  # each `[records, *shape]`
_MOST_ROWS = 2**31 - 1  # links and episode lengths are int32


class Table:
    """It has no columns until it is given a `schema`, and then only gains some."""

    has_views = takes_hooks = False

    def __init__(self, kinds: Kinds, faults: Faults, device: torch.device) -> None:
        self.kinds, self.device, self._faults = kinds, device, faults
        self.schema: Any = None
        self.columns: dict[Path, Column] = {}
        self.nexts: dict[Path, SharedNext] = {}  # by their paths under "next"
        self._plans: Memo[tuple[list[tuple[Path, Path | None]], Builder]] = Memo(self._plan)

    def with_schema(self, schema: Schema, ring: Ring, lines: Mapping[Path, int]) -> Table:
        """A table that has these columns, and new ones for the other leaves of `schema`.

        `lines` is the least size of each new pool, unless `max_bytes` sets that.
        """
        if variable := [path for path, leaf in leaves(schema) if leaf.form]:
            raise TypeError(
                f"{describe(variable[0])} is text, None or ragged; "
                "a resident storage keeps only tensors of fixed shape"
            )
        fields, made = self.kinds.fields(schema), Table(self.kinds, self._faults, self.device)
        kept = dict(leaves(stored_schema(schema, fields)))
        twins = {f.paths[0]: f.paths[1] for f in fields if isinstance(f, shared_next.SharedNext)}
        line_bytes = sum(kept[path].nbytes for path in twins)
        for path, leaf in leaves(schema):
            if path in twins.values():
                continue
            length, twin = ring.slots, twins.get(path)
            if twin is not None:
                length += ring.lanes + self._pool_lines(ring, line_bytes, lines.get(twin, 0))
            if length > _MOST_ROWS:
                raise ValueError(f"a resident storage holds fewer than 2**31 records; got {length}")
            given = path, leaf, kept[path].dtype, length, self._faults, self.device
            column = old = self.columns.get(path)
            if column is None or not (twin is None or twin in self.nexts):
                column = Column(*given, compared=twin is not None)
                if old is not None:  # whose twin came only now
                    column.values[: ring.slots] = old.values[: ring.slots].view(column.values.dtype)
            made.columns[path] = column
            if twin is not None:
                made.nexts[twin] = self.nexts.get(twin) or SharedNext(column, ring)
        made.schema = schema
        return made

    def _pool_lines(self, ring: Ring, line_bytes: int, least: int) -> int:
        if (limit := self.kinds.max_bytes) is None:
            return max(default_lines(ring, line_bytes), least)
        if limit < line_bytes:
            raise ValueError(f"max_bytes is {limit}, but a record's next values take {line_bytes}")
        return min(limit // line_bytes, ring.capacity)

    def has(self, path: Path) -> bool:
        return path in self.columns or path in self.nexts

    def column_of(self, path: Path) -> Column:
        """That which has its dtype and shape."""
        return self.nexts[path].column if path in self.nexts else self.columns[path]

    # Reading

    def read_key(self, path: Path, slots: Tensor) -> Tensor | None:
        if path in self.nexts:
            return self.nexts[path].read(slots)
        return self.columns[path].read(slots) if path in self.columns else None

    def entries(self, paths: Sequence[Path], slots: Tensor) -> dict[Path, Any]:
        return {path: self.read_key(path, slots) for path in paths}

    def read(self, slots: Tensor, sources: Sources, keys: Keys | None, computed: Values) -> Any:
        """As `Columns.read`, but with the `computed` values in place of the stored ones."""
        extra = tuple([(path, fixed(each.shape[slots.ndim :])) for path, each in sources.items()])
        paths, build = self._plans(extra, keys)
        values = [
            computed[path]
            if path in computed
            else self.read_key(path, slots if source is None else sources[source])
            for path, source in paths
        ]
        return build(values, slots.shape)

    def _plan(
        self, extra: tuple[tuple[Path, tuple[int, ...]], ...], keys: Keys | None
    ) -> tuple[list[tuple[Path, Path | None]], Builder]:
        added = dict(extra)
        for path in (*added, *(keys or ())):
            require(self.schema, path)
        tree = self.schema if keys is None else pruned(self.schema, keys)
        paths = [(path, source_of(path, added)) for path, _ in leaves(tree)]
        return paths, builder(resized(tree, added), self.device)

    # Writing

    def encode(self, values: Values, skipped: Tensor | None = None) -> tuple[Values, Tensor | None]:
        """What to store, and unless that is certain, whether all fit that is not `skipped`."""
        encoded, ok = {}, None
        for path, given in values.items():
            encoded[path], fits = self.column_of(path).encode(given, skipped)
            ok = both(ok, fits)
        return encoded, ok

    def plan_append(self, append: Append, values: Values) -> tuple[Tensor, list[Edit]]:
        """The tail after a write of encoded `values`, and its edits. What it lacks is zero."""
        slots, tail, edits = append.slots, append.tail, []

        def given(path: Path) -> Tensor:
            return values[path] if path in values else self.column_of(path).zeros(slots.shape[0])

        for path, column in self.columns.items():
            edits.append(put(column.values, slots, given(path)))
        for path, shared in self.nexts.items():
            needed, more = shared.plan_append(append, given(path[1:]), given(path))
            tail, edits = torch.maximum(tail, needed), edits + more
        return tail, edits

    def plan_patch(self, slots: Tensor, values: Values) -> tuple[Tensor | None, list[Edit]]:
        """The same for some keys of distinct slots. The tail is None if it cannot move."""
        tail, edits = None, []
        for path, column in self.columns.items():
            if path in values:
                edits.append(put(column.values, slots, values[path]))
        for path, shared in self.nexts.items():
            if path in values or path[1:] in values:
                needed, more = shared.plan_patch(slots, values.get(path[1:]), values.get(path))
                tail, edits = needed if tail is None else torch.maximum(tail, needed), edits + more
        return tail, edits

    def plan_clear(self) -> list[Edit]:
        return [edit for shared in self.nexts.values() for edit in shared.plan_clear()]

    def stats(self, stored: int) -> dict[str, Any]:
        """As an ordinary storage's. All memory is taken at the first write."""
        if self.schema is None or self.kinds.are_dense:
            return {}
        nexts = self.nexts.values()
        held = sum(column.values.nbytes for column in self.columns.values())
        held += sum(shared.links.nbytes + shared.free_from.nbytes for shared in nexts)
        plain = stored * sum(leaf.nbytes for _, leaf in leaves(self.schema))
        return {
            "bytes_held": held,
            "bytes_plain": plain,
            "saving": plain / held,
            "heap_bytes": sum(int(s.lines_in_use()) * s.column.row_bytes for s in nexts),
            "pool_bytes": sum(shared.lines * shared.column.row_bytes for shared in nexts),
        }
