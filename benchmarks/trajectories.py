"""Slices beside TorchRL, and n-step targets beside Stable-Baselines3."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType

import torch

import relive
from benchmarks import floors
from benchmarks.core import LIBRARIES
from benchmarks.race import FLOOR, NEAR_FLOOR, OURS, Race
from benchmarks.workloads import ALPHA, BETA, EPISODE, Settings, control_rows, full_buffer, full_sb3

WRITTEN, SLICE = 16, 32


def races(settings: Settings) -> Iterator[Race]:
    rows = control_rows(settings.rows)
    for work, prioritized, target in (
        ("write 16, sample slices of 32", False, 80),
        ("the same, prioritized, with the update", True, 280),
    ):
        turns = {
            name: slice_turn(library, rows, settings.batch, prioritized)
            for name, library in LIBRARIES.items()
        }
        turns[FLOOR] = floors.slices(*slice_inputs(relive, rows, settings.batch, prioritized))
        yield Race(work, turns, {"TorchRL": target, FLOOR: NEAR_FLOOR})
    theirs = full_sb3(rows, "NStepReplayBuffer", n_steps=3, gamma=0.99)
    contenders = {
        OURS: n_step_turn(rows, settings.batch),
        "SB3": partial(theirs.sample, settings.batch),
        FLOOR: floors.n_step(n_step_buffer(rows), settings.batch),
    }
    yield Race("3-step sample", contenders, {"SB3": 3, FLOOR: NEAR_FLOOR})


def slice_inputs(library: ModuleType, rows, batch: int, prioritized: bool) -> tuple:
    """A full buffer, the chunks to write to it, and priorities for a batch."""
    options = {"slice_len": SLICE, "end_key": ("next", "done")}
    if prioritized:
        sampler = library.PrioritizedSliceSampler(len(rows), ALPHA, BETA, **options)
    else:
        sampler = library.SliceSampler(**options)
    buffer, errors = full_buffer(library, rows, sampler=sampler), torch.rand(batch)
    chunks = itertools.cycle([chunk.clone() for chunk in rows[: 2 * EPISODE].split(WRITTEN)])
    return buffer, chunks, errors


def slice_turn(library: ModuleType, rows, batch: int, prioritized: bool) -> Callable[[], None]:
    buffer, chunks, errors = slice_inputs(library, rows, batch, prioritized)

    def turn() -> None:
        buffer.extend(next(chunks))
        sampled = buffer.sample(batch)
        if prioritized:
            buffer.update_priority(sampled["index"].view(-1), errors)

    return turn


def n_step_buffer(rows):
    return full_buffer(relive, rows, sample_unit=relive.NStep(3, 0.99))


def n_step_turn(rows, batch: int) -> Callable[[], object]:
    return partial(n_step_buffer(rows).sample, batch)
