"""The native kernels of each operation, with their outputs: no lock, counters or TensorDict."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from relive import _native


def sample(buffer, batch: int) -> Callable[[], object]:
    table, stored, seeds = buffer._engine.columns.table, len(buffer), itertools.count()
    return lambda: table.read(_native.draw_uniform(batch, stored, next(seeds)), stored)


def write(buffer, data) -> Callable[[], object]:
    """One record, or a batch with its indices."""
    table, stored, count = buffer._engine.columns.table, len(buffer), data.numel()
    cursors = itertools.cycle(range(0, stored - count, count))
    if not data.ndim:
        return lambda: table.write(table.match(data, -1), next(cursors))

    def extend() -> object:
        table.write(table.match(data, 0), first := next(cursors))
        return _native.consecutive(first, count, stored)

    return extend


def learn(buffer, errors) -> Callable[[], object]:
    store, stored, seeds, batch = buffer._engine, len(buffer), itertools.count(), len(errors)
    with store.lock:
        table, ring, tree = store.columns.table, store.ring, buffer.sampler._state_in(store).tree

    def turn() -> object:
        slots, weights = tree.draw(batch, next(seeds), False)
        drawn = table.read(slots, stored), ring.generations(slots), weights
        tree.update(slots, errors, stored)
        return drawn

    return turn
