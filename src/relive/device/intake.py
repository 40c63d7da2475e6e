"""Taking apart what users pass to a resident buffer, in code that the compiler can trace."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from relive.device.ring import Ring
from relive.device.table import Values
from relive.records.convert import REDUCTIONS, dtype_name, to_tensor
from relive.records.schema import Schema, SplitRecords, conform, flatten_lead
from relive.records.structure import Path, describe, leaves
from relive.runtime.devices import CPU, send
from relive.runtime.tracing import fixed, is_tracing

# Nested literals: a container's kind, batch size, names and entries; or a tensor's dtype and shape.
Outline = tuple[Any, ...]


def outline_of(data: Any, step_axis: int, values: Values, path: Path = ()) -> Outline | None:
    """That of plain tensors in TensorDicts, dicts and tuples, which also go into `values`.

    It has one step, so that writes of any length have the same.
    """
    kind = type(data)
    if kind is Tensor and data.layout == torch.strided and not data.is_nested:
        values[path] = data
        return data.dtype, _with_one_step(data.shape, step_axis)
    if kind is not TensorDict and kind is not dict and kind is not tuple:
        return None
    entries = []
    for key, entry in enumerate(data) if kind is tuple else data.items():
        if (outline := outline_of(entry, step_axis, values, (*path, key))) is None:
            return None
        entries.append((key, outline))
    if kind is not TensorDict:
        return "dict" if kind is dict else "tuple", (), (), tuple(entries)
    batch = _with_one_step(data.batch_size, step_axis)
    return "tensordict", batch, tuple(data.names), tuple(entries)


def _with_one_step(shape: torch.Size, step_axis: int) -> tuple[int, ...]:
    return fixed([1 if dim == step_axis else size for dim, size in enumerate(shape)])


def stand_in(outline: Outline) -> Any:
    """Data that has this outline."""
    if isinstance(outline[0], torch.dtype):
        return torch.zeros((), dtype=outline[0], device="cpu").expand(outline[1])
    kind, batch, names, outlines = outline
    entries = {key: stand_in(entry) for key, entry in outlines}
    if kind == "tensordict":
        return TensorDict(entries, batch, names=list(names) if any(names) else None)
    return entries if kind == "dict" else tuple(entries.values())


def step_by_step(values: Values, lead_dims: int, swap: int) -> Values | None:
    """With one dimension that counts records; or None unless all have the same, and some."""
    flat, lead = {}, None
    for path, value in values.items():
        if value.ndim < lead_dims:
            return None
        value = value.transpose(0, swap) if swap else value
        lead = value.shape[:lead_dims] if lead is None else lead
        if value.shape[:lead_dims] != lead or any([size == 0 for size in lead]):  # noqa: C419
            return None
        flat[path] = flatten_lead(value, lead_dims)
    return flat


def conformed(schema: Schema, records: SplitRecords, *, partial: bool) -> Values:
    """As `records.schema.conform`, but values on a device are left for their column to cast."""
    given, known = records.values, dict(leaves(schema))
    there = {path: v for path, v in given.items() if isinstance(v, Tensor) and not v.is_cpu}
    none = {
        path: torch.zeros(0, *v.shape[1:], dtype=v.dtype, device=CPU) for path, v in there.items()
    }
    values = conform(known, replace(records, values=given | none), partial=partial)
    return {p: there.get(p, v) for p, v in zip(known, values, strict=True) if v is not None}


def all_on_device(values: Values, device: torch.device) -> Values:
    return {path: on_device(value, path, device) for path, value in values.items()}


def on_device(value: object, path: Path, device: torch.device) -> Tensor:
    """A detached tensor. Nothing waits, and the caller may go on to change `value`."""
    if type(value) is int or type(value) is float:
        dtype = torch.int64 if type(value) is int else torch.float64
        return torch.full((), value, dtype=dtype, device=device)
    if is_tracing() and isinstance(value, Tensor):
        return value.detach().to(device)
    if type(value) is Tensor and value.device == device and value.layout == torch.strided:
        return value.detach() if value.requires_grad else value
    tensor = to_tensor(value, path)
    return send(
        tensor.clone() if tensor.device != device and tensor.is_pinned() else tensor, device
    )


def integers(value: object, name: str, device: torch.device) -> Tensor:
    tensor = on_device(value, (name,), device)
    if tensor.dtype == torch.bool or (tensor.numel() and not _is_whole(tensor.dtype)):
        raise TypeError(f"{name} must hold integers; got {dtype_name(tensor.dtype)}")
    return tensor.long()


def _is_whole(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


def slots_of(index: Any, ring: Ring) -> Tensor:
    """As `engine.positions.slots_of`. A lane that does not exist gives a slot past the last."""
    if isinstance(index, tuple) and len(index) == len(ring.lane_shape) + 1:
        parts = [integers(part, "index", ring.device) for part in index]
    elif not ring.lane_shape:
        parts = [integers([*index] if isinstance(index, tuple) else index, "index", ring.device)]
    elif (pairs := integers(index, "index", ring.device)).shape[-1:] == (2,):
        parts = [pairs[..., 0], pairs[..., 1]]
    else:
        raise ValueError(
            "an index into 2 dimensions is a tuple of 2 tensors, or one of shape [..., 2]; "
            f"got shape {list(pairs.shape)}"
        )
    if not ring.lane_shape:
        return parts[0]
    rows, lanes = parts
    slots = torch.where(
        lanes < ring.lanes, rows.clamp_max(ring.rows) * ring.lanes + lanes, ring.slots
    )
    return torch.where((rows < 0) | (lanes < 0), -1, slots)


def scores_for(values: Tensor, shape: tuple[int, ...], reduction: str, path: Path) -> Tensor:
    """As `records.convert.reduce_scores`, but flat and in float64."""
    if values.dtype.is_complex:
        raise ValueError(f"{describe(path)} holds float64; got {dtype_name(values.dtype)}")
    if values.shape[: len(shape)] != shape or 0 in values.shape[len(shape) :]:
        raise ValueError(
            f"{describe(path)} must hold values for each of {list(shape)} records; "
            f"got shape {list(values.shape)}"
        )
    values = values if values.dtype == torch.float32 else values.double()
    if values.ndim > len(shape):
        values = REDUCTIONS[reduction](values.flatten(len(shape)))
    return values.reshape(-1).double()
