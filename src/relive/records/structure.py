"""Nested data (TensorDicts, tensorclasses, mappings, tuples) taken apart and put together."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from numbers import Number
from typing import Any, TypeVar

import numpy as np
import torch
from tensordict import LazyStackedTensorDict, TensorDictBase, is_non_tensor, is_tensorclass
from torch import Tensor

from relive.records.tensordicts import DICT_HOLDER, entries_of_tensordict, name_dims, new_tensordict
from relive.records.tensordicts import Names as Names
from relive.records.tensordicts import as_names as as_names
from relive.records.tensordicts import is_batched as is_batched
from relive.records.tensordicts import names_of as names_of
from relive.records.trees import CONTAINERS, Walker, register
from relive.records.trees import Key as Key
from relive.records.trees import Path as Path

T = TypeVar("T")
NestedKey = str | tuple[Any, ...]
Builder = Callable[[Sequence[Any], torch.Size], Any]

MAX_DEPTH = 32
AGENTS_KIND = "agents"  # a lazy stack of members that differ in their keys or shapes
BATCHED_KINDS = ("tensordict", "tensorclass", AGENTS_KIND)
MAPPING_KINDS = (*BATCHED_KINDS, "dict")
SEQUENCE_KINDS = ("tuple", "list", "namedtuple")
NONE_KIND = "none"  # a None within a pytree, which is a branch without children
_PLAIN_LEAVES = (Tensor, np.ndarray, np.generic, int, float)

_classes_met: dict[str, type] = {}


@dataclass(frozen=True)
class Branch:
    """A container. A tree is a `Branch` of trees, or anything else as a leaf."""

    kind: str
    children: dict[Key, Any]
    batch: tuple[int, ...] = ()  # of the batched kinds
    class_name: str | None = None  # of a tensorclass or namedtuple
    names: Names = ()  # of `batch`
    lead_names: Names = ()  # in a schema, of the dimensions that count records


def _with_children(branch: Branch, children: Sequence[Any]) -> Branch:
    named = dict(zip(branch.children, children, strict=True))
    return Branch(
        branch.kind, named, branch.batch, branch.class_name, branch.names, branch.lead_names
    )


register(Branch, lambda b: (b.children.values(), b, b.children), _with_children)
_BRANCHES = Walker(Branch)
leaves = _BRANCHES.items


def describe(path: Path) -> str:
    if not path:
        return "the data"
    return f"key {path[0]!r}" if len(path) == 1 else f"key {path!r}"


def as_path(key: NestedKey) -> Path:
    if isinstance(key, str):
        return (key,)
    if not isinstance(key, (tuple, list)) or not key:
        raise TypeError(f"a key is a string or a tuple of strings; got {key!r}")
    return tuple(part for member in key for part in as_path(member))


def is_key(index: object) -> bool:
    return isinstance(index, str) or (
        isinstance(index, tuple) and len(index) > 0 and all(map(is_key, index))
    )


def holds_numbers(value: object, depth: int = 0) -> bool:
    """Whether `value` is a number, or a list of nothing else."""
    if isinstance(value, list) and depth < MAX_DEPTH:
        return len(value) > 0 and all(holds_numbers(item, depth + 1) for item in value)
    return isinstance(value, Number | np.bool_)


def take_apart(
    data: Any, path: Path = (), special: Callable[[Any, Path], object] | None = None
) -> Any:
    """The tree of `data`. A list of numbers counts as one array.

    `special` is asked first about each part, and gives its tree or None.
    """
    if special is not None and (tree := special(data, path)) is not None:
        return tree
    is_plain = type(data) is dict or type(data) is DICT_HOLDER  # which spares the slower checks
    if not is_plain and (isinstance(data, _PLAIN_LEAVES) or is_non_tensor(data)):
        return data
    if data is None and path:
        return Branch(NONE_KIND, {})
    if len(path) > MAX_DEPTH:
        raise ValueError(f"{describe(path[:3])} is nested more than {MAX_DEPTH} levels deep")
    batch: tuple[int, ...] = ()
    if type(data) is DICT_HOLDER:
        kind, batch = "tensordict", tuple(data.batch_size)
        items = list(entries_of_tensordict(data).items())
    elif not is_plain and is_batched(data):
        kind = "tensordict" if isinstance(data, TensorDictBase) else "tensorclass"
        batch, items = tuple(data.batch_size), _batched_items(data, path)
    elif isinstance(data, Mapping):
        kind, items = "dict", list(data.items())
    elif isinstance(data, tuple):
        kind, items = "namedtuple" if hasattr(data, "_fields") else "tuple", list(enumerate(data))
    elif isinstance(data, list) and not holds_numbers(data):
        kind, items = "list", list(enumerate(data))
    else:
        return data
    name = remember_class(type(data)) if kind in ("tensorclass", "namedtuple") else None
    children = {key: take_apart(item, (*path, key), special) for key, item in items}
    return Branch(kind, children, batch, name, names_of(data) if batch else ())


def _batched_items(data: Any, path: Path) -> list[tuple[Key, Any]]:
    members = getattr(data, "tensordicts", ())  # of a lazy stack, which hides keys that some lack
    if len(keys := {frozenset(member.keys()) for member in members}) > 1:
        odd = min(frozenset.union(*keys) - frozenset.intersection(*keys))
        raise ValueError(f"only some of the stacked records have {describe((*path, odd))}")
    try:
        return list(data.items())
    except RuntimeError as error:
        if not members or "stack" not in str(error):  # as tensordict says of unlike shapes
            raise
        raise ValueError(f"{describe(path)} does not stack into dense tensors: {error}") from None


def map_tree(
    tree: object,
    leaf: Callable[[Path, Any], Any],
    branch: Callable[[Any], Branch] = lambda branch: branch,
) -> Any:
    """Change every leaf, and then every `branch`, from the innermost on."""
    values, spec = _BRANCHES.flatten(tree)
    return spec.traverse(map(leaf, spec.paths(), values), branch)


def map_branches(tree: T, change: Callable[[Any], Branch]) -> T:
    values, spec = _BRANCHES.flatten(tree)
    changed: T = spec.traverse(values, change)
    return changed


def parent_of(tree: Any, path: Path) -> Branch:
    parent: Branch = functools.reduce(lambda branch, key: branch.children[key], path[:-1], tree)
    return parent


def class_names(tree: object) -> list[str]:
    branches: list[Any] = []
    values, spec = _BRANCHES.flatten(tree)
    spec.traverse(values, branches.append)
    return [branch.class_name for branch in branches if branch.class_name]


def numbered(tree: object) -> Any:
    """The tree with each leaf's number in its place."""
    values, spec = _BRANCHES.flatten(tree)
    return spec.unflatten(range(len(values)))


