"""The first step of a write, which needs no lock: checking, converting and encoding its data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

from tensordict import LazyStackedTensorDict
from torch import Tensor

from relive.engine.columns import ONE_STEP, Checked
from relive.engine.ring import Ring
from relive.fields.base import Field, Values
from relive.fields.kinds import Kinds
from relive.fields.tables import model_table
from relive.records.convert import to_tensor
from relive.records.schema import (
    INDEX_KEY,
    Leaf,
    Schema,
    buildable,
    conform,
    flatten_lead,
    merge,
    to_json,
    without_step_name,
)
from relive.records.splitting import split_records
from relive.records.structure import BATCHED_KINDS, MAPPING_KINDS, Branch, Path, leaves
from relive.records.tensordicts import entries_of_each
from relive.records.variable import TEXT


class Encoder:
    """For the columns as they were at one moment. It changes nothing."""

    def __init__(
        self, kinds: Kinds, schema: Schema | None, fields: list[Field], ring: Ring, *, indexed: bool
    ) -> None:
        self.basis: object = schema and to_json(schema), indexed, kinds
        self._kinds, self._schema, self._fields = kinds, schema, fields
        self._ndim, self._indexed = ring.ndim, indexed
        self._leaves: dict[Path, Leaf] = {} if schema is None else dict(leaves(schema))
        self._forms = kinds.forms() | {p: f.form for p, f in self._leaves.items() if f.form}
        self._numbers = {path: number for number, path in enumerate(self._leaves)}
        self._as_tensordict = indexed or getattr(schema, "kind", None) in BATCHED_KINDS
        self._is_variable = any(leaf.form for leaf in self._leaves.values())
        # Recognises data that needs no converting. Without fields, the real table has tried that.
        self._model = model_table(schema, ring, indexed=indexed) if schema and fields else None

    def __call__(self, data: object, lead_dims: int, swap: int, partial: bool) -> Checked:
        known, fields = self._leaves, self._fields
        recognise = self._as_listed if self._is_variable else self._as_it_is
        if found := (partial and self._as_edit(data, lead_dims, swap)) or recognise(
            data, lead_dims, swap
        ):
            return _encoded(*found, None, fields, known)
        drop_index = self._indexed and (INDEX_KEY,) not in known
        options = {"drop_index": drop_index, "as_tensordict": self._as_tensordict}
        records = split_records(data, lead_dims, swap, forms=self._forms, **options)
        if (widened := self._widened(records.schema)) is not None:
            known = dict(leaves(widened))
        values = conform(known, records, partial=partial)
        if widened is not None:
            fields = self._kinds.fields(widened)
        return _encoded(records.lead, values, widened, fields, known)

    def _widened(self, given: Schema) -> Schema | None:
        """The schema that also holds `given`, unless ours does."""
        if self._schema is None:
            return storable(without_step_name(given, self._ndim), indexed=self._indexed)
        if (merged := merge(self._schema, given)) is self._schema:
            return None
        widened = storable(merged, indexed=self._indexed)
        return None if widened == self._schema else widened

    def _as_it_is(
        self, data: object, lead_dims: int, swap: int
    ) -> tuple[tuple[int, ...], Values] | None:
        if self._model is None:
            return None
        step_axis = {self._ndim: swap, self._ndim - 1: ONE_STEP}.get(lead_dims)
        if step_axis is None or (rows := self._model.match(data, step_axis)) is None:
            return None
        values = [
            value for value in rows.arrays if type(value) is Tensor and not value.requires_grad
        ]
        if len(values) < len(self._leaves):
            return None
        if swap:
            values = [value.transpose(0, swap) for value in values]
        lead = tuple(values[0].shape[:lead_dims])
        return lead, [flatten_lead(value, lead_dims) for value in values]

    def _as_edit(
        self, data: object, lead_dims: int, swap: int
    ) -> tuple[tuple[int, ...], Values] | None:
        """Recognises a dict of some dense columns that need no converting."""
        if type(data) is not dict or lead_dims != 1 or swap:
            return None
        values: Values = [None] * len(self._leaves)
        leads = set()
        for key, value in data.items():
            leaf = self._leaves.get((key,))
            if leaf is None or leaf.form or type(value) is not Tensor:
                return None
            if value.dtype is not leaf.dtype or value.is_nested or value.shape[1:] != leaf.shape:
                return None
            values[self._numbers[key,]] = to_tensor(value, (key,))
            leads.add(tuple(value.shape[:1]))
        return (leads.pop(), values) if len(leads) == 1 and () not in leads else None

    def _as_listed(
        self, data: Any, lead_dims: int, swap: int
    ) -> tuple[tuple[int, ...], Values] | None:
        """Recognises one record, or a list of them, whose dense entries need no converting."""
        if type(data) is LazyStackedTensorDict and data.stack_dim == 0:
            data = data.tensordicts
        records = data if lead_dims else [data]
        if lead_dims > 1 or swap or type(records) is not list or not records:
            return None
        values: Values = [None] * len(self._leaves)
        if not self._collect(self._schema, (), records, values):
            return None
        for leaf, column in zip(self._leaves.values(), values, strict=True):
            if column is None and not leaf.optional:
                return None
        return (len(records),) * lead_dims, values

    def _collect(self, tree: Any, path: Path, parts: Sequence[Any], values: Values) -> bool:
        """Put the columns under `path` in `values`, from what each record has there."""
        if type(tree) is Leaf:
            assert self._model is not None
            number = self._numbers[path]
            if tree.form is None:
                values[number] = self._model.stack(tuple(parts), number)
            elif tree.form != TEXT or not tree.shape:
                values[number] = parts
            return values[number] is not None
        if tree.kind not in ("dict", "tensordict") or tree.batch:
            return False
        dicts = entries_of_each(parts)
        if set(map(type, dicts)) != {dict} or len(set(map(len, dicts))) > 1:
            return False
        for key in dicts[0]:
            try:
                entries = tuple(map(itemgetter(key), dicts))
            except KeyError:
                return False
            if key in tree.children:
                if not self._collect(tree.children[key], (*path, key), entries, values):
                    return False
            elif path or key != INDEX_KEY or not self._indexed:
                return False
        return True


def _encoded(
    lead: tuple[int, ...],
    values: Values,
    widened: Schema | None,
    fields: list[Field],
    paths: Iterable[Path],
) -> Checked:
    by_path = dict(zip(paths, values, strict=True))
    encoded, nbytes = [], 0
    for field in fields:
        given = [by_path[path] for path in field.paths]
        if any(column is not None for column in given):
            encoded.append(field.encode(given))
            nbytes += field.heap_bytes(encoded[-1])
        else:
            encoded.append(None)
    return Checked(lead, values, widened, encoded, [*by_path], nbytes)


def storable(schema: Schema, *, indexed: bool) -> Schema:
    """`schema` as a store keeps it, if it can."""
    if not indexed:
        return buildable(schema, None)
    if not (isinstance(schema, Branch) and schema.kind in MAPPING_KINDS):
        raise ValueError("this buffer holds TensorDicts; got a tensor or a tuple")
    if isinstance(stored_index := schema.children.get(INDEX_KEY), Leaf):
        optional = {INDEX_KEY: replace(stored_index, optional=True)}  # reads override it anyway
        schema = replace(schema, children=schema.children | optional)
    return buildable(schema, ())
