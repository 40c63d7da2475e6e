"""The resident memory and the files that buffers take, each case in a process of its own.

python -m benchmarks.memory              # at the usual sizes
python -m benchmarks.memory --scale 10   # ten times those: 6 GB of memory, and 12 of disk
"""

from __future__ import annotations

import argparse
import ctypes
import itertools
import multiprocessing
import re
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from tensordict import TensorDict

import relive
from benchmarks.atari import KEYS, random_play
from benchmarks.workloads import ALPHA, BETA, Settings, control_rows, pixel_rows

GAMES = ("pong", "breakout", "seaquest")
PIXEL_ROWS, PONG_STEPS = 20_000, 1_000_000
RECORDED = 200_000  # twelve times the frames that a storage looks among, so a replay gains nothing
CHUNK, LAPS = 200, 5


class Meter:
    """Prints how much the process has grown since this was made, as the kernel counts it."""

    def __init__(self, case: str, unit: str, per: float) -> None:
        self._case, self._unit, self._per = case, unit, per
        self._before = self._read("VmRSS")
        self._forget_peak()

    def show(self, stage: str, files: Path | None = None) -> None:
        """The peak is that since the last stage."""
        sizes = {"resident": self._read("VmRSS") - self._before}
        sizes["peak"] = self._read("VmHWM") - self._before
        if files is not None:
            sizes["files"] = sum(path.stat().st_size for path in files.iterdir())
        cells = (f"{name} {n / 1e6:,.1f} MB ({n / self._per:,.2f})" for name, n in sizes.items())
        print(f"{self._case}, {stage}: {'; '.join(cells)}; in brackets, {self._unit}", flush=True)
        self._forget_peak()

    @staticmethod
    def _read(name: str) -> int:
        return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    @staticmethod
    def _forget_peak() -> None:
        Path("/proc/self/clear_refs").write_text("5")


def warm_up(make: Callable[[int], relive.ReplayBuffer], chunk: TensorDict) -> None:
    """Pages in the code that a buffer runs, which is no part of its size."""
    buffer = make(len(chunk))
    buffer.extend(chunk)
    buffer.sample(32)
    with tempfile.TemporaryDirectory() as folder:
        buffer.dumps(folder)
        buffer.loads(folder)


def save_and_load(buffer: relive.ReplayBuffer, meter: Meter) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for stage in ("dumps", "dumps again", "loads"):
            getattr(buffer, stage.split()[0])(folder)
            meter.show(stage, Path(folder))


def prioritized(size: int) -> relive.ReplayBuffer:
    storage = relive.LazyTensorStorage(size)
    return relive.TensorDictPrioritizedReplayBuffer(ALPHA, BETA, storage=storage)


