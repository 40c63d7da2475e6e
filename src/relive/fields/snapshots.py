"""Which format a schema needs, and whether saved columns fit a storage."""

from __future__ import annotations

from collections.abc import Collection

from torch import Tensor

from relive.engine.ring import Ring
from relive.records.schema import Leaf, Schema
from relive.records.structure import AGENTS_KIND, NONE_KIND, Branch, describe, leaves

_NEW_KINDS = NONE_KIND, AGENTS_KIND


def format_of(schema: Schema | None) -> dict[str, int]:
    """The entry that a manifest or a snapshot gets. Format 1 has only dense leaves."""
    if isinstance(schema, Branch):
        is_new = schema.kind in _NEW_KINDS or any(map(format_of, schema.children.values()))
    else:
        is_new = schema is not None and schema.form is not None
    return {"format": 2} if is_new else {}


def check_columns(columns: Collection[Tensor], stored: Schema, ring: Ring) -> None:
    """Raise unless the saved `columns` hold the leaves of `stored` for each of the ring's rows."""
    if len(expected := leaves(stored)) != len(columns):
        raise ValueError("the saved fields do not match their description")
    for (path, leaf), values in zip(expected, columns, strict=True):
        if (values.dtype, values.shape) != (leaf.dtype, (*ring.shape, *leaf.shape)):
            raise ValueError(f"the saved values of {describe(path)} do not match their schema")


def check_same_leaves(current: Schema, saved: Schema) -> None:
    """Raise if they differ in more than the optional keys that only one has."""
    ours, theirs = dict(leaves(current)), dict(leaves(saved))
    for path, leaf in (ours | theirs).items():
        here, there = _summary(ours.get(path)), _summary(theirs.get(path))
        if any(
            each is not None and each.provisional for each in (ours.get(path), theirs.get(path))
        ):
            here, there = here.partition(" ")[0], there.partition(" ")[0]  # only their forms
        if here != there and ((path in ours and path in theirs) or not leaf.optional):
            raise ValueError(f"{describe(path)} is {here} here, but {there} in the saved data")


def _summary(leaf: Leaf | None) -> str:
    return "absent" if leaf is None else f"{leaf.form or ''} {leaf.dtype} {[*leaf.shape]}".lstrip()
