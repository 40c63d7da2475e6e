"""Turning whatever users pass into tensors of a field's dtype, without losing a value."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from relive.records.jagged import rows_of
from relive.records.structure import Path, describe
from relive.runtime.interrupts import always

T = TypeVar("T")

# NumPy's dtypes that torch has, in this machine's byte order, by their code without one.
_CODES = ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16")
_TORCH_READS = {code: np.dtype(code) for code in _CODES}
_TYPED = (Tensor, np.ndarray, np.generic)  # which have a dtype of their own
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_WIDE_UNSIGNED = frozenset({torch.uint16, torch.uint32, torch.uint64})
REDUCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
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


def bits_dtype(dtype: torch.dtype) -> torch.dtype:
    """That of integers of the same width, if there are any, which torch and NumPy both index."""
    return _BITS.get(dtype.itemsize, dtype)


def as_bits(tensor: Tensor) -> Tensor:
    return tensor.view(bits_dtype(tensor.dtype))


def is_indexable(dtype: torch.dtype) -> bool:
    """Whether every supported torch gathers and scatters it on every device."""
    return dtype not in _WIDE_UNSIGNED and not (dtype.is_floating_point and dtype.itemsize == 1)


def indexed(tensor: Tensor, index: Any) -> Tensor:
    """`tensor[index]`, which older torch lacks for unsigned integers that are wider than a byte."""
    if tensor.dtype in _WIDE_UNSIGNED:
        return as_bits(tensor)[index].view(tensor.dtype)
    return tensor[index]


def to_tensor(value: object, path: Path) -> Tensor:
    """A plain, detached tensor that may share the value's memory. Python floats stay float64."""
    if isinstance(value, Tensor):
        if value.layout != torch.strided or value.is_nested or value.is_quantized or value.is_meta:
            got = "; got a nested one" if value.is_nested else ""
            raise TypeError(f"{describe(path)} must be a dense tensor that holds values{got}")
        plain = value.detach()
        if plain.is_conj() or plain.is_neg():
            plain = plain.resolve_conj().resolve_neg()
        return plain if type(plain) is Tensor else _without_subclass(plain, path)
    if isinstance(value, np.ndarray | np.generic | Number | list | range):
        array = _to_array(value, path)
        dtype, flags = _TORCH_READS[array.dtype.str[1:]], array.flags
        odd_strides = any(step < 0 or step % dtype.itemsize for step in array.strides)
        if odd_strides or array.dtype != dtype or not (flags.aligned and flags.writeable):
            array = array.astype(dtype, order="C")
        return torch.from_numpy(array.view(dtype))  # NumPy has two kinds of 64-bit integer
    raise TypeError(
        f"{describe(path)} must be a tensor, an array or a number; got {type(value).__name__}. "
        "ListStorage holds other objects"
    )


