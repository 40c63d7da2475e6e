"""Nested Python values as JSON, with their tensors in chunks.

None, booleans, numbers, strings and short lists are plain JSON. Anything else is an object with
one key, its tag. Decoding runs no code, unless pickles are allowed.
"""

from __future__ import annotations

import json
import math
import pickle
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.torch
import torch
from tensordict import (
    LazyStackedTensorDict,
    NonTensorData,
    NonTensorStack,
    TensorDict,
    TensorDictBase,
)
from torch import Tensor

from relive.checkpoint import chunks
from relive.checkpoint.folder import CheckpointError, FolderReader
from relive.checkpoint.folder_writer import FolderWriter
from relive.checkpoint.tables import Pieces, StoredTable, TableWriter, describe_table
from relive.engine.convert import dtype_name, dtype_named
from relive.engine.devices import if_present
from relive.engine.structure import find_class, is_batched, remember_class

# A longer list is cut into pages, a chunk each, so that the manifest stays small.
_INLINE_ITEMS, _PAGE_BYTES, _MOST_PAGE_ITEMS = 64, 1 << 19, 2048
_COLLECTIONS: dict[str, type] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "size": torch.Size,
}
_COLLECTION_TAGS = {kind: tag for tag, kind in _COLLECTIONS.items()}


@dataclass(frozen=True)
class WrittenTable:
    """Stands for a list of tensors that are in chunks already."""

    columns: Sequence[Tensor]
    pieces: Pieces


@dataclass(frozen=True)
class WrittenPage:
    """Stands for a value that is encoded already."""

    page: dict[str, Any]


