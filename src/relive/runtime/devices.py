"""Handing work to an accelerator without waiting for it."""

from __future__ import annotations

import functools
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from relive.runtime.compat import current_accelerator

Device = torch.device | str | int
CPU = torch.device("cpu")


def resolve(device: Device) -> torch.device:
    """Allocating resolves "cuda" to one GPU, and fails early without one."""
    resolved = torch.empty(0, device=device).device
    return CPU if resolved == CPU else resolved  # one object, as identity is the quickest test


def if_present(device: str) -> torch.device:
    """The CPU stands in for a device that this machine lacks."""
    kind, _, number = device.partition(":")  # torch may not even know that kind
    if kind in ("cpu", "meta"):
        return resolve(device)
    accelerator = current_accelerator(check_available=True)
    is_here = accelerator is not None and accelerator.type == kind
    return (
        resolve(device) if is_here and int(number or 0) < torch.accelerator.device_count() else CPU
    )


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """A tensor that nobody will change, on `device`.

    A copy from memory that is not pinned would wait for all the work queued there.
    """
    if tensor.is_cpu and _streams_of(device.type) is not None:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def send_aside(tensor: Tensor, device: torch.device) -> Tensor:
    """`send`, overlapping the current stream's work. It has arrived after `finish_aside`."""
    if not tensor.is_cpu or (streams := _streams_of(device.type)) is None:
        return tensor.to(device)
    with streams.stream(_side_stream(device)):
        sent = send(tensor, device)
    sent.record_stream(streams.current_stream(device))  # or its memory could be reused too soon
    return sent


def finish_aside(device: torch.device) -> None:
    if _streams_of(device.type) is not None:
        _side_stream(device).synchronize()


def this_stream() -> AbstractContextManager[Any]:
    """Lets another thread queue its work where this one does. It starts no accelerator."""
    streams = _streams_of(None)
    if streams is None or not streams.is_initialized():
        return nullcontext()
    context: AbstractContextManager[Any] = streams.stream(streams.current_stream())
    return context


@functools.cache
def _streams_of(kind: str | None) -> Any:
    """The module of the accelerator, such as `torch.cuda`, if it is of `kind` and has streams."""
    accelerator = current_accelerator()
    if accelerator is None or kind not in (None, accelerator.type):
        return None
    module = torch.get_device_module(accelerator)
    return module if hasattr(module, "stream") else None


@functools.cache
def _side_stream(device: torch.device) -> Any:
    # Only one, since torch caches freed memory for each stream apart.
    return _streams_of(device.type).Stream(device)
