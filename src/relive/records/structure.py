"""Nested data (TensorDicts, tensorclasses, mappings, tuples) taken apart and put together."""

from __future__ import annotations

import copy
import sys
from collections import OrderedDict, UserDict, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from numbers import Number
from typing import Any

import numpy as np
import torch
from tensordict import LazyStackedTensorDict, TensorDictBase, is_non_tensor, is_tensorclass
from torch import Tensor

from relive.records.tensordicts import (
    DICT_HOLDER,
    entries_of_tensordict,
    name_dims,
    new_tensordict,
)

Key = str | int
Path = tuple[Key, ...]
Names = tuple[str | None, ...]  # of dimensions; empty if none of them has one
NestedKey = str | tuple[Any, ...]
Builder = Callable[[Sequence[Any], torch.Size], Any]

MAX_DEPTH = 32
BATCHED_KINDS = ("tensordict", "tensorclass")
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


def as_names(names: Sequence[str | None]) -> Names:
    return tuple(names) if any(names) else ()


def names_of(data: Any) -> Names:
    """The names of a TensorDict's dimensions. A lazy stack has none if its members disagree."""
    if isinstance(data, LazyStackedTensorDict) and len({*map(names_of, data.tensordicts)}) > 1:
        return ()
    return as_names(data.names)


def describe(path: Path) -> str:
    if not path:
        return "the data"
    return f"key {path[0]!r}" if len(path) == 1 else f"key {path!r}"


def as_path(key: NestedKey) -> Path:
    if isinstance(key, str):
        return (key,)
    if not isinstance(key, tuple | list) or not key:
        raise TypeError(f"a key is a string or a tuple of strings; got {key!r}")
    return tuple(part for member in key for part in as_path(member))


def is_key(index: object) -> bool:
    return isinstance(index, str) or (
        isinstance(index, tuple) and len(index) > 0 and all(map(is_key, index))
    )


def is_batched(data: object) -> bool:
    """Whether `data` has a batch size of its own."""
    return (isinstance(data, TensorDictBase) or is_tensorclass(data)) and not is_non_tensor(data)


def holds_numbers(value: object, depth: int = 0) -> bool:
    """Whether `value` is a number, or a list of nothing else."""
    if isinstance(value, list) and depth < MAX_DEPTH:
        return len(value) > 0 and all(holds_numbers(item, depth + 1) for item in value)
    return isinstance(value, Number | np.bool_)


def take_apart(data: Any, path: Path = ()) -> Any:
    """The tree of `data`. A list of numbers counts as one array."""
    if isinstance(data, _PLAIN_LEAVES) or is_non_tensor(data):
        return data
    if data is None and path:
        return Branch(NONE_KIND, {})
    if len(path) > MAX_DEPTH:
        raise ValueError(f"{describe(path[:3])} is nested more than {MAX_DEPTH} levels deep")
    batch: tuple[int, ...] = ()
    if is_batched(data):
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
    children = {key: take_apart(item, (*path, key)) for key, item in items}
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


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(tree, Branch):
        for key, child in tree.children.items():
            yield from leaves(child, (*path, key))
    else:
        yield path, tree


def map_tree(
    tree: Any,
    leaf: Callable[[Path, Any], Any],
    batch: Callable[[tuple[Any, ...]], tuple[Any, ...]] = tuple,
    path: Path = (),
) -> Any:
    """`batch` picks dimensions: from each branch's batch size, and likewise from its names."""
    if not isinstance(tree, Branch):
        return leaf(path, tree)
    children = {k: map_tree(child, leaf, batch, (*path, k)) for k, child in tree.children.items()}
    names = tree.names and as_names(batch(tree.names))
    return Branch(tree.kind, children, batch(tree.batch), tree.class_name, names, tree.lead_names)


def has_names(tree: Any) -> bool:
    return isinstance(tree, Branch) and (
        bool(tree.names) or any(has_names(c) for c in tree.children.values() if type(c) is Branch)
    )


