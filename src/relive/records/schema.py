"""What a record looks like, and checking input against that."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from numbers import Number
from typing import Any, TypeGuard

import numpy as np
import torch
from tensordict import NonTensorData
from torch import Tensor

from relive.records.convert import (
    cast,
    dtype_name,
    dtype_named,
    to_tensor,
)
from relive.records.structure import (
    AGENTS_KIND,
    BATCHED_KINDS,
    MAPPING_KINDS,
    NONE_KIND,
    SEQUENCE_KINDS,
    Branch,
    Names,
    Path,
    as_names,
    describe,
    is_batched,
    known_class,
    map_branches,
    map_tree,
    take_apart,
)
from relive.records.variable import FORMS, JSON, RAGGED, TEXT, Text
from relive.runtime.errors import BadShape

MAX_FIELD_DIMS = 16
INDEX_KEY = "index"
_FORM_NAMES = {None: "a tensor", RAGGED: "a ragged tensor", TEXT: "text or None", JSON: "JSON"}


@dataclass(frozen=True)
class Leaf:
    """A leaf of a schema. One that the first write lacked is optional, and zero where absent.

    One that is not dense has a `form`. If that is ragged, `shape` follows the dimension that
    varies; otherwise each place of `shape` holds one value, and `dtype` means nothing.
    """

    dtype: torch.dtype
    shape: tuple[int, ...]
    optional: bool = False
    form: str | None = None
    provisional: bool = False  # ragged, and all empty so far: its first value sets dtype and shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


Schema = Leaf | Branch
Column = Tensor | Sequence[Any]  # `[records, *shape]`, or the flat values of a leaf with a form


@dataclass(frozen=True)
class SplitRecords:
    """Input taken apart: its own schema, and a column for each leaf."""

    schema: Schema
    values: dict[Path, Any]  # each a `Column`
    lead: tuple[int, ...]
    integers: dict[Path, list[Tensor]]  # that came among floats, and still must not be rounded


def flatten_lead(tensor: Tensor, lead_dims: int) -> Tensor:
    """With one dimension in place of the first `lead_dims`, even if there are none."""
    if lead_dims == 1:
        return tensor
    return tensor.flatten(0, lead_dims - 1) if lead_dims else tensor.unsqueeze(0)


def without_step_name(schema: Schema, ndim: int) -> Schema:
    """For a storage of `ndim` dimensions, whose first joins one write to the next."""

    def of_lanes(branch: Branch) -> Branch:
        lanes = branch.lead_names[max(len(branch.lead_names) + 1 - ndim, 0) :]
        return replace(branch, lead_names=as_names([None] * (ndim - len(lanes)) + [*lanes]))

    return map_branches(schema, of_lanes)


def check_field_order(known: Branch, given: Branch, path: Path) -> None:
    """Namedtuples are stored by position, which must not put a value under another's name."""
    if known.kind == given.kind == "namedtuple" and known.class_name != given.class_name:
        ours, theirs = (
            getattr(known_class(b.class_name or ""), "_fields", ()) for b in (known, given)
        )
        if any(name in ours and ours.index(name) != at for at, name in enumerate(theirs)):
            raise ValueError(f"{describe(path)} has the fields {ours}; got {theirs}")


