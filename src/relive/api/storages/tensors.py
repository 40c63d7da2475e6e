"""Storages that keep each field of their records in one tensor."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path as FilePath
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from relive.api.recipes import recipe_of
from relive.api.storages.builtin import BuiltinStorage
from relive.api.storages.checkpointers import TensorStorageCheckpointer
from relive.device.store import DeviceStore
from relive.device.table import Table
from relive.engine.files import buffer_folder, creating, remove
from relive.engine.memory import FileMemory
from relive.engine.ring import HEAD, TOUCHED, VIEWED, allocate_rows
from relive.engine.store import Store
from relive.fields.base import Kind
from relive.fields.kinds import Kinds
from relive.fields.tensor_columns import TensorColumns
from relive.records.convert import to_tensor
from relive.records.splitting import split_records
from relive.records.structure import NestedKey, Path, describe, leaves, take_apart
from relive.runtime.devices import CPU, Device, resolve
from relive.runtime.numbers import whole_number
from relive.runtime.origins import is_built_in


def _resolve(device: Device | None) -> torch.device | None:
    """None stands for "auto"."""
    return None if device is None or device == "auto" else resolve(device)


class TensorStorage(BuiltinStorage):
    """Uses tensors that you already have as its memory, without a copy, and starts full.

    Args:
        storage: a tensor, a TensorDict, or a dict or tuple of these. Writes to the storage change
            them.
        max_size: the number of records, which must be that of the data. None finds it.
        device: an accelerator on which the tensors must be. They always stay on their own device.
        ndim: how many leading dimensions count records. With 2 they are `[steps, envs]`.
        compilable: accepted for TorchRL's programs, and has no effect.

    Raises:
        TypeError: if `storage` is a list.
        ValueError: if `max_size` is not the data's, or the tensors are expanded or on different
            devices.

    Examples:
        >>> data = torch.arange(4)
        >>> storage = TensorStorage(data)
        >>> storage.set(0, torch.tensor(9))
        >>> data
        tensor([9, 1, 2, 3])
    """

    _default_checkpointer = TensorStorageCheckpointer

    def __init__(
        self,
        storage: Any,
        max_size: int | None = None,
        *,
        device: Device = "cpu",
        ndim: int = 1,
        compilable: bool = False,
    ) -> None:
        if isinstance(storage, list):
            raise TypeError("TensorStorage wraps tensors; write a list to a LazyTensorStorage")
        tensors = {path: _wrapped(value, path) for path, value in leaves(take_apart(storage))}
        records = split_records(storage, whole_number("ndim", ndim))
        rows, *lane_shape = records.lead
        if max_size not in (None, math.prod(records.lead)):
            raise ValueError(f"max_size is {max_size}, but the data holds {records.lead} records")
        columns = TensorColumns(_common_device(tensors, _resolve(device)))
        self._start(math.prod(records.lead), ndim, columns)
        store = self._engine
        with store.change():
            allocate_rows(store.arena, tuple(lane_shape), rows, grows=False)
            columns.wrap(store.arena, records.schema, tensors)
            store.ring.counters[HEAD] = store.ring.counters[TOUCHED] = rows
            store.ring.counters[VIEWED] = 1

    @property
    def _columns(self) -> TensorColumns | Table:
        columns: object = self._engine.columns
        assert isinstance(columns, TensorColumns | Table)
        return columns

    @property
    def device(self) -> torch.device | str:
        """Where the records are, or "auto" until the first write has decided that."""
        return self._columns.device or "auto"

    @property
    def initialized(self) -> bool:
        """Whether the first write has fixed the fields."""
        return self._engine.atomically(lambda: self._columns.schema is not None)

    def _recipe(self) -> dict[str, Any]:
        kind = LazyTensorStorage if type(self) is TensorStorage else type(self)
        arguments = {"max_size": self.max_size, "ndim": self.ndim, "device": self.device}
        if isinstance(self._columns, Table):
            arguments["resident"] = True
        return recipe_of(kind, arguments | self._columns.kinds.arguments(), None)


def _wrapped(value: Any, path: Path) -> Tensor:
    tensor = to_tensor(value, path)
    is_lazy = isinstance(value, Tensor) and (value.is_conj() or value.is_neg())
    is_copy = isinstance(value, np.ndarray) and tensor.data_ptr() != value.ctypes.data
    if (is_lazy or is_copy) and tensor.numel():
        raise ValueError(f"torch cannot write to the memory of {describe(path)}; copy it")
    return tensor


def _common_device(tensors: dict[Path, Tensor], wanted: torch.device | None) -> torch.device:
    device = next(iter(tensors.values())).device
    if wanted is not None and wanted.type != "cpu":
        device = wanted
    for path, tensor in tensors.items():
        if tensor.device != device:
            raise ValueError(f"{describe(path)} is on {tensor.device}, not on {device}")
        if any(
            stride == 0 and size > 1
            for stride, size in zip(tensor.stride(), tensor.shape, strict=True)
        ):
            raise ValueError(f"{describe(path)} is expanded, so its records overlap; clone it")
    return device


class LazyTensorStorage(TensorStorage):
    """Keeps each key of the records in one tensor. It is the usual choice of storage.

    It allocates at the first write, which fixes the keys, dtypes and shapes. On the CPU, only the
    rows that were written take memory.

    Args:
        max_size: the most records that it holds. With `ndim=2` it is rounded up to whole steps.
        device: where the records are kept. "auto" follows the first write.
        ndim: how many leading dimensions count records. With 2, `extend` takes `[envs, steps]`, and
            each environment's steps are kept in order in a lane of their own.
        compilable: accepted for TorchRL's programs, and has no effect.
        consolidated: accepted for TorchRL's programs, and has no effect.
        shared_init: put a storage on the CPU in shared memory at once, so that the first write may
            come from another process.
        cleanup_memmap: accepted for TorchRL's programs, and has no effect.
        fields: a kind from `relive.fields` for each key that is not to be kept as it is. It also
            applies to `("next", key)`. Such a key is read as a copy, never as a view.
        share_next: keep `("next", key)` only where it differs from the following step's `key`,
            which loses nothing.
        max_bytes: the most room for what is kept outside the rows: text, ragged tensors, images,
            and next values that differ. To stay within it, a write evicts the oldest records. None
            means no limit.
        resident: keep the cursor, episodes, priorities and random state on `device` too. A buffer
            then writes, samples and updates without waiting for it, even in a compiled graph.

    Raises:
        ValueError: if the options do not go together. Off the CPU the only kind is `Cast`, and
            `share_next` needs `resident`. A resident storage needs a named device and at most two
            dimensions, and cannot be shared.

    Examples:
        >>> storage = LazyTensorStorage(100)
        >>> storage.set(range(3), {"reward": torch.ones(3)})
        >>> len(storage), storage.get(slice(2))
        (3, {'reward': tensor([1., 1.])})
    """

    resident = False

    def __init__(
        self,
        max_size: int,
        *,
        device: Device = "cpu",
        ndim: int = 1,
        compilable: bool = False,
        consolidated: bool = False,
        shared_init: bool = False,
        cleanup_memmap: bool = True,
        fields: Mapping[NestedKey, Kind] | None = None,
        share_next: bool = False,
        max_bytes: int | None = None,
        resident: bool = False,
    ) -> None:
        kinds, place = Kinds.given(fields, share_next, max_bytes), _resolve(device)
        if not isinstance(resident, bool):
            raise TypeError(f"resident must be True or False; got {resident!r}")
        if resident or is_built_in(type(self)):  # a subclass may have its own use for the name
            self.resident = resident
        if resident:
            self._check_size(max_size, ndim)
            self._start_resident(kinds, place, shared_init)
            return
        if kinds.use_heaps and place not in (None, CPU):
            raise ValueError(
                "Images, Ragged, Json and share_next need a storage on the CPU, or for share_next "
                f"a resident one; got device={device!r}"
            )
        self._start(max_size, ndim, TensorColumns(place, kinds))
        if shared_init and self.device == CPU:
            self._engine.share()

    def _start_resident(self, kinds: Kinds, device: torch.device | None, shared: bool) -> None:
        refusals = {
            "needs a device, not 'auto'": device is None,
            "has one or two dimensions": self.ndim > 2,
            "cannot be shared between processes": shared,
            "takes no kind of field but Cast": replace(kinds, share_next=False).use_heaps,
        }
        for refusal, applies in refusals.items():
            if applies:
                raise ValueError(f"a resident storage {refusal}")
        assert device is not None
        # It has the members of a `Store` that a storage's own methods use.
        self._engine = cast(Store, DeviceStore(self.max_size, self.ndim, kinds, device))

    def _start_in(
        self, folder: FilePath, existsok: bool, max_size: int, ndim: int, columns: TensorColumns
    ) -> None:
        """`_start`, in the named file of a `scratch_folder`."""
        with creating(folder, replace=existsok) as memory:
            self._start(max_size, ndim, columns, memory)


class LazyMemmapStorage(LazyTensorStorage):
    """A `LazyTensorStorage` in a memory-mapped file, for more data than fits in memory.

    The first write reserves the room for all rows on the disk. The file stays in `scratch_dir`
    after the program ends, and `relive.attach` opens the buffer again.

    Args:
        max_size: the most records that it holds. With `ndim=2` it is rounded up to whole steps.
        scratch_dir: the folder for the file. With None, the file is temporary and vanishes with its
            last process.
        device: must be the CPU.
        ndim: how many leading dimensions count records. With 2, `extend` takes `[envs, steps]`, and
            each environment's steps are kept in order in a lane of their own.
        existsok: replace a buffer's file that is already in `scratch_dir`. Writes in any process
            that still uses the old one then raise.
        compilable: accepted for TorchRL's programs, and has no effect.
        shared_init: accepted for TorchRL's programs, and has no effect, since other processes can
            always map the file.
        auto_cleanup: True makes the file temporary even in a `scratch_dir`. None and False keep it
            there.
        fields: a kind from `relive.fields` for each key that is not to be kept as it is. It also
            applies to `("next", key)`. Such a key is read as a copy, never as a view.
        share_next: keep `("next", key)` only where it differs from the following step's `key`,
            which loses nothing.
        max_bytes: the most room for what is kept outside the rows: text, ragged tensors, images,
            and next values that differ. To stay within it, a write evicts the oldest records. None
            means no limit.

    Raises:
        FileExistsError: if `scratch_dir` already holds a buffer, and `existsok` is False.
        ValueError: if `device` is not the CPU, or `auto_cleanup` is False without a `scratch_dir`.

    Examples:
        >>> storage = LazyMemmapStorage(100)
        >>> storage.set(range(3), {"reward": torch.ones(3)})
        >>> len(storage)
        3
    """

    def __init__(
        self,
        max_size: int,
        *,
        scratch_dir: str | os.PathLike[str] | None = None,
        device: Device = "cpu",
        ndim: int = 1,
        existsok: bool = False,
        compilable: bool = False,
        shared_init: bool = False,
        auto_cleanup: bool | None = None,
        fields: Mapping[NestedKey, Kind] | None = None,
        share_next: bool = False,
        max_bytes: int | None = None,
    ) -> None:
        if device not in (None, "auto") and torch.device(device).type != "cpu":
            raise ValueError(f"a memory-mapped file is on the CPU; got device={device!r}")
        if scratch_dir is None and auto_cleanup is False:
            raise ValueError("auto_cleanup=False needs a scratch_dir to keep the file in")
        self._check_size(max_size, ndim)
        columns = TensorColumns(CPU, Kinds.given(fields, share_next, max_bytes))
        self.scratch_dir = folder = scratch_folder(scratch_dir)
        if folder is None or auto_cleanup:
            self._start(max_size, ndim, columns, FileMemory.scratch(folder))
        else:
            self._start_in(folder, existsok, max_size, ndim, columns)

    def cleanup(self) -> bool:
        """Delete the file, and `scratch_dir` if that leaves it empty.

        Writes then raise in every process that uses the file, and its room on the disk is freed
        once they have all dropped the storage.

        Returns:
            Whether anything was deleted.
        """
        return remove_scratch(self._engine, self.scratch_dir)


def remove_scratch(store: Store, folder: FilePath | None) -> bool:
    if folder is None:
        return False
    return store.atomically(remove, folder, store)


def scratch_folder(scratch_dir: str | os.PathLike[str] | None) -> FilePath | None:
    if scratch_dir is None:
        return None
    folder = buffer_folder(scratch_dir)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
