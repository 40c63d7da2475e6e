"""What a record looks like, and checking input against that."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import zip_longest
from numbers import Number
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from relive.records.convert import (
    cast,
    dtype_name,
    dtype_named,
    integers_among,
    natural_dtype,
    stack_exactly,
    to_tensor,
)
from relive.records.structure import (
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
    leaves,
    map_branches,
    map_tree,
    take_apart,
)
from relive.runtime.errors import BadShape, EmptyBatch

T = TypeVar("T")

MAX_FIELD_DIMS = 16
INDEX_KEY = "index"


@dataclass(frozen=True)
class Leaf:
    """A leaf of a schema. One that the first write lacked is optional, and zero where absent."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    optional: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


Schema = Leaf | Branch


@dataclass(frozen=True)
class SplitRecords:
    """Input taken apart: its own schema, and a `[records, *shape]` tensor for each field."""

    schema: Schema
    values: dict[Path, Tensor]
    lead: tuple[int, ...]
    integers: dict[Path, list[Tensor]]  # that came among floats, and still must not be rounded


def split_records(
    data: object, lead_dims: int, swap: int = 0, *, drop_index: bool = False
) -> SplitRecords:
    """Read `data`, whose first `lead_dims` dimensions count records once `swap` is moved first."""
    integers: dict[Path, list[Tensor]] = {}
    tree = (
        _stack_items(data, integers) if lead_dims and isinstance(data, list) else take_apart(data)
    )
    if drop_index and isinstance(tree, Branch):
        tree.children.pop(INDEX_KEY, None)
    needed = max(lead_dims, swap + 1 if swap else 0)
    if isinstance(tree, Branch) and tree.kind in BATCHED_KINDS and len(tree.batch) < needed:
        raise BadShape(f"expected {needed} batch dimension(s); got batch size {list(tree.batch)}")
    values: dict[Path, Tensor] = {}
    leads: dict[tuple[int, ...], Path] = {}

    def to_leaf(path: Path, value: object) -> Leaf:
        tensor = to_tensor(value, path)
        if not needed <= tensor.ndim <= lead_dims + MAX_FIELD_DIMS:
            raise BadShape(
                f"{describe(path)} needs {needed} leading dimension(s) and at most "
                f"{MAX_FIELD_DIMS} more; got shape {list(tensor.shape)}"
            )
        if isinstance(value, list) and tensor.is_floating_point():
            integers[path] = integers_among(value, path)
        moved = tensor.transpose(0, swap) if swap else tensor
        sizes = tuple(moved.shape)
        leads.setdefault(sizes[:lead_dims], path)
        values[path] = flatten_lead(moved, lead_dims)
        return Leaf(natural_dtype(value, tensor), sizes[lead_dims:])

    def swapped(dims: tuple[T, ...]) -> tuple[T, ...]:
        if len(dims) > swap > 0:
            return (dims[swap], *dims[1:swap], dims[0], *dims[swap + 1 :])
        return dims

    def of_one_record(branch: Branch) -> Branch:
        if not (branch.batch and (lead_dims or swap)):
            return branch
        batch, names = swapped(branch.batch)[lead_dims:], swapped(branch.names)
        own, lead = as_names(names[lead_dims:]), as_names(names[:lead_dims])
        return Branch(branch.kind, branch.children, batch, branch.class_name, own, lead)

    schema = map_tree(tree, to_leaf, of_one_record)
    if not leads:
        raise ValueError("the data holds no tensor, array or number")
    if len(leads) > 1:
        (lead, path), (other_lead, other_path) = list(leads.items())[:2]
        raise BadShape(
            f"{describe(other_path)} has leading shape {list(other_lead)}, "
            f"but {describe(path)} has {list(lead)}"
        )
    return SplitRecords(schema, values, next(iter(leads)), integers)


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


def _stack_items(items: list[Any], integers: dict[Path, list[Tensor]]) -> Any:
    if not items:
        raise EmptyBatch("cannot write an empty list")
    trees = [take_apart(item) for item in items]
    rows = [dict(leaves(tree)) for tree in trees]
    for number, row in enumerate(rows):
        if odd := row.keys() ^ rows[0].keys():
            raise ValueError(f"only one of items 0 and {number} has {describe(odd.pop())}")
        _add_branches(trees[0], trees[number], ())

    def stack(path: Path, first: Any) -> Any:
        if type(first) in (bool, int, float) and all(type(r[path]) is type(first) for r in rows):
            return [row[path] for row in rows]
        tensors = [to_tensor(row[path], path) for row in rows]
        for number, tensor in enumerate(tensors):
            if tensor.shape != tensors[0].shape:
                raise BadShape(
                    f"{describe(path)} has shape {list(tensors[0].shape)} in item 0, "
                    f"but {list(tensor.shape)} in item {number}"
                )
        stacked = stack_exactly(tensors, path=path)
        if stacked.is_floating_point():
            integers[path] = [tensor for tensor in tensors if not tensor.is_floating_point()]
        return stacked

    def stacked_branch(branch: Branch) -> Branch:
        names = branch.names and (None, *branch.names)
        return replace(branch, batch=(len(items), *branch.batch), names=names)

    return map_tree(trees[0], stack, stacked_branch)


def _add_branches(tree: object, other: object, path: Path) -> None:
    """Give `tree` the empty containers that only `other`, which has the same leaves, has."""
    if isinstance(tree, Branch) and isinstance(other, Branch):
        _check_field_order(tree, other, path)
        for key, child in other.children.items():
            if isinstance(child, Branch):
                _add_branches(tree.children.setdefault(key, child), child, (*path, key))


