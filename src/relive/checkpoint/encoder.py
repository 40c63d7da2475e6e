"""Nested Python values as JSON, with their tensors in chunks.

None, booleans, numbers, strings and short lists are plain JSON. Anything else is an object with
one key, its tag. A value that no tag would bring back as it is gets pickled, or saved
as its base class.
"""

from __future__ import annotations

import functools
import json
import math
import pickle
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tensordict import (
    LazyStackedTensorDict,
    MemoryMappedTensor,
    NonTensorData,
    NonTensorStack,
    TensorDict,
    TensorDictBase,
    TensorDictParams,
)
from torch import Tensor

from relive.checkpoint.bundles import Bundle
from relive.checkpoint.folder_writer import ChunkWriter
from relive.checkpoint.sizes import PIECES, SHORT_LIST, doubled_to, page_ranges, rough_bytes
from relive.checkpoint.tables import Pieces, TableWriter, describe_table
from relive.records.convert import dtype_name
from relive.records.jagged import is_packed, offsets_of
from relive.records.structure import is_batched, remember_class

Tagged = tuple[str, object]  # a tag, and the JSON that goes under it

COLLECTIONS: dict[str, type] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "size": torch.Size,
}
FACTORIES = {kind.__name__: kind for kind in (dict, list, set, int, float, str)}  # of defaultdicts

_COLLECTION_TAGS = {kind: tag for tag, kind in COLLECTIONS.items()}
_TAGS_OF_VERSION_2 = {"jagged", "ordered_dict", "counter", "defaultdict", "deque", "device"}
_PLAIN_TENSORS = (Tensor, torch.nn.Parameter, MemoryMappedTensor)
# A long list is cut into pages, a chunk each, unless it is small and the manifest has room.
_SMALL_LIST, _ROOM_FOR_LISTS = 64 << 10, 8 << 20
_LARGEST_IN_PAGE = 1 << 20


@dataclass(frozen=True)
class WrittenTable:
    """Stands for a list of tensors that are in chunks already."""

    columns: Sequence[Tensor]
    pieces: Pieces


@dataclass(frozen=True)
class Encoded:
    """Stands for a value that is encoded already."""

    tree: object


