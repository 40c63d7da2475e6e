"""The first step of a write, which needs no lock: checking, converting and encoding its data."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from torch import Tensor

from relive.engine.columns import ONE_STEP, Checked
from relive.engine.ring import Ring
from relive.fields.base import Field, Values
from relive.fields.kinds import Kinds
from relive.fields.tables import model_table
from relive.records.schema import (
    INDEX_KEY,
    Leaf,
    Schema,
    buildable,
    conform,
    flatten_lead,
    merge,
    split_records,
    to_json,
    without_step_name,
)
from relive.records.structure import MAPPING_KINDS, Branch, Path, leaves


class Encoder:
    """For the columns as they were at one moment. It changes nothing."""

    def __init__(
        self, kinds: Kinds, schema: Schema | None, fields: list[Field], ring: Ring, *, indexed: bool
    ) -> None:
        self.basis: object = schema and to_json(schema), indexed, kinds
        self._kinds, self._schema, self._fields = kinds, schema, fields
        self._ndim, self._indexed = ring.ndim, indexed
        self._leaves: dict[Path, Leaf] = {} if schema is None else dict(leaves(schema))
        # Recognises data that needs no converting. Without fields, the real table has tried that.
        self._model = model_table(schema, ring, indexed=indexed) if schema and fields else None

    def __call__(self, data: object, lead_dims: int, swap: int, partial: bool) -> Checked:
        known, fields = self._leaves, self._fields
        if found := self._as_it_is(data, lead_dims, swap):
            return Checked(*found, None, _encode(fields, known, found[1]))
        drop_index = self._indexed and (INDEX_KEY,) not in known
        records = split_records(data, lead_dims, swap, drop_index=drop_index)
        if (widened := self._widened(records.schema)) is not None:
            known = dict(leaves(widened))
        values = conform(known, records, partial=partial)
        if widened is not None:
            fields = self._kinds.fields(widened)
        return Checked(records.lead, values, widened, _encode(fields, known, values))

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


def _encode(fields: list[Field], paths: Iterable[Path], values: Values) -> list[object]:
    by_path = dict(zip(paths, values, strict=True)) if fields else {}
    return [field.encode([by_path[path] for path in field.paths]) for field in fields]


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
