"""The last step of sampling: moving a batch to pinned memory or to another device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from tensordict import TensorDict
from tensordict.utils import is_non_tensor
from torch import Tensor

from relive.pipeline.base import Data
from relive.records.jagged import in_parts
from relive.records.rows import map_listed
from relive.records.structure import map_tensors
from relive.runtime import callers, devices
from relive.runtime.devices import CPU


class _Travelling(NamedTuple):
    """As a batch's data: it is on its way to the device, and only `received` may unwrap it."""

    data: Data
    transfer: devices.Transfer


@dataclass(frozen=True)
class Delivery:
    pins: bool = False
    device: torch.device | None = None

    @property
    def allocator(self) -> devices.Allocator | None:
        """What makes host tensors that need no copy before they are delivered."""
        is_wanted = self.pins or self.device is not None
        can_pin = is_wanted and devices.can_pin_for(None if self.pins else self.device)
        return devices.new_pinned if can_pin else None

    def __call__(self, data: Data) -> Data:
        return received(self.start(data))

    def start(self, data: Data) -> Data:
        """Any thread may start what the batch's user completes with `received`."""
        if self.device is None or self.device == CPU:
            data = self.taken_back(data)
            return _moved(data, _pinned, None) if self.pins else data
        transfer = devices.Transfer(self.device)
        data = _moved(data, transfer.send if _is_plain(data) else transfer.send_now, self.device)
        transfer.mark_end()
        return _Travelling(data, transfer)

    def taken_back(self, data: Data) -> Data:
        """A delivered batch as it is saved, so that it loads on a machine without that device."""
        return data if self.device is None else _moved(data, Tensor.cpu, CPU)


def received(data: Data) -> Data:
    """What `Delivery.start` gave, for use on the current stream."""
    if type(data) is not _Travelling:
        return data
    data.transfer.receive()
    return data.data


def delivery_for(pin_memory: bool, output_device: devices.Device | None) -> Delivery | None:
    device = None if output_device is None else devices.resolve(output_device)
    pins = bool(pin_memory) and device in (None, CPU)  # on the way to a device, all is pinned
    if pins and not torch.accelerator.is_available():
        callers.warn("pin_memory=True has no effect without an accelerator")
        pins = False
    return Delivery(pins, device) if pins or device is not None else None


def _is_plain(data: Data) -> bool:
    """Whether rebuilding it runs no code that may read its tensors, as a `__post_init__` does."""
    if type(data) in (dict, TensorDict):
        return all(map(_is_plain, data.values()))
    if type(data) in (list, tuple):
        return all(map(_is_plain, data))
    return isinstance(data, Tensor | str | None) or is_non_tensor(data)


def _moved(data: Data, move: Callable[[Tensor], Tensor], device: torch.device | None) -> Data:
    return map_listed(map_tensors(data, in_parts(move), device=device), move)


def _pinned(tensor: Tensor) -> Tensor:
    return tensor.pin_memory() if tensor.is_cpu else tensor