class Encoder:
    def __init__(self, folder: ChunkWriter, tables: TableWriter, allow_pickle: bool | None) -> None:
        """Without `allow_pickle`, a subclass of a tensor or the like is saved as its base."""
        self.used: set[str] = set()  # chunks
        self.pickled: set[str] = set()  # the names of classes
        self.made_plain: set[str] = set()
        self._folder, self._tables, self.allow_pickle = folder, tables, allow_pickle
        # Not a bound method: that cycle would keep the saved tensors alive after the save.
        self._store = functools.partial(_store, folder, self.used)
        self._bundle = Bundle(self._store)
        self._in_page = False
        self._loose_bytes = self._listed_bytes = 0  # outside tables and pages, so far

    def part(self, value: object) -> Encoded:
        """A value that will be within the root's, and may change before that is encoded."""
        self._loose_bytes += rough_bytes(value, SHORT_LIST)
        tree = self._encode(value)
        self._bundle.copy()
        return Encoded(tree)

    def root(self, value: object) -> dict[str, Any]:
        self._bundle.is_sealed = True  # so that the size of the parts moves no later cut
        tree = self.part(value).tree
        return {"chunk": self._bundle.close(), "value": tree}

    @property
    def _piece_bytes(self) -> int:
        return doubled_to(self._tables.piece_bytes, self._loose_bytes // PIECES)

    def _encode(self, value: Any) -> object:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return self._list(value)
        if kind is Encoded:
            return value.tree
        tagged = self._container(value) or self._tagged(value)
        if tagged is None and not self.allow_pickle and (plain := _as_base(value)) is not None:
            self.made_plain.add(kind.__name__)
            return self._encode(plain)
        tag, content = tagged or self._pickled(value)
        if tag in _TAGS_OF_VERSION_2:
            self._needs_version_2()
        return {tag: content}

    def _needs_version_2(self) -> None:
        self._folder.version = max(self._folder.version, 2)

    def _list(self, items: list[Any]) -> object:
        if not (self._in_page or len(items) <= SHORT_LIST or type(items[0]) is Encoded):
            total = sum(sizes := [rough_bytes(item) for item in items])
            if total > min(_SMALL_LIST, _ROOM_FOR_LISTS - self._listed_bytes):
                return {"pages": [self._page(items[a:b]) for a, b in page_ranges(sizes)]}
            self._listed_bytes += total
        return [self._encode(item) for item in items]

    def _page(self, items: list[Any]) -> dict[str, Any]:
        """One chunk with the small tensors of `items`, and their JSON."""
        outer, self._bundle, self._in_page = self._bundle, Bundle(self._store), True
        text = json.dumps(self._encode(items), separators=(",", ":")).encode()
        name = self._bundle.close(_bytes_tensor(text))
        self._bundle, self._in_page = outer, False
        return {"chunk": name}

    def _container(self, value: Any) -> Tagged | None:
        kind = type(value)
        if kind is dict:
            return "dict", self._pairs(value)
        if kind in (OrderedDict, Counter):  # torch and tensordict keep `_metadata` as an attribute
            tag = "ordered_dict" if kind is OrderedDict else "counter"
            return tag, [self._pairs(value), self._pairs(vars(value))]
        if kind is defaultdict and value.default_factory in (None, *FACTORIES.values()):
            factory = getattr(value.default_factory, "__name__", None)
            return "defaultdict", [self._pairs(value), factory]
        if kind in _COLLECTION_TAGS:
            return _COLLECTION_TAGS[kind], self._list(list(value))
        if kind is deque:
            return "deque", [self._list(list(value)), value.maxlen]
        if isinstance(value, tuple) and hasattr(value, "_make") and not _attributes(value):
            return "namedtuple", [remember_class(kind), self._list(list(value))]
        return None

    def _pairs(self, mapping: dict[Any, Any]) -> list[object]:
        return [[self._encode(key), self._encode(item)] for key, item in mapping.items()]

    def _tagged(self, value: Any) -> Tagged | None:
        kind = type(value)
        if is_packed(value) and not (value.requires_grad or _attributes(value)):
            return "jagged", [self._encode(value.values()), self._encode(offsets_of(value))]
        if isinstance(value, Tensor):
            plain = _is_dense(value) and kind in _PLAIN_TENSORS and not _attributes(value)
            return ("tensor", self._tensor(value)) if plain else None
        if kind in (float, complex):
            return kind.__name__, repr(value)
        if kind is bytes:
            return "bytes", self._encode(_bytes_tensor(value))
        if kind is torch.dtype:
            return "dtype", dtype_name(value)
        if kind is torch.device:
            return "device", str(value)
        if kind is WrittenTable:
            return "table", self._table(value.columns, value.pieces)
        if kind is np.ndarray or isinstance(value, np.generic):
            if value.dtype.kind not in "biufcSUmM" or kind.__module__ != "numpy":
                return None
            shape = list(value.shape) if kind is np.ndarray else None
            array = np.array(value)  # which gives an empty string a size
            return "numpy", [array.dtype.str, shape, self._encode(array.tobytes())]
        return self._tensordict(value)

    def _tensordict(self, value: Any) -> Tagged | None:
        kind = type(value)
        if kind is NonTensorData:
            return "non_tensor", [
                self._encode(value.data),
                list(value.batch_size),
                *self._names(value),
            ]
        if kind in (LazyStackedTensorDict, NonTensorStack) and value.tensordicts:
            tag = "non_tensor_stack" if kind is NonTensorStack else "lazy_stack"
            return tag, [self._list(list(value.tensordicts)), value.stack_dim, *self._names(value)]
        subclassed = kind is not TensorDict and isinstance(
            value, TensorDict | LazyStackedTensorDict | TensorDictParams
        )
        if subclassed or not is_batched(value):
            return None
        plain = isinstance(value, TensorDictBase)
        source = value if plain else value.to_tensordict(retain_none=False)
        return "tensordict", {
            "entries": self._encode(dict(source.items())),
            "batch": list(source.batch_size),
            "names": value.names if any(value.names) else None,
            "device": None if source.device is None else str(source.device),
            "class": None if plain else remember_class(kind),
        }

    def _names(self, value: Any) -> list[list[str | None]]:
        if not any(value.names):
            return []
        self._needs_version_2()
        return [value.names]

    def _tensor(self, tensor: Tensor) -> dict[str, Any]:
        if tensor.is_meta:
            raise ValueError("cannot save a tensor on the meta device, which holds no values")
        limit = _LARGEST_IN_PAGE if self._in_page else self._piece_bytes
        if tensor.ndim and tensor.nbytes > limit:
            size = max(limit, self._piece_bytes) * (8 if self._in_page else 1)
            pieces = self._tables.write([tensor], {}, piece_bytes=size)
            description: dict[str, Any] = {"table": self._table([tensor], pieces)}
        else:
            is_full = self._bundle.is_sealed or self._bundle.nbytes + tensor.nbytes > limit
            if is_full and not self._in_page and self._bundle.spill():
                self._needs_version_2()
            description = self._bundle.add(tensor)
        if not tensor.is_cpu:
            description["device"] = str(tensor.device)
        if tensor.requires_grad:
            description["requires_grad"] = True
        if type(tensor) is torch.nn.Parameter:
            description["parameter"] = True
        return description

    def _table(self, columns: Sequence[Tensor], pieces: Pieces) -> dict[str, Any]:
        self.used.update(name for piece in pieces.values() for name in piece if name)
        return describe_table(columns, pieces)

    def _pickled(self, value: object) -> Tagged:
        if self.allow_pickle is not None and not self.allow_pickle:
            raise TypeError(f"saving a {type(value).__name__} needs allow_pickle=True")
        self.pickled.add(type(value).__name__)
        return "pickle", self._encode(pickle.dumps(value))


def tree_at(tree: object, *keys: object) -> object:
    """The encoded value under `keys` of encoded lists and dicts; None if there is none."""
    if not keys:
        return tree
    key, *rest = keys
    match tree:
        case {"value": inner} | {"page": inner}:
            return tree_at(inner, *keys)
        case {"dict": list(pairs)}:
            found = (pair[1] for pair in pairs if type(pair) is list and pair[:-1] == [key])
            return tree_at(next(found, None), *rest)
        case list() if type(key) is int and key < len(tree):
            return tree_at(tree[key], *rest)
    return None


def _store(folder: ChunkWriter, used: set[str], data: bytes) -> str:
    used.add(name := folder.add(data))
    return name


def _as_base(value: object) -> object:
    """Without what a subclass or attributes add, if that leaves something that has a tag."""
    if isinstance(value, Tensor):
        return value.detach().as_subclass(Tensor) if _is_dense(value) else None
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(value)
    if isinstance(value, NonTensorData):
        return NonTensorData(value.data, batch_size=value.batch_size)
    if isinstance(value, LazyStackedTensorDict) and value.tensordicts:
        return LazyStackedTensorDict(*value.tensordicts, stack_dim=value.stack_dim)
    if isinstance(value, TensorDict | TensorDictParams):
        names = value.names if any(value.names) else None
        return TensorDict(dict(value.items()), value.batch_size, value.device, names=names)
    return None


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)


def _attributes(value: object) -> list[str]:
    """Those that a user gave it; the others are marks of torch and tensordict."""
    names = getattr(value, "__dict__", ())
    return [n for n in names if not n.startswith("_") and n not in ("persistent", "index")]


def _bytes_tensor(data: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())
