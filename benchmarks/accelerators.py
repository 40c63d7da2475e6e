"""Sampling for a GPU, beside TorchRL. Without one there is nothing to race."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch
import torchrl.data

import relive
from benchmarks.core import LIBRARIES
from benchmarks.race import OURS, Race
from benchmarks.workloads import Settings, control_rows, full_buffer, pixel_rows

PREFETCH = 4


def races(settings: Settings) -> Iterator[Race]:
    if torch.accelerator.is_available():
        yield from races_on(torch.accelerator.current_accelerator(), settings)


def races_on(device: torch.device, settings: Settings) -> Iterator[Race]:
    def arrived(buffer) -> None:
        buffer.sample().to(device, non_blocking=True)
        torch.get_device_module(device).synchronize()

    for kind, rows in (("control", control_rows(settings.rows)), ("pixel", pixel_rows())):
        filled = partial(full_buffer, rows=rows, batch_size=settings.batch)
        there = {
            name: filled(library, storage=library.LazyTensorStorage(len(rows), device=device))
            for name, library in LIBRARIES.items()
        }
        sent = {
            OURS: filled(relive, prefetch=PREFETCH, output_device=device),
            "TorchRL": filled(torchrl.data, prefetch=PREFETCH, pin_memory=True),
        }
        for place, buffers in ((f"on {device}", there), (f"sent to {device}", sent)):
            turns = {name: partial(arrived, buffer) for name, buffer in buffers.items()}
            yield Race(f"sample, {kind} rows {place}", turns)