def merge(known: Schema, given: Schema, path: Path = ()) -> Schema:
    """`known` with the keys that only `given` has, as optional fields. Conflicts raise."""
    if isinstance(known, Branch) and known.kind == NONE_KIND and _may_be_none(given):
        return replace(given, optional=True)
    if _outline(known) != _outline(given):
        error = TypeError if isinstance(given, Leaf) and given.form else ValueError
        raise error(f"{describe(path)} is {_outline(known)}; got {_outline(given)}")
    if isinstance(known, Leaf) and isinstance(given, Leaf):
        if known.provisional and not given.provisional:
            return replace(given, optional=known.optional)
        fits = known.form == RAGGED or {known.shape, given.shape} == {(), (1,)}
        if known.shape != given.shape and not fits:
            raise BadShape(
                f"{describe(path)} has shape {list(known.shape)} in each record; "
                f"got {list(given.shape)}"
            )
        return known
    assert isinstance(known, Branch) and isinstance(given, Branch)
    check_field_order(known, given, path)
    children = dict(known.children)
    for key, child in given.children.items():
        if key in children:
            children[key] = merge(children[key], child, (*path, key))
        elif known.kind == "tensorclass" and not _may_be_none(child):
            raise ValueError(f"{describe((*path, key))} was not set in the first tensorclass")
        else:
            children[key] = map_tree(
                child,
                lambda _, field: replace(field, optional=True),
                lambda branch: replace(branch, lead_names=()),
            )
    return known if children == known.children else replace(known, children=children)


def _may_be_none(tree: Schema) -> TypeGuard[Leaf]:
    return isinstance(tree, Leaf) and tree.form in (TEXT, JSON)


def _outline(tree: Schema) -> str:
    if isinstance(tree, Leaf):
        return _FORM_NAMES[tree.form]
    if tree.kind == AGENTS_KIND:
        return f"a lazy stack of {len(tree.children)} unlike members"
    if tree.kind == NONE_KIND:
        return "None"
    return "a mapping" if tree.kind in MAPPING_KINDS else f"a sequence of {len(tree.children)}"


def buildable(tree: Schema, within: tuple[int, ...] | None, path: Path = ()) -> Schema:
    """Check that `tree` can be built `within` a TensorDict of that batch size, or in none."""
    if isinstance(tree, Leaf):
        shape = () if tree.form == RAGGED else tree.shape
        if within is not None and (not path or shape[: len(within)] != within):
            raise ValueError(f"{describe(path)} does not fit in a TensorDict of these records")
        return tree
    if within is not None and tree.kind == NONE_KIND:
        raise TypeError(f"{describe(path)} is None, which a tensor storage keeps only in pytrees")
    if within is not None and tree.kind in SEQUENCE_KINDS:
        raise ValueError(f"{describe(path)} is a {tree.kind}, which a TensorDict cannot hold")
    if within is not None and (tree.kind == "dict" or tree.batch[: len(within)] != within):
        kind = "tensordict" if tree.kind == "dict" else tree.kind
        tree = replace(tree, kind=kind, batch=within, names=())
    if tree.kind == AGENTS_KIND:  # whose batch ends with the dimension that its members lack
        members = {n: buildable(c, tree.batch[:-1], (*path, n)) for n, c in tree.children.items()}
        return replace(tree, children=members)
    batched = tree.kind in BATCHED_KINDS
    for key in tree.children:
        if not isinstance(key, str if batched else str | int):
            raise TypeError(f"{describe((*path, key))} must be a string")
    inner = tree.batch if batched else None
    children = {key: buildable(c, inner, (*path, key)) for key, c in tree.children.items()}
    if tree.kind == "tensorclass":  # which does not list a field while it is None
        children |= {k: replace(c, optional=True) for k, c in children.items() if _may_be_none(c)}
    if tree.names or tree.lead_names:
        children = {key: _named_after(tree, child) for key, child in children.items()}
    return replace(tree, children=children)


def _named_after(parent: Branch, child: Schema) -> Schema:
    """A nested TensorDict has its parent's names for the dimensions that they share."""
    taken = {*parent.lead_names, *parent.names}

    def inherit(branch: Branch) -> Branch:
        pairs = zip_longest(range(len(branch.batch)), parent.names, branch.names)
        names = [theirs or (None if own in taken else own) for _, theirs, own in pairs]
        lead: Names = parent.lead_names or branch.lead_names
        return replace(branch, names=as_names(names), lead_names=lead)

    return map_branches(child, inherit)


