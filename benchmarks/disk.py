"""Sampling from a buffer on disk, when none of it is in the page cache and when all of it is."""

from __future__ import annotations

import ctypes
import mmap
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.core import LIBRARIES
from benchmarks.race import Race
from benchmarks.workloads import Settings, control_rows, full_buffer, pixel_rows

_LIBC = ctypes.CDLL(None, use_errno=True)


def races(settings: Settings) -> Iterator[Race]:
    for name, rows in (("control", control_rows(settings.rows)), ("pixel", pixel_rows())):
        with tempfile.TemporaryDirectory() as directory:
            yield from samples(name, rows, settings.batch, Path(directory).resolve())


def samples(name: str, rows, batch: int, folder: Path) -> Iterator[Race]:
    contenders = {}
    for label, library in LIBRARIES.items():
        storage = library.LazyMemmapStorage(len(rows), scratch_dir=folder / label)
        contenders[label] = partial(full_buffer(library, rows, storage=storage).sample, batch)
    yield Race(f"sample {name} rows on disk, cached", contenders)

    generator, row_bytes = np.random.default_rng(0), rows.bytes() // len(rows)
    (folder / "plain").write_bytes(generator.bytes(rows.bytes()))
    with open(folder / "plain", "rb") as file:

        def read_plainly() -> list[bytes]:
            places = generator.integers(len(rows), size=batch) * row_bytes
            return [os.pread(file.fileno(), row_bytes, place) for place in places.tolist()]

        contenders |= {"a read for each row": read_plainly}
        yield Race(f"sample {name} rows on disk, cold", contenders, tidy=partial(evict, folder))


def evict(folder: Path) -> None:
    """Take the folder's files out of the page cache, which keeps whatever is mapped or dirty."""
    os.sync()
    for line in Path("/proc/self/maps").read_text().splitlines():
        if str(folder) in line:
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            span = ctypes.c_void_p(start), ctypes.c_size_t(end - start)
            if _LIBC.madvise(*span, mmap.MADV_DONTNEED):
                raise OSError(ctypes.get_errno(), f"cannot unmap {line}")
    for path in filter(Path.is_file, folder.rglob("*")):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
