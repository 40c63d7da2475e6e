"""Values on their way between processes: one run of bytes, and an array for each large tensor.

Ray keeps such arrays in its object store without parsing them, whereas torch's own pickling
writes an archive for every tensor.
"""

from __future__ import annotations

import io
import pickle
from typing import Any

import cloudpickle
import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from relive.engine.convert import dtype_name, dtype_named
from relive.engine.tensordicts import CPU, new_tensordict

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


def unpack(message: Message) -> Any:
    """Tensors own their memory, and are on the CPU unless this process has their device."""
    if isinstance(message, bytes):
        return pickle.loads(message)
    return pickle.loads(message[0], buffers=[array.copy() for array in message[1]])


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is TensorDict:
            names = value.names if value._has_names() else None
            device = None if value.device is None else str(value.device)
            return _tensordict, (dict(value.items()), tuple(value.batch_size), device, names)
        if kind is Tensor or (
            isinstance(value, Tensor) and not isinstance(value, torch.nn.Parameter)
        ):
            if (
                value.layout != torch.strided
                or value.is_nested
                or value.is_quantized
                or value.is_meta
            ):
                return (value if value.is_meta else value.detach().cpu()).__reduce_ex__(5)
            return _tensor, (
                _bytes_of(value),
                dtype_name(value.dtype),
                tuple(value.shape),
                str(value.device),
            )
        if value is _tensor or value is _tensordict:  # cloudpickle is slow to find them importable
            return NotImplemented
        return super().reducer_override(value)


def _bytes_of(tensor: Tensor) -> pickle.PickleBuffer:
    try:
        array = tensor.numpy()
    except (RuntimeError, TypeError):  # it needs grad, is elsewhere, or has a dtype of torch's own
        plain = tensor.detach().resolve_conj().resolve_neg().cpu().reshape(-1)
        array = plain.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()
    return pickle.PickleBuffer(np.ascontiguousarray(array).reshape(-1).data)


def _tensor(data: Any, dtype: str, shape: tuple[int, ...], device: str) -> Tensor:
    kind = dtype_named(dtype)
    tensor = (
        torch.frombuffer(data, dtype=kind).view(shape)
        if len(data)
        else torch.empty(shape, dtype=kind)
    )
    return tensor if device == "cpu" else tensor.to(_here(device))


def _tensordict(entries: Any, batch: tuple[int, ...], device: str | None, names: Any) -> Any:
    made = new_tensordict(entries, torch.Size(batch), None if device is None else _here(device))
    if names is not None:
        made.names = names
    return made


def _here(name: str) -> torch.device:
    if name == "cpu":
        return CPU
    device = torch.device(name)
    available = torch.accelerator.current_accelerator(check_available=True)
    usable = available is not None and available.type == device.type
    return device if usable and (device.index or 0) < torch.accelerator.device_count() else CPU
