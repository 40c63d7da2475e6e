"""Serializes a value as one pickle, plus an out-of-band array for each large tensor.

Ray keeps such arrays in its object store without parsing them, whereas torch's own pickling writes
an archive for every tensor.
"""

from __future__ import annotations

import io
import pickle
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import NonTensorStack
from torch import Tensor

from relive import _native
from relive.records.jagged import from_offsets, is_packed, offsets_of
from relive.records.tensordicts import (
    DICT_HOLDER,
    entries_of_tensordict,
    names_of,
    names_of_tensordict,
    new_tensordict,
    non_tensor,
    unwrapped,
)
from relive.runtime.compat import current_accelerator
from relive.runtime.devices import CPU

Message = bytes | tuple[bytes, list[Any]]

_LARGE_BYTES = 64 << 10


def pack(value: Any) -> Message:
    """The message shares the memory of large tensors, until Ray has copied it."""
    file, large = io.BytesIO(), []

    def goes_inline(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LARGE_BYTES:
            return True
        large.append(np.frombuffer(buffer.raw(), np.uint8))
        return False

    _Pickler(file, protocol=5, buffer_callback=goes_inline).dump(value)
    return (file.getvalue(), large) if large else file.getvalue()


def unpack(message: Message, *, borrows: bool = False) -> Any:
    """Deserialize a message. Tensors are on the CPU unless this process has their device.

    With `borrows`, large tensors are views of the object store, and must not be written to.
    """
    if isinstance(message, bytes):
        return pickle.loads(message)
    buffers = [np.asarray(_Borrowed(array)) if borrows else _copy(array) for array in message[1]]
    return pickle.loads(message[0], buffers=buffers)


def _copy(array: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Copy into recycled memory, since fresh pages cost more to fault in than to fill."""
    copy: NDArray[np.uint8] = _native.new_bytes(array.shape).numpy()
    copy[:] = array
    return copy


class _Borrowed:
    """Hides that an array is read-only, since torch has no such tensors, and keeps it alive."""

    def __init__(self, array: NDArray[np.uint8]) -> None:
        self._array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


def bytes_in(message: Message) -> int:
    if isinstance(message, bytes):
        return len(message)
    return len(message[0]) + sum(array.nbytes for array in message[1])


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is Tensor:
            try:
                array = value.numpy()
            # it needs grad, is off the CPU, or NumPy lacks its dtype
            except (RuntimeError, TypeError):
                return _reduce_unusual(value)
            dense = array if array.flags.c_contiguous else array.copy()
            return _tensor, (pickle.PickleBuffer(dense.data), dense.dtype.char, dense.shape)
        if kind is DICT_HOLDER:
            return tensordict_from, (entries_of_tensordict(value), *outline_of(value))
        if kind is FunctionType and value in _MAKERS:  # cloudpickle is slow to find them importable
            return NotImplemented
        if (
            kind is type
            and value.__module__.startswith("relive.")
            and "<" not in value.__qualname__
        ):
            return NotImplemented
        if kind is NonTensorStack and value.numel() and not names_of(value):
            return non_tensor, (unwrapped(value), tuple(value.batch_size))
        if is_packed(value):  # pickle sends offsets that several keys share once
            return from_offsets, (value.values(), offsets_of(value))
        if isinstance(value, Tensor) and not isinstance(value, torch.nn.Parameter):
            return _reduce_unusual(value)  # a memory-mapped one would pickle as its file's name
        return super().reducer_override(value)


def _reduce_unusual(tensor: Tensor) -> Any:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        return (tensor if tensor.is_meta else tensor.detach().cpu()).__reduce_ex__(5)  # type: ignore[no-untyped-call]
    values = torch.empty(tensor.numel(), dtype=tensor.dtype, device=CPU)
    values.view(tensor.shape).copy_(tensor.detach())
    return _unusual, (values.view(torch.uint8), tensor.dtype, tensor.shape, str(tensor.device))


def _tensor(data: Any, dtype: str, shape: tuple[int, ...]) -> Tensor:
    return torch.from_numpy(np.ndarray(shape, dtype, data))


def _unusual(data: Tensor, dtype: torch.dtype, shape: torch.Size, device: str) -> Tensor:
    values = (
        data.view(dtype).view(shape) if len(data) else torch.empty(shape, dtype=dtype, device=CPU)
    )
    return values.to(_here(device))


def outline_of(data: Any) -> tuple[tuple[int, ...], str | None, Any]:
    """What `tensordict_from` needs of a plain TensorDict, besides its entries."""
    device = None if data.device is None else str(data.device)
    return tuple(data.batch_size), device, names_of_tensordict(data)


def tensordict_from(entries: Any, batch: tuple[int, ...], device: str | None, names: Any) -> Any:
    made = new_tensordict(entries, torch.Size(batch), None if device is None else _here(device))
    if names is not None:
        made.names = names
    return made


_MAKERS = frozenset((_tensor, tensordict_from, from_offsets, non_tensor))


def _here(name: str) -> torch.device:
    if name == "cpu":
        return CPU
    device = torch.device(name)
    available = current_accelerator(check_available=True)
    usable = available is not None and available.type == device.type
    return device if usable and (device.index or 0) < torch.accelerator.device_count() else CPU