def builder(tree: object, device: torch.device | None) -> Builder:
    """Compile `build(values, shape)`, which takes one value per leaf and the leading shape."""
    compiled = _compile(numbered(tree), device)
    return (lambda values, shape: values[0]) if isinstance(compiled, int) else compiled


def _compile(tree: Branch | int, device: torch.device | None) -> Builder | int:
    if not isinstance(tree, Branch):
        return tree
    parts: list[tuple[Key, Any]] = [(k, _compile(c, device)) for k, c in tree.children.items()]
    kind, batch, class_name = tree.kind, torch.Size(tree.batch), tree.class_name or ""

    def build(values: Sequence[Any], shape: torch.Size) -> Any:
        entries = {}
        for key, part in parts:
            entries[key] = values[part] if type(part) is int else part(values, shape)
        if kind == "tensordict":
            return new_tensordict(entries, shape + batch if batch else shape, device)
        if kind == "dict":
            return entries
        if kind == "tensorclass":
            inner = new_tensordict(entries, shape + batch, device)
            return find_class(class_name).from_tensordict(inner)
        if kind == "namedtuple":
            return find_class(class_name)._make(entries.values())
        if kind == NONE_KIND:
            return None
        if kind == AGENTS_KIND:
            return LazyStackedTensorDict(*entries.values(), stack_dim=len(shape) + len(batch) - 1)
        return tuple(entries.values()) if kind == "tuple" else list(entries.values())

    # Of several dimensions that count records, only the index can tell which ones remain.
    lead = tree.lead_names if len(tree.lead_names) == 1 else ()
    own = tree.names or (None,) * len(batch)

    def build_named(values: Sequence[Any], shape: torch.Size) -> Any:
        made = build(values, shape)
        name_dims(made, [*(lead if len(shape) == len(lead) else [None] * len(shape)), *own])
        return made

    return build_named if lead or tree.names else build


def remember_class(cls: type) -> str:
    name = f"{cls.__module__}:{cls.__qualname__}"
    _classes_met[name] = cls
    return name


def known_class(name: str) -> Any:
    """A tensorclass or namedtuple, by a name from stored data: so nothing is ever imported."""
    if name in _classes_met:
        return _classes_met[name]
    module, _, attributes = name.partition(":")
    found: Any = sys.modules.get(module)
    found = reduce(
        lambda at, part: getattr(at, "__dict__", {}).get(part), attributes.split("."), found
    )
    is_fit = isinstance(found, type) and (is_tensorclass(found) or hasattr(found, "_make"))
    return found if is_fit else None


def find_class(name: str) -> Any:
    if (found := known_class(name)) is None:
        raise LookupError(f"the records are instances of {name}; import its module first")
    return found


def lookup(data: Any, path: Path) -> Any:
    """The entry of `data` at `path`, or None."""
    for key in path:
        if data.__class__ is DICT_HOLDER:
            data = entries_of_tensordict(data).get(key)
        elif isinstance(data, Mapping) or is_batched(data):
            data = data.get(key, None)
        else:
            return None
    return data


def nest(path: Path, value: object) -> Any:
    return reduce(lambda inner, key: {key: inner}, reversed(path), value)


def take(data: Any, index: Any) -> Any:
    """`index` applied to every tensor, array and TensorDict in `data`."""

    def taken(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray | np.void):
            return leaf[index.numpy() if isinstance(index, Tensor) else index]
        return leaf[index] if isinstance(leaf, Tensor) or is_batched(leaf) else leaf

    return CONTAINERS.map(taken, data)


def swap_dims(data: object, dim: int) -> Any:
    def swapped(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return leaf.swapaxes(0, dim)
        return leaf.transpose(0, dim) if isinstance(leaf, Tensor) or is_batched(leaf) else leaf

    return CONTAINERS.map(swapped, data) if dim else data


def map_tensors(
    data: object,
    change: Callable[[Tensor], Tensor],
    change_array: Callable[[Any], Any] | None = None,
    device: torch.device | None = None,
) -> Any:
    """A copy of the containers in `data`, with every tensor changed and all else kept.

    `device` is where `change` puts the tensors, if it moves them.
    """

    def changed(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return change(leaf)
        if isinstance(leaf, np.ndarray | np.void) and change_array is not None:
            return change_array(leaf)
        if is_batched(leaf):
            return leaf.apply(change, filter_empty=False, **{"device": device} if device else {})
        return leaf

    return CONTAINERS.map(changed, data)