class Encoder:
    def __init__(
        self, folder: FolderWriter, tables: TableWriter, on_pickle: Callable[[Any], None]
    ) -> None:
        self.used: set[str] = set()
        self._folder, self._tables, self._on_pickle = folder, tables, on_pickle
        self._small: list[Tensor] = []  # of the page being encoded
        self._in_page = False

    def page(self, value: Any, *, inline: bool = False) -> dict[str, Any]:
        """One chunk with the small tensors of `value`, and unless `inline` with its JSON too."""
        outer, self._small, self._in_page = self._small, [], not inline
        tree = self.encode(value)
        small, self._small, self._in_page = self._small, outer, False
        if not inline:
            small.append(_bytes_tensor(json.dumps(tree, separators=(",", ":")).encode()))
        name = self._folder.add(chunks.pack(small))
        self.used.add(name)
        return {"chunk": name, "value": tree} if inline else {"chunk": name}

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is list and (self._in_page or len(value) <= _INLINE_ITEMS):
            return [self.encode(item) for item in value]
        tag, content = self._tagged(value) or self._pickled(value)
        return {tag: content}

    def _tagged(self, value: Any) -> tuple[str, Any] | None:
        kind = type(value)
        if kind is list:
            # A power of two, so that the cuts of a repeated save fall in the same places.
            typical = sum(map(_rough_bytes, value[:_INLINE_ITEMS])) // _INLINE_ITEMS
            step = min(1 << (_PAGE_BYTES // typical // 2).bit_length(), _MOST_PAGE_ITEMS)
            return "pages", [self.page(value[at : at + step]) for at in range(0, len(value), step)]
        if kind in (dict, OrderedDict):
            return "dict", [[self.encode(key), self.encode(item)] for key, item in value.items()]
        if kind in _COLLECTION_TAGS:
            return _COLLECTION_TAGS[kind], self.encode(list(value))
        if isinstance(value, tuple) and hasattr(value, "_make"):
            return "namedtuple", [remember_class(kind), self.encode(list(value))]
        if kind in (float, complex):
            return kind.__name__, repr(value)
        if kind is bytes:
            return "bytes", self.encode(_bytes_tensor(value))
        if kind is torch.dtype:
            return "dtype", dtype_name(value)
        if kind is WrittenPage:
            return "page", value.page
        if kind is WrittenTable:
            self.used.update(name for piece in value.pieces.values() for name in piece if name)
            return "table", describe_table(value.columns, value.pieces)
        if isinstance(value, Tensor):
            dense = value.layout == torch.strided and not (value.is_nested or value.is_quantized)
            return ("tensor", self._tensor(value)) if dense else None
        if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufcSU":
            shape = list(value.shape) if kind is np.ndarray else None
            array = np.array(value)  # which gives an empty string a size
            return "numpy", [array.dtype.str, shape, self.encode(array.tobytes())]
        return self._tensordict(value)

    def _tensordict(self, value: Any) -> tuple[str, Any] | None:
        if isinstance(value, NonTensorData):
            return "non_tensor", [self.encode(value.data), list(value.batch_size)]
        if isinstance(value, LazyStackedTensorDict):
            tag = "non_tensor_stack" if isinstance(value, NonTensorStack) else "lazy_stack"
            return tag, [self.encode(list(value.tensordicts)), value.stack_dim]
        if not is_batched(value):
            return None
        plain = isinstance(value, TensorDictBase)
        source = value if plain else value.to_tensordict(retain_none=False)
        return "tensordict", {
            "entries": self.encode(dict(source.items())),
            "batch": list(source.batch_size),
            "names": source.names if any(source.names) else None,
            "device": None if source.device is None else str(source.device),
            "class": None if plain else remember_class(type(value)),
        }

    def _tensor(self, tensor: Tensor) -> dict[str, Any]:
        device = {} if tensor.is_cpu else {"device": str(tensor.device)}
        if tensor.ndim and tensor.nbytes > self._tables.piece_bytes:
            pieces = self._tables.write([tensor], {})
            return self.encode(WrittenTable([tensor], pieces)) | device  # type: ignore[no-any-return]
        self._small.append(tensor)
        return chunks.describe_tensor(tensor) | {"number": len(self._small) - 1} | device

    def _pickled(self, value: Any) -> tuple[str, Any]:
        self._on_pickle(value)
        return "pickle", self.encode(pickle.dumps(value))


class Decoder:
    def __init__(self, folder: FolderReader, *, allow_pickle: bool) -> None:
        self._folder, self._allow_pickle = folder, allow_pickle
        self._small: dict[str, Tensor] = {}

    def page(self, page: dict[str, Any]) -> Any:
        outer, self._small = self._small, safetensors.torch.load(self._folder.chunk(page["chunk"]))
        if "value" in page:
            value = self.decode(page["value"])
        else:
            value = self.decode(
                json.loads(self._small[str(len(self._small) - 1)].numpy().tobytes())
            )
        self._small = outer
        return value

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, content),) = node.items()
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](self.decode(content))
        match tag, content:
            case "pages", pages:
                return [item for page in pages for item in self.page(page)]
            case "page", page:
                return self.page(page)
            case "dict", pairs:
                return {self.decode(key): self.decode(item) for key, item in pairs}
            case "namedtuple", [name, items]:
                return find_class(name)._make(self.decode(items))
            case "float" | "complex", text:
                return float(text) if tag == "float" else complex(text)
            case "bytes", tensor:
                return self.decode(tensor).numpy().tobytes()
            case "dtype", name:
                return dtype_named(name)
            case "table", description:
                return StoredTable(self._folder, description)
            case "tensor", description:
                return self._tensor(description)
            case "numpy", [dtype, shape, data]:
                array = np.frombuffer(self.decode(data), dtype)  # which refuses object dtypes
                return array[0] if shape is None else array.reshape(shape).copy()
            case "non_tensor", [data, batch]:
                return NonTensorData(self.decode(data), batch_size=batch)
            case "lazy_stack" | "non_tensor_stack", [members, dim]:
                kind = LazyStackedTensorDict if tag == "lazy_stack" else NonTensorStack
                return kind(*self.decode(members), stack_dim=dim)
            case "tensordict", {
                "entries": entries,
                "batch": batch,
                "names": names,
                "device": device,
                "class": name,
            }:
                made = TensorDict(
                    self.decode(entries), batch, device=device and if_present(device), names=names
                )
                return made if name is None else find_class(name).from_tensordict(made)
            case "pickle", data:
                if not self._allow_pickle:
                    raise CheckpointError(
                        f"{self._folder.manifest} holds pickled Python objects, and loading those "
                        "can run any code; pass allow_pickle=True if you trust it"
                    )
                return pickle.loads(self.decode(data))
        raise ValueError(f"unknown or malformed tag {tag!r}")

    def _tensor(self, description: dict[str, Any]) -> Tensor:
        if "table" in description:
            (tensor,) = StoredTable(self._folder, description["table"]).read()
        else:
            stored = self._small[str(description["number"])]
            tensor = chunks.unpack(stored, dtype_named(description["dtype"]), description["shape"])
        return tensor.to(if_present(description["device"])) if "device" in description else tensor


def _rough_bytes(value: Any, depth: int = 0) -> int:
    if isinstance(value, LazyStackedTensorDict):
        value = value.tensordicts
    elif isinstance(value, dict | TensorDictBase):
        value = list(value.values())
    if isinstance(value, list | tuple) and depth < 8:
        return 8 + sum(_rough_bytes(item, depth + 1) for item in value)
    if isinstance(value, np.ndarray) or (
        isinstance(value, Tensor) and value.layout == torch.strided
    ):
        return 100 + value.nbytes
    return 8 + (len(value) if isinstance(value, str | bytes) else 0)


def _bytes_tensor(data: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())
