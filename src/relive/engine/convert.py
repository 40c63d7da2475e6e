"""Turning whatever users pass into tensors of a field's dtype, without losing a value."""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relive.engine.structure import Path, describe

_REDUCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "max": lambda values: values.amax(-1),
    "min": lambda values: values.amin(-1),
    "mean": lambda values: values.mean(-1),
    "median": lambda values: values.median(-1).values,
    "sum": lambda values: values.sum(-1),
}


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def dtype_named(name: str) -> torch.dtype:
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"unknown dtype {name!r}")
    return dtype


def to_tensor(value: Any, path: Path) -> Tensor:
    """A plain, detached tensor that may share the value's memory. Python floats stay float64."""
    if isinstance(value, Tensor):
        if value.layout != torch.strided or value.is_nested or value.is_quantized or value.is_meta:
            raise TypeError(f"{describe(path)} must be a dense tensor that holds values")
        plain = value.detach().resolve_conj().resolve_neg()
        return plain if type(plain) is Tensor else plain.as_subclass(Tensor)
    if isinstance(value, np.ndarray | np.generic | Number | list | range):
        try:
            array = np.asarray(value)
            odd_strides = any(step < 0 or step % (array.itemsize or 1) for step in array.strides)
            needs: Any = ["A", "W", "O"] if odd_strides else ["A", "W"]
            return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), needs))
        except (TypeError, ValueError) as error:
            raise TypeError(f"{describe(path)} is not an array of numbers: {error}") from None
    raise TypeError(
        f"{describe(path)} must be a tensor, an array or a number; got {type(value).__name__}. "
        "ListStorage holds other objects"
    )


def natural_dtype(value: Any, tensor: Tensor) -> torch.dtype:
    """The dtype of the field that `value` starts: as torch would choose for Python floats."""
    from_python = not isinstance(value, Tensor | np.ndarray | np.generic)
    return torch.get_default_dtype() if from_python and tensor.is_floating_point() else tensor.dtype


def cast(tensor: Tensor, dtype: torch.dtype, path: Path) -> Tensor:
    """Rounding to a float dtype is allowed; any other change of a value is an error."""
    if tensor.dtype == dtype:
        return tensor
    expected = f"{describe(path)} holds {dtype_name(dtype)}"
    if tensor.is_complex():
        if not dtype.is_complex:
            raise ValueError(f"{expected}; got {dtype_name(tensor.dtype)}")
        return tensor.to(dtype)
    result = tensor.to(dtype)
    if tensor.numel() == 0 or dtype.is_complex or _always_fits(tensor.dtype, dtype):
        return result
    # NumPy compares every integer dtype, and is the quicker on small arrays.
    source = tensor.cpu()
    values = (source.double() if source.is_floating_point() else source).numpy()
    if dtype.is_floating_point:
        overflows = (np.abs(values) > np.float64(torch.finfo(dtype).max)) & np.isfinite(values)
        lost = values[overflows].tolist()
    else:
        limits = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        extremes = (values.min().item(), values.max().item())
        lost = [value for value in extremes if not limits[0] <= value <= limits[1]]
        if source.is_floating_point():
            lost += values[values != np.floor(values)][:1].tolist()
    if lost:
        raise ValueError(f"{expected}, which cannot represent {lost[0]!r}")
    return result


def _always_fits(source: torch.dtype, target: torch.dtype) -> bool:
    if source is torch.bool or not target.is_floating_point:
        return source is torch.bool
    limits = torch.finfo(source) if source.is_floating_point else torch.iinfo(source)
    return limits.max <= torch.finfo(target).max


def to_slots(index: Any) -> Tensor:
    """Integers of any shape, as a contiguous int64 CPU tensor."""
    if type(index) is Tensor and index.dtype is torch.int64 and index.is_cpu:
        return index.contiguous()
    tensor = to_tensor(index, ("index",))
    if tensor.numel() and (tensor.is_floating_point() or tensor.is_complex()):
        raise TypeError(f"an index must hold integers; got {dtype_name(tensor.dtype)}")
    if tensor.dtype == torch.bool:
        raise TypeError("expected integer indices; got a mask")
    return cast(tensor.cpu(), torch.int64, ("index",)).contiguous()


def check_reduction(reduction: str) -> str:
    if reduction not in _REDUCTIONS:
        raise ValueError(f"reduction must be one of {', '.join(_REDUCTIONS)}; got {reduction!r}")
    return reduction


def to_scores(values: Any, path: Path) -> Tensor:
    """Priorities or ranks as a contiguous CPU tensor of float32 or float64."""
    tensor = (
        values if type(values) is Tensor and not values.requires_grad else to_tensor(values, path)
    )
    if not tensor.is_cpu or tensor.dtype not in (torch.float32, torch.float64):
        tensor = cast(to_tensor(tensor, path).cpu(), torch.float64, path)
    return tensor.contiguous()


def reduce_scores(values: Any, shape: tuple[int, ...], reduction: str, path: Path) -> Tensor:
    """One score for each place of `shape`; a list gives one value, of any shape, for each."""
    if isinstance(values, list):
        return torch.stack([reduce_scores(v, (), reduction, path).double() for v in values])
    scores = to_scores(values, path)
    if scores.shape == shape:
        return scores
    per_place = math.prod(scores.shape[len(shape) :])
    if scores.shape[: len(shape)] != shape or per_place == 0:
        raise ValueError(
            f"{describe(path)} must hold values for each of {list(shape)} records; "
            f"got shape {list(scores.shape)}"
        )
    if per_place == 1:
        return scores.view(shape)
    return _REDUCTIONS[reduction](scores.view(*shape, per_place))
