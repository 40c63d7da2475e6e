"""The first step of a write, which needs no lock: checking, converting and encoding its data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from relive import _native
from relive.engine.columns import ONE_STEP, Checked
from relive.fields.base import Field
from relive.fields.kinds import Kinds
from relive.records.schema import (
    INDEX_KEY,
    Leaf,
    buildable,
    conform,
    merge,
    split_records,
    without_step_name,
)
from relive.records.structure import MAPPING_KINDS, Path, leaves


@dataclass(frozen=True, eq=False)
class Encoder:
    """For the columns as they were at one moment. It changes nothing."""

    kinds: Kinds
    ndim: int
    indexed: bool
    basis: object  # equal among encoders whose results are interchangeable
    schema: Any
    paths: list[Path]
    fields: list[Field]
    model: _native.Table | None  # recognises data that needs no converting, if some is encoded

    def __call__(self, data: Any, lead_dims: int, swap: int, partial: bool) -> Checked:
        if self.model is not None and (found := self._as_it_is(self.model, data, lead_dims, swap)):
            return Checked(*found, None, _encode(self.fields, self.paths, found[1]))
        drop_index = self.indexed and (INDEX_KEY,) not in self.paths
        records = split_records(data, lead_dims, swap, drop_index=drop_index)
        if self.schema is None:
            schema = without_step_name(records.schema, self.ndim)
        else:
            schema = merge(self.schema, records.schema)
        if schema != self.schema:
            schema = storable(schema, indexed=self.indexed)
        values = conform(schema, records, partial=partial)
        if schema == self.schema:
            return Checked(records.lead, values, None, _encode(self.fields, self.paths, values))
        paths = [path for path, _ in leaves(schema)]
        return Checked(
            records.lead, values, schema, _encode(self.kinds.fields(schema), paths, values)
        )

    def _as_it_is(
        self, model: _native.Table, data: Any, lead_dims: int, swap: int
    ) -> tuple[tuple[int, ...], list[Any]] | None:
        step_axis = {self.ndim: swap, self.ndim - 1: ONE_STEP}.get(lead_dims)
        if step_axis is None or (rows := model.match(data, step_axis)) is None:
            return None
        values = [
            value for value in rows.arrays if type(value) is Tensor and not value.requires_grad
        ]
        if len(values) < len(self.paths):
            return None
        if swap:
            values = [value.transpose(0, swap) for value in values]
        lead = tuple(values[0].shape[:lead_dims])
        if lead_dims != 1:
            values = [v.flatten(0, lead_dims - 1) if lead_dims else v.unsqueeze(0) for v in values]
        return lead, values


def _encode(fields: list[Field], paths: list[Path], values: list[Tensor | None]) -> list[Any]:
    by_path = dict(zip(paths, values, strict=True)) if fields else {}
    return [field.encode([by_path[path] for path in field.paths]) for field in fields]


def storable(schema: Any, *, indexed: bool) -> Any:
    """`schema` as a store keeps it, if it can."""
    if indexed and getattr(schema, "kind", None) not in MAPPING_KINDS:
        raise ValueError("this buffer holds TensorDicts; got a tensor or a tuple")
    if indexed and isinstance(stored_index := schema.children.get(INDEX_KEY), Leaf):
        optional = {INDEX_KEY: replace(stored_index, optional=True)}  # reads override it anyway
        schema = replace(schema, children=schema.children | optional)
    return buildable(schema, () if indexed else None)