def is_wrapper(tensor: Tensor) -> bool:
    """Whether it is of a subclass that keeps its values elsewhere, as a masked tensor does."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def _without_subclass(tensor: Tensor, path: Path) -> Tensor:
    if is_wrapper(tensor):
        raise TypeError(f"{describe(path)} must be a dense tensor; got {type(tensor).__name__}")
    return tensor.as_subclass(Tensor)


def is_numeric(array: Any) -> bool:
    """Whether a NumPy array or scalar has a dtype that torch has too."""
    return array.dtype.str[1:] in _TORCH_READS


def _to_array(value: object, path: Path) -> Any:
    if isinstance(value, np.ma.MaskedArray) and is_numeric(value) and value.mask.any():
        raise TypeError(f"{describe(path)} has masked values, which a tensor would unmask")
    try:
        array = np.asarray(value)
    except ValueError as error:
        if "sequence" not in str(error):  # how NumPy speaks of rows of unlike lengths
            raise
        raise TypeError(f"{describe(path)} is not an array of numbers: {error}") from None
    if not is_numeric(array):
        huge = isinstance(value, int)
        got = f"{value} needs more than 64 bits" if huge else f"torch has no dtype {array.dtype}"
        raise TypeError(f"{describe(path)} is not an array of numbers: {got}")
    if isinstance(value, list) and array.dtype.kind in "fc":
        return _with_exact_integers(value, array, path)
    return array


def _with_exact_integers(values: list[Any], array: Any, path: Path) -> Any:
    """NumPy makes floats of integers that come among floats, or on both sides of 2 ** 63."""
    whole = _integers_in(values)
    if whole and len(whole) == array.size and min(whole) >= 0:
        return np.array(values, np.uint64)
    if lost := [number for number in whole if float(number) != number]:
        raise ValueError(f"no dtype holds {lost[0]} and the other values of {describe(path)}")
    return array


def integers_among(values: list[Any], path: Path) -> list[Tensor]:
    """The integers in a list of numbers, or of such lists."""
    found = _integers_in(values)
    parts = [n for n in found if n < 2**63], [n for n in found if n >= 2**63]
    return [to_tensor(part, path) for part in parts if part]


def _integers_in(values: list[Any]) -> list[int]:
    kinds = set(map(type, values))
    if kinds == {float}:
        return []
    if kinds == {list}:
        return [number for row in values for number in _integers_in(row)]
    return [int(n) for n in np.array(values, object).ravel() if isinstance(n, int | np.integer)]


def natural_dtype(value: object, tensor: Tensor) -> torch.dtype:
    """The dtype of the field that `value` starts: float32 for Python floats, or torch's default
    if that is wider."""
    from_python = not isinstance(value, _TYPED)
    if from_python and tensor.is_floating_point():
        return torch.promote_types(torch.get_default_dtype(), torch.float32)
    return tensor.dtype


def to_natural(value: object, path: Path) -> Tensor:
    """`value` in its natural dtype, or in float64 where that would do more than round a float."""
    tensor = to_tensor(value, path)
    if (dtype := natural_dtype(value, tensor)) == tensor.dtype:
        return tensor
    parts = [tensor, *(integers_among(value, path) if isinstance(value, list) else ())]
    return tensor if any(_lost(part, dtype) for part in parts) else tensor.to(dtype)


def cast(tensor: Tensor, dtype: torch.dtype, path: Path) -> Tensor:
    """Rounding a float to a float is allowed; any other change of a value is an error."""
    if tensor.dtype == dtype:
        return tensor
    if tensor.is_complex() and not dtype.is_complex:
        problem = f"; got {dtype_name(tensor.dtype)}"
    elif lost := _lost(tensor, dtype):
        problem = f", which cannot represent {lost[0]!r}"
    else:
        return tensor.to(dtype)
    raise ValueError(f"{describe(path)} holds {dtype_name(dtype)}{problem}")


def _lost(tensor: Tensor, dtype: torch.dtype) -> list[Any]:
    """Some of the values that `dtype` would change by more than rounding a float."""
    if tensor.is_complex():
        return _lost(torch.view_as_real(tensor.resolve_conj()), dtype)
    dtype = dtype.to_real()
    if tensor.numel() == 0 or _always_fits(tensor.dtype, dtype):
        return []
    # NumPy compares every integer dtype, and is the quicker on small arrays.
    source = tensor.cpu()
    values = (source.double() if source.is_floating_point() else source).numpy(force=True)
    if dtype.is_floating_point and source.is_floating_point():
        beyond = values[np.abs(values) > np.float64(torch.finfo(dtype).max)]
        if beyond.size and _has_infinity(dtype):
            beyond = beyond[np.isfinite(beyond)]
        return list(beyond[:1].tolist())
    extremes = (values.min().item(), values.max().item())
    if dtype.is_floating_point:
        if max(map(abs, extremes)) <= 2 / torch.finfo(dtype).eps:
            return []
        pairs = zip(values.ravel().tolist(), source.to(dtype).flatten().tolist(), strict=True)
        return [given for given, stored in pairs if given != stored][:1]
    limits = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    lost = [value for value in extremes if not limits[0] <= value <= limits[1]]
    if source.is_floating_point():
        lost += values[values != np.floor(values)][:1].tolist()
    return lost


@functools.cache
def _always_fits(source: torch.dtype, target: torch.dtype) -> bool:
    if source in (torch.bool, target) or not target.is_floating_point:
        return source in (torch.bool, target)
    if not source.is_floating_point:
        return torch.iinfo(source).max <= 2 / torch.finfo(target).eps
    return torch.finfo(source).max <= torch.finfo(target).max and _has_infinity(target)


@functools.cache
def _has_infinity(dtype: torch.dtype) -> bool:
    return torch.tensor(math.inf, dtype=torch.float32, device="cpu").to(dtype).item() == math.inf


def common_dtype(tensors: Sequence[Tensor], path: Path) -> torch.dtype:
    """The dtype to which torch promotes `tensors`, or a wider one if that would change a value."""
    dtypes = {tensor.dtype for tensor in tensors}
    if len(dtypes) == 1:
        return dtypes.pop()
    if inexact := {dtype for dtype in dtypes if dtype.is_floating_point or dtype.is_complex}:
        promoted = functools.reduce(torch.promote_types, inexact)
        choices = [promoted, torch.promote_types(promoted, torch.float64)]
    elif dtypes & _WIDE_UNSIGNED:  # which torch does not promote
        choices = [torch.int64, torch.uint64]
    else:
        return functools.reduce(torch.promote_types, dtypes)
    for dtype in choices:
        if not (lost := [value for tensor in tensors for value in _lost(tensor, dtype)]):
            return dtype
    raise ValueError(f"no dtype holds {lost[0]} and the other values of {describe(path)}")


def stack_exactly(tensors: Sequence[Tensor], dim: int = 0, path: Path = ()) -> Tensor:
    """`torch.stack`, changing no value."""
    dtype = common_dtype(tensors, path)
    alike = [tensor if tensor.dtype is dtype else tensor.to(dtype) for tensor in tensors]
    return without_autocast(torch.stack, alike, dim)


def without_autocast(function: Callable[..., T], *arguments: object) -> T:
    """On the CPU, autocast refuses to stack the half-precision dtype that is not its own."""
    if not torch.is_autocast_enabled("cpu"):
        return function(*arguments)
    with always(torch.set_autocast_enabled, "cpu", True):
        torch.set_autocast_enabled("cpu", False)
        return function(*arguments)


def to_slots(index: object) -> Tensor:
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
    if reduction not in REDUCTIONS:
        raise ValueError(f"reduction must be one of {', '.join(REDUCTIONS)}; got {reduction!r}")
    return reduction


def to_scores(values: object, path: Path) -> Tensor:
    """Priorities or ranks as a contiguous CPU tensor of float32 or float64."""
    tensor = (
        values if type(values) is Tensor and not values.requires_grad else to_tensor(values, path)
    )
    if not tensor.is_cpu or tensor.dtype not in (torch.float32, torch.float64):
        if tensor.is_complex():
            raise ValueError(f"{describe(path)} holds float64; got {dtype_name(tensor.dtype)}")
        tensor = to_tensor(tensor, path).to("cpu", torch.float64)  # a huge rank may be rounded
    return tensor.contiguous()


def reduce_scores(values: object, shape: tuple[int, ...], reduction: str, path: Path) -> Tensor:
    """One score for each place of `shape`; a list gives one value, of any shape, for each."""
    if isinstance(values, Tensor) and values.is_nested and len(shape) == 1:
        values = [*rows_of(values.detach())]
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
    return REDUCTIONS[reduction](scores.view(*shape, per_place))
