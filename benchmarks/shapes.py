"""Whether the gains over TorchRL hold for other batches and rows; and the memory that rows take."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch

import relive
from benchmarks import floors
from benchmarks.atari import resident_bytes
from benchmarks.core import LIBRARIES
from benchmarks.race import FLOOR, NEAR_FLOOR, OURS, Race, Share
from benchmarks.workloads import Settings, control_rows, full_buffer

LANES, FIELDS = 8, 30


def races(settings: Settings) -> Iterator[Race | Share]:
    rows = control_rows(settings.rows)
    yield from memory(rows)
    wide = rows.copy().update({f"extra{n}": torch.randn(len(rows), 2) for n in range(FIELDS - 6)})
    for shape, data, batches in (
        ("", rows, (32, 4096)),
        (f", {FIELDS} fields", wide, (settings.batch,)),
        (f", {LANES} lanes", rows.reshape(LANES, -1), (settings.batch,)),
    ):
        buffers = {
            name: full_buffer(
                library, data, storage=library.LazyTensorStorage(len(rows), ndim=data.ndim)
            )
            for name, library in LIBRARIES.items()
        }
        for batch in batches:
            contenders = {name: partial(buffer.sample, batch) for name, buffer in buffers.items()}
            contenders[FLOOR] = floors.sample(buffers[OURS], batch)
            yield Race(f"sample {batch:,}{shape}", contenders, {"TorchRL": 9, FLOOR: NEAR_FLOOR})
        if shape:
            chunk = data[..., : 64 * data.shape[-1] // len(rows)]
            contenders = {
                name: partial(buffer.extend, chunk.clone()) for name, buffer in buffers.items()
            }
            if data.ndim == 1:
                contenders[FLOOR] = floors.write(buffers[OURS], chunk.clone())
            yield Race(f"extend, 64 rows{shape}", contenders, {"TorchRL": 20, FLOOR: NEAR_FLOOR})


def memory(rows) -> Iterator[Share]:
    for work, size in (("full", len(rows)), ("a tenth full", 10 * len(rows))):
        before = resident_bytes()
        buffer = full_buffer(relive, rows, prioritized=True, storage=relive.LazyTensorStorage(size))
        held = (resident_bytes() - before) / rows.bytes()
        yield Share(f"resident over the rows' bytes, prioritized, {work}", held, 1.3, ".2f")
        del buffer
