"""Taking the data of a write apart, into a schema and the values of each of its leaves."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from relive.records.convert import (
    common_dtype,
    integers_among,
    natural_dtype,
    stack_exactly,
    to_natural,
    to_tensor,
)
from relive.records.schema import (
    INDEX_KEY,
    MAX_FIELD_DIMS,
    Leaf,
    SplitRecords,
    check_field_order,
    flatten_lead,
)
from relive.records.structure import (
    AGENTS_KIND,
    BATCHED_KINDS,
    NONE_KIND,
    Branch,
    Path,
    as_names,
    describe,
    holds_numbers,
    is_batched,
    leaves,
    map_branches,
    map_tree,
    names_of,
    remember_class,
    take_apart,
)
from relive.records.tensordicts import DICT_HOLDER
from relive.records.variable import RAGGED, Objects, form_of, objects_of
from relive.runtime.errors import BadShape, EmptyBatch

T = TypeVar("T")
Forms = Mapping[Path, str]


def split_records(
    data: object,
    lead_dims: int,
    swap: int = 0,
    *,
    drop_index: bool = False,
    forms: Forms | None = None,
    as_tensordict: bool = False,
) -> SplitRecords:
    """Read `data`, whose first `lead_dims` dimensions count records once `swap` is moved first.

    `forms` are those of the leaves that are known not to be dense. With None, all must be.
    Records that are kept `as_tensordict` hold no list, so one under a key has a value for each.
    """
    needed = max(lead_dims, swap + 1 if swap else 0)
    parser = _Parser(forms, as_tensordict)
    if lead_dims and isinstance(data, list):
        tree = parser.stacked([parser.tree(item, (), needed - 1) for item in data], 0, ())
    else:
        tree = parser.tree(data, (), needed)
    if drop_index:
        _drop_index(tree)
    if parser.found and not (forms or as_tensordict) and _has_only_gaps(tree):
        tree = map_tree(tree, lambda _, v: Branch(NONE_KIND, {}) if isinstance(v, Objects) else v)
    if isinstance(tree, Branch) and tree.kind in BATCHED_KINDS and len(tree.batch) < needed:
        raise BadShape(f"expected {needed} batch dimension(s); got batch size {list(tree.batch)}")
    values: dict[Path, Any] = {}
    leads: dict[tuple[int, ...], Path] = {}

    def moved(path: Path, array: Any) -> Any:
        if not needed <= array.ndim <= lead_dims + MAX_FIELD_DIMS:
            raise BadShape(
                f"{describe(path)} needs {needed} leading dimension(s) and at most "
                f"{MAX_FIELD_DIMS} more; got shape {list(array.shape)}"
            )
        array = array.swapaxes(0, swap) if swap else array
        leads.setdefault(tuple(array.shape[:lead_dims]), path)
        return array

    def to_leaf(path: Path, value: object) -> Leaf:
        if isinstance(value, Objects):
            if value.repeats:
                value = value.for_records(_lead_of(tree, needed))
            array = moved(path, value.array)
            values[path] = items = array.ravel().tolist()
            if value.form == RAGGED:
                return _ragged_leaf(items, array.shape[lead_dims:], path)
            return Leaf(torch.uint8, array.shape[lead_dims:], form=value.form)
        tensor = moved(path, to_tensor(value, path))
        if isinstance(value, list) and tensor.is_floating_point():
            parser.integers[path] = integers_among(value, path)
        values[path] = flatten_lead(tensor, lead_dims)
        return Leaf(natural_dtype(value, tensor), tuple(tensor.shape[lead_dims:]))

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
    return SplitRecords(schema, values, next(iter(leads)), parser.integers)


def _drop_index(tree: object) -> None:
    if isinstance(tree, Branch):
        for holder in tree.children.values() if tree.kind == AGENTS_KIND else [tree]:
            holder.children.pop(INDEX_KEY, None)


def _has_only_gaps(tree: object) -> bool:
    """Whether it is a pytree whose only text is None, which takes no room until other comes."""
    if isinstance(tree, Branch):
        return tree.kind not in BATCHED_KINDS and all(map(_has_only_gaps, tree.children.values()))
    return not isinstance(tree, Objects) or all(item is None for item in tree.array.flat)


def _lead_of(tree: object, dims: int) -> tuple[int, ...]:
    """The shape of the records, from the first leaf that has it."""
    for path, value in leaves(tree):
        if not isinstance(value, Objects):
            return tuple(to_tensor(value, path).shape[:dims])
        if not value.repeats:
            return tuple(value.array.shape[:dims])
    raise BadShape("the data holds only single values, so nothing says how many records it has")


def _ragged_leaf(items: list[Any], more_dims: tuple[int, ...], path: Path) -> Leaf:
    if more_dims:
        raise BadShape(f"{describe(path)} is ragged, so it takes one tensor for each record")
    # A bare `[]` says nothing of the dtype or the shape, and `torch.tensor([])` is always float.
    rows = (list(item) if type(item) is tuple else item for item in items)
    telling = [to_natural(row, path) for row in rows if type(row) is not list or row]
    telling = [tensor for tensor in telling if tensor.numel()] or telling
    model = telling or [torch.zeros(0, dtype=torch.int64, device="cpu")]
    dtype, shape = common_dtype(model, path), tuple(model[0].shape[1:])
    return Leaf(dtype, shape, form=RAGGED, provisional=model[0].shape == (0,))


class _Parser:
    """Makes trees whose leaves have the records' dimensions first, or are `Objects`."""

    def __init__(self, forms: Forms | None, stacks_lists: bool) -> None:
        self._forms, self._stacks_lists = forms, stacks_lists
        self.found: set[str] = set()  # the forms of its leaves
        self.integers: dict[Path, list[Tensor]] = {}

    def tree(self, data: object, path: Path, dims: int) -> Any:
        """That of `data`, whose first `dims` dimensions count records."""
        if self._forms is None:
            return take_apart(data, path)
        tree = take_apart(data, path, partial(self._special, self._forms, dims))
        if RAGGED not in self.found:
            return tree
        return map_branches(tree, partial(_without_ragged_batch, dims))

    def _special(self, forms: Forms, dims: int, data: Any, path: Path) -> object:
        """The tree of what is not dense, or else None."""
        form, kind = forms.get(path), type(data)
        if form is None and (
            kind is dict or kind is DICT_HOLDER or (kind is Tensor and not data.is_nested)
        ):
            return None
        # A None in a tuple is a gap in a pytree, and takes no room.
        if form is None and path and (data is not None or isinstance(path[-1], str)):
            form = form_of(data)
        if form is not None:
            self.found.add(form)
            return objects_of(form, data, dims, path)
        if kind is list and dims and self._stacks_lists and not holds_numbers(data):
            return self.stacked([self.tree(item, path, dims - 1) for item in data], 0, path)
        if not (is_batched(data) and hasattr(data, "tensordicts")):
            return None
        dim = data.stack_dim
        members = [self.tree(member, path, dims - (dim < dims)) for member in data.tensordicts]
        if dim >= dims and any(_outline(member) != _outline(members[0]) for member in members):
            batch = (*data.batch_size[:dim], len(members))
            return Branch(AGENTS_KIND, dict(enumerate(members)), batch)
        stacked = self.stacked(members, dim, path)
        stacked = replace(stacked, names=as_names(names_of(data)[: len(stacked.batch)]))
        if not isinstance(data, TensorDictBase):
            return replace(stacked, kind="tensorclass", class_name=remember_class(type(data)))
        return stacked

    def stacked(self, trees: list[Any], dim: int, at: Path) -> Any:
        """One tree with a new dimension, `dim`, from `trees` that lie at the path `at`."""
        if not trees:
            raise EmptyBatch("cannot write an empty list")
        _add_unset_text(trees)
        rows = [dict(leaves(tree)) for tree in trees]
        for number, row in enumerate(rows):
            if odd := row.keys() ^ rows[0].keys():
                raise ValueError(f"only one of items 0 and {number} has {describe(at + odd.pop())}")
            _add_branches(trees[0], trees[number], at)

        def stacked_branch(branch: Branch) -> Branch:
            names = branch.names and (*branch.names[:dim], None, *branch.names[dim:])
            batch = (*branch.batch[:dim], len(trees), *branch.batch[dim:])
            return replace(branch, batch=batch, names=names)

        def stacked_leaf(path: Path, _: object) -> object:
            return self._stacked_leaf([row[path] for row in rows], dim, at + path)

        return map_tree(trees[0], stacked_leaf, stacked_branch)

    def _stacked_leaf(self, values: list[Any], dim: int, path: Path) -> object:
        kinds = set(map(type, values))
        if kinds in ({bool}, {int}, {float}):
            return values
        if Objects in kinds:
            if len(kinds) > 1:
                raise TypeError(f"{describe(path)} is text or None in only some of the records")
            arrays = [value.array for value in values]
            _check_same_shapes(arrays, path, "Json()")
            return Objects(values[0].form, np.stack(arrays, dim))
        tensors = [to_tensor(value, path) for value in values]
        _check_same_shapes(tensors, path, "Ragged()")
        stacked = stack_exactly(tensors, dim, path)
        if stacked.is_floating_point():
            whole = [tensor for tensor in tensors if not tensor.is_floating_point()]
            self.integers.setdefault(path, []).extend(whole)
        return stacked


