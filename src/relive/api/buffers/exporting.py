"""Handing the stored records to a converter for another library."""

from __future__ import annotations

import os
import threading
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from relive.api.buffers.core import BufferCore
from relive.api.storages import indexing
from relive.api.storages.base import Storage
from relive.records.convert import to_tensor
from relive.records.items import stack
from relive.records.structure import NestedKey, as_path, describe
from relive.runtime.devices import CPU
from relive.runtime.interrupts import always

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Exporter(Protocol[T_co]):
    def to_external(self, dataset: Any, /) -> T_co: ...


class Exporting(BufferCore):
    def export(
        self,
        exporter: Exporter[T],
        /,
        *,
        trajectory_key: NestedKey | None = None,
        step_key: NestedKey | None = None,
    ) -> T:
        """What `exporter.to_external(dataset)` makes of a map-style dataset of the stored records.

        They come untransformed and in slot order; with both keys, by trajectory and then by step.
        Other calls to the buffer wait for the exporter, which must read on the calling thread.
        """
        if not callable(getattr(exporter, "to_external", None)):
            raise TypeError(f"{type(exporter).__name__} has no method to_external(dataset)")
        if (trajectory_key is None) != (step_key is None):
            raise ValueError("give trajectory_key and step_key together")
        with self._engine.lock:
            slots = torch.arange(self._storage._ring().stored(), device=CPU)
            if trajectory_key is not None and step_key is not None and len(slots):
                slots = _by_step(*(self._integers(k, slots) for k in (trajectory_key, step_key)))
            records = _Records(self._storage.flatten(), slots)
            with always(setattr, records, "reader", None):
                return exporter.to_external(records)

    def _integers(self, key: NestedKey, slots: Tensor) -> Tensor:
        path = as_path(key)
        if (found := self._engine.columns.read_key(path, slots)) is None:
            raise KeyError(f"the records have no {describe(path)}")
        values = to_tensor(stack(found) if isinstance(found, list) else found, path)
        inexact = values.is_floating_point() or values.is_complex() or values.dtype is torch.bool
        if inexact or values.numel() != len(slots):
            raise ValueError(f"{describe(path)} must hold one integer for each record")
        return values.reshape(-1).to("cpu", torch.int64)


def _by_step(ids: Tensor, steps: Tensor) -> Tensor:
    order = torch.from_numpy(np.lexsort((steps.numpy(), ids.numpy())))
    if (steps < 0).any() or ((ids[order].diff() == 0) & (steps[order].diff() == 0)).any():
        raise ValueError("a step number is negative, or comes twice in one trajectory")
    return order


class _Records(Dataset[Any]):
    def __init__(self, storage: Storage, slots: Tensor) -> None:
        self._storage, self._slots = storage, slots
        self.reader: tuple[int, int] | None = (os.getpid(), threading.get_ident())

    def __len__(self) -> int:
        return len(self._slots)

    def __getitem__(self, index: Any) -> Any:
        # Anyone else would wait for ever for the lock that `export` holds.
        if self.reader != (os.getpid(), threading.get_ident()):
            raise RuntimeError("read this dataset within to_external, on the thread that runs it")
        slots = self._slots[indexing.normalise(index)]
        return self._storage.get(slots if slots.ndim else int(slots))
