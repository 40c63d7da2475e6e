"""Builds batches from a table: all of a record or some keys, each from its own slots."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from relive.engine.columns import Keys, Sources
from relive.fields.base import Field
from relive.fields.tables import Table
from relive.fields.undecoded import left_encoded, undecoded
from relive.records.schema import Schema
from relive.records.structure import (
    BATCHED_KINDS,
    Branch,
    Builder,
    Path,
    builder,
    describe,
    leaves,
    parent_of,
)
from relive.records.tensordicts import non_tensor
from relive.records.variable import Packed

_Extra = Mapping[Path, tuple[int, ...]]  # the dimensions that each source adds
_Decoding = tuple[
    list[int], Callable[[], list[Any]]
]  # places among some values, and what gives them
_CACHED_PLANS = 64


class _Plan(NamedTuple):
    groups: list[tuple[Path | None, list[int]]]  # a source, or None, and the leaves read from it
    numbers: list[int]  # of the batch's leaves
    order: list[int]  # for each leaf of the batch, its place among those of all groups
    tree: Schema
    build: Builder


@dataclass
class Copied:
    """The values of a batch, which calling this builds. It is quicker to send than the batch."""

    tree: Schema
    device: torch.device | None
    values: list[Any]
    shape: torch.Size
    build: Builder | None = None
    undecoded: Sequence[_Decoding] = ()

    def __call__(self) -> Any:
        values = _decoded(self.values, self.undecoded)
        return (self.build or _builder(self.tree, self.device))(values, self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return Copied, (self.tree, self.device, _decoded(self.values, self.undecoded), self.shape)


class Reader:
    """It belongs to one mapping of the columns, so it can be used without the lock."""

    def __init__(
        self, table: Table, schema: Schema, fields: list[Field], device: torch.device | None
    ) -> None:
        self.build = _builder(schema, device)
        self.numbers = {path: number for number, (path, _) in enumerate(leaves(schema))}
        self._table, self._schema, self._device = table, schema, device
        self._decoders = [
            (field, {self.numbers[path]: path for path in field.paths})
            for field in fields
            if not field.gathers_natively
        ]
        self.decodes_slowly = any(field.decodes_slowly for field in fields)
        self._every_leaf = [*self.numbers.values()]
        self._plans: dict[object, _Plan] = {}

    def read(self, slots: Tensor, sources: Sources | None, keys: Keys | None, stored: int) -> Any:
        """As `Columns.read`, of `stored` records."""
        shape = slots.shape
        if not sources and keys is None and not (self._decoders and left_encoded() is not None):
            gather = self.gather if self._decoders else self._table.read_some
            return self.build(gather(slots, stored, self._every_leaf), shape)
        return self.copy_out(slots, sources or {}, keys, stored)()

    def copy_out(self, slots: Tensor, sources: Sources, keys: Keys | None, stored: int) -> Copied:
        """`read`, but for slow decoding and for building the batch from its values."""
        extra = tuple([(path, source.shape[slots.ndim :]) for path, source in sources.items()])
        plan = self._plans.get((extra, keys)) or self._plan(extra, keys)
        read: list[Any] = []
        for source, numbers in plan.groups:
            chosen = slots if source is None else sources[source]
            read += self._table.read_some(chosen, stored, numbers)
        values = [read[place] for place in plan.order]
        slow = self._decode_quickly(values, plan.numbers, left_encoded() is not None)
        return Copied(plan.tree, self._device, values, slots.shape, plan.build, slow)

    def gather(self, slots: Tensor, stored: int, chosen: list[int]) -> list[Any]:
        """The values of the leaves with the `chosen` numbers, as their fields gather them."""
        values = self._table.read_some(slots, stored, chosen)
        return _decoded(values, self._decode_quickly(values, chosen))

    def _decode_quickly(
        self, values: list[Any], chosen: list[int], leaves_encoded: bool = False
    ) -> list[_Decoding]:
        """Replace the columns among `values` with what they stand for, unless any is slow."""
        slow = []
        for field, paths in self._decoders:
            if places := [place for place, number in enumerate(chosen) if number in paths]:
                given = [values[p] for p in places], [paths[chosen[p]] for p in places]
                if leaves_encoded and (copies := field.copies(given[0])) is not None:
                    made = undecoded(copies)
                elif self.decodes_slowly:
                    slow.append((places, field.copy_out(*given)))
                    continue
                else:
                    made = field.gather(*given)
                for place, value in zip(places, made, strict=True):
                    values[place] = value
        return slow

    def _plan(self, extra: tuple[tuple[Path, torch.Size], ...], keys: Keys | None) -> _Plan:
        added = {path: tuple(dims) for path, dims in extra}
        for path in (*added, *(keys or ())):
            require(self._schema, path)
        tree = self._schema if keys is None else pruned(self._schema, keys)
        paths = [path for path, _ in leaves(tree)]
        groups: dict[Path | None, list[int]] = {}
        for path in paths:
            groups.setdefault(source_of(path, added), []).append(self.numbers[path])
        gathered = [number for numbers in groups.values() for number in numbers]
        numbers, tree = [self.numbers[path] for path in paths], resized(tree, added)
        order = [*map(gathered.index, numbers)]
        plan = _Plan([*groups.items()], numbers, order, tree, _builder(tree, self._device))
        if len(self._plans) >= _CACHED_PLANS:
            self._plans.clear()
        self._plans[extra, keys] = plan
        return plan


def _decoded(values: list[Any], slow: Sequence[_Decoding]) -> list[Any]:
    values = [*values]
    for places, decode in slow:
        for place, value in zip(places, decode(), strict=True):
            values[place] = value
    return values


def _builder(tree: Schema, device: torch.device | None) -> Builder:
    """`builder`, for values as `Reader.gather` gives them."""
    build = builder(tree, device)
    variable = [
        (number, parent_of(tree, path))
        for number, (path, leaf) in enumerate(leaves(tree))
        if leaf.form
    ]

    def build_variable(gathered: Sequence[Any], shape: torch.Size) -> Any:
        values = [*gathered]
        for number, parent in variable:
            value = values[number]
            if type(value) is Packed:
                if len(value.shape) < 2:
                    values[number] = value.jagged() if value.shape else value.values
                    continue
                value = value.rows()  # a jagged tensor has only one batch dimension
            if parent.kind in BATCHED_KINDS:
                value = non_tensor(value, shape + parent.batch)
            values[number] = value
        return build(values, shape)

    return build_variable if variable else build


def require(tree: Schema, path: Path) -> None:
    for key in path:
        if not isinstance(tree, Branch) or key not in tree.children:
            raise KeyError(f"the records have no {describe(path)}")
        tree = tree.children[key]


def pruned(tree: Schema, keys: Keys) -> Schema:
    if () in keys or not isinstance(tree, Branch):
        return tree
    under = {key: tuple(path[1:] for path in keys if path[0] == key) for key in tree.children}
    children = {key: pruned(tree.children[key], rest) for key, rest in under.items() if rest}
    return replace(tree, children=children)


def source_of(path: Path, added: _Extra) -> Path | None:
    return max((key for key in added if path[: len(key)] == key), key=len, default=None)


def resized(tree: Schema, added: _Extra, path: Path = ()) -> Schema:
    """A branch gets its source's dimensions, or keeps only the batch's if its entries disagree."""
    if not isinstance(tree, Branch):
        return tree
    source = source_of(path, added)
    own = () if source is None else added[source]
    children = {key: resized(child, added, (*path, key)) for key, child in tree.children.items()}
    if any(dims != own for key, dims in added.items() if key[: len(path)] == path):
        return replace(tree, children=children, batch=(), names=())
    names = tree.names and (None,) * len(own) + tree.names
    return replace(tree, children=children, batch=own + tree.batch, names=names)
