"""Sampling for a GPU, beside TorchRL and plain torch. Without one there is nothing to race."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torchrl.data
from tensordict import TensorDict

import relive
from benchmarks.core import LIBRARIES
from benchmarks.race import OURS, Race
from benchmarks.workloads import Settings, control_rows, full_buffer, pixel_rows

PREFETCH = 4
STEPS, WIDTH = 10, 2048  # of the matrix products that stand for learning
Sample = Callable[[], object]


def races(settings: Settings) -> Iterator[Race]:
    if torch.accelerator.is_available():
        yield from races_on(torch.accelerator.current_accelerator(), settings)


def races_on(device: torch.device, settings: Settings) -> Iterator[Race]:
    module, weights = torch.get_device_module(device), torch.randn(WIDTH, WIDTH).to(device)

    def arrived(sample: Sample) -> None:
        sample()
        module.synchronize()

    def learned(sample: Sample) -> None:
        """The device has work queued, which a copy on a side stream overlaps."""
        for _ in range(STEPS):
            sample()
            weights @ weights
        module.synchronize()

    def moved(buffer) -> Sample:
        return lambda: buffer.sample().to(device, non_blocking=True)

    for kind, rows in (("control", control_rows(settings.rows)), ("pixel", pixel_rows())):
        filled = partial(full_buffer, rows=rows, batch_size=settings.batch)
        there = {
            name: filled(library, storage=library.LazyTensorStorage(len(rows), device=device))
            for name, library in LIBRARIES.items()
        }
        turns = {name: partial(arrived, buffer.sample) for name, buffer in there.items()}
        yield Race(f"sample, {kind} rows on {device}", turns)
        for prefetch in (None, PREFETCH):
            samples = {
                OURS: filled(relive, prefetch=prefetch, output_device=device).sample,
                "TorchRL": moved(filled(torchrl.data, prefetch=prefetch, pin_memory=True)),
                "by hand": by_hand(rows, settings.batch, device),
            }
            how = f"{kind} rows sent to {device}" + (f", prefetch={prefetch}" if prefetch else "")
            for work, turn in (("sample", arrived), (f"{STEPS} samples and products", learned)):
                yield Race(f"{work}, {how}", {n: partial(turn, s) for n, s in samples.items()})


def by_hand(rows: TensorDict, batch: int, device: torch.device) -> Sample:
    columns = dict(rows.items(include_nested=True, leaves_only=True))

    def sample() -> dict:
        index = torch.randint(len(rows), (batch,))
        return {
            key: column.index_select(0, index).pin_memory().to(device, non_blocking=True)
            for key, column in columns.items()
        }

    return sample
