"""`_native.Table` in torch operations, for accelerators and for unusual strides."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from relive import _native
from relive.engine.ring import Ring
from relive.records.convert import as_bits
from relive.runtime.devices import send
from relive.runtime.torch_modes import writing_any_tensor


@dataclass
class Rows:
    values: list[Tensor | None]
    records: int
    patch: bool  # whether fields without values stay as they are, rather than become zero

    def __len__(self) -> int:
        return self.records


class TorchTable:
    """Slots are checked on the host, so no method waits for the device to answer."""

    def __init__(self, tensors: list[Tensor], ring: Ring) -> None:
        self._tensors = tensors
        self._device = tensors[0].device
        # torch cannot index every dtype, and a write must not fail once it is committed.
        self._targets = [as_bits(tensor.data) for tensor in tensors]  # no edit of a view, to torch
        self._ring = ring

    def match(self, data: object, step_axis: int) -> None:
        return None

    def match_fields(self, fields: list[Tensor | None], records: int, patch: bool) -> Rows:
        copies = [v if v is None else as_bits(v.to(self._device, copy=True)) for v in fields]
        return Rows(copies, records, patch)

    @writing_any_tensor
    def write(self, rows: Rows, first: int) -> None:
        lanes, capacity = self._ring.lanes, self._ring.capacity
        done = max(len(rows) - capacity, 0)  # these would be overwritten by the rest
        while done < len(rows):
            begin = (first + done) % capacity
            count = min(len(rows) - done, capacity - begin)
            for tensor, value in zip(self._targets, rows.values, strict=True):
                target = tensor[begin // lanes : (begin + count) // lanes]
                if value is None:
                    target.zero_()
                else:
                    target.copy_(value[done : done + count].reshape(target.shape))
            done += count

    @writing_any_tensor
    def write_at(self, rows: Rows, slots: Tensor) -> None:
        # torch leaves open which of several writes to one slot wins.
        unique, from_end = np.unique(slots.numpy().ravel()[::-1], return_index=True)
        records = send(torch.from_numpy(len(rows) - 1 - from_end[unique >= 0]), self._device)
        places = self._places(torch.from_numpy(unique[unique >= 0]))
        for tensor, value in zip(self._targets, rows.values, strict=True):
            if value is not None:
                tensor[places] = value[records]
            elif not rows.patch:
                tensor[places] = tensor.new_zeros(())

    def read_some(self, slots: Tensor, stored: int, chosen: Iterable[int]) -> list[Tensor]:
        numbers = slots.numpy()
        if len(outside := numbers[(numbers < 0) | (numbers >= stored)]):
            raise IndexError(f"index {outside[0]} is outside the {stored} stored records")
        tensors = [self._tensors[number] for number in chosen]
        places, ndim = self._places(slots.reshape(-1)), self._ring.ndim
        return [
            as_bits(t)[places].contiguous().view(t.dtype).view((*slots.shape, *t.shape[ndim:]))
            for t in tensors
        ]

    def _places(self, slots: Tensor) -> tuple[Tensor, ...]:
        return send(_native.unravel(slots, self._ring.lane_shape), self._device).unbind(-1)