def _check_field_order(known: Branch, given: Branch, path: Path) -> None:
    """Namedtuples are stored by position, which must not put a value under another's name."""
    if known.kind == given.kind == "namedtuple" and known.class_name != given.class_name:
        ours, theirs = (
            getattr(known_class(b.class_name or ""), "_fields", ()) for b in (known, given)
        )
        if any(name in ours and ours.index(name) != at for at, name in enumerate(theirs)):
            raise ValueError(f"{describe(path)} has the fields {ours}; got {theirs}")


def merge(known: Schema, given: Schema, path: Path = ()) -> Schema:
    """`known` with the keys that only `given` has, as optional fields. Conflicts raise."""
    if isinstance(known, Leaf) and isinstance(given, Leaf):
        if known.shape != given.shape and {known.shape, given.shape} != {(), (1,)}:
            raise BadShape(
                f"{describe(path)} has shape {list(known.shape)} in each record; "
                f"got {list(given.shape)}"
            )
        return known
    if isinstance(known, Leaf) or isinstance(given, Leaf) or _outline(known) != _outline(given):
        raise ValueError(f"{describe(path)} is {_outline(known)}; got {_outline(given)}")
    _check_field_order(known, given, path)
    children = dict(known.children)
    for key, child in given.children.items():
        if key in children:
            children[key] = merge(children[key], child, (*path, key))
        elif known.kind == "tensorclass":
            raise ValueError(f"{describe((*path, key))} was not set in the first tensorclass")
        else:
            children[key] = map_tree(
                child,
                lambda _, field: replace(field, optional=True),
                lambda branch: replace(branch, lead_names=()),
            )
    return known if children == known.children else replace(known, children=children)


def _outline(tree: Schema) -> str:
    if isinstance(tree, Leaf):
        return "a tensor"
    if tree.kind == NONE_KIND:
        return "None"
    return "a mapping" if tree.kind in MAPPING_KINDS else f"a sequence of {len(tree.children)}"


def buildable(tree: Schema, within: tuple[int, ...] | None, path: Path = ()) -> Schema:
    """Check that `tree` can be built `within` a TensorDict of that batch size, or in none."""
    if isinstance(tree, Leaf):
        if within is not None and (not path or tree.shape[: len(within)] != within):
            raise ValueError(f"{describe(path)} does not fit in a TensorDict of these records")
        return tree
    if within is not None and tree.kind == NONE_KIND:
        raise TypeError(f"{describe(path)} is None, which a tensor storage keeps only in pytrees")
    if within is not None and tree.kind in SEQUENCE_KINDS:
        raise ValueError(f"{describe(path)} is a {tree.kind}, which a TensorDict cannot hold")
    if within is not None and (tree.kind == "dict" or tree.batch[: len(within)] != within):
        kind = "tensordict" if tree.kind == "dict" else tree.kind
        tree = replace(tree, kind=kind, batch=within, names=())
    batched = tree.kind in BATCHED_KINDS
    for key in tree.children:
        if not isinstance(key, str if batched else str | int):
            raise TypeError(f"{describe((*path, key))} must be a string")
    inner = tree.batch if batched else None
    children = {key: buildable(c, inner, (*path, key)) for key, c in tree.children.items()}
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


def conform(
    wanted: dict[Path, Leaf], records: SplitRecords, *, partial: bool
) -> list[Tensor | None]:
    """The records' values for each `wanted` leaf, in its dtype; None where they have none."""
    values: list[Tensor | None] = []
    for path, field in wanted.items():
        value = records.values.get(path)
        if value is None and not (partial or field.optional):
            raise ValueError(f"the data lacks {describe(path)}, which the first write had")
        for integers in records.integers.get(path, ()):
            cast(integers, field.dtype, path)
        if value is not None and value.ndim != len(field.shape) + 1:  # [] for [1], or the reverse
            value = value.reshape(len(value), *field.shape)
        values.append(None if value is None else cast(value, field.dtype, path))
    return values


def broadcast(schema: Schema, data: Any, lead: tuple[int, ...], path: Path = ()) -> Any:
    """An edit of `lead` records, with each value that stands for all of them repeated.

    That is a number, or a value with the shape of one record's. A number fills every field.
    """
    if isinstance(schema, Leaf):
        if not isinstance(data, Tensor | np.ndarray | np.generic | Number):
            return data
        shape = getattr(data, "shape", ())
        if shape not in ((), schema.shape) or shape == (*lead, *schema.shape):
            return data
        return to_tensor(data, path).expand((*lead, *schema.shape))
    if isinstance(data, Number) and schema.kind == NONE_KIND:
        return None
    if isinstance(data, Number):
        data = dict.fromkeys(schema.children, data)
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
        return {"dtype": dtype_name(tree.dtype), "shape": [*tree.shape], "optional": tree.optional}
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
        return Leaf(dtype, tuple(description["shape"]), bool(description["optional"]))
    kind = description["kind"]
    if kind not in (*MAPPING_KINDS, *SEQUENCE_KINDS, NONE_KIND):
        raise ValueError(f"unknown kind of container {kind!r}")
    children = {key: from_json(child) for key, child in description["children"]}
    batch, names = tuple(description["batch"]), as_names(description.get("names", ()))
    if len(names) not in (0, len(batch)):
        raise ValueError(f"the names {[*names]} do not fit the batch size {[*batch]}")
    lead_names = as_names(description.get("lead_names", ()))
    return Branch(kind, children, batch, description["class"], names, lead_names)
