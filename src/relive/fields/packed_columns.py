"""Records of any kind, kept as plain data with their tensors and arrays compressed."""

from __future__ import annotations

import pickle
import sys
import zlib
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tensordict import LazyStackedTensorDict, TensorDictBase, is_non_tensor
from torch import Tensor

from relive.engine.arena import Arena
from relive.engine.columns import Keys, Snapshot
from relive.engine.ring import Ring
from relive.fields.object_columns import ObjectColumns
from relive.records.convert import is_wrapper
from relive.records.items import independent_copy
from relive.records.selecting import map_records, only, under
from relive.records.structure import (
    MAX_DEPTH,
    Path,
    find_class,
    is_batched,
    lookup,
    names_of,
    remember_class,
)
from relive.records.tensordicts import name_dims, new_tensordict

# (kind, content, *details), all plain data: a checkpoint saves it as it is, without pickle.
Packed = tuple[Any, ...]

_LEAST_BYTES_TO_COMPRESS = 64
_KEYED_KINDS = ("tensordict", "dict", "ordered_dict")


@dataclass(frozen=True)
class Packer:
    """Between a record and its packed form, which share no memory."""

    compress: Callable[[Tensor], Any] | None
    decompress: Callable[[Any, dict[str, Any]], Tensor] | None
    level: int
    device: torch.device

    def pack(self, value: Any, depth: int = 0) -> Packed:
        if depth > MAX_DEPTH:
            raise ValueError(f"the record is nested more than {MAX_DEPTH} levels deep")
        if _is_dense(value):
            return self._pack_tensor(value)
        if _is_plain_array(value):
            return "array", self._deflate(value.tobytes()), value.dtype.str, value.shape
        kind, depth = type(value), depth + 1
        if is_batched(value):
            return self._pack_batched(value, depth)
        if kind is dict or (kind is OrderedDict and not vars(value)):
            entries = {key: self.pack(entry, depth) for key, entry in value.items()}
            return "dict" if kind is dict else "ordered_dict", entries
        if kind in (list, tuple):
            return kind.__name__, [self.pack(entry, depth) for entry in value]
        if isinstance(value, tuple) and hasattr(value, "_make"):
            return "namedtuple", [self.pack(entry, depth) for entry in value], remember_class(kind)
        return "object", independent_copy(value)

    def unpack(self, packed: Packed) -> Any:
        match packed:
            case "tensor", content, dtype, shape:
                if not (data := _inflate(content)):
                    return torch.empty(shape, dtype=dtype, device=self.device)
                return torch.frombuffer(data, dtype=dtype).view(shape).to(self.device)
            case "tensordict", entries, batch_size, has_device, names:
                entries = {key: self.unpack(entry) for key, entry in entries.items()}
                made = new_tensordict(entries, torch.Size(batch_size), None)
                if names:
                    name_dims(made, list(names))
                return made.to(self.device) if has_device else made
            case "custom", content, dtype, shape, device:
                return self._decompressed(content, dtype, shape, device)
            case "object", value:
                value = independent_copy(value)
                return value.to(self.device) if isinstance(value, Tensor) else value
            case "array", content, dtype, shape:
                return np.frombuffer(_inflate(content), dtype).reshape(shape)
            case "dict", entries:
                return {key: self.unpack(entry) for key, entry in entries.items()}
            case "ordered_dict", entries:
                return OrderedDict((key, self.unpack(entry)) for key, entry in entries.items())
            case "list", entries:
                return [*map(self.unpack, entries)]
            case "tuple", entries:
                return tuple(map(self.unpack, entries))
            case "namedtuple", entries, name:
                return find_class(name)._make(map(self.unpack, entries))
            case "lazy_stack", members, dim, *name:
                return LazyStackedTensorDict(
                    *map(self.unpack, members),
                    stack_dim=dim,
                    stack_dim_name=name[0] if name else None,
                )
            case "tensorclass", fields, name:
                return find_class(name).from_tensordict(self.unpack(fields))
        raise ValueError("a compressed record is malformed")

    def entry(self, packed: Packed, path: Path, keys: Keys | None, unneeded: Keys) -> Any:
        """One entry of a record, or None. What is not asked for stays compressed."""
        if packed[0] == "tensorclass" and path:
            packed = packed[1]
        if not path or packed[0] not in _KEYED_KINDS:
            wanted = packed if path else _pruned(packed, keys, unneeded)
            return only(lookup(self.unpack(wanted), path), keys)
        child = packed[1].get(path[0])
        return None if child is None else self.entry(child, path[1:], keys, unneeded)

    def unpack_snapshot(self, saved: Snapshot) -> Snapshot:
        if "compressed" not in saved:
            return saved
        self.check_can_unpack(saved)
        rest = {key: value for key, value in saved.items() if key != "compressed"}
        return rest | {"items": [*map(self.unpack, saved["compressed"])]}

    def check_can_unpack(self, saved: dict[str, Any]) -> None:
        if saved["custom_functions"] and self.decompress is None:
            raise ValueError(
                "the records were compressed by a compression_fn, which is not stored; load them "
                "with storage=CompressedListStorage(..., compression_fn=, decompression_fn=)"
            )

    def _pack_batched(self, value: Any, depth: int) -> Packed:
        if isinstance(value, LazyStackedTensorDict):
            members = [self.pack(member, depth) for member in value.tensordicts]
            dim = value.stack_dim
            return "lazy_stack", members, dim, *names_of(value)[dim : dim + 1]
        if not isinstance(value, TensorDictBase):
            fields = self.pack(value.to_tensordict(retain_none=False), depth)
            return "tensorclass", fields, remember_class(type(value))
        entries = {key: self.pack(entry, depth) for key, entry in value.items()}
        names = list(value.names) if any(value.names) else None
        return "tensordict", entries, tuple(value.batch_size), value.device is not None, names

    def _pack_tensor(self, tensor: Tensor) -> Packed:
        dtype, shape = tensor.dtype, tuple(tensor.shape)
        if self.compress is None:
            return "tensor", self._deflate(_tensor_bytes(tensor)), dtype, shape
        content = self.compress(tensor.detach().clone())
        if content is None:
            raise TypeError("compression_fn returned None; it must return the compressed data")
        content = bytes(content) if isinstance(content, bytearray | memoryview) else content
        return "custom", independent_copy(content), dtype, shape, str(tensor.device)

    def _decompressed(
        self, content: object, dtype: torch.dtype, shape: tuple[int, ...], device: str
    ) -> Tensor:
        assert self.decompress is not None
        metadata = {
            "type": "tensor",
            "shape": torch.Size(shape),
            "dtype": dtype,
            "device": torch.device(device),
        }
        tensor: object = self.decompress(independent_copy(content), metadata)
        if not isinstance(tensor, Tensor):
            raise TypeError(f"decompression_fn must return a tensor; got {type(tensor).__name__}")
        if tensor.shape != shape:
            raise ValueError(
                f"decompression_fn returned shape {[*tensor.shape]} for a tensor of {[*shape]}"
            )
        return tensor.to(self.device, copy=True)  # it may be a view of the stored bytes

    def _deflate(self, data: bytes) -> Packed:
        if len(data) >= _LEAST_BYTES_TO_COMPRESS:
            compressed = zlib.compress(data, self.level)
            if len(compressed) < len(data):
                return "zlib", compressed
        return "raw", data


