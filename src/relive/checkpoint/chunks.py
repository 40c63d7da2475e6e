"""Tensors as the bytes of a safetensors chunk."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from relive.checkpoint.folder import CheckpointError
from relive.records.convert import dtype_name
from relive.runtime.compat import serialize_tensors
from relive.runtime.devices import CPU

# Other dtypes are stored as their bytes.
_STANDARD_DTYPES = {
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
}


def describe_tensor(tensor: Tensor) -> dict[str, Any]:
    return {"dtype": dtype_name(tensor.dtype), "shape": list(tensor.shape)}


def pack(tensors: Sequence[Tensor]) -> bytes:
    """One chunk, whose tensors are named "0", "1", and so on."""
    return serialize_tensors({str(number): _stored(t) for number, t in enumerate(tensors)})


def _stored(tensor: Tensor) -> Tensor:
    dense = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous()
    if dense.dtype in _STANDARD_DTYPES:
        return dense
    flat = torch.empty(dense.numel(), dtype=dense.dtype, device=CPU)
    return flat.copy_(dense.view(-1)).view(torch.uint8)


def load(data: bytes) -> dict[str, Tensor]:
    # safetensors makes an empty tensor on torch's default device.
    tensors = safetensors.torch.load(data).items()
    return {name: t if t.is_cpu else torch.empty_like(t, device=CPU) for name, t in tensors}


def mapped(file: Path, number: int) -> Tensor:
    """One tensor of a chunk, whose pages are read as they are used and are private if written."""
    try:
        with safetensors.safe_open(file, "pt") as chunk:
            tensor: Tensor = chunk.get_tensor(str(number))
    except FileNotFoundError:
        raise CheckpointError(f"{file} is missing; a later save may have replaced it") from None
    except safetensors.SafetensorError as error:
        raise CheckpointError(f"{file} is truncated or damaged: {error}") from None
    return tensor


def unpack(stored: Tensor, dtype: torch.dtype, shape: Sequence[int]) -> Tensor:
    if dtype not in _STANDARD_DTYPES and stored.dtype == torch.uint8:
        stored = (stored.view(dtype) if stored.numel() else stored.to(dtype)).view(shape)
    if stored.dtype != dtype or list(stored.shape) != list(shape):
        raise ValueError(
            f"expected {dtype} {list(shape)}; a chunk has {stored.dtype} {list(stored.shape)}"
        )
    return stored
