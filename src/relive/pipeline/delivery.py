"""The last step of sampling: moving a batch to pinned memory or to another device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from relive.pipeline.base import Data
from relive.records.jagged import in_parts
from relive.records.rows import map_listed
from relive.records.structure import map_tensors
from relive.runtime import callers, devices
from relive.runtime.devices import CPU


@dataclass(frozen=True)
class Delivery:
    pins: bool = False
    device: torch.device | None = None

    def __call__(self, data: Data, *, ahead: bool = False) -> Data:
        """A batch that is made `ahead` travels while the device works on earlier ones."""
        if (device := self.device) is not None:
            send = devices.send_aside if ahead else devices.send
            data = _moved(data, lambda tensor: send(tensor, device), device)
            if ahead:
                devices.finish_aside(device)
        return _moved(data, _pinned, None) if self.pins else data

    def taken_back(self, data: Data) -> Data:
        """A delivered batch as it is saved, so that it loads on a machine without that device."""
        return data if self.device is None else _moved(data, Tensor.cpu, CPU)


def delivery_for(pin_memory: bool, output_device: devices.Device | None) -> Delivery | None:
    device = None if output_device is None else devices.resolve(output_device)
    pins = bool(pin_memory) and device in (None, CPU)  # on the way to a device, all is pinned
    if pins and not torch.accelerator.is_available():
        callers.warn("pin_memory=True has no effect without an accelerator")
        pins = False
    return Delivery(pins, device) if pins or device is not None else None


def _moved(data: Data, move: Callable[[Tensor], Tensor], device: torch.device | None) -> Data:
    return map_listed(map_tensors(data, in_parts(move), device=device), move)


def _pinned(tensor: Tensor) -> Tensor:
    return tensor.pin_memory() if tensor.is_cpu else tensor
