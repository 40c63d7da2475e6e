"""Saving beside a plain write of as many bytes, and how much a repeated save writes."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import relive
from benchmarks.race import OURS, Race, Share
from benchmarks.workloads import Settings, control_rows, full_buffer, pixel_rows


def races(settings: Settings) -> Iterator[Race | Share]:
    with tempfile.TemporaryDirectory() as directory:
        for name, rows in (("control", control_rows(settings.rows)), ("pixel", pixel_rows())):
            yield from saves(name, rows, Path(directory) / name)


def saves(name: str, rows, folder: Path) -> Iterator[Race | Share]:
    buffer = full_buffer(relive, rows, prioritized=True)

    def save() -> int:
        """Returns the bytes written."""
        before = set(folder.glob("*.safetensors"))
        buffer.dumps(folder)
        return sum(path.stat().st_size for path in set(folder.iterdir()) - before)

    def tidy() -> None:
        shutil.rmtree(folder)
        folder.mkdir()
        os.sync()

    total = save()
    same_size = np.random.default_rng(0).bytes(total)

    def write_plainly() -> None:
        with open(folder / "plain", "wb") as file:
            file.write(same_size)
            file.flush()
            os.fsync(file.fileno())

    changed = len(rows) // 100
    buffer.extend(rows[-changed:])
    yield Share(f"{name} rows saved again, after 1% are replaced", save() / total, 0.05)
    buffer.update_priority(torch.randint(len(rows), (changed,)), torch.rand(changed))
    yield Share("    after 1% get new priorities", save() / total, 0.05)
    buffer[torch.randint(len(rows), (changed,))] = rows[:changed]
    yield Share("    after 1% are edited at random places", save() / total, 0.05)

    tidy()
    contenders = {OURS: lambda: buffer.dumps(folder), "write, fsync": write_plainly}
    yield Race(
        f"dumps, {total / 1e6:,.0f} MB of {name} rows", contenders, {"write, fsync": 0.7}, tidy
    )
