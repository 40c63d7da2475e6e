"""The native kernels of each operation, with their outputs: no lock, counters or TensorDict."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterator

from relive import _native
from relive.engine.ring import HEAD


def sample(buffer, batch: int) -> Callable[[], object]:
    table, stored, seeds = buffer._engine.columns.table, len(buffer), itertools.count()
    return lambda: table.read(_native.draw_uniform(batch, stored, next(seeds)), stored)


def write(buffer, data) -> Callable[[], object]:
    """One record, or a batch with its indices."""
    table, stored = buffer._engine.columns.table, len(buffer)
    single = isinstance(data, dict) or not data.ndim
    count = 1 if single else len(data)
    cursors = itertools.cycle(range(0, stored - count, count))
    if single:
        return lambda: table.write(table.match(data, -1), next(cursors))

    def extend() -> object:
        table.write(table.match(data, 0), first := next(cursors))
        return _native.consecutive(first, count, stored)

    return extend


def learn(buffer, errors) -> Callable[[], object]:
    store, stored, seeds, batch = buffer._engine, len(buffer), itertools.count(), len(errors)
    table, ring = store.columns.table, store.ring
    tree = store.atomically(buffer.sampler._index_in, store).tree

    def turn() -> object:
        slots, weights = tree.draw(batch, next(seeds), False)
        drawn = table.read(slots, stored), ring.generations(slots), weights
        tree.update(slots, errors, stored)
        return drawn

    return turn


def slices(buffer, chunks: Iterator, errors) -> Callable[[], object]:
    """A write and a batch of slices; with priorities, also their update."""
    store, stored, seeds = buffer._engine, len(buffer), itertools.count()
    steps = buffer.sampler.slice_len
    count = len(buffer.sample(len(errors))) // steps  # which sets the index up for that length
    table, ring = store.columns.table, store.ring
    index = store.atomically(buffer.sampler._index_in, store)
    runs, tree = index.runs, getattr(index, "tree", None)

    def append() -> tuple[int, int]:
        rows = table.match(next(chunks), 0)
        ring.plan(ring.counters[HEAD] + len(rows), len(rows), len(rows))
        table.write(rows, first := ring.first_appended())
        ring.publish()
        runs.appended(len(rows))
        return first, len(rows)

    def uniform() -> object:
        append()
        ranks = _native.draw_uniform(count, runs.count(), seed := next(seeds))
        return table.read(runs.lay_out(runs.draw(ranks, steps, 0, steps, seed), 0)[0], stored)

    def prioritized() -> object:
        first, rows = append()
        tree.appended(ring, first, rows)
        tree.allow_starts(runs, ring, first - steps, rows + 2 * steps, steps, True)
        starts, weights = tree.draw(count, next(seeds), False)
        slots = runs.lay_out(runs.starting_at(starts, steps), 0)[0]
        drawn = table.read(slots, stored), ring.generations(slots), weights
        tree.update(slots, errors, stored)
        return drawn

    return uniform if tree is None else prioritized


def n_step(buffer, batch: int) -> Callable[[], object]:
    store, stored, seeds, unit = buffer._engine, len(buffer), itertools.count(), buffer.sample_unit
    table, numbers = store.columns.table, dict(store.columns.native_columns)
    runs, reward = store.atomically(unit._index_in, store).runs, numbers.pop(("next", "reward"))
    later = [number for path, number in numbers.items() if path[0] == "next"]
    others = [number for number in numbers.values() if number not in later]

    def turn() -> object:
        anchors = _native.draw_uniform(batch, stored, next(seeds))
        *returns, last = _native.n_step_returns(runs, table, reward, anchors, unit.n, unit.gamma)
        present = table.read_some(anchors, stored, others)
        return present, table.read_some(last, stored, later), returns

    return turn


def through_ray(ray, nbytes: int, in_flight: int = 0) -> Callable[[], object]:
    """A call to an actor that does nothing but return as many bytes."""

    class Echo:
        def __init__(self) -> None:
            self.reply = bytes(nbytes)

        def call(self) -> bytes:
            return self.reply

    actor = ray.remote(Echo).options(num_cpus=0).remote()
    pending = deque(actor.call.remote() for _ in range(in_flight))

    def turn() -> object:
        pending.append(actor.call.remote())
        return ray.get(pending.popleft())

    return turn


def turn_through_ray(ray, nbytes: int, count: int) -> Callable[[], object]:
    """Two calls to each of `count` actors that do no work: for a batch, and with its priorities."""

    class Echo:
        def call(self, size: int, _: bytes = b"") -> bytes:
            return bytes(size)

    options = {"num_cpus": 0, "enable_task_events": False}
    actors = [ray.remote(Echo).options(**options).remote() for _ in range(count)]

    def turn() -> object:
        ray.get([actor.call.remote(nbytes // count) for actor in actors])
        return ray.get([actor.call.remote(0, bytes(4096)) for actor in actors])

    return turn
