"""The memory that saving, loading and looking into a checkpoint take, each in a new process.

python -m benchmarks.checkpoint_memory ROWS...   # 10,000,000 rows take 4 GB
"""

from __future__ import annotations

import argparse
import contextlib
import io
import multiprocessing
import tempfile
from pathlib import Path

import torch

import relive
from benchmarks.memory import Meter, prioritized, warm_up
from benchmarks.workloads import control_rows
from relive.cli import main as command


def save(count: int, folder: Path) -> None:
    chunk = control_rows(1000)
    warm_up(prioritized, chunk)
    buffer = prioritized(count)
    buffer.extend(chunk)
    buffer.dumps(folder / "small")
    for _ in range(count // len(chunk) - 1):
        chunk["action"] += 1
        buffer.extend(chunk)
    for stage in ("dumps", "dumps again, after 1% get new priorities"):
        meter = Meter(f"{count:,} rows", "bytes a row", count)
        buffer.dumps(folder / "large")
        meter.show(stage, folder / "large")
        buffer.update_priority(torch.randint(count, [count // 100]), torch.rand(count // 100))


def read(count: int, folder: Path, how: str) -> None:
    def run(path: Path) -> object:
        with contextlib.redirect_stdout(io.StringIO()):
            return relive.load(path) if how == "load" else command([how, str(path)])

    run(folder / "small")
    meter = Meter(f"{count:,} rows", "bytes a row", count)
    kept = run(folder / "large")
    meter.show(how)
    assert len(kept) == count if how == "load" else kept == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="+")
    for count in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as folder:
            for step, *how in [(save,), (read, "load"), (read, "inspect"), (read, "verify")]:
                process = multiprocessing.get_context("spawn").Process(
                    target=step, args=(count, Path(folder), *how)
                )
                process.start()
                process.join()
                if process.exitcode:
                    raise SystemExit(process.exitcode)


if __name__ == "__main__":
    main()
