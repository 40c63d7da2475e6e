"""Reads the file of a disk-backed buffer, which may be in use."""

from __future__ import annotations

import errno
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.api.adapters.reopening import storage_on
from relive.engine.copy_on_write import CopyOnWriteMemory
from relive.engine.files import FILE_NAME
from relive.engine.store import Store
from relive.fields.frames import ImagesField
from relive.fields.reopening import columns_for, reopen_store
from relive.fields.tensor_columns import TensorColumns
from relive.fields.variable import VariableField
from relive.indexes.priorities import Priorities
from relive.indexes.starts import PrioritizedStarts, priorities_in
from relive.inspection.source import PIECE_BYTES, Source
from relive.records.structure import Path as Key


def live_store(directory: Path) -> Store:
    try:
        return reopen_store(directory.absolute())
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        memory = CopyOnWriteMemory(directory / FILE_NAME)  # since taking the lock is a write
        return Store.join(memory, columns_for, alone=True)


def live_source(directory: Path) -> Source:
    storage = storage_on(store := live_store(directory), directory.absolute())
    source, priorities = store.atomically(_source_of, store, type(storage).__name__)
    if priorities is not None:  # copied without the lock, which writers would wait for
        source.priorities = torch.from_numpy(priorities.copy())
    step = max(PIECE_BYTES // max(source.record_bytes * math.prod(source.lane_shape), 1), 1)
    source.stamps = lambda begin, end: source.ring["stamps"][begin:end]
    source.cuts = list(range(0, source.rows, step))
    return source


def _source_of(store: Store, storage_name: str) -> tuple[Source, NDArray[np.float64] | None]:
    columns = store.columns
    assert isinstance(columns, TensorColumns)
    source = Source("buffer", storage_name, store.ring.snapshot(), None, columns.schema)
    source.record_bytes = sum(t.nbytes for t in columns.tensors.values()) // max(
        store.ring.capacity, 1
    )
    variable: tuple[Key, ...] = ()
    for field in columns.fields:
        source.heap_bytes += field.heap.held_bytes if field.heap else 0
        if isinstance(field, ImagesField):
            source.framed.update(field.paths)
        elif isinstance(field, VariableField) and field.heap is not None:
            source.variable_bytes, variable = field.heap.held_bytes, field.paths
    paths, on_heap = [*columns.tensors], {*source.framed, *variable}
    source.frames = partial(frames_in, store)
    source.read = lambda begin, end: store.atomically(_rows, columns, paths, on_heap, begin, end)
    source.gather = lambda path, slots, _: store.atomically(_gathered, columns, path, slots)
    found = (i for i in store.indexes.values() if isinstance(i, Priorities | PrioritizedStarts))
    return source, next((priorities_in(index).raw[: store.ring.stored()] for index in found), None)


def _rows(
    columns: TensorColumns, paths: list[Key], on_heap: set[Key], begin: int, end: int
) -> list[Tensor]:
    ring = columns.ring
    slots = ring.slots_from(begin, end - begin).view(-1, *ring.lane_shape)
    return [
        columns.tensors[path][begin:end].clone()
        if path in on_heap
        else columns.reader.gather(slots, ring.capacity, [columns.reader.numbers[path]])[0]
        for path in paths
    ]


def _gathered(columns: TensorColumns, path: Key, slots: Tensor) -> Any:
    """By slot, since a write may have reused the room of references that were read before."""
    stored = columns.ring.stored()
    return columns.reader.gather(slots[slots < stored], stored, [columns.reader.numbers[path]])[0]


def frames_in(store: Store, path: Key, slots: Tensor) -> Tensor:
    """As a batch would have them. A slow codec runs without the lock."""
    columns = store.columns
    assert isinstance(columns, TensorColumns)
    copied = store.atomically(
        lambda: columns.reader.copy_out(slots, {}, (path,), columns.ring.stored())
    )
    frames: Tensor = replace(copied, build=lambda values, _: values[0])()  # needs no user's class
    return frames
