"""Handing the stored records to a converter for another library."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, get_worker_info

from relive.api.storages import indexing
from relive.api.storages.base import Storage
from relive.api.storages.records import StorageRecords
from relive.engine.columns import Columns
from relive.records.convert import to_tensor
from relive.records.items import stack
from relive.records.structure import NestedKey, as_path, describe
from relive.runtime.devices import CPU
from relive.runtime.interrupts import always

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Exporter(Protocol[T_co]):
    def to_external(self, dataset: Any, /) -> T_co: ...


class Ordered(NamedTuple):
    """A storage of one dimension, and its slots in the order of an export."""

    storage: Storage
    slots: Tensor


def in_order(
    storage: Storage, records: StorageRecords, keys: tuple[NestedKey, NestedKey] | None
) -> Ordered:
    """Held. By slot, or by the trajectory and the step that are under `keys`."""
    slots = torch.arange(records.ring().stored(), device=CPU)
    if keys is not None and len(slots):
        ids, steps = (_integers(records.store.columns, key, slots) for key in keys)
        slots = torch.from_numpy(np.lexsort((steps.numpy(), ids.numpy())))
        if (steps < 0).any() or ((ids[slots].diff() == 0) & (steps[slots].diff() == 0)).any():
            raise ValueError("a step number is negative, or comes twice in one trajectory")
    return Ordered(storage.flatten(), slots)


def export(exporter: Exporter[T], parts: Sequence[Ordered]) -> T:
    """Held. What `exporter` makes of these records, one storage's after another's."""
    dataset = _Records(parts)
    with always(setattr, dataset, "reader", None):
        return exporter.to_external(dataset)


def warn_of_snapshot(storage: Storage, records: StorageRecords) -> None:
    worker = get_worker_info()
    if worker is not None and worker.id == 0 and not records.records_store().shared:
        message = f"workers read a copy of this {type(storage).__name__}, and miss later writes"
        warnings.warn(message, stacklevel=1)


def _integers(columns: Columns, key: NestedKey, slots: Tensor) -> Tensor:
    path = as_path(key)
    if (found := columns.read_key(path, slots)) is None:
        raise KeyError(f"the records have no {describe(path)}")
    values = to_tensor(stack(found) if isinstance(found, list) else found, path)
    inexact = values.is_floating_point() or values.is_complex() or values.dtype is torch.bool
    if inexact or values.numel() != len(slots):
        raise ValueError(f"{describe(path)} must hold one integer for each record")
    return values.reshape(-1).to("cpu", torch.int64)


class _Records(Dataset[Any]):
    def __init__(self, parts: Sequence[Ordered]) -> None:
        self._storages = [part.storage for part in parts]
        self._slots = torch.cat([part.slots for part in parts])
        counts = [len(part.slots) for part in parts]
        self._owners = torch.from_numpy(np.repeat(np.arange(len(parts)), counts))
        self.reader: tuple[int, int] | None = (os.getpid(), threading.get_ident())

    def __len__(self) -> int:
        return len(self._slots)

    def __getitem__(self, index: Any) -> Any:
        # Anyone else would wait for ever for the lock that `export` holds.
        if self.reader != (os.getpid(), threading.get_ident()):
            raise RuntimeError("read this dataset within to_external, on the thread that runs it")
        index = indexing.normalise(index)
        slots, owners = self._slots[index], self._owners[index]
        if len(numbers := np.unique(owners.numpy()).tolist()) > 1:
            pairs = zip(owners.view(-1).tolist(), slots.view(-1).tolist(), strict=True)
            return stack([self._storages[owner].get(slot) for owner, slot in pairs])
        return self._storages[numbers[0] if numbers else 0].get(slots if slots.ndim else int(slots))