def control(count: int, size: int) -> None:
    chunk = control_rows(1000)
    warm_up(prioritized, chunk)
    case = f"{count:,} prioritized control rows of {size:,}"
    meter = Meter(case, "times the rows' bytes", chunk.bytes() / len(chunk) * count)
    buffer = prioritized(size)

    def lap() -> None:
        for _ in range(count // len(chunk)):
            buffer.extend(chunk)
            buffer.update_tensordict_priority(buffer.sample(256).set("td_error", torch.rand(256)))

    lap()
    meter.show("written")
    if count == size:
        for _ in range(LAPS - 1):
            lap()
        meter.show(f"after {LAPS} laps")
    save_and_load(buffer, meter)
    buffer.share()
    meter.show("shared")


def epoch(count: int) -> None:
    storage = relive.TensorStorage(torch.ones(count))
    for sampler in (relive.RandomSampler, relive.SamplerWithoutReplacement):
        relive.ReplayBuffer(relive.TensorStorage(torch.ones(256)), sampler).sample(256)
    meter = Meter(f"an epoch of {count:,} records", "bytes a record", count)
    for _ in relive.ReplayBuffer(storage, relive.SamplerWithoutReplacement, batch_size=256):
        pass
    meter.show("at its end")


def recycled(nbytes: int, sizes: range) -> None:
    """Batches of so many rows of 64 kB, with `nbytes` in all, are held at once and then dropped."""
    buffer = relive.ReplayBuffer(relive.LazyTensorStorage(100))
    buffer.extend(torch.ones(100, 1 << 16, dtype=torch.uint8))
    meter = Meter(f"batches of {sizes[0]} to {sizes[-1]} rows", "times the bytes held", nbytes)
    batches, held, turns = [], 0, itertools.cycle(sizes)
    while held < nbytes:
        batches.append(buffer.sample(next(turns)))
        held += batches[-1].nbytes
    batches.clear()
    meter.show(f"{nbytes / 1e6:,.0f} MB dropped")
    ctypes.CDLL(None).malloc_trim(0)
    meter.show("and malloc's free memory given back")


def plain_pixels(count: int) -> None:
    """In a file, whose size is reserved at the first write; and up to 5.7 GB of them in memory."""
    chunk = pixel_rows(CHUNK).exclude("action")
    with tempfile.TemporaryDirectory() as folder:
        meter = Meter(f"{count:,} plain pixel rows", "bytes a step", count)
        relive.ReplayBuffer(relive.LazyMemmapStorage(count, scratch_dir=folder)).extend(chunk)
        meter.show("on disk", Path(folder))
    count = min(count, 100_000)
    meter = Meter(f"{count:,} plain pixel rows", "bytes a step", count)
    buffer = relive.ReplayBuffer(relive.LazyTensorStorage(count))
    for _ in range(count // CHUNK):
        buffer.extend(chunk)
    meter.show("written")


def frame_buffer(size: int, **options: object) -> relive.ReplayBuffer:
    return relive.TensorDictReplayBuffer(storage=relive.FrameStorage(size, **options))


def record(game: str, folder: Path) -> None:
    if not folder.exists():
        buffer = frame_buffer(RECORDED)
        for batch in random_play(game, RECORDED):
            buffer.extend(batch[0])
        buffer.dumps(folder)


def replay(folder: Path) -> Iterator[TensorDict]:
    recording = relive.load(folder)
    for first in itertools.cycle(range(0, RECORDED, CHUNK)):
        yield recording[first : first + CHUNK].exclude("index")


def frames(folder: Path, count: int, codec: str | None, laps: int = 1) -> None:
    chunks, make = replay(folder), partial(frame_buffer, codec=codec)
    warm_up(make, next(chunks))
    meter = Meter(f"{count:,} steps of {folder.name}, codec={codec}", "bytes a step", count)
    buffer = make(count)
    for lap in range(1, laps + 1):
        for chunk in itertools.islice(chunks, count // CHUNK):
            buffer.extend(chunk)
        if lap in (1, 2, laps):
            meter.show(f"lap {lap}")
    save_and_load(buffer, meter)


def peer(folder: Path, count: int, name: str) -> None:
    from benchmarks import pixels

    chunks = (chunk.select(*KEYS) for chunk in replay(folder))
    pixels.PEERS[name](CHUNK)[0](next(chunks))
    meter = Meter(f"{count:,} steps of {folder.name}, {name}", "bytes a step", count)
    write, _ = pixels.PEERS[name](count)
    for chunk in itertools.islice(chunks, count // CHUNK):
        write(chunk)
    meter.show("lap 1")


def cases(scale: int, recordings: Path) -> dict[str, list[Callable[[], None]]]:
    rows, steps = scale * Settings.rows, scale * PIXEL_ROWS
    recorded = {game: partial(record, game, recordings / game) for game in GAMES}
    return {
        "control": [partial(control, rows, rows), partial(control, rows, 10 * rows)],
        "epoch": [partial(epoch, rows)],
        "recycled": [
            partial(recycled, scale << 28, sizes) for sizes in (range(1, 20), range(100, 200))
        ],
        "plain": [partial(plain_pixels, steps)],
        "pong": [
            recorded["pong"],
            partial(frames, recordings / "pong", scale * PONG_STEPS, "zstd"),
        ],
        "games": [
            *recorded.values(),
            *(partial(frames, recordings / game, steps, "zstd", LAPS) for game in GAMES),
            *(partial(frames, recordings / game, steps, None, 2) for game in GAMES),
        ],
        "peers": [
            *recorded.values(),
            *(
                partial(peer, recordings / game, steps, name)
                for game in GAMES
                for name in ("TorchRL, compressed", "cpprb", "SB3")
            ),
        ],
    }


def run(case: Callable[[], None]) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    case()


def main() -> None:
    names = list(cases(1, Path()))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(names)}")
    parser.add_argument("--scale", type=int, default=1, help="times the usual sizes")
    parser.add_argument("--recordings", type=Path, help="a folder that keeps the games played")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(names):
        parser.error(f"unknown case {unknown.pop()!r}; choose from {', '.join(names)}")
    with tempfile.TemporaryDirectory() as temporary:
        chosen = cases(arguments.scale, arguments.recordings or Path(temporary))
        for name in arguments.cases or names:
            for case in chosen[name]:
                process = multiprocessing.get_context("fork").Process(target=run, args=(case,))
                process.start()
                process.join()
                if process.exitcode:
                    raise SystemExit(f"the case {name!r} failed")


if __name__ == "__main__":
    main()
