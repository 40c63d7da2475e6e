"""Handing work to an accelerator without waiting for it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from relive.runtime.compat import current_accelerator
from relive.runtime.interrupts import always, contextmanager

Device = torch.device | str | int
Allocator = Callable[[Sequence[int], torch.dtype], Tensor]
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
        is_expanded = (
            tensor.layout is torch.strided and not tensor.is_nested and 0 in tensor.stride()
        )
        tensor = tensor.contiguous() if is_expanded else tensor  # since pinning keeps the strides
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def can_pin_for(device: torch.device | None) -> bool:
    """Whether `new_pinned` serves `device`, or with None the accelerator."""
    return _streams_of(device and device.type) is not None


def new_pinned(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Unfilled memory, which torch reuses once it is dropped and every copy from it has ended.

    Torch follows copies from the tensor and its views, but not from an alias through NumPy.
    """
    return torch.empty(shape, dtype=dtype, device=CPU, pin_memory=True)


class Transfer:
    """Copies to `device` on a side stream, where they overlap the work that is queued already."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._streams = device, _streams_of(device.type)
        # Asked for once, since threads that ask first at the same time each get their own.
        self._side: Any = self._streams and _side_stream(device)
        self._sent: list[Tensor] = []
        self._end: Any = None

    def send(self, tensor: Tensor) -> Tensor:
        """As the function `send`, but no stream may read the result before it calls `receive`."""
        has_record_stream = tensor.layout is (torch.jagged if tensor.is_nested else torch.strided)
        if self._streams is None or not (tensor.is_cpu and has_record_stream):
            return send(tensor, self._device)
        # The side stream also allocates. Memory from another might still be in use by its queue.
        with _on_stream(self._streams, self._side):
            self._sent.append(sent := send(tensor, self._device))
        return sent

    def mark_end(self) -> None:
        """`receive` waits for what was sent up to here, and not for later batches."""
        if self._sent:
            self._end = self._side.record_event()

    def receive(self) -> None:
        """Have the current stream wait for the copies. The host does not."""
        if self._sent:
            stream = self._streams.current_stream(self._device)
            stream.wait_event(self._end)
            for tensor in self._sent:
                tensor.record_stream(stream)  # or a later copy could reuse it while that reads it

    def send_now(self, tensor: Tensor) -> Tensor:
        """`send`, with a result that the current stream may read at once."""
        sent = self.send(tensor)
        if self._sent:
            stream = self._streams.current_stream(self._device)
            stream.wait_stream(self._side)
            self._sent[-1].record_stream(stream)
        return sent


def this_stream() -> AbstractContextManager[Any]:
    """Lets another thread queue its work where this one does. It starts no accelerator."""
    streams = _streams_of(None)
    if streams is None or not streams.is_initialized():
        return nullcontext()
    return _on_stream(streams, streams.current_stream())


@contextmanager
def _on_stream(streams: Any, stream: Any) -> Iterator[None]:
    """`streams.stream(stream)`, which an exception could leave switched on."""
    # Setting a stream also selects its device, so that of the current device is put back last.
    before = [streams.current_stream()]
    if before[0].device != stream.device:
        before.insert(0, streams.current_stream(stream.device))
    with always(_set_streams, streams, before):
        streams.set_stream(stream)
        yield


def _set_streams(streams: Any, chosen: list[Any]) -> None:
    for stream in chosen:
        streams.set_stream(stream)


@functools.cache
def _streams_of(kind: str | None) -> Any:
    """The module of the accelerator, such as `torch.cuda`, if it is of `kind` and has streams."""
    accelerator = current_accelerator()
    if accelerator is None or kind not in (None, accelerator.type):
        return None
    module = torch.get_device_module(accelerator)
    return module if hasattr(module, "set_stream") else None


@functools.cache
def _side_stream(device: torch.device) -> Any:
    # Only one, since torch caches freed memory for each stream apart.
    return _streams_of(device.type).Stream(device)