def _check_same_shapes(arrays: list[Any], path: Path, kind: str) -> None:
    for number, array in enumerate(arrays):
        if array.shape != arrays[0].shape:
            raise BadShape(
                f"{describe(path)} has shape {list(arrays[0].shape)} in item 0, but "
                f"{list(array.shape)} in item {number}; a key that varies needs {kind} in fields="
            )


def _outline(tree: object) -> dict[Path, object]:
    arrays = ((path, getattr(value, "array", value)) for path, value in leaves(tree))
    return {path: getattr(array, "shape", None) for path, array in arrays}


def _without_ragged_batch(dims: int, branch: Branch) -> Branch:
    """A TensorDict may have its ragged length in its batch size, which no schema can fix."""
    if len(branch.batch) <= dims or not any(
        isinstance(value, Objects) and value.form == RAGGED for _, value in leaves(branch)
    ):
        return branch
    own = len(branch.batch) - dims

    def one_for_each_record(child: object) -> object:
        """Such as a prompt, which the TensorDict has repeated along that length."""
        if not (isinstance(child, Objects) and child.form != RAGGED):
            return child
        if any(child.array.strides[dims : dims + own]):
            return child
        return Objects(child.form, child.array[(slice(None),) * dims + (0,) * own + (...,)])

    children = {key: one_for_each_record(child) for key, child in branch.children.items()}
    names = as_names(branch.names[:dims])
    return replace(branch, children=children, batch=branch.batch[:dims], names=names)


def _add_unset_text(trees: list[Any]) -> None:
    """A tensorclass does not list a field that is None, which another may have text in."""
    if not all(isinstance(tree, Branch) for tree in trees):
        return
    for key, child in {k: c for tree in trees for k, c in tree.children.items()}.items():
        if isinstance(child, Branch):
            _add_unset_text([tree.children.get(key) for tree in trees])
        elif isinstance(child, Objects) and child.form != RAGGED and trees[0].kind == "tensorclass":
            for tree in trees:
                tree.children.setdefault(key, Objects(child.form, np.full(child.array.shape, None)))


def _add_branches(tree: object, other: object, path: Path) -> None:
    """Give `tree` the empty containers that only `other`, which has the same leaves, has."""
    if isinstance(tree, Branch) and isinstance(other, Branch):
        check_field_order(tree, other, path)
        for key, child in other.children.items():
            if isinstance(child, Branch):
                _add_branches(tree.children.setdefault(key, child), child, (*path, key))
