"""Storages for any Python objects."""

from __future__ import annotations

import builtins
import zlib
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from relive.api.recipes import constructor_arguments, recipe_of
from relive.api.storages.builtin import BuiltinStorage
from relive.api.storages.checkpointers import (
    CompressedListStorageCheckpointer,
    ListStorageCheckpointer,
    StorageCheckpointerBase,
)
from relive.fields.object_columns import ObjectColumns, RaggedColumns
from relive.fields.packed_columns import PackedColumns, Packer, as_bytes
from relive.runtime.numbers import UNBOUNDED, whole_number

_MOST_DIMS = 64
_HIGHEST_LEVEL = 22  # zstd's scale, which programs written for TorchRL use


class ListStorage(BuiltinStorage):
    """Holds any Python objects, by reference. It is a buffer's default storage.

    A batch is read as a list, which the buffer's `collate_fn` then stacks. That is much slower than
    sampling a `LazyTensorStorage`. It cannot be shared between processes.

    Args:
        max_size: the most records that it holds. None means no limit.
        compilable: accepted for TorchRL's programs, and has no effect.
        device: where the records' tensors are moved. With None they stay where they are.

    Examples:
        >>> storage = ListStorage(10)
        >>> storage.set(range(2), ["a", {"b": 1}])
        >>> storage.get([1, 0])
        [{'b': 1}, 'a']
    """

    _default_checkpointer: ClassVar[type[StorageCheckpointerBase]] = ListStorageCheckpointer

    def __init__(
        self,
        max_size: int | None = None,
        *,
        compilable: bool = False,
        device: torch.device | str | int | None = None,
    ) -> None:
        self.device = None if device is None else torch.device(device)
        self._start(UNBOUNDED if max_size is None else max_size, 1, ObjectColumns(self.device))


class LazyStackStorage(ListStorage):
    """Holds copies of records of any shapes and keys, and reads a batch as a lazy stack.

    Dicts become TensorDicts. It cannot be shared between processes.

    Args:
        max_size: the most records that it holds. None means no limit.
        compilable: accepted for TorchRL's programs, and has no effect.
        stack_dim: where the sampled dimension goes among the records' own batch dimensions. With
            -1, four records of batch size `[2]` are read as `[2, 4]`.
        device: where the records' tensors are moved. With None they stay where they are.

    Examples:
        >>> storage = LazyStackStorage(10)
        >>> storage.set(0, {"tokens": torch.arange(2), "text": "hi"})
        >>> storage.set(1, {"tokens": torch.arange(3), "text": "hello"})
        >>> batch = storage.get([1, 0])
        >>> list(batch["text"]), batch.get("tokens", as_list=True)
        (['hello', 'hi'], [tensor([0, 1, 2]), tensor([0, 1])])
    """

    def __init__(
        self,
        max_size: int | None = None,
        *,
        compilable: bool = False,
        stack_dim: int = 0,
        device: torch.device | str | int | None = None,
    ) -> None:
        self.stack_dim = whole_number("stack_dim", stack_dim, -_MOST_DIMS)
        self.device = None if device is None else torch.device(device)
        columns = RaggedColumns(self.device, self.stack_dim)
        self._start(UNBOUNDED if max_size is None else max_size, 1, columns)


class CompressedListStorage(ListStorage):
    """Holds records with every tensor and array compressed, by default losslessly with zlib.

    A batch decompresses only its own records, and checkpoints hold the compressed bytes. They hold
    no code, so to load one that used your own functions, pass `relive.load` a `storage` that has
    them.

    Args:
        max_size: the most records that it holds.
        compression_fn: turns a tensor into bytes or into another tensor. None means zlib.
        decompression_fn: its inverse, which also gets a dict of the original `shape`, `dtype` and
            `device`.
        compression_level: zlib's, from 0 to 9; 10 to 22 count as 9.
        device: where the tensors that are read go. None means the CPU.
        compilable: accepted for TorchRL's programs, and has no effect.

    Raises:
        TypeError: if only one of the two functions is given.
        ValueError: if `compression_level` is out of range.

    Examples:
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
        packer = Packer(*functions, min(level, zlib.Z_BEST_COMPRESSION), self.device)
        self._start(max_size, 1, PackedColumns(packer))

    def bytes(self) -> int:
        """Measure the stored contents. This visits every record.

        Returns:
            Their size in bytes, without Python's own overhead.
        """
        columns = self._engine.columns
        assert isinstance(columns, PackedColumns)
        return self._engine.atomically(columns.packed_bytes)

    def to_bytestream(self, data_to_bytestream: object) -> builtins.bytes:
        """Turn a value into bytes, as a `compression_fn` may need.

        Args:
            data_to_bytestream: a tensor, an array or any other object.

        Returns:
            The elements of a tensor or array in row-major order; anything else, pickled.
        """
        return as_bytes(data_to_bytestream)

    def _recipe(self) -> dict[str, Any]:
        code = {"compression_fn": None, "decompression_fn": None}
        return recipe_of(type(self), constructor_arguments(self) | code, None)
