"""Sampling, writing and priorities, on control rows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch
import torchrl.data

import relive
import relive.sb3
from benchmarks import floors
from benchmarks.race import FLOOR, NEAR_FLOOR, OURS, Race
from benchmarks.workloads import (
    BETA,
    Settings,
    as_arrays,
    control_rows,
    full_buffer,
    full_cpprb,
    full_sb3,
    full_tianshou,
    tianshou_batch,
)

LIBRARIES = {OURS: relive, "TorchRL": torchrl.data}


def races(settings: Settings) -> Iterator[Race]:
    yield from uniform(settings)
    yield from prioritized(settings)


def uniform(settings: Settings) -> Iterator[Race]:
    rows, batch = control_rows(settings.rows), settings.batch
    buffers = {name: full_buffer(library, rows) for name, library in LIBRARIES.items()}
    cpprb, sb3, tianshou = full_cpprb(rows), full_sb3(rows), full_tianshou(rows)
    bare = full_buffer(relive, rows)

    samplers = buffers | {"cpprb": cpprb, "SB3": sb3, "Tianshou": tianshou}
    yield Race(
        "sample",
        {name: partial(buffer.sample, batch) for name, buffer in samplers.items()}
        | {FLOOR: floors.sample(bare, batch)},
        {"TorchRL": 12, "cpprb": 4.5, "SB3": 6, FLOOR: NEAR_FLOOR},
    )

    step = rows[0].clone()
    arrays = as_arrays(step)
    yield Race(
        "add, one TensorDict",
        {name: partial(buffer.add, step.clone()) for name, buffer in buffers.items()}
        | {
            "cpprb": partial(cpprb.add, **arrays),
            "Tianshou": partial(tianshou.add, tianshou_batch(rows[:1])[0]),
            FLOOR: floors.write(bare, step),
        },
        {"TorchRL": 15, "cpprb": 3, FLOOR: 1 / 2},
    )

    plain = relive.ReplayBuffer(storage=relive.LazyTensorStorage(settings.rows))
    plain.extend(as_arrays(rows))
    order = ("observation", "next_observation", "action", "next_reward", "next_done")
    yield Race(
        "add, a dict of arrays",
        {
            OURS: partial(plain.add, arrays),
            "SB3": partial(sb3.add, *map(arrays.get, order), [{}]),
            FLOOR: floors.write(plain, arrays),
        },
        {"SB3": 1, FLOOR: 1 / 2},
    )

    adapter = relive.sb3.ReplayBuffer(settings.rows, sb3.observation_space, sb3.action_space, "cpu")
    # As an algorithm passes them: with a dimension for its one environment, and flat rewards.
    given = [arrays[key][None] for key in order[:3]] + [arrays[key] for key in order[3:]]
    adders = {OURS: adapter, "SB3": sb3}
    yield Race(
        "add, through the SB3 adapter",
        {name: partial(buffer.add, *given, [{}]) for name, buffer in adders.items()},
        {"SB3": 1},
    )

    chunk = rows[:64].clone()
    yield Race(
        "extend, 64 rows",
        {name: partial(buffer.extend, chunk.clone()) for name, buffer in buffers.items()}
        | {"cpprb": partial(cpprb.add, **as_arrays(chunk)), FLOOR: floors.write(bare, chunk)},
        {"TorchRL": 20, "cpprb": 3, FLOOR: NEAR_FLOOR},
    )


def prioritized(settings: Settings) -> Iterator[Race]:
    rows, batch = control_rows(settings.rows), settings.batch
    errors = torch.rand(batch)
    error_array = errors.double().numpy()
    cpprb = full_cpprb(rows, prioritized=True)

    tianshou = full_tianshou(rows, prioritized=True)

    def learn_tianshou():
        tianshou.update_weight(tianshou.sample(batch)[1], error_array)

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
        | {"cpprb": learn_cpprb, "Tianshou": learn_tianshou}
        | {FLOOR: floors.learn(full_buffer(relive, rows, prioritized=True), errors)},
        {"TorchRL": 13, "cpprb": 7, FLOOR: NEAR_FLOOR},
    )
