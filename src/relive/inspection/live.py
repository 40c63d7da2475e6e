"""Reads the file of a disk-backed buffer, which may be in use."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from relive.api.storages.reopen import reopen_storage
from relive.fields.frame_columns import FrameColumns
from relive.heap.frame_pool import Stacks
from relive.indexes.priorities import Priorities
from relive.inspection.source import Source, one_frame

_PIECE_BYTES = 4 << 20  # what is copied while writers wait


def live_source(directory: Path) -> Source:
    storage = reopen_storage(directory.absolute())
    store, columns = storage._engine, storage._columns
    with store.lock:
        ring = store.ring.snapshot()
        states = (state for state in store.indexes.values() if isinstance(state, Priorities))
        priorities = next((s.raw[: len(storage)] for s in states), None)
        source = Source("buffer", type(storage).__name__, ring, None, columns.schema)
        tensors = [*columns.tensors.values()]
        if isinstance(columns, FrameColumns) and columns.schema is not None:
            source.frame_bytes = sum(pool.held_bytes for pool, _ in columns.table.pools)
            for number, (stacks, paths) in enumerate(columns._cameras(columns.schema)):
                source.decoders |= dict.fromkeys(paths, _frame_decoder(store, number, stacks))

    if priorities is not None:  # copied without the lock, which writers would wait for
        source.priorities = torch.from_numpy(priorities.copy())

    def read(begin: int, end: int) -> list[Tensor]:
        with store.lock:
            return [tensor[begin:end].clone() for tensor in tensors]

    step = max(_PIECE_BYTES // max(sum(tensor[0].nbytes for tensor in tensors), 1), 1)
    source.stamps = lambda begin, end: ring["stamps"][begin:end]
    source.cuts, source.read = list(range(0, source.rows, step)), read
    return source


def _frame_decoder(store: Any, number: int, stacks: Stacks) -> Callable[[int], Tensor]:
    def decode(reference: int) -> Tensor:
        with store.lock:
            return one_frame(store.columns.table.pools[number][0].frames, stacks, reference)

    return decode
