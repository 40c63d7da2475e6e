"""The quick ways into a write, for data whose dense values need no converting."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any

from tensordict import LazyStackedTensorDict
from torch import Tensor

from relive import _native
from relive.engine.columns import ONE_STEP
from relive.engine.ring import Ring
from relive.fields.base import Values
from relive.fields.tables import model_table
from relive.records.convert import to_tensor
from relive.records.schema import INDEX_KEY, Leaf, Schema, flatten_lead
from relive.records.structure import Path, leaves
from relive.records.tensordicts import entries_of_each
from relive.records.variable import RAGGED

Found = tuple[tuple[int, ...], Values]  # the shape of the records, and a column for each leaf


class Recogniser:
    """Gives None for whatever is in doubt, which the general path converts or explains."""

    def __init__(self, schema: Schema, ring: Ring, indexed: bool, *, has_fields: bool) -> None:
        self._schema, self._ring, self._indexed = schema, ring, indexed
        self._ndim, self._has_fields = ring.ndim, has_fields
        self._leaves: dict[Path, Leaf] = dict(leaves(schema))
        self._numbers = {path: number for number, path in enumerate(self._leaves)}
        self._is_variable = any(leaf.form for leaf in self._leaves.values())

    def __call__(self, data: object, lead_dims: int, swap: int, partial: bool) -> Found | None:
        if partial and (found := self._as_edit(data, lead_dims, swap)):
            return found
        if self._is_variable or (lead_dims and type(data) in (list, LazyStackedTensorDict)):
            return self._as_listed(data, lead_dims, swap)
        # Without fields, the real table has tried this.
        return self._as_it_is(data, lead_dims, swap) if self._has_fields else None

    @cached_property
    def _model(self) -> _native.Table:
        return model_table(self._schema, self._ring, indexed=self._indexed)

    def _as_it_is(self, data: object, lead_dims: int, swap: int) -> Found | None:
        """Recognises a batch of dense records."""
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

    def _as_edit(self, data: object, lead_dims: int, swap: int) -> Found | None:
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

    def _as_listed(self, data: Any, lead_dims: int, swap: int) -> Found | None:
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
            number = self._numbers[path]
            if tree.form is None:
                values[number] = self._model.stack(tuple(parts), number)
            elif not tree.provisional and (tree.form == RAGGED or not tree.shape):
                values[number] = parts
            return values[number] is not None
        if tree.kind not in ("dict", "tensordict"):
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