def map_branches(tree: Any, change: Callable[[Branch], Branch]) -> Any:
    if not isinstance(tree, Branch):
        return tree
    children = {key: map_branches(child, change) for key, child in tree.children.items()}
    return change(replace(tree, children=children))


def builder(tree: Any, device: torch.device | None) -> Builder:
    """Compile `build(values, shape)`, which takes one value per leaf and the leading shape."""
    numbers = {path: number for number, (path, _) in enumerate(leaves(tree))}
    compiled = _compile(map_tree(tree, lambda path, _: numbers[path]), device)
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
        return tuple(entries.values()) if kind == "tuple" else list(entries.values())

    # Of several dimensions that count records, only the index can tell which ones remain.
    lead = tree.lead_names if len(tree.lead_names) == 1 else ()
    own = tree.names or (None,) * len(batch)

    def build_named(values: Sequence[Any], shape: torch.Size) -> Any:
        made = build(values, shape)
        name_dims(made, [*(lead if len(shape) == len(lead) else [None] * len(shape)), *own])
        return made

    return build_named if lead or tree.names else build


def class_names(tree: Any) -> Iterator[str]:
    if isinstance(tree, Branch):
        if tree.class_name:
            yield tree.class_name
        for child in tree.children.values():
            yield from class_names(child)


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


def nest(path: Path, value: Any) -> Any:
    return reduce(lambda inner, key: {key: inner}, reversed(path), value)


def take(data: Any, index: Any) -> Any:
    """`index` applied to every tensor and array in `data`."""
    if is_batched(data):
        return data[index]
    array_index = index.numpy() if isinstance(index, Tensor) else index
    return map_tensors(data, lambda tensor: tensor[index], lambda array: array[array_index])


def swap_dims(data: Any, dim: int) -> Any:
    if dim == 0:
        return data
    if hasattr(data, "batch_size"):
        return data.transpose(0, dim)
    return map_tensors(data, lambda tensor: tensor.transpose(0, dim), lambda a: a.swapaxes(0, dim))


def map_tensors(
    data: Any,
    change: Callable[[Tensor], Tensor],
    change_array: Callable[[Any], Any] | None = None,
    device: torch.device | None = None,
) -> Any:
    """A copy of the containers in `data`, with every tensor changed and all else kept.

    `device` is where `change` puts the tensors, if it moves them.
    """
    if isinstance(data, Tensor):
        return change(data)
    if isinstance(data, np.ndarray | np.void) and change_array is not None:
        return change_array(data)
    if is_batched(data):
        return data.apply(change, filter_empty=False, **{"device": device} if device else {})
    if isinstance(data, dict | UserDict):
        entries = {k: map_tensors(v, change, change_array, device) for k, v in data.items()}
        return entries if type(data) is dict else dict_like(data, entries)
    if type(data) in (tuple, list) or (isinstance(data, tuple) and hasattr(data, "_make")):
        make = getattr(data, "_make", type(data))
        return make(map_tensors(value, change, change_array, device) for value in data)
    return data


def dict_like(model: Any, entries: dict[Any, Any]) -> Any:
    """`entries` in the class of `model` and with its attributes, such as a state's `_metadata`.

    No method of a subclass is called, as its constructor may take anything and it may be frozen.
    """
    if isinstance(model, UserDict):
        twin = copy.copy(model)
        twin.data = entries
        return twin
    if type(model) is dict or not isinstance(model, dict):
        return entries
    base: Any = OrderedDict if isinstance(model, OrderedDict) else dict
    made = base.__new__(type(model))
    for key, value in entries.items():
        base.__setitem__(made, key, value)
    if isinstance(model, defaultdict):
        made.default_factory = model.default_factory
    attributes = vars(model) if type(model).__dictoffset__ else {}
    if attributes is model:  # these two are the usual ways to read entries as attributes
        object.__setattr__(made, "__dict__", made)
    elif attributes:
        mirrored = {k: v for k, v in entries.items() if k in attributes and k in model}
        vars(made).update(attributes | mirrored)
    return made
