"""Sampling, writing and priorities, on control rows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch
import torchrl.data

import relive
from benchmarks.race import OURS, Race
from benchmarks.workloads import (
    BETA,
    Settings,
    as_arrays,
    control_rows,
    full_buffer,
    full_cpprb,
    full_sb3,
)

LIBRARIES = {OURS: relive, "TorchRL": torchrl.data}


def races(settings: Settings) -> Iterator[Race]:
    yield from uniform(settings)
    yield from prioritized(settings)


def uniform(settings: Settings) -> Iterator[Race]:
    rows, batch = control_rows(settings.rows), settings.batch
    buffers = {name: full_buffer(library, rows) for name, library in LIBRARIES.items()}
    cpprb, sb3 = full_cpprb(rows), full_sb3(rows)

    samplers = buffers | {"cpprb": cpprb, "SB3": sb3}
    yield Race(
        "sample",
        {name: partial(buffer.sample, batch) for name, buffer in samplers.items()},
        {"TorchRL": 9, "cpprb": 3.5, "SB3": 6},
    )

    step = rows[0].clone()
    arrays = as_arrays(step)
    yield Race(
        "add, one TensorDict",
        {name: partial(buffer.add, step.clone()) for name, buffer in buffers.items()}
        | {"cpprb": partial(cpprb.add, **arrays)},
        {"TorchRL": 15, "cpprb": 3},
    )

    plain = relive.ReplayBuffer(storage=relive.LazyTensorStorage(settings.rows))
    plain.extend(as_arrays(rows))
    order = ("observation", "next_observation", "action", "next_reward", "next_done")
    yield Race(
        "add, a dict of arrays",
        {OURS: partial(plain.add, arrays), "SB3": partial(sb3.add, *map(arrays.get, order), [{}])},
        {"SB3": 1},
    )

    chunk = rows[:64].clone()
    yield Race(
        "extend, 64 rows",
        {name: partial(buffer.extend, chunk.clone()) for name, buffer in buffers.items()}
        | {"cpprb": partial(cpprb.add, **as_arrays(chunk))},
        {"TorchRL": 20, "cpprb": 3},
    )


def prioritized(settings: Settings) -> Iterator[Race]:
    rows, batch = control_rows(settings.rows), settings.batch
    errors = torch.rand(batch)
    error_array = errors.double().numpy()
    cpprb = full_cpprb(rows, prioritized=True)

    def learn(buffer):
        buffer.update_priority(buffer.sample(batch)["index"], errors)

    def learn_cpprb():
        cpprb.update_priorities(cpprb.sample(batch, beta=BETA)["indexes"], error_array)

    yield Race(
        "prioritized sample + update_priority",
        {
            name: partial(learn, full_buffer(library, rows, prioritized=True))
            for name, library in LIBRARIES.items()
        }
        | {"cpprb": learn_cpprb},
        {"TorchRL": 10, "cpprb": 7},
    )
