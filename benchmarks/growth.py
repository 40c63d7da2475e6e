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

    samplers = {
        "consuming": relive.ConsumingSampler,
        "staleness": partial(relive.StalenessAwareSampler, max_staleness=8),
        "prompt groups": partial(relive.PromptGroupSampler, samples_per_group=4),
    }
    for work, sampler in samplers.items():
        sizes = {OURS: settings.rows, "a tenth": settings.rows // 10}
        contenders = {
            name: rollout_turn(large[:size], batch, sampler()) for name, size in sizes.items()
        }
        yield Race(
            f"{work}, write and sample, {settings.rows:,} rows",
            contenders,
            {"a tenth": 1 / MOST_COST},
        )


def rollout_turn(rows, batch: int, sampler: relive.Sampler) -> Callable[[], None]:
    """Writes a batch of one policy version, in groups of 8 with scattered keys, and samples."""

    def labelled(data, first: int):
        numbers = torch.arange(first, first + len(data))
        labels = {"policy_version": numbers // batch, "query": numbers // 8 * 2_654_435_761 % 2**32}
        return data.copy().update(labels)

    buffer, chunk = full_buffer(relive, labelled(rows, 0), sampler=sampler), rows[:batch].clone()

    def turn() -> None:
        buffer.extend(labelled(chunk, buffer.write_count))
        sampler.consumer_version = buffer.write_count // batch
        buffer.sample(batch)

    return turn
