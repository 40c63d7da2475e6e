"""The first step of a write, which needs no lock: checking, converting and encoding its data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from relive.engine.columns import ONE_STEP, Checked, Recall
from relive.engine.ring import Ring
from relive.fields.base import Field, Values, Write
from relive.fields.kinds import Kinds
from relive.fields.precoded import Precoded, lanes_of, precoded, without_frames
from relive.fields.recogniser import Recogniser
from relive.heap.copies import Copies
from relive.records.schema import (
    INDEX_KEY,
    Leaf,
    Schema,
    buildable,
    conform,
    merge,
    to_json,
    without_step_name,
)
from relive.records.splitting import split_records
from relive.records.structure import BATCHED_KINDS, MAPPING_KINDS, Branch, Path, leaves


class Encoder:
    """For the columns as they were at one moment. It changes nothing but `memory`."""

    def __init__(
        self,
        kinds: Kinds,
        schema: Schema | None,
        fields: list[Field],
        ring: Ring,
        memory: dict[Any, Any],
        *,
        indexed: bool,
    ) -> None:
        self.basis: object = schema and to_json(schema), indexed, kinds
        self._kinds, self._schema, self._fields = kinds, schema, fields
        self._ndim, self._indexed, self._memory = ring.ndim, indexed, memory
        self._leaves: dict[Path, Leaf] = {} if schema is None else dict(leaves(schema))
        self._forms = kinds.forms() | {p: f.form for p, f in self._leaves.items() if f.form}
        self._as_tensordict = indexed or getattr(schema, "kind", None) in BATCHED_KINDS
        self._recogniser = schema and Recogniser(schema, ring, indexed, has_fields=bool(fields))

    def __call__(
        self, data: object, lead_dims: int, swap: int, partial: bool, recall: Recall | None = None
    ) -> Checked:
        return self.check(data, lead_dims, swap, partial, recall, self._memory)

    def check(
        self,
        data: object,
        lead_dims: int,
        swap: int,
        partial: bool,
        recall: Recall | None,
        memory: dict[Any, Any],
    ) -> Checked:
        """With another `memory`, for data that may be encoded again."""
        context = partial, self._kinds.is_preset, recall, memory
        known, fields = self._leaves, self._fields
        recogniser = type(data) is not Precoded and self._recogniser
        if recogniser and (found := recogniser(data, lead_dims, swap, partial)):
            return self._encoded(*found, None, fields, known, context, {})
        drop_index = self._indexed and (INDEX_KEY,) not in known
        options = {"drop_index": drop_index, "as_tensordict": self._as_tensordict}
        records = split_records(without_frames(data), lead_dims, swap, forms=self._forms, **options)
        if type(data) is Precoded:
            records = data.completed(records)
        wider = widened(self._schema, records.schema, self._ndim, indexed=self._indexed)
        if wider is not None:
            known = dict(leaves(wider))
        taken = {}
        if type(data) is Precoded:
            takers = fields if wider is None else self._kinds.fields(wider)
            taken = data.handed_to(takers, records.values)
        values = conform(known, records, partial=partial)
        if wider is not None:
            fields = self._kinds.fields(wider)
        return self._encoded(records.lead, values, wider, fields, known, context, taken)

    def _encoded(
        self,
        lead: tuple[int, ...],
        values: Values,
        wider: Schema | None,
        fields: list[Field],
        paths: Iterable[Path],
        context: tuple[bool, bool, Recall | None, dict[Any, Any]],
        taken: Mapping[Path, Copies],
    ) -> Checked:
        by_path = dict(zip(paths, values, strict=True))
        write = Write(by_path, math.prod(lead), lanes_of(lead, self._ndim), *context, taken)
        encoded, nbytes = [], 0
        for field in fields:
            given = [by_path[path] for path in field.paths]
            if any(column is not None for column in given):
                encoded.append(field.encode_write(given, write))
                nbytes += field.heap_bytes(encoded[-1])
            else:
                encoded.append(None)
        return Checked(lead, values, wider, encoded, [*by_path], nbytes)


def encoded_ahead(
    kinds: Kinds, ndim: int, data: object, step_axis: int, memory: dict[Any, Any], *, indexed: bool
) -> object:
    """What to append in place of `data`, to a storage of these settings in another process.

    It need not know that storage's schema, and may raise for data that the storage would take.
    """
    is_one, options = step_axis == ONE_STEP, {"drop_index": indexed, "as_tensordict": indexed}
    swap = 0 if is_one else step_axis
    records = split_records(data, ndim - is_one, swap, forms=kinds.forms(), **options)
    if swap >= ndim or not (count := math.prod(records.lead)):
        return data
    fields = kinds.fields(storable(without_step_name(records.schema, ndim), indexed=indexed))
    lanes = lanes_of(records.lead, ndim)
    write = Write(records.values, count, lanes, False, kinds.is_preset, None, memory)
    return precoded(data, records, fields, write)


def widened(known: Schema | None, given: Schema, ndim: int, *, indexed: bool) -> Schema | None:
    """A store's schema that also holds `given`, unless the `known` one does."""
    if known is None:
        return storable(without_step_name(given, ndim), indexed=indexed)
    if (merged := merge(known, given)) is known:
        return None
    wider = storable(merged, indexed=indexed)
    return None if wider == known else wider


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
