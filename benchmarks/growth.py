"""Each operation on a buffer ten times as large."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import torch

import relive
from benchmarks.race import OURS, Race
from benchmarks.trajectories import n_step_turn, slice_turn
from benchmarks.workloads import Settings, control_rows, full_buffer

MOST_COST = 2


def races(settings: Settings) -> Iterator[Race]:
    large, batch = control_rows(10 * settings.rows), settings.batch
    step, chunk, errors = large[0].clone(), large[:64].clone(), torch.rand(batch)

    def prioritized(rows) -> Callable[[], None]:
        buffer = full_buffer(relive, rows, prioritized=True)
        return lambda: buffer.update_priority(buffer.sample(batch)["index"], errors)

    turns = {
        "sample": lambda rows: partial(full_buffer(relive, rows).sample, batch),
        "add": lambda rows: partial(full_buffer(relive, rows).add, step),
        "extend": lambda rows: partial(full_buffer(relive, rows).extend, chunk),
        "prioritized": prioritized,
        "slices": lambda rows: slice_turn(relive, rows, batch, False),
        "prioritized slices": lambda rows: slice_turn(relive, rows, batch, True),
        "3-step": lambda rows: n_step_turn(rows, batch),
    }
    for work, make in turns.items():
        contenders = {OURS: make(large), "a tenth": make(large[: settings.rows])}
        yield Race(f"{work}, {len(large):,} rows", contenders, {"a tenth": 1 / MOST_COST})
