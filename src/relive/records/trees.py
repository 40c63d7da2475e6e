"""Walking nested data, with optree.

optree walks the exact types that a `Walker` names. A subclass or any other container is a leaf to
it, which the walker opens itself, so no class of a user's is ever registered.
"""

from __future__ import annotations

import copy
import functools
from collections import OrderedDict, UserDict, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optree
import torch
from optree import PyTreeSpec
from tensordict import (
    LazyStackedTensorDict,
    NonTensorData,
    TensorDict,
    TensorDictBase,
    is_non_tensor,
)
from torch import Tensor

from relive.records.tensordicts import (
    DICT_HOLDER,
    flatten_tensordict,
    is_batched,
    names_of,
    unflatten_tensordict,
)
from relive.runtime.refusals import is_refusal

Key = str | int
Path = tuple[Key, ...]
# A container's children, what `unflatten` needs besides them, and their keys if it has any.
Flat = tuple[Iterable[Any], Any, Iterable[Any] | None]

_NAMESPACE = "relive"
_LEAF = optree.treespec_leaf(none_is_leaf=True)
_ATOMS = frozenset((Tensor, np.ndarray, int, float, bool, str, bytes, type(None)))

# Never left, so that in our namespace dicts keep their order instead of being sorted.
_insertion_order = optree.dict_insertion_ordered(True, namespace=_NAMESPACE)
_insertion_order.__enter__()


def register(
    kind: type, flatten: Callable[[Any], Flat], unflatten: Callable[[Any, Any], Any]
) -> None:
    optree.register_pytree_node(kind, flatten, unflatten, namespace=_NAMESPACE)


@dataclass(slots=True)
class _Opened:
    """Stands for a container that `make` builds from a sequence of children."""

    children: Iterable[Any]
    make: Callable[[Sequence[Any]], object]
    keys: Iterable[Any] | None = None


class Walker:
    """Goes into containers of these exact `kinds`, and into whatever `open_other` opens."""

    def __init__(
        self, *kinds: type, open_other: Callable[[Any], _Opened | None] | None = None
    ) -> None:
        entered, self._open = frozenset((*kinds, _Opened)), open_other
        self._is_leaf: Callable[[object], bool] = lambda value: type(value) not in entered

    def flatten(self, tree: Any) -> tuple[list[Any], PyTreeSpec]:
        """The leaves, of which None is one, and the structure that `unflatten`s others."""
        leaves, spec = optree.tree_flatten(
            tree, self._is_leaf, none_is_leaf=True, namespace=_NAMESPACE
        )
        if self._open is None or _ATOMS.issuperset(map(type, leaves)):
            return leaves, spec
        opened = [None if type(leaf) in _ATOMS else self._open(leaf) for leaf in leaves]
        if not any(opened):
            return leaves, spec
        pairs = zip(leaves, opened, strict=True)
        parts = [self.flatten(node) if node else ([leaf], _LEAF) for leaf, node in pairs]
        specs = (inner for _, inner in parts)
        leaves = [leaf for inner, _ in parts for leaf in inner]
        return leaves, spec.transform(None, lambda _: next(specs))

    def items(self, tree: object) -> list[tuple[Path, Any]]:
        """Each leaf with its path."""
        leaves, spec = self.flatten(tree)
        return [*zip(spec.paths(), leaves, strict=True)]

    def map(self, change: Callable[[Any], object], tree: object) -> Any:
        """A copy of the containers, with every leaf changed."""
        leaves, spec = self.flatten(tree)
        return spec.unflatten(map(change, leaves))


def stacked_if_alike(records: Sequence[Any]) -> Any:
    """Plain containers of dense tensors that differ only in their values, stacked. Else None."""
    leaves, spec = _PLAIN.flatten(records[0])
    if not all(type(t) is Tensor and t.layout is torch.strided and not t.is_nested for t in leaves):
        return None
    try:
        columns = [*zip(*map(spec.flatten_up_to, records), strict=True)]
        for column in columns:
            if {*map(type, column)} != {Tensor} or len({t.dtype for t in column}) > 1:
                return None
        stacked = [*map(torch.stack, columns)]
    except (ValueError, RuntimeError) as error:  # their containers, shapes or layouts differ
        if not is_refusal(error):
            raise
        return None

    def with_batch_dim(node: object) -> Any:
        if type(node) is not DICT_HOLDER:
            return node
        children, (keys, size, device, names), _ = flatten_tensordict(node)
        outline = keys, torch.Size((len(records), *size)), device, names and [None, *names]
        return unflatten_tensordict(outline, children)

    return spec.traverse(stacked, with_batch_dim)


def _open_keyed(entries: Mapping[Any, Any], make: Callable[[dict[Any, Any]], object]) -> _Opened:
    keys = tuple(entries)
    return _Opened(entries.values(), lambda new: make(dict(zip(keys, new, strict=True))), keys)


def _open_container(value: object) -> _Opened | None:
    """One that can be rebuilt in its own class."""
    if isinstance(value, dict | UserDict):
        return _open_keyed(value, functools.partial(dict_like, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return _Opened(value, value._make)
    return None


def _open_record(value: Any) -> _Opened | None:
    kind = type(value)
    if isinstance(value, LazyStackedTensorDict):
        dim = value.stack_dim
        name = names[dim] if (names := names_of(value)) else None
        return _Opened(
            value.tensordicts, lambda new: kind(*new, stack_dim=dim, stack_dim_name=name)
        )
    if not is_batched(value):
        return _open_container(value)

    def make(entries: dict[Any, Any]) -> Any:
        names = [*names_of(value)] or None
        made = TensorDict(entries, value.batch_size, value.device, names=names)
        return made if isinstance(value, TensorDictBase) else kind.from_tensordict(made)

    return _open_keyed(dict(value.items()), make)


def _open_mapping(value: Any) -> _Opened | None:
    has_keys = is_batched(value) or (isinstance(value, Mapping) and not is_non_tensor(value))
    return _open_keyed(dict(value.items()), dict) if has_keys else None


def _open_batch(value: object) -> _Opened | None:
    if isinstance(value, Mapping) and not isinstance(value, TensorDictBase):
        return _open_keyed(value, dict)
    return _Opened(value, getattr(value, "_make", tuple)) if isinstance(value, tuple) else None


def dict_like(model: object, entries: dict[Any, Any]) -> Any:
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


register(_Opened, lambda node: (node.children, node.make, node.keys), lambda make, new: make(new))
register(
    NonTensorData,
    lambda value: ([value.data], (value.batch_size, value.device), None),
    lambda outline, new: NonTensorData(new[0], batch_size=outline[0], device=outline[1]),
)
if DICT_HOLDER is not None:
    register(DICT_HOLDER, flatten_tensordict, unflatten_tensordict)

_PLAIN = Walker(dict, list, tuple, DICT_HOLDER)
# Python's containers, rebuilt in their own classes. A TensorDict or tensorclass is a leaf.
CONTAINERS = Walker(dict, list, tuple, open_other=_open_container)
# Those, and all of tensordict's: down to each tensor and object.
RECORDS = Walker(dict, list, tuple, DICT_HOLDER, NonTensorData, open_other=_open_record)
# The leaves are those of a batch that count its records, as a list does. Mappings become dicts.
COLUMNS = Walker(dict, tuple, open_other=_open_batch)
# The same, but also into plain TensorDicts.
BATCHES = Walker(dict, tuple, DICT_HOLDER, open_other=_open_batch)
# Whatever has keys, as dicts.
KEYED = Walker(dict, open_other=_open_mapping)
