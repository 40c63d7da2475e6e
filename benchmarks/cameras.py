"""Camera frames in a live buffer: what each codec saves and loses, and what it costs."""

from __future__ import annotations

import io
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import relive
from benchmarks import footage
from benchmarks.race import OURS, Race, Share
from benchmarks.workloads import Settings
from relive.fields import Images

STEPS, EPISODE, SIDE, BATCH = 1000, 200, 224, 32
TARGETS = {"zstd": (1.8, None), "jpeg": (14, 37), "h264": (60, 34), "av1": (60, 34)}  # times, dB


def races(settings: Settings) -> Iterator[Race | Share]:
    for number, clip in enumerate(footage.clips()):
        film = torch.from_numpy(footage.frames(STEPS + 1, SIDE, SIDE, clip))
        yield Share(f"{clip.stem}: PNG, times smaller", png_saving(film[::20]), style=".2f")
        film = film.movedim(-1, 1).contiguous()
        for codec, (times, decibels) in TARGETS.items():
            buffer, work = filled(codec, film), f"{clip.stem}: {codec}"
            held = max(buffer.stats()["bytes_held"], checkpoint_bytes(buffer))
            yield Share(f"{work}, times smaller", film[:-1].nbytes / held, times, ".2f", True)
            if decibels is None:
                assert torch.equal(buffer["pixels"], film[:-1])
            else:
                yield Share(f"{work}, dB", psnr(buffer["pixels"], film[:-1]), decibels, ".1f", True)
            if number == 0:
                yield from costs(codec, buffer, film)


def costs(codec: str, buffer, film: torch.Tensor) -> Iterator[Race]:
    buffers = {OURS: buffer, "a plain storage": filled(None, film)}
    yield Race(f"{codec}: sample {BATCH}", {name: each.sample for name, each in buffers.items()})

    def adder(buffer):
        upcoming = itertools.cycle(steps(film))
        return lambda: buffer.add(next(upcoming))

    yield Race(f"{codec}: add a step", {name: adder(each) for name, each in buffers.items()})


def steps(film: torch.Tensor) -> list[dict]:
    done = (torch.arange(STEPS) % EPISODE == EPISODE - 1)[:, None]
    return [
        {"pixels": film[n], "next": {"pixels": film[n + 1], "done": done[n]}} for n in range(STEPS)
    ]


def filled(codec: str | None, film: torch.Tensor):
    storage = relive.LazyTensorStorage(STEPS, fields=codec and {"pixels": Images(codec)})
    buffer = relive.TensorDictReplayBuffer(storage=storage, batch_size=BATCH)
    for step in steps(film):
        buffer.add(step)
    return buffer


def checkpoint_bytes(buffer) -> int:
    with tempfile.TemporaryDirectory() as folder:
        buffer.dumps(folder)
        return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())


def png_saving(film: torch.Tensor) -> float:
    saved = io.BytesIO()
    for frame in film.numpy():
        Image.fromarray(frame).save(saved, "PNG")
    return film.nbytes / saved.tell()


def psnr(found: torch.Tensor, expected: torch.Tensor) -> float:
    errors = [(a.float() - b).square().mean() for a, b in zip(found, expected, strict=True)]
    return float(10 * np.log10(255**2 / np.mean(errors)))
