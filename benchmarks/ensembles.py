"""Sampling an ensemble of four members, which share the rows between them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from benchmarks.core import LIBRARIES
from benchmarks.race import Race
from benchmarks.workloads import Settings, control_rows, full_buffer

MEMBERS = 4


def races(settings: Settings) -> Iterator[Race]:
    parts = control_rows(settings.rows).chunk(MEMBERS)
    ensembles = {
        name: library.ReplayBufferEnsemble(*(full_buffer(library, rows) for rows in parts))
        for name, library in LIBRARIES.items()
    }
    contenders = {name: partial(each.sample, settings.batch) for name, each in ensembles.items()}
    yield Race(f"sample, {MEMBERS} members", contenders, {"TorchRL": 10})