def conform(wanted: dict[Path, Leaf], records: SplitRecords, *, partial: bool) -> list[Any]:
    """The records' `Column` for each `wanted` leaf, in its dtype; None where they have none."""
    values: list[Column | None] = []
    for path, field in wanted.items():
        value = records.values.get(path)
        if value is None and not (partial or field.optional):
            raise ValueError(f"the data lacks {describe(path)}, which the first write had")
        for integers in records.integers.get(path, ()):
            cast(integers, field.dtype, path)
        if isinstance(value, Tensor):
            if value.ndim != len(field.shape) + 1:  # [] for [1], or the reverse
                value = value.reshape(len(value), *field.shape)
            value = cast(value, field.dtype, path)
        values.append(value)
    return values


def broadcast(schema: Schema, data: Any, lead: tuple[int, ...], path: Path = ()) -> Any:
    """An edit of `lead` records, with each value that stands for all of them repeated.

    That is a number, or a value with the shape of one record's. A number fills each dense leaf.
    """
    if isinstance(schema, Leaf):
        if schema.form in (TEXT, JSON) and lead and isinstance(data, Text | Number | dict):
            return NonTensorData(data, batch_size=lead)
        if schema.form or not isinstance(data, Tensor | np.ndarray | np.generic | Number):
            return data
        shape = getattr(data, "shape", ())
        if shape not in ((), schema.shape) or shape == (*lead, *schema.shape):
            return data
        return to_tensor(data, path).expand((*lead, *schema.shape))
    if isinstance(data, Number) and schema.kind == NONE_KIND:
        return None
    if isinstance(data, Number):
        dense = (key for key, child in schema.children.items() if not getattr(child, "form", None))
        data = dict.fromkeys(dense, data)
    elif is_batched(data) and data.batch_size[: len(lead)] == lead:
        return data
    given = take_apart(data)
    if not isinstance(given, Branch) or given.kind == "list":  # which is one of records
        return data
    entries = dict(data.items() if given.kind in MAPPING_KINDS else enumerate(data or ()))
    repeated = {
        key: broadcast(schema.children[key], value, lead, (*path, key))
        if key in schema.children
        else value
        for key, value in entries.items()
    }
    if all(repeated[key] is value for key, value in entries.items()):
        return data
    return repeated if schema.kind in MAPPING_KINDS else tuple(repeated.values())


def to_json(tree: Schema) -> dict[str, Any]:
    if isinstance(tree, Leaf):
        leaf = {"dtype": dtype_name(tree.dtype), "shape": [*tree.shape], "optional": tree.optional}
        return leaf | {"form": tree.form, "provisional": tree.provisional} if tree.form else leaf
    children = [[key, to_json(child)] for key, child in tree.children.items()]
    names = {"names": tree.names, "lead_names": tree.lead_names}
    return {
        "kind": tree.kind,
        "children": children,
        "batch": [*tree.batch],
        "class": tree.class_name,
    } | {key: [*value] for key, value in names.items() if value}


def from_json(description: dict[str, Any]) -> Schema:
    if "dtype" in description:
        dtype = dtype_named(description["dtype"])
        if (form := description.get("form")) not in (None, *FORMS):
            raise ValueError(f"it has a field of form {form!r}; a newer Relive may read it")
        shape, optional = tuple(description["shape"]), bool(description["optional"])
        return Leaf(dtype, shape, optional, form, bool(description.get("provisional")))
    kind = description["kind"]
    if kind not in (*MAPPING_KINDS, *SEQUENCE_KINDS, NONE_KIND):
        raise ValueError(f"unknown kind of container {kind!r}")
    children = {key: from_json(child) for key, child in description["children"]}
    batch, names = tuple(description["batch"]), as_names(description.get("names", ()))
    if len(names) not in (0, len(batch)):
        raise ValueError(f"the names {[*names]} do not fit the batch size {[*batch]}")
    lead_names = as_names(description.get("lead_names", ()))
    return Branch(kind, children, batch, description["class"], names, lead_names)