class PackedColumns(ObjectColumns):
    """Its `items` are packed records."""

    def __init__(self, packer: Packer) -> None:
        super().__init__(None)
        self._packer, self.decode_snapshot = packer, packer.unpack_snapshot

    def snapshot(self) -> Snapshot:
        return {
            "compressed": independent_copy(self.items[: self.ring.length], keep_tensors=True),
            "custom_functions": self._packer.compress is not None,
        }

    def restore(self, arena: Arena, ring: Ring, saved: Snapshot) -> None:
        if "compressed" not in saved:  # a list storage's records, or what a hook returned
            super().restore(arena, ring, saved)
            return
        self._packer.check_can_unpack(saved)
        if len(saved["compressed"]) != ring.length:
            raise ValueError("the saved records do not match their count")
        if not all(type(packed) is tuple and len(packed) > 1 for packed in saved["compressed"]):
            raise ValueError("a compressed record is malformed")
        arena.hold(independent_copy(saved["compressed"]))

    def blank(self) -> PackedColumns:
        return PackedColumns(self._packer)

    def packed_bytes(self) -> int:
        return sum(map(_packed_size, self.items))

    def _storable(self, item: object) -> Packed:
        return self._packer.pack(super()._storable(item))

    def _fetch(
        self, slots: Tensor, path: Path = (), keys: Keys | None = None, unneeded: Keys = ()
    ) -> Any:
        entry, items = self._packer.entry, self._pick(slots)
        return map_records(lambda item: entry(item, path, keys, unneeded), items, slots.ndim)


def _pruned(packed: Packed, keys: Keys | None, unneeded: Keys) -> Packed:
    if keys is None and not unneeded:
        return packed
    kind, content, *details = packed
    if kind == "tensorclass":
        return kind, _pruned(content, keys, unneeded), *details
    if kind not in _KEYED_KINDS:
        return packed
    entries = {}
    for key, entry in content.items():
        wanted, skipped = under(keys, (key,)), under(unneeded, (key,))
        if wanted != () and skipped is not None:
            entries[key] = _pruned(entry, wanted, skipped)
    return kind, entries, *details


def as_bytes(data: Any) -> bytes:
    if _is_dense(data):
        return _tensor_bytes(data)
    return data.tobytes() if _is_plain_array(data) else pickle.dumps(data)


def _is_dense(value: object) -> bool:
    return (
        isinstance(value, Tensor)
        and value.layout == torch.strided
        and not (value.is_nested or value.is_quantized or value.is_meta or is_wrapper(value))
    )


def _is_plain_array(value: object) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biufcmMSU"


def _tensor_bytes(tensor: Tensor) -> bytes:
    # Copied into fresh memory, which resolves strides and lazy conjugates, and then seen as bytes,
    # since numpy lacks some dtypes.
    dense = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
    return dense.view(-1).view(torch.uint8).numpy().tobytes() if dense.numel() else b""


def _inflate(content: Packed) -> bytearray:
    kind, data = content
    return bytearray(zlib.decompress(data) if kind == "zlib" else data)


def _packed_size(packed: Packed) -> int:
    kind, content, *_ = packed
    if kind in ("tensor", "array", "tensorclass"):
        return _packed_size(content)
    if kind in _KEYED_KINDS:
        return sum(map(_packed_size, content.values()))
    if kind in ("list", "tuple", "namedtuple", "lazy_stack"):
        return sum(map(_packed_size, content))
    if is_non_tensor(content):
        content = content.tolist()
    if isinstance(content, bytes):
        return len(content)
    if _is_dense(content) or isinstance(content, np.ndarray):
        return int(content.nbytes)
    return sys.getsizeof(content)
