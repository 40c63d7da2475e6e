"""A storage that keeps each tensor of each record compressed."""

from __future__ import annotations

import builtins
import zlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from relive.api.recipes import constructor_arguments, recipe_of
from relive.api.storages.checkpointers import CompressedListStorageCheckpointer
from relive.api.storages.lists import ListStorage
from relive.api.storages.packing import Packed, Packer, as_bytes, packed_size
from relive.api.storages.ragged import independent_copy
from relive.checkpoint.hooks import Hooks
from relive.engine.arena import Arena
from relive.engine.ring import Ring
from relive.fields.object_columns import ObjectColumns, with_next_of
from relive.records.structure import (
    Path,
)
from relive.runtime.numbers import whole_number

_HIGHEST_LEVEL = 22  # zstd's scale, which programs written for TorchRL use


class CompressedListStorage(ListStorage):
    """Holds records with every tensor and array compressed, by default losslessly with zlib.

    Args:
        max_size: the most records that it holds.
        compression_fn: in place of zlib, turns a tensor into bytes or into another tensor.
        decompression_fn: its inverse. It also gets a dict of the original `shape`, `dtype` and
            `device`.
        compression_level: zlib's, from 0 to 9; 10 to 22 count as 9.
        device: where the tensors that are read go.

    >>> storage = CompressedListStorage(10)
    >>> storage.set(0, torch.zeros(100, 100))
    >>> storage.get(0).shape, storage.bytes() < 400
    (torch.Size([100, 100]), True)
    """

    _default_checkpointer = CompressedListStorageCheckpointer

    def __init__(
        self,
        max_size: int,
        *,
        compression_fn: Callable[[Tensor], Any] | None = None,
        decompression_fn: Callable[[Any, dict[str, Any]], Tensor] | None = None,
        compression_level: int = 3,
        device: torch.device | str | int | None = "cpu",
        compilable: bool = False,
    ) -> None:
        functions = compression_fn, decompression_fn
        if functions != (None, None) and not all(map(callable, functions)):
            raise TypeError(
                "compression_fn and decompression_fn must both be functions, or both None; "
                f"got {compression_fn!r} and {decompression_fn!r}"
            )
        self.compression_fn, self.decompression_fn = functions
        self.compression_level = level = whole_number("compression_level", compression_level, 0)
        if level > _HIGHEST_LEVEL:
            raise ValueError(f"compression_level must be at most {_HIGHEST_LEVEL}; got {level}")
        self.device = torch.device("cpu" if device is None else device)
        self._packer = Packer(*functions, min(level, zlib.Z_BEST_COMPRESSION), self.device)
        self._start(max_size, 1, _CompressedColumns(self._packer))

    def bytes(self) -> int:
        """The size of the stored contents, without Python's own overhead. Visits every record."""
        with self._engine.lock:
            columns = self._engine.columns
            assert isinstance(columns, _CompressedColumns)
            return sum(map(packed_size, columns.items))

    def to_bytestream(self, data_to_bytestream: Any) -> builtins.bytes:
        """The elements of a tensor or array in row-major order; anything else, pickled."""
        return as_bytes(data_to_bytestream)

    def _recipe(self) -> dict[str, Any]:
        code = {"compression_fn": None, "decompression_fn": None}
        return recipe_of(type(self), constructor_arguments(self) | code, None)

    @cached_property
    def _hooks(self) -> Hooks:
        return _DecompressingHooks(self._packer)


class _CompressedColumns(ObjectColumns):
    """Its `items` are packed records."""

    def __init__(self, packer: Packer) -> None:
        super().__init__(None)
        self._packer = packer

    def read(self, slots: Tensor, next_slots: Tensor | None = None) -> Any:
        records = self._each(slots, self._packer.unpack)
        if next_slots is None:
            return records
        return with_next_of(records, self._each(next_slots, self._only_next))

    def read_key(self, path: Path, slots: Tensor) -> Any:
        values = self.entries([path], slots)[path]
        return None if slots.ndim and any(value is None for value in values) else values

    def entries(self, paths: Sequence[Path], slots: Tensor) -> dict[Path, Any]:
        return {path: self._each(slots, self._packer.entry, path) for path in paths}

    def snapshot(self) -> dict[str, Any]:
        return {
            "compressed": independent_copy(self.items[: self.ring.length], keep_tensors=True),
            "custom_functions": self._packer.compress is not None,
        }

    def restore(self, arena: Arena, ring: Ring, saved: dict[str, Any]) -> None:
        if "compressed" not in saved:  # a list storage's records, or what a hook returned
            super().restore(arena, ring, saved)
            return
        self._packer.check_can_unpack(saved)
        if len(saved["compressed"]) != ring.length:
            raise ValueError("the saved records do not match their count")
        if not all(type(packed) is tuple and len(packed) > 1 for packed in saved["compressed"]):
            raise ValueError("a compressed record is malformed")
        arena.hold(independent_copy(saved["compressed"]))

    def blank(self) -> _CompressedColumns:
        return _CompressedColumns(self._packer)

    def _storable(self, item: Any) -> Packed:
        return self._packer.pack(super()._storable(item))

    def _only_next(self, packed: Packed) -> dict[str, Any]:
        return {"next": self._packer.entry(packed, ("next",))}

    def _each(self, slots: Tensor, decode: Callable[..., Any], *arguments: Any) -> Any:
        def walk(picked: Any) -> Any:
            return [*map(walk, picked)] if type(picked) is list else decode(picked, *arguments)

        return walk(self._pick(slots.tolist()))


class _DecompressingHooks(Hooks):
    """Users' hooks see records, not their packed form."""

    def __init__(self, packer: Packer) -> None:
        super().__init__()
        self._packer = packer

    def __reduce__(self) -> Any:
        return type(self), (self._packer,)

    def before_save(self, saved: dict[str, Any], path: Any) -> dict[str, Any]:
        return super().before_save(self._unpacked(saved), path)

    def after_load(self, saved: dict[str, Any]) -> dict[str, Any]:
        return super().after_load(self._unpacked(saved) if self.on_load else saved)

    def _unpacked(self, saved: dict[str, Any]) -> dict[str, Any]:
        if "compressed" not in saved:
            return saved
        self._packer.check_can_unpack(saved)
        rest = {key: value for key, value in saved.items() if key != "compressed"}
        return rest | {"items": [*map(self._packer.unpack, saved["compressed"])]}
